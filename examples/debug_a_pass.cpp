// Hunts down a wrong rewrite in a training step: from a wrong loss to a reproducer of a few nodes.
// usage: debug_a_pass [DIRECTORY], where it leaves that reproducer and a report.
#include <tenon/tenon.hpp>

#include <iostream>

using namespace tenon;

int main(int argc, char** argv) try {
  const std::filesystem::path directory = argc > 1 ? argv[1] : "debug_a_pass.out";
  Rng rng(1);
  const Var x = input("x", f32, {"batch", 16}), y = input("y", f32, {"batch"});
  const Vars w{shared(eval(rng.normal({16, 32}) / 4), "w1"), shared(eval(rng.normal({32}) / 4), "w2")};
  const Var logits = dot(tanh(dot(x, w[0])), w[1]);
  const Var margin = 0.5 - y * logits;
  const Var hinge = log(2 + exp(margin));
  const Var loss = (mean(hinge) + 0.01 * sqrt(sum(square(w[1])))).named("loss");
  const Tensors batch{eval(rng.normal({64, 16})), eval(sign(rng.normal({64})))};

  // Two rules of our own. The second mistakes one norm for another.
  const Var a = wildcard(), v = wildcard({"n"});
  const std::vector rules{pattern("halve", a / 2, a * 0.5), pattern("norm", sqrt(sum(square(v))), sum(abs(v)))};
  const Function step = compile({x, y}, {loss}, {.updates = train::adam(w, grad(loss, w)), .rules = rules});

  const std::optional<Reproducer> small = reduce(step, batch);
  if (!small) throw Error("the wrong rule was not found");
  std::cout << "The culprit:\n" << bisect(step, batch).value_or(Firing()) << "\n\nReduced:\n" << to_text(small->graph);
  for (const Tensor& argument : small->arguments) std::cout << "with " << argument << '\n';
  std::cout << small->culprit.reason << "\n\nWhy log1p did not fire:\n"
            << why_not(step, batch, "log1p", hinge) << "\n\n";

  save_reproducer(directory, *small);
  save_report(directory / "report.html", step, batch);
  std::cout << "Open " << directory / "report.html" << ", or run: tenon-opt " << directory << " --bisect\n";
} catch (const std::exception& error) {
  std::cerr << "debug_a_pass: " << error.what() << '\n';
  return 1;
}
