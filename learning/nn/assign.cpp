#include "learning/nn/assign.hpp"

#include "core/lazy_copy.hpp"
#include "formats/tensors/elements.hpp"
#include "graph/leaves.hpp"

namespace tenon::nn {
namespace {

Tensor in_dtype(const Tensor& tensor, DType dtype) { return tensor.dtype() == dtype ? tensor : tensor.astype(dtype); }

void fill(const Tensor& memory, const Assignment& assignment, const TensorSource& source) {
  source.for_each_piece(assignment.source_name, assignment.transposed ? memory.transpose() : memory,
                        [](const Tensor& to, const Tensor& from) { copy_elements(to, in_dtype(from, to.dtype())); });
}

// In the variable's type.
Tensor value_for(const Assignment& assignment, const TensorSource& source) {
  const Type& type = type_of(assignment.variable);
  if (!assignment.transposed && source.types().at(assignment.source_name).dtype == type.dtype)
    return source.read(assignment.source_name);
  Tensor value = allocate_tensor(extents_of(type.shape), type.dtype);
  fill(value, assignment, source);
  return lazy_copy(std::move(value));
}

bool have_same_bytes(const Tensor& a, const Tensor& b) {
  const Tensor dense_a = io::dense_on_cpu(a), dense_b = io::dense_on_cpu(b);
  return std::ranges::equal(io::bytes_in(dense_a), io::bytes_in(dense_b));
}

}  // namespace

NamedTensors values_of(const NamedVariables& variables) {
  Vars list;
  for (const auto& [name, variable] : variables) list.push_back(variable);
  const Tensors snapshot = lazy_snapshot_of(list);
  NamedTensors values;
  for (const auto& [name, variable] : variables) values.emplace(name, snapshot[values.size()]);
  return values;
}

NamedTypes types_of(const NamedVariables& variables) {
  NamedTypes types;
  for (const auto& [name, variable] : variables) types.emplace(name, type_of(variable));
  return types;
}

NamedTypes types_of(const NamedTensors& values) { return TensorSource({values}).types(); }

std::string misfits(const NamedTypes& wanted, const NamedTypes& given) {
  std::string missing, extra, misshapen;
  for (const auto& [name, type] : wanted) {
    if (const auto found = given.find(name); found == given.end()) {
      missing += fmt::format("\n  missing    {}", name);
    } else if (found->second != type) {
      misshapen += fmt::format("\n  misshapen  {} is {}, but must be {}", name, str(found->second), str(type));
    }
  }
  for (const auto& [name, type] : given)
    if (!wanted.contains(name)) extra += fmt::format("\n  extra      {}", name);
  return missing + extra + misshapen;
}

void assign(const std::vector<Assignment>& assignments, const TensorSource& source) {
  Vars variables;
  Tensors values;
  for (const Assignment& assignment : assignments) variables.push_back(assignment.variable);
  if (source.is_in_memory()) {
    for (const Assignment& assignment : assignments) values.push_back(value_for(assignment, source));
    return set_together(variables, values);
  }
  // No variable changes until every tensor has been read. There is no room to keep those that go into memory which is
  // in use, so they are read twice: first only to see that they can be.
  Overwriting overwriting(variables);
  for (const Assignment& assignment : assignments) {
    if (const Tensor* memory = overwriting.memory_of(assignment.variable)) {
      source.for_each_piece(assignment.source_name, *memory, [](const Tensor&, const Tensor&) {});
    } else {
      overwriting.stage(assignment.variable, only_to_read(value_for(assignment, source)));
    }
  }
  overwriting.commit([&](std::size_t i, const Tensor& memory) { fill(memory, assignments[i], source); });
}

bool agree(const Assignment& a, const Assignment& b, const TensorSource& source) {
  if (source.is_in_memory() || a.transposed != b.transposed)
    return have_same_bytes(value_for(a, source), value_for(b, source));
  const std::int64_t size = count_of(extents_of(a.variable.shape()));
  for (std::int64_t first = 0; first < size; first += TensorSource::piece_size) {
    const auto piece_of = [&](const Assignment& side) {
      const std::int64_t count = std::min(TensorSource::piece_size, size - first);
      return in_dtype(source.read(side.source_name, first, count), a.variable.dtype());
    };
    if (!have_same_bytes(piece_of(a), piece_of(b))) return false;
  }
  return true;
}

}  // namespace tenon::nn
