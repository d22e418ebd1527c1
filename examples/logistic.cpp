// Fits a logistic regression to your own table, in which one column holds the classes and the others the features.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <cstdio>
#include <set>

#include "support/options.hpp"

using namespace tenon;

namespace {

struct Data {
  std::vector<std::string> names;  // Of the features.
  std::vector<double> classes;     // As the file has them.
  Tensors examples;                // Features, and places in `classes`.
};

Data split_off(const Table& table, const std::string& label) {
  const std::int64_t rows = table.values.shape()[0], columns = table.values.shape()[1];
  const std::int64_t target = label.empty() ? columns - 1 : std::ranges::find(table.names, label) - table.names.begin();
  if (!label.empty() && target == std::ssize(table.names)) throw Error("no column is called \"" + label + "\"");
  if (!eval(all_true(isfinite(constant(table.values)))).item<bool>())
    throw Error("the table holds a NaN or an infinity");
  const std::vector<double> labels = table.values.slice(1, target, target + 1).to_vector<double>();
  const std::set<double> classes(labels.begin(), labels.end());
  if (columns < 2 || rows < 10 || classes.size() < 2 || std::ssize(classes) > rows / 4)
    throw Error("it takes 10 rows, a feature, and from 2 classes to one for every 4 rows; the table has " +
                std::to_string(rows) + " rows, " + std::to_string(columns - 1) + " features and " +
                std::to_string(classes.size()) + " classes");
  Data data{{}, {classes.begin(), classes.end()}, {}};
  std::vector<std::int64_t> features, places;
  for (std::int64_t i = 0; i < columns; ++i) {
    if (i == target) continue;
    features.push_back(i);
    data.names.push_back(table.names.empty() ? "column " + std::to_string(i + 1)
                                             : table.names[static_cast<std::size_t>(i)]);
  }
  for (const double value : labels)
    places.push_back(std::ranges::lower_bound(data.classes, value) - data.classes.begin());
  data.examples = {eval(take(constant(table.values), constant(Tensor::from(features, {columns - 1})), 1)),
                   Tensor::from(places, {rows})};
  return data;
}

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path path;
  std::string label, decimal;
  double penalty = 1;
  bool header = false;
  parse_options(argc, argv, "Fits a logistic regression to a CSV or TSV file, and tests it on a fifth of the rows.",
                {{"file", &path, "The table"},
                 {"--label", &label, "The column with the classes; the default is the last"},
                 {"--penalty", &penalty, "The weight of the L2 penalty"},
                 {"--decimal", &decimal, "The decimal mark, if the file leaves it in doubt"},
                 {"--header", &header, "The first line has names, though they look like numbers"}});
  // In a file that is sorted by class, the row index would give the class away.
  const Table table = load_table(path, {.decimal = decimal.empty() ? std::nullopt : std::optional(decimal[0]),
                                        .header = header ? std::optional(true) : std::nullopt,
                                        .drop_row_index = true});
  if (table.has_row_index) std::printf("left out the row index, which is no feature\n");
  const Data data = split_off(table, label);
  const std::int64_t rows = data.examples[1].size();
  const train::Batches parts(data.examples, {.size = rows - rows / 5});
  const Tensors training = parts.at(0), test = parts.at(1);

  const nn::Store store(1, f64);
  const nn::Linear linear(store, std::ssize(data.names), std::ssize(data.classes));
  const Var x = input("x", f64, {"n", data.names.size()}), y = input("y", i64, {"n"});
  const Var seen = constant(training[0]), spread = stddev(seen, 0);
  const Var logits = linear((x - constant(eval(mean(seen, 0)))) / constant(eval(where(spread > 0, spread, 1))));
  const Var loss = nn::cross_entropy(logits, y) + penalty / 2 * sum(square(linear.weight)) / x.dim(0);
  const curvature::Minimum fit = curvature::lbfgs({{x, y}, loss, store.parameters()}, training, {.tolerance = 1e-7});
  std::printf("stopped after %d steps: %s\n", fit.steps, fit.reason.c_str());

  std::printf("log-odds against class %g, for one standard deviation of each feature:\n", data.classes[0]);
  const std::vector<double> odds = eval(linear.weight - linear.weight[0]).to_vector<double>();
  for (std::size_t i = data.names.size(); i < odds.size(); ++i)
    std::printf("  class %g  %+8.3f  %s\n", data.classes[i / data.names.size()], odds[i],
                data.names[i % data.names.size()].c_str());
  std::printf("test accuracy %.2f%%\n", 100 * compile({x, y}, {nn::accuracy(logits, y)})(test)[0].item<double>());
} catch (const std::exception& error) {
  return report(error);
}
