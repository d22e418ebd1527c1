// The program that wrote ../files, when linked with release 0.1.0. It is kept as a record, and is never run again.
// usage: write_files DIRECTORY
#include "stored_models.hpp"

namespace released {
namespace {

// ---- Graph text. Between them these graphs hold every op. ----

// The graph as written, after the passes and as planned, with its arguments and results.
void write_graph(const std::string& name, const Vars& inputs, const Vars& outputs, const Tensors& arguments,
                 const Updates& updates = {}) {
  const Function function = compile(inputs, outputs, {.updates = updates});
  const Path stem = checking().files / "graphs" / name;
  file_with(stem.string() + ".written.tenon", to_text(graph_of(function), {.sources = true, .state = true}));
  file_with(stem.string() + ".optimised.tenon", to_text(trace_passes(function, arguments).back().graph));
  file_with(stem.string() + ".planned.tenon", function.text(arguments));
  NamedTensors values;
  Tensors state;
  for (const Var& variable : function.state()) state.push_back(variable.value());
  put_list(values, "argument", arguments);
  put_list(values, "state", state);
  put_list(values, "result", function(arguments));
  put_list(values, "second result", function(arguments));
  save(stem.string() + ".safetensors", values);
}

void elementwise_graph() {
  const Var x = input("x", f64, {"n"}), k = input("whole \"numbers\"", i32, {"n"}), y = 1 - x / 2;
  Rng rng(1, "rng");
  const Var arithmetic = stack({x + y, x * y, -x, floor_divide(y, x), mod(y, x), maximum(x, y), minimum(x, y),
                                abs(x - y), sign(x - y), floor(x * 9), ceil(x * 9), round(x * 9), relu(x - y)});
  const Var powers = stack({square(x), sqrt(x), rsqrt(y), pow(x, y), exp(x), expm1(x), log(x), log1p(x), log2(x),
                            logaddexp(x, y), sigmoid(x), softplus(x), gelu(x), silu(x)});
  const Var others = stack({sin(x), cos(x), tan(x), asin(x), acos(x), atan(x), atan2(x, y), sinh(x), cosh(x), tanh(x),
                            erf(x), erfc(x), lgamma(x), grad(sum(lgamma(x) + pow(x, y)), x)});
  const Var tests = stack({(x < y), (x <= y), (k == 3), (k != 3)});
  const Var mixed = where(x < y, cast(x, f32), -infinite) + arange(x.dim(0), f32);
  write_graph("elementwise", {x, k},
              {arithmetic, powers, others, tests, cast((k & 6) | 1, u8), mixed, rng.uniform(x.shape()),
               rng.normal(x.shape(), f64)},
              {tensor_of({0.15, 0.45, 0.85}), Tensor::from<int>({3, -4, 12}, {3})});
}

void axes_graph() {
  const Var x = input("x", f64, {"rows", 4}), rows = input("rows", i64, {3});
  const Var reduced = stack({sum(x, 1), prod(x, 1), amax(x, 1), amin(x, 1), logsumexp(x, 1)});
  const Var running =
      stack({cumsum(x, 1, {.reverse = true}), cumprod(x, 0, {.exclusive = true}), cummax(x, 1), cummin(x, 0),
             logcumsumexp(x, 1), softmax(x), log_softmax(x, 0), nn::layer_norm(x), grad(sum(cumprod(x, 1)), x)});
  const Var moved = concatenate({pad(x[Slice{1, {}, 2}], {{1, 0}, {0, 0}}), flip(stop_gradient(x), 1), x[rows]});
  write_graph("axes", {x, rows},
              {reduced, running, argmax(x, 1), argmin(x, 0), sort(x), topk(x, 2).indices, moved,
               reshape(transpose(x), {-1}), add_at(x, {rows}, 1), set_at(x, {1, Slice{0, 2}}, 7)},
              {scattered({3, 4}, 1), Tensor::from<std::int64_t>({2, -1, 0}, {3})});
}

void products_graph() {
  const Var x = input("x", f64, {"batch", 4}), action = input("action", i64, {"batch"});
  const Var w = shared(scattered({3, 4, 4}, 1), "w"), dense = constant(scattered({4, 4}, 2));
  const Var hidden = tanh(matmul(einsum("kij,kj->ki", {w[action], x}), dense) + 1);
  const Var loss = nn::cross_entropy(hidden, action).named("loss");
  const Var a = matmul(dense, transpose(dense)) + w[0] / 8 + eye(4, f64), b = x[0];
  const auto [values, vectors] = linalg::eigh(a);
  write_graph(
      "products", {x, action},
      {loss, linalg::solve(a, b), linalg::solve_triangular(a, b), linalg::solve_triangular(a, b, {.lower = false}),
       linalg::cholesky(a), linalg::logabsdet(a), values, vectors},
      {scattered({6, 4}, 3), Tensor::from<std::int64_t>({0, 2, 2, 1, 0, 2}, {6})}, {{w, w - grad(loss, w)}});
}

void windows_graph() {
  const Var image = input("image", f32, {"batch", 2, "height", 6}), filter = shared(scattered({4, 1, 3, 3}, 1, f32));
  const Var features = conv2d(image, filter, {.stride = {2, 1}, .padding = 1, .dilation = {1, 2}, .groups = 2});
  const Var cost = sum(square(max_pool2d(features, 2))) + sum(square(avg_pool2d(features, 2, {.padding = 1})));
  write_graph("windows", {image}, {features, grad(cost, image), grad(cost, filter)}, {scattered({1, 2, 5, 6}, 2, f32)});
}

void control_graph() {
  const Var xs = input("xs", f64, {"steps", 2}), w = input("w", f64, {2, 2});
  const auto cell = [&](const Vars& h, const Vars& x) { return Step{{tanh(dot(h[0], w) + x[0])}, {h[0]}}; };
  const Step run = scan(cell, {zeros({2}, f64)}, {xs}, {.reverse = true});
  const Var grown = while_loop([](const Vars& v) { return sum(square(v[0])) < 50; },
                               [](const Vars& v) { return Vars{v[0] * 2}; }, run.carry, 16)[0];
  const Var chosen = cond(sum(xs) > 0, [&] { return Vars{sin(grown)}; }, [&] { return Vars{cos(grown)}; })[0];
  const Var again = recompute([](const Vars& v) { return Vars{exp(v[0])}; }, {chosen})[0];
  const Var passed = custom_rop([](const Vars& v) { return v[0] / 3; },
                                [](const Vars&, const Var&, const Vars& dv) { return dv[0]; }, {again});
  const Var cost = sum(cube_primitive()({passed}));
  write_graph("control", {xs, w}, {cost, run.outputs[0], grad(cost, w)}, {scattered({3, 2}, 1), scattered({2, 2}, 2)});
}

// ---- Saved functions ----

// It is saved after one call, so that its state is not what a new function's would be.
void write_function(const std::string& name, const Function& function, const Tensors& first, const Tensors& second) {
  const Path stem = checking().files / "functions" / name;
  function(second);
  save(stem.string() + ".safetensors", function);
  NamedTensors values;
  put_list(values, "argument", first);
  put_list(values, "result", function(first));
  put_list(values, "second argument", second);
  put_list(values, "second result", function(second));
  save(stem.string() + ".calls.npz", values);
}

void training_step() {
  const nn::Store store(1, f64);
  const nn::Embedding embedding(store["embedding"], 5, 2);
  const nn::GRU gru(store["gru"], 2, 3);
  const nn::BatchNorm norm(store["norm"], 3);
  const nn::Mode mode = nn::Mode::training(Rng(2, "dropout"));
  const Var tokens = input("tokens", i64, {"batch", "steps"}), labels = input("labels", i64, {"batch"});
  const Var last = gru(nn::dropout(embedding(tokens), 0.25, mode), mode).state[0][0];
  const Var loss = nn::cross_entropy(norm(cube_primitive()({last + 1}), mode), labels).named("loss");
  const Vars weights = store.parameters();
  const Updates learning = train::adamw(weights, grad(loss, weights), {.lr = 0.0625});
  const auto batch = [](std::int64_t size, std::int64_t steps) {
    return Tensors{eval(reshape(mod(arange(size * steps) * 3, 5), {size, steps})), eval(mod(arange(size), 3))};
  };
  write_function("training_step",
                 compile({tokens, labels}, {loss}, {.updates = train::combine({learning, mode.updates()})}),
                 batch(4, 3), batch(5, 2));
}

void random_walk() {
  Rng rng(3);
  const Var pull = input("pull", f64, {"n"}), position = shared(Tensor::scalar<double>(0.5), "position");
  const auto wander = [&](const Vars& at) {
    return Vars{sin(at[0] * pull) + rng.normal(pull.shape(), f64), at[1] + 1};
  };
  const Var end = while_loop([](const Vars& at) { return at[1] < 3; }, wander, {pull * position, zeros({}, i64)}, 8)[0];
  const Var energy = sum(square(end));
  const Var lanes = vmap([&](const Vars& lane) { return Vars{lane[0] + rng.uniform({}, f64)}; }, {pull})[0];
  const Function function = compile({pull}, {end, lanes, hvp(energy, pull, ones_like(pull)), rop(end, pull, pull)},
                                    {.updates = {{position, mean(end)}}});
  write_function("random_walk", function, {scattered({2}, 1)}, {scattered({5}, 2)});
}

void predictor() {
  const nn::Store store(4);
  const nn::MultiheadAttention attend(store["attention"], 4, 2);
  const nn::LayerNorm norm(store["norm"], 4);
  const Var x = input("x", f32, {"batch", "length", 4});
  const Var y = norm(x + attend(x, nn::Mode::evaluation(), {.causal = true})) * constant(scattered({5, 4}, 5, f32))[1];
  write_function("predictor", compile({x}, {softmax(y).named("probabilities")}), {scattered({1, 3, 4}, 1, f32)},
                 {scattered({2, 2, 4}, 2, f32)});
}

// ---- Checkpoints, and the rest ----

void checkpoints() {
  const Path folder = checking().files / "checkpoints";
  NamedTensors values;
  TwinClassifier model(1);
  train::Trainer trainer = model.trainer();
  for (int step = 0; step < 6; ++step) trainer.step();
  trainer.save(folder / "trainer.safetensors");
  values["model when saved"] = model.snapshot();
  values["history when saved"] = flattened(trainer.history());
  values["history at the end"] = flattened(trainer.fit());
  values["model at the end"] = model.snapshot();

  const OwnLoop loop;
  values["own loop, first epoch"] = loop.losses_of_next_epoch();
  train::save_checkpoint(folder / "own_loop.safetensors", loop.state());
  values["own loop, second epoch"] = loop.losses_of_next_epoch();
  save(folder / "values.npz", values);
}

void tensors() {
  for (const char* name : {"matrix.npy", "matrix.npy.gz", "matrix.idx", "matrix.csv", "matrix.tsv"})
    save(checking().files / "tensors" / name, tensor_of({1, -2.5, 1e-300, 0.1, 5, 6}, {2, 3}));
  NamedTensors each_dtype;
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64})
    each_dtype[printed(dtype)] = tensor_of({0, 1}).astype(dtype);
  for (const char* name : {"dtypes.npz", "dtypes.safetensors"}) save(checking().files / "tensors" / name, each_dtype);
}

