#include <tenon/debug.hpp>

#include <cmath>
#include <ostream>

#include "core/threads.hpp"
#include "debug/costs.hpp"
#include "debug/json.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

constexpr std::size_t most_launches_kept = 100'000, most_ops_named = 6;

void list_ops(const Body& body, std::vector<std::string_view>& names) {
  for (const NodePtr& node : topological_order(body.results)) {
    const std::vector<const Body*> bodies = bodies_of(*node->op);
    for (const Body* inner : bodies) list_ops(*inner, names);
    const bool is_work = bodies.empty() && !node->operands.empty() && !node->op->traits().view;
    if (is_work && std::ranges::count(names, node->op->name()) == 0) names.push_back(node->op->name());
  }
}

KernelTime row_for(const Node& node) {
  std::vector<std::string_view> inner;
  for (const Body* body : runs_bodies(node) ? std::vector<const Body*>() : bodies_of(*node.op)) list_ops(*body, inner);
  KernelTime row{
      std::string(node.op->name()), {}, source_of(node.origin) + (node.origin.derivative ? " (derivative)" : "")};
  for (std::size_t i = 0; i < std::min(inner.size(), most_ops_named); ++i)
    row.kernel += fmt::format("{}{}", i == 0 ? "(" : ", ", inner[i]);
  if (!inner.empty()) row.kernel += inner.size() > most_ops_named ? ", ...)" : ")";
  row.types = str(node.types[0]) + (node.types.size() > 1 ? fmt::format(" and {} more", node.types.size() - 1) : "");
  return row;
}

// Times are added up, so the cost of timing is not on the timeline.
class Timing {
 public:
  explicit Timing(const Backend& backend) : backend_(backend) {}

  void watch(const Program& program, const Program::Step& step, FunctionRef<void()> run) {
    if (is_inside_kernel_) return run();
    const auto [entry, is_new] = rows_.try_emplace(&step, nodes_.size());
    const std::size_t row = entry->second, place = profile_.launches.size();
    if (is_new) {
      nodes_.push_back(program.node_of(step));
      profile_.kernels.emplace_back();
    }
    if (place < most_launches_kept) profile_.launches.push_back({row, profile_.seconds, 0});
    const double start = profile_.seconds;
    is_inside_kernel_ = !runs_bodies(*step.planned->node);
    const double taken = backend_.seconds(run), own = std::max(taken - (profile_.seconds - start), 0.0);
    is_inside_kernel_ = false;
    profile_.seconds += own;
    profile_.kernels[row].seconds += own;
    ++profile_.kernels[row].launches;
    if (place < most_launches_kept) profile_.launches[place].seconds = profile_.seconds - start;
  }

  double seconds() const { return profile_.seconds; }

  Profile described() {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const KernelTime timed = std::exchange(profile_.kernels[i], row_for(*nodes_[i]));
      KernelTime& row = profile_.kernels[i];
      row.launches = timed.launches;
      row.seconds = timed.seconds;
      row.flops = flops_of(*nodes_[i]) * static_cast<double>(row.launches);
      row.bytes = bytes_moved_by(*nodes_[i]) * static_cast<double>(row.launches);
    }
    return std::move(profile_);
  }

 private:
  const Backend& backend_;
  Profile profile_;
  std::unordered_map<const Program::Step*, std::size_t> rows_;
  Nodes nodes_;
  bool is_inside_kernel_ = false;
};

double billions_a_second(double amount, double seconds) { return seconds > 0 ? amount / seconds / 1e9 : 0; }

}  // namespace

Profile profile(const Function& function, const Tensors& arguments, int calls) {
  const TrapsOff traps_off;
  if (calls < 1) fail<Error>("profile: the number of calls must be at least 1, but is {}", calls);
  Compiled& compiled = compiled_of(function);
  const Device device = compiled.backend().device();
  Tensors memory;
  for (const Tensor& argument : arguments)
    memory.push_back(argument.device() == device ? argument : argument.to(Device::cpu()));
  const std::shared_ptr<const Plan> plan = compiled.plan_for(memory);
  const Tensors given = compiled.with_state(arguments);
  for (const Tensor& state : part_of(given, arguments.size())) memory.push_back(copy_on(device, state));
  for (const Array& result : plan->results) memory.push_back(allocate_tensor(result.shape, result.dtype, device));
  std::vector<std::byte*> externals;
  for (const Tensor& tensor : memory) externals.push_back(array_of(tensor).data);
  const int threads = thread_count();
  const Buffer workspace(plan->program.bytes_for(threads)),
      device_workspace(plan->program.device_workspace_bytes, device);

  // As in a call, weights that are only read keep the forms that kernels give them.
  const std::uint64_t version = 0;
  KeptForms kept_forms;
  for (std::size_t i = arguments.size(); i < given.size(); ++i)
    if (!std::ranges::binary_search(compiled.updated(), i)) kept_forms.add({&memory[i], &version});
  kept_forms.locate();
  Workers workers = plan->program.workers_in(workspace.data(), threads);
  workers.kept_forms = &kept_forms;

  std::optional<Timing> fastest;
  bool wants_team = false;
  for (int call = 0; call < calls; ++call) {
    for (const std::size_t i : compiled.updated()) copy_elements(memory[i], given[i]);
    workers.may_add_forms = call == 0;
    Timing timing(compiled.backend());
    const auto watch = std::bind_front(&Timing::watch, &timing);
    const Program::Watcher watcher(watch);
    compiled.backend().execute_repeatedly(
        [&] { plan->program.run(externals.data(), workspace.data(), workers, device_workspace.data()); }, threads,
        wants_team);
    if (!fastest || timing.seconds() < fastest->seconds()) fastest.emplace(std::move(timing));
  }
  return fastest ? fastest->described() : Profile();
}

std::ostream& operator<<(std::ostream& out, const Profile& profile) {
  const TrapsOff traps_off;
  std::vector<KernelTime> rows = profile.kernels;
  std::ranges::stable_sort(rows, std::greater(), &KernelTime::seconds);
  out << fmt::format("{:>10} {:>6} {:>8} {:>8} {:>7}  kernel\n", "us", "%", "launches", "GFLOP/s", "GB/s");
  for (const KernelTime& row : rows)
    out << fmt::format("{:10.1f} {:6.1f} {:8} {:8.1f} {:7.1f}  {} : {}  {}\n", row.seconds * 1e6,
                       profile.seconds > 0 ? 100 * row.seconds / profile.seconds : 0, row.launches,
                       billions_a_second(row.flops, row.seconds), billions_a_second(row.bytes, row.seconds), row.kernel,
                       row.types, row.source);
  return out << fmt::format("{:10.1f} in all\n", profile.seconds * 1e6);
}

std::string Profile::chrome_trace() const {
  const TrapsOff traps_off;
  const auto microseconds = [](double time) { return std::round(time * 1e9) / 1e3; };
  const auto rate = [](double amount, double time) { return std::round(100 * billions_a_second(amount, time)) / 100; };
  Json events = Json::array();
  for (const Launch& launch : launches) {
    const KernelTime& row = kernels.at(launch.kernel);
    events.push_back({{"name", row.kernel},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", microseconds(launch.start)},
                      {"dur", microseconds(launch.seconds)},
                      {"args",
                       {{"types", row.types},
                        {"source", row.source},
                        {"GFLOP/s", rate(row.flops, row.seconds)},
                        {"GB/s", rate(row.bytes, row.seconds)}}}});
  }
  return json_text({{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}}) + '\n';
}

}  // namespace tenon
