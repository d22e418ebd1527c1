// Fits a logistic regression to your own table, in which one column holds the classes and the others the features.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <cstdio>

#include "support/features.hpp"
#include "support/table_flags.hpp"

using namespace tenon;

namespace {

struct Data {
  std::vector<std::string> names;  // Of the features.
  std::vector<std::string> classes;
  Tensors examples;  // Features, and places in `classes`.
};

Column label_among(const std::vector<Column>& columns, const std::string& wanted) {
  if (wanted.empty()) {
    if (const Column* likely = likely_label(columns)) return *likely;
    throw Error("no column can be the label, which takes from 2 classes to one for every 4 rows; the table has " +
                std::to_string(columns.empty() ? 0 : columns[0].cells.size()) + " rows");
  }
  auto found = std::ranges::find(columns, wanted, &Column::title);
  if (found == columns.end())
    found =
        std::ranges::find(columns, wanted, [](const Column& column) { return std::to_string(column.position + 1); });
  if (found == columns.end()) throw Error("no column is called \"" + wanted + "\"");
  return *found;
}

Data split_off(const Table& table, const std::string& wanted) {
  const Column label = label_among(columns_of(table), wanted);
  std::printf("the label is %s, with %zu classes%s\n", label.title().c_str(), label.levels.size(),
              wanted.empty() ? " (--label picks another)" : "");
  if (table.has_row_index) std::printf("left out the row index, which is no feature\n");
  if (label.missing() > 0) std::printf("left out %ld rows that have no label\n", static_cast<long>(label.missing()));

  Features features;
  for (const Column& column : columns_of(table, &label)) {
    if (column.position == label.position) continue;
    // A lone column that counts up is all that there is to learn from.
    const bool is_only_hope = table.columns.size() == 2 && !column.is_text() && !column.levels.empty();
    if (const char* why = why_useless(column); why != nullptr && !is_only_hope)
      std::printf("left out %s: %s\n", column.title().c_str(), why);
    else
      features.add(column);
  }
  std::vector<std::int64_t> places;
  for (const double cell : label.cells)
    if (!std::isnan(cell)) places.push_back(std::ranges::lower_bound(label.levels, cell) - label.levels.begin());
  const std::int64_t rows = std::ssize(places), width = std::ssize(features.names);
  if (width == 0 || rows < 10 || !could_be_label(label))
    throw Error("it takes 10 rows, a feature, and from 2 classes to one for every 4 rows; the table has " +
                std::to_string(rows) + " rows, " + std::to_string(width) + " features and " +
                std::to_string(label.levels.size()) + " classes");
  Data data{features.names,
            {},
            {Tensor::from(features.values, {width, rows}).transpose().clone(), Tensor::from(places, {rows})}};
  for (const double level : label.levels) data.classes.push_back(label.text_of(level));
  return data;
}

// By the mean and the spread of the training rows alone. A missing value becomes that mean.
Var standardised(const Var& x, const Tensor& training) {
  const Var seen = constant(training), is_there = isfinite(seen);
  const Var count = maximum(sum(cast(is_there, f64), 0), 1), centre = sum(where(is_there, seen, 0), 0) / count;
  const Var spread = sqrt(sum(where(is_there, square(seen - centre), 0), 0) / count);
  return where(isfinite(x), (x - constant(eval(centre))) / constant(eval(where(spread > 0, spread, 1))), 0);
}

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path path;
  std::string label;
  double penalty = 1;
  TableFlags flags;
  std::vector<Option> options = flags.options();
  options.insert(
      options.begin(),
      {{"file", &path, "The table"},
       {"--label", &label, "The column with the classes, by name or number from 1; the default is the likeliest"},
       {"--penalty", &penalty, "The weight of the L2 penalty"}});
  parse_options(argc, argv, "Fits a logistic regression to a CSV or TSV file, and tests it on a fifth of the rows.",
                options);
  const Data data = split_off(flags.load(path), label);
  const std::int64_t rows = data.examples[1].size();
  const train::Batches parts(data.examples, {.size = rows - rows / 5});
  const Tensors training = parts.at(0), test = parts.at(1);

  const nn::Store store(1, f64);
  const nn::Linear linear(store, std::ssize(data.names), std::ssize(data.classes));
  const Var x = input("x", f64, {"n", data.names.size()}), y = input("y", i64, {"n"});
  const Var logits = linear(x);
  const Var loss = nn::cross_entropy(logits, y) + penalty / 2 * sum(square(linear.weight)) / x.dim(0);
  const auto prepared = [&](const Tensors& part) {
    return Tensors{eval(standardised(constant(part[0]), training[0])), part[1]};
  };
  const curvature::Minimum fit =
      curvature::lbfgs({{x, y}, loss, store.parameters()}, prepared(training), {.tolerance = 1e-7});
  std::printf("stopped after %d steps: %s\n", fit.steps, fit.reason.c_str());

  std::printf("log-odds against class %s, for one standard deviation of each feature:\n", data.classes[0].c_str());
  const std::vector<double> odds = eval(linear.weight - linear.weight[0]).to_vector<double>();
  for (std::size_t i = data.names.size(); i < odds.size(); ++i)
    std::printf("  class %s  %+8.3f  %s\n", data.classes[i / data.names.size()].c_str(), odds[i],
                data.names[i % data.names.size()].c_str());
  std::printf("test accuracy %.2f%%\n",
              100 * compile({x, y}, {nn::accuracy(logits, y)})(prepared(test))[0].item<double>());
} catch (const std::exception& error) {
  return report(error);
}
