// The store of named variables, and the initialisers.
#include <tenon/linalg.hpp>

#include <cmath>
#include <numbers>
#include <ostream>

#include "learning/nn/assign.hpp"
#include "learning/nn/first_values.hpp"
#include "learning/nn/parts.hpp"

namespace tenon::nn {
namespace {

struct Entry {
  Var variable;
  bool trained;
  std::size_t position;  // In the order of adding.
};
// By full name, so that the entries of a part lie side by side.
using Entries = std::map<std::string, Entry>;

void require_name(const std::string& name) {
  if (name.empty()) fail<GraphError>("a name in a Store cannot be empty");
}

// In the order in which they were added.
std::vector<Entry> under(const std::string& prefix, const Entries& entries) {
  std::vector<Entry> found;
  for (auto next = entries.lower_bound(prefix); next != entries.end() && next->first.starts_with(prefix); ++next)
    found.push_back(next->second);
  std::ranges::sort(found, {}, &Entry::position);
  return found;
}

NamedVariables named_after(const std::string& prefix, const Entries& entries) {
  NamedVariables variables;
  for (const Entry& entry : under(prefix, entries))
    variables[entry.variable.name().substr(prefix.size())] = entry.variable;
  return variables;
}

Vars listed(const NamedVariables& variables) {
  Vars list;
  for (const auto& [name, variable] : variables) list.push_back(variable);
  return list;
}

std::string with_commas(std::int64_t count) {
  return count < 1000 ? std::to_string(count) : fmt::format("{},{:03}", with_commas(count / 1000), count % 1000);
}

struct Fans {
  double in, out;
};

Fans fans_of(const Shape& shape) {
  if (shape.size() < 2 || !product_of(shape).known())
    fail<ShapeError>("a weight needs two or more extents, all of them numbers, but the shape is {}", str(shape));
  const Dim taps = product_of(part_of(shape, 2));
  return {static_cast<double>(extent_of(shape[1] * taps)), static_cast<double>(extent_of(shape[0] * taps))};
}

double xavier_spread(const Shape& shape) { return std::sqrt(2 / (fans_of(shape).in + fans_of(shape).out)); }
double kaiming_spread(const Shape& shape) { return std::sqrt(2 / fans_of(shape).in); }

}  // namespace

// ---- Assigning ----

NamedTensors values_of(const NamedVariables& variables) {
  const Tensors snapshot = snapshot_of(listed(variables));
  NamedTensors values;
  for (const auto& [name, variable] : variables) values.emplace(name, snapshot[values.size()]);
  return values;
}

NamedTypes types_of(const NamedVariables& variables) {
  NamedTypes types;
  for (const auto& [name, variable] : variables) types.emplace(name, type_of(variable));
  return types;
}

std::string misfits(const NamedTypes& wanted, const NamedTensors& values) {
  std::string missing, extra, misshapen;
  for (const auto& [name, type] : wanted) {
    if (const auto found = values.find(name); found == values.end()) {
      missing += fmt::format("\n  missing    {}", name);
    } else if (const Type given{found->second.dtype(), found->second.shape()}; given != type) {
      misshapen += fmt::format("\n  misshapen  {} is {}, but must be {}", name, str(given), str(type));
    }
  }
  for (const auto& [name, value] : values)
    if (!wanted.contains(name)) extra += fmt::format("\n  extra      {}", name);
  return missing + extra + misshapen;
}

void assign(const NamedVariables& variables, const NamedTensors& values) {
  Tensors in_order;
  for (const auto& [name, variable] : variables) in_order.push_back(values.at(name));
  set_together(listed(variables), in_order);
}

// ---- Store ----

struct Store::Contents {
  Rng rng;
  DType dtype;
  Entries entries = {};
  FirstValues first_values = {};
};

Store::Store(std::uint64_t seed, DType dtype) : contents_(std::make_shared<Contents>(Contents{Rng(seed), dtype})) {
  if (!is_float(dtype)) fail<TypeError>("a Store's parameters are f32 or f64, not {}", name_of(dtype));
}

Store::Contents& Store::contents() const {
  if (!contents_) fail<GraphError>("the Store is empty: it was moved from");
  return *contents_;
}

Rng& Store::rng() const { return contents().rng; }
DType Store::dtype() const { return contents().dtype; }

Store Store::operator[](const std::string& name) const {
  require_name(name);
  Store part = *this;
  part.prefix_ += name + '.';
  return part;
}

Var Store::add(const std::string& name, const Var& initial, bool trained) const {
  require_name(name);
  Entries& entries = contents().entries;
  const std::string full_name = prefix_ + name;
  if (entries.contains(full_name))
    fail<GraphError>("the store has a \"{}\" already; give each layer a part of its own, as in store[\"name\"]",
                     full_name);
  const Var value = trained || is_float(initial.dtype()) ? cast(initial, dtype()) : initial;
  const Var variable = shared(contents().first_values.of(value), full_name);
  variable_of(variable).is_weight = trained;
  if (!trained) variable_of(variable).expected.infinity = true;  // A buffer may be given a mask at any time.
  entries.emplace(full_name, Entry{variable, trained, entries.size()});
  return variable;
}

Var Store::parameter(const std::string& name, Operand initial) const {
  const Site site("parameter", {{"initial", initial}});
  return add(name, *initial, true);
}

Var Store::buffer(const std::string& name, Operand initial) const {
  const Site site("buffer", {{"initial", initial}});
  return add(name, *initial, false);
}

Vars Store::parameters() const {
  Vars parameters;
  for (const Entry& entry : under(prefix_, contents().entries))
    if (entry.trained) parameters.push_back(entry.variable);
  return parameters;
}

NamedTensors Store::state_dict() const { return values_of(named_after(prefix_, contents().entries)); }

void Store::load_state_dict(const NamedTensors& given, LoadOptions options) const {
  const NamedVariables variables = named_after(prefix_, contents().entries);
  NamedTensors values;
  for (const auto& [name, value] : given) {
    const auto found = variables.find(name);
    if (found == variables.end() && options.ignore_extra) continue;
    const bool converts = found != variables.end() && is_float(found->second.dtype()) && is_float(value.dtype());
    values[name] = converts && value.dtype() != dtype() ? value.astype(dtype()) : value;
  }
  if (const std::string faults = misfits(types_of(variables), values); !faults.empty())
    fail<ShapeError>("load_state_dict: the tensors do not fit the store, so none was loaded{}", faults);
  assign(variables, values);
}

std::ostream& operator<<(std::ostream& out, const Store& store) {
  const std::vector<Entry> entries = under(store.prefix_, store.contents().entries);
  std::size_t name_width = 0, type_width = 0;
  std::int64_t in_parameters = 0, in_buffers = 0;
  const auto size_of = [](const Var& variable) { return extent_of(product_of(variable.shape())); };
  for (const auto& [variable, trained, position] : entries) {
    name_width = std::max(name_width, variable.name().size());
    type_width = std::max(type_width, str(type_of(variable)).size());
    (trained ? in_parameters : in_buffers) += size_of(variable);
  }
  const std::size_t size_width = with_commas(in_parameters + in_buffers).size();
  for (const auto& [variable, trained, position] : entries)
    out << fmt::format("{:{}}  {:{}}  {:>{}}{}\n", variable.name(), name_width, str(type_of(variable)), type_width,
                       with_commas(size_of(variable)), size_width, trained ? "" : "  buffer");
  out << with_commas(in_parameters) << " parameters";
  if (in_buffers > 0) out << ", and " << with_commas(in_buffers) << " values in buffers";
  return out << '\n';
}

// ---- First values ----

Var symmetric_uniform(Rng& rng, const Shape& shape, double bound) { return (2 * rng.uniform(shape) - 1) * bound; }

Var drawn(const Store& store, const std::string& name, const Shape& shape, std::int64_t fan) {
  return store.parameter(name, symmetric_uniform(store.rng(), shape, 1 / std::sqrt(static_cast<double>(fan))));
}

Var xavier_uniform(Rng& rng, const Shape& shape, double gain, Location where) {
  const Site site("xavier_uniform", where);
  return symmetric_uniform(rng, shape, gain * std::numbers::sqrt3 * xavier_spread(shape));
}

Var xavier_normal(Rng& rng, const Shape& shape, double gain, Location where) {
  const Site site("xavier_normal", where);
  return rng.normal(shape) * (gain * xavier_spread(shape));
}

Var kaiming_uniform(Rng& rng, const Shape& shape, double gain, Location where) {
  const Site site("kaiming_uniform", where);
  return symmetric_uniform(rng, shape, gain * std::numbers::sqrt3 * kaiming_spread(shape));
}

Var kaiming_normal(Rng& rng, const Shape& shape, double gain, Location where) {
  const Site site("kaiming_normal", where);
  return rng.normal(shape) * (gain * kaiming_spread(shape));
}

Var orthogonal(Rng& rng, const Shape& shape, double gain, Location where) {
  const Site site("orthogonal", where);
  fans_of(shape);
  const Var noise = rng.normal(shape, f64);
  const bool is_tall = extent_of(noise.dim(-2)) > extent_of(noise.dim(-1));
  Var rows = is_tall ? matrix_transpose(noise) : noise;
  // Gram-Schmidt, by way of Cholesky. That squares the condition number, which a second pass makes up for.
  for (int pass = 0; pass < 2; ++pass)
    rows = linalg::solve_triangular(linalg::cholesky(matmul(rows, matrix_transpose(rows))), rows);
  return cast(gain * (is_tall ? matrix_transpose(rows) : rows), f32);
}

}  // namespace tenon::nn