void reproducer() {
  const Var x = input("x", f32, {"batch", 4}), w = shared(scattered({4}, 1, f32), "w"), v = wildcard({"n"});
  const Var loss = mean(tanh(dot(x, w))) + sqrt(sum(square(w)));
  const Rule wrong = pattern("wrong-norm", sqrt(sum(square(v))), sum(abs(v)));
  const Function function = compile({x}, {loss}, {.rules = {wrong}, .disable = {"fuse", "log1p"}});
  save_reproducer(checking().files / "reproducer",
                  reduce(function, {scattered({3, 4}, 2, f32)}).value_or(Reproducer()));
}

void names() {
  std::string passes, rules;
  for (const std::string& pass : list_passes()) passes += pass + '\n';
  for (const RuleInfo& rule : list_rules()) rules += rule.name + '\n';
  file_with(checking().files / "passes.txt", passes);
  file_with(checking().files / "rules.txt", rules);
}

void folders() {
  expect(!checking().files.empty() && !exists(checking().files), "Name a folder that does not exist yet.");
  if (checking().failures > 0) std::exit(1);
  for (const char* folder : {"graphs", "functions", "checkpoints", "tensors"})
    create_directories(checking().files / folder);
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv,
                    {folders, elementwise_graph, axes_graph, products_graph, windows_graph, control_graph,
                     training_step, random_walk, predictor, checkpoints, tensors, reproducer, names});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
