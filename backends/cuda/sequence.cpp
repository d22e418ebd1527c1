#include "backends/cuda/sequence.hpp"

#include <bit>

#include "core/array.hpp"

namespace tenon::cuda {
namespace {

constexpr std::int64_t most_blocks = std::int64_t{1} << 22, usual_threads = 256, warp = 32, scratch_alignment = 256;

}  // namespace

std::string_view c_type(DType dtype) {
  constexpr std::array<std::string_view, 6> names{"bool", "unsigned char", "int", "long", "float", "double"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::string offset_of(std::string_view position, const Extents& shape, const Extents& strides) {
  if (count_of(shape) == 0) return "0";
  const Walk walk(shape, {strides}, 1);
  std::string total;
  std::int64_t inner = 1;
  for (std::size_t axis = walk.extents.size(); axis-- > 0; inner *= walk.extents[axis]) {
    if (walk.strides[0][axis] == 0 || walk.extents[axis] == 1) continue;
    total += fmt::format("{}long(({}){}{}) * {}", total.empty() ? "" : " + ", position,
                         inner > 1 ? fmt::format(" / {}", inner) : "",
                         axis > 0 ? fmt::format(" % {}", walk.extents[axis]) : "", walk.strides[0][axis]);
  }
  return total.empty() ? "0" : total;
}

std::byte* Place::address(const Launch& launch) const {
  return (space == Space::operand   ? launch.operands[operand]
          : space == Space::scratch ? launch.device_scratch
                                    : base) +
         offset * size_of(dtype);
}

Place Sequence::operand(std::size_t index) const {
  return {Place::Space::operand, request.node.operands[index].dtype(), index};
}

Place Sequence::result(std::size_t index) const {
  return {Place::Space::operand, request.node.types[index].dtype, request.node.operands.size() + index};
}

Place Sequence::scratch(DType dtype, std::int64_t count) {
  const std::int64_t offset =
      std::exchange(scratch_bytes_, scratch_bytes_ + round_up(count * size_of(dtype), scratch_alignment));
  return {Place::Space::scratch, dtype, 0, offset / size_of(dtype)};
}

Place Sequence::constant(const Tensor& elements) {
  const Tensor there = copy_on(context.device, elements);
  keep(array_of(there).buffer);
  return {Place::Space::fixed, elements.dtype(), 0, 0, array_of(there).data};
}

// Its address is data, and not part of the source, which would then never be found in a cache.
Place Sequence::refusal(Refusal refuse) {
  const auto kept = std::make_shared<const Refusal>(std::move(refuse));
  keep(kept);
  return constant(Tensor::scalar<std::int64_t>(std::bit_cast<std::int64_t>(kept.get())));
}

void Sequence::for_each_block(std::int64_t blocks, int threads, std::int64_t most, Parameters parameters,
                              std::string_view body) {
  if (blocks == 0) return;
  if (request.commits) parameters.push_back({"fault", {Place::Space::fixed, i64, 0, 0, context.fault()}});
  std::string source = fmt::format("{}, {}) {{\n", parameters.size(), threads);
  std::vector<Place> places;
  for (const auto& [name, place] : parameters) {
    source +=
        fmt::format("auto* const {} = static_cast<{}*>(pointers.at[{}]);\n", name, c_type(place.dtype), places.size());
    places.push_back(place);
  }
  if (request.commits) source += "if (*fault != 0) return;\n";
  // Division is several times faster in 32 bits.
  source +=
      fmt::format("using Item = {};\nfor (Item block = blockIdx.x; block < {}; block += gridDim.x) {{\n{}\n}}\n}}",
                  std::max(most, blocks) < std::numeric_limits<int>::max() ? "unsigned" : "long", blocks, body);
  const auto launch = [&gpu = context, added = context.add(std::move(source)), grid = std::min(blocks, most_blocks),
                       threads](Pointers pointers) {
    gpu.entry(*added.first, added.second)(static_cast<unsigned>(grid), static_cast<unsigned>(threads), pointers);
  };
  actions_.push_back({std::move(places), launch});
}

void Sequence::for_each(std::int64_t count, Parameters parameters, std::string_view body) {
  const std::int64_t threads = std::clamp(round_up(count, warp), warp, usual_threads);
  for_each_block(ceil_div(count, threads), static_cast<int>(threads), count, std::move(parameters),
                 fmt::format("if (const Item i = block * {} + threadIdx.x; i < {}) {{\n{}\n}}", threads, count, body));
}

void Sequence::run(FunctionRef<Task(Driver&)> plan, std::vector<Place> places) {
  const std::scoped_lock lock(context.mutex);
  Task task = plan(context.driver);
  places.push_back(scratch(u8, task.workspace_bytes));
  actions_.push_back({std::move(places), std::move(task.run)});
}

void Sequence::copy(const Extents& shape, Place to, const Extents& to_strides, Place from,
                    const Extents& from_strides) {
  for_each(count_of(shape), {{"to", to}, {"from", from}},
           fmt::format("to[{}] = from[{}];", offset_of("i", shape, to_strides), offset_of("i", shape, from_strides)));
}

Place Sequence::packed(const Extents& shape, Place from, const Extents& strides) {
  const Place to = scratch(from.dtype, count_of(shape));
  copy(shape, to, dense_strides(shape), from, strides);
  return to;
}

void Sequence::clear(Place to, std::int64_t count) {
  if (count > 0)
    actions_.push_back({{to}, [&driver = context.driver, bytes = count * size_of(to.dtype)](Pointers pointers) {
                          driver.clear(pointers[0], bytes);
                        }});
}

Kernel Sequence::finish() {
  Kernel kernel{.run = {}, .device_scratch_bytes = scratch_bytes_, .recordable = true, .code = code};
  for (const Action& action : actions_)
    kernel.scratch_bytes = std::max(kernel.scratch_bytes, std::ssize(action.places) * std::int64_t{sizeof(std::byte*)});
  kernel.run = [actions = std::move(actions_), kept = std::move(kept_)](const Launch& launch) {
    auto** pointers = reinterpret_cast<std::byte**>(launch.scratch);
    for (const auto& [places, run] : actions) {
      std::ranges::transform(places, pointers, [&](const Place& place) { return place.address(launch); });
      run({pointers, places.size()});
    }
  };
  return kernel;
}

}  // namespace tenon::cuda
