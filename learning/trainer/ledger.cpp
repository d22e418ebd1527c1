#include "learning/trainer/ledger.hpp"

#include <tenon/plot.hpp>

#include <algorithm>
#include <numeric>

namespace tenon::train {
namespace {

constexpr const char *losses_key = "history#losses", *training_key = "history#training",
                     *validation_key = "history#validation", *validated_key = "history#validated",
                     *sums_key = "history#sums";
constexpr std::size_t most_points_plotted = 300;

// Each point is the mean of a run of steps.
Series training_curve(const History& history) {
  Series curve{"training", {}, {}};
  const std::span losses(history.losses);
  const std::size_t stride = losses.size() / most_points_plotted + 1;
  for (std::size_t start = 0; start < losses.size(); start += stride) {
    const auto run = losses.subspan(start, std::min(stride, losses.size() - start));
    const auto count = static_cast<double>(run.size());
    curve.x.push_back((static_cast<double>(start) + count / 2) / static_cast<double>(history.steps_per_epoch));
    curve.y.push_back(std::accumulate(run.begin(), run.end(), 0.0) / count);
  }
  return curve;
}

}  // namespace

void Tally::add(const std::vector<double>& means, std::int64_t examples) {
  for (std::size_t i = 0; i < means.size(); ++i) sums[i] += means[i] * static_cast<double>(examples);
  sums.back() += static_cast<double>(examples);
}

std::vector<double> Tally::means() const {
  std::vector<double> means(sums.begin(), sums.end() - 1);
  for (double& mean : means) mean /= sums.back();
  return means;
}

Ledger::Ledger(std::vector<std::string> names, std::int64_t steps_per_epoch)
    : names_(std::move(names)), history_{{}, {}, {}, steps_per_epoch}, epoch_(names_.size()) {}

Metrics Ledger::named(std::span<const double> values) const {
  Metrics metrics;
  for (std::size_t i = 0; i < names_.size(); ++i) metrics[names_[i]] = values[i];
  return metrics;
}

void Ledger::add_step(const std::vector<double>& values, std::int64_t examples) {
  history_.losses.push_back(values[0]);
  epoch_.add(values, examples);
  if (!is_between_epochs()) return;
  history_.training.push_back(epoch_so_far());
  history_.validation.emplace_back();
  epoch_ = Tally(names_.size());
}

Tensor Ledger::as_table(const std::vector<Metrics>& epochs) const {
  std::vector<double> values;
  for (const Metrics& metrics : epochs)
    for (const std::string& name : names_) values.push_back(metrics.empty() ? 0 : metrics.at(name));
  return Tensor::from(values, {std::ssize(epochs), std::ssize(names_)});
}

std::vector<Metrics> Ledger::from_table(const Tensor& table) const {
  std::vector<Metrics> epochs;
  const auto values = table.data<double>();
  for (std::size_t start = 0; start < values.size(); start += names_.size())
    epochs.push_back(named(values.subspan(start)));
  return epochs;
}

NamedTensors Ledger::saved() const {
  std::vector<bool> validated;
  for (const Metrics& metrics : history_.validation) validated.push_back(!metrics.empty());
  return {{losses_key, Tensor::from(history_.losses, {steps()})},
          {training_key, as_table(history_.training)},
          {validation_key, as_table(history_.validation)},
          {validated_key, Tensor::from(validated, {std::ssize(validated)})},
          {sums_key, Tensor::from(epoch_.sums, {std::ssize(epoch_.sums)})}};
}

nn::NamedTypes Ledger::types_for(const NamedTensors& tensors) const {
  return types_after(tensors.contains(losses_key) ? tensors.at(losses_key).size() : 0);
}

nn::NamedTypes Ledger::types_after(std::int64_t steps) const {
  const std::int64_t epochs = steps / history_.steps_per_epoch;
  return {{losses_key, {f64, {steps}}},
          {training_key, {f64, {epochs, names_.size()}}},
          {validation_key, {f64, {epochs, names_.size()}}},
          {validated_key, {boolean, {epochs}}},
          {sums_key, {f64, {epoch_.sums.size()}}}};
}

Ledger Ledger::restored(const NamedTensors& tensors) const {
  Ledger ledger(names_, history_.steps_per_epoch);
  ledger.history_.losses = tensors.at(losses_key).to_vector<double>();
  ledger.history_.training = from_table(tensors.at(training_key));
  ledger.history_.validation = from_table(tensors.at(validation_key));
  const auto validated = tensors.at(validated_key).data<bool>();
  for (std::size_t epoch = 0; epoch < validated.size(); ++epoch)
    if (!validated[epoch]) ledger.history_.validation[epoch].clear();
  ledger.epoch_.sums = tensors.at(sums_key).to_vector<double>();
  return ledger;
}

void save_loss_curve(const std::filesystem::path& path, const History& history) {
  const TrapsOff traps_off;
  std::vector<Series> curves{training_curve(history), {"validation", {}, {}}};
  for (std::size_t epoch = 0; epoch < history.validation.size(); ++epoch) {
    if (!history.validation[epoch].contains("loss")) continue;
    curves[1].x.push_back(static_cast<double>(epoch + 1));
    curves[1].y.push_back(history.validation[epoch].at("loss"));
  }
  if (curves[1].x.empty()) curves.pop_back();
  const auto is_positive = [](const Series& curve) {
    return std::ranges::none_of(curve.y, [](double loss) { return loss <= 0; });
  };
  save_plot(path, curves, {.x_label = "epoch", .y_label = "loss", .log_y = std::ranges::all_of(curves, is_positive)});
}

}  // namespace tenon::train
