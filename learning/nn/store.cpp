// The store of named variables, and the initialisers.
#include <tenon/linalg.hpp>

#include <cmath>
#include <numbers>
#include <ostream>
#include <set>

#include "learning/nn/assign.hpp"
#include "learning/nn/first_values.hpp"
#include "learning/nn/parts.hpp"

namespace tenon::nn {
namespace {

struct Entry {
  std::string name;
  Var variable;
  bool trained;
  std::size_t position;       // In the order of adding.
  bool awaits_layer = false;  // It is tied, and no layer has asked for it yet.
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
  const Var value = trained || is_float(initial.dtype()) ? cast(initial, dtype()) : initial;
  if (const auto found = entries.find(full_name); found != entries.end()) {
    Entry& entry = found->second;
    if (!entry.awaits_layer)
      fail<GraphError>("the store has a \"{}\" already; give each layer a part of its own, as in store[\"name\"]",
                       full_name);
    require_type(entry.variable, type_of(value), fmt::format("the variable that \"{}\" is tied to", full_name));
    entry.awaits_layer = false;
    entry.trained = trained;
    if (trained) variable_of(entry.variable).is_weight = true;  // It may have come from `shared`.
    return entry.variable;
  }
  // A buffer's first value says whether it is meant to hold a NaN, so it cannot wait.
  const Var variable = contents().first_values.variable_from(value, full_name, /*may_wait=*/trained);
  variable_of(variable).is_weight = trained;
  if (!trained) variable_of(variable).expected.infinity = true;  // A buffer may be given a mask at any time.
  entries.emplace(full_name, Entry{full_name, variable, trained, entries.size()});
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

Store Store::tie(const std::string& name, const Var& variable) const {
  require_name(name);
  Entries& entries = contents().entries;
  const std::string full_name = prefix_ + name;
  if (!entries.emplace(full_name, Entry{full_name, variable, variable_of(variable).is_weight, entries.size(), true})
           .second)
    fail<GraphError>("the store has a \"{}\" already; tie it before its layer is made", full_name);
  return *this;
}

void Store::set_frozen(bool frozen) const {
  const Entries& entries = contents().entries;
  const std::string name = prefix_.substr(0, prefix_.size() - 1);
  std::vector<Entry> chosen = under(prefix_, entries);
  if (const auto one = entries.find(name); one != entries.end()) chosen.push_back(one->second);
  if (chosen.empty())
    fail<GraphError>("there is nothing to {}: the store has no {}", frozen ? "freeze" : "unfreeze",
                     name.empty() ? "variables yet" : fmt::format("\"{}\"", name));
  for (const Entry& entry : chosen) variable_of(entry.variable).is_frozen = frozen;
}

void Store::freeze() const { set_frozen(true); }
void Store::unfreeze() const { set_frozen(false); }

Vars Store::parameters() const {
  Vars parameters;
  std::set<const Variable*> seen;
  for (const Entry& entry : under(prefix_, contents().entries)) {
    const Variable& variable = variable_of(entry.variable);
    if (entry.trained && !variable.is_frozen && seen.insert(&variable).second) parameters.push_back(entry.variable);
  }
  return parameters;
}

NamedVariables Store::variables() const {
  NamedVariables variables;
  for (const Entry& entry : under(prefix_, contents().entries))
    variables[entry.name.substr(prefix_.size())] = entry.variable;
  return variables;
}

NamedTensors Store::state_dict() const { return values_of(variables()); }

std::ostream& operator<<(std::ostream& out, const Store& store) {
  const std::vector<Entry> entries = under(store.prefix_, store.contents().entries);
  std::size_t name_width = 0, type_width = 0;
  std::int64_t in_parameters = 0, in_frozen = 0, in_buffers = 0;
  std::map<const Variable*, std::string> first_names;
  std::map<std::string, std::string> notes;
  const auto size_of = [](const Entry& entry) { return extent_of(product_of(entry.variable.shape())); };
  for (const Entry& entry : entries) {
    const Variable& variable = variable_of(entry.variable);
    name_width = std::max(name_width, entry.name.size());
    type_width = std::max(type_width, str(variable.type).size());
    if (const auto [first, is_new] = first_names.emplace(&variable, entry.name); !is_new) {
      notes[entry.name] = "  tied to " + first->second;
      continue;
    }
    notes[entry.name] = std::string(variable.is_frozen ? "  frozen" : "") + (entry.trained ? "" : "  buffer");
    (!entry.trained ? in_buffers : variable.is_frozen ? in_frozen : in_parameters) += size_of(entry);
  }
  const std::size_t size_width = with_commas(in_parameters + in_frozen + in_buffers).size();
  for (const Entry& entry : entries)
    out << fmt::format("{:{}}  {:{}}  {:>{}}{}\n", entry.name, name_width, str(type_of(entry.variable)), type_width,
                       with_commas(size_of(entry)), size_width, notes[entry.name]);
  out << with_commas(in_parameters) << " parameters";
  if (in_frozen > 0) out << " to train, " << with_commas(in_frozen) << " frozen";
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
