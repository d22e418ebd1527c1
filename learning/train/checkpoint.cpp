#include "learning/train/checkpoint.hpp"

#include <zlib.h>
#include <tenon/checkpoint.hpp>

#include <algorithm>
#include <set>

#include "core/lazy_copy.hpp"
#include "formats/tensors/elements.hpp"
#include "graph/leaves.hpp"

namespace tenon::train {
namespace {

// Variables with equal names become "name", "name#2" and so on. Version 1 numbers them in the order of the list, which
// is often that of a walk, and so changes when `a - b` becomes `b - a`. Version 2 numbers them by seniority.
// Version 3 may leave variables out. A file that leaves none out is marked 2, so that earlier releases can read it.
constexpr const char *version_key = "tenon.checkpoint", *first_version = "1", *whole_version = "2",
                     *partial_version = "3";
// In the metadata, before the name of each variable that is left out.
constexpr std::string_view left_out_prefix = "tenon.left_out.";

std::string version_of(const TensorSource& checkpoint) {
  const auto found = checkpoint.metadata().find(version_key);
  return found != checkpoint.metadata().end() ? found->second : "";
}

// Each variable once, under the name that it has in a checkpoint of this version.
nn::NamedVariables names_in(std::string_view version, const Vars& state) {
  Vars in_order;
  std::set<const Variable*> seen;
  for (const Var& variable : state) {
    if (made_by<Shared>(variable) == nullptr)
      fail<GraphError>("a checkpoint holds shared variables, and {} is not one", describe(variable));
    if (seen.insert(&variable_of(variable)).second) in_order.push_back(variable);
  }
  const bool is_old = version == first_version;
  if (!is_old) std::ranges::sort(in_order, {}, [](const Var& variable) { return variable_of(variable).seniority; });

  nn::NamedVariables variables;
  std::map<std::string, int> uses;
  for (const Var& variable : in_order) {
    // Not the handle's name, which depends on how the graph reached the variable.
    const Variable& stored = variable_of(variable);
    const std::string& label = is_old && !stored.label_in_version_1.empty() ? stored.label_in_version_1 : stored.label;
    const std::string base = label.empty() ? "unnamed" : label;
    std::string name = base;
    while (!variables.emplace(name, variable).second) name = fmt::format("{}#{}", base, ++uses[base] + 1);
  }
  return variables;
}

// Its type and the CRC-32 of its elements, which is worked out again only once it has been written.
std::string fingerprint_of(const Var& handle) {
  Variable& variable = variable_of(handle);
  const VariableLock::Claim claim{&variable, FairMutex::Use::read};
  const VariableLock lock({&claim, 1});
  const std::scoped_lock side_lock(variable.side_mutex);
  if (!variable.checksum || variable.checksum->version != variable.version) {
    const Tensor value = io::dense_on_cpu(variable.value);
    const std::span<char> bytes = io::bytes_in(value);
    const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    variable.checksum = {variable.version, static_cast<std::uint32_t>(crc)};
  }
  return fmt::format("{} with checksum {:08x}", str(variable.type), variable.checksum->crc);
}

// Without what the variable is meant to hold: the infinities of a mask, or of a best loss so far.
NonFinite unexpected(NonFinite found, const Variable& variable) {
  if (variable.is_weight) return found;
  return {found.nan && !variable.expected.nan, found.infinity && !variable.expected.infinity};
}

TensorSource opened(const std::filesystem::path& path) {
  return {path, [&] {
            Archive archive = read_safetensors(path);
            for (auto& [name, tensor] : archive.tensors) tensor = lazy_copy(tensor);
            return archive;
          }};
}

std::optional<TensorSource> file_at(const std::filesystem::path& path) try {
  std::error_code absent;
  return is_regular_file(path, absent) ? std::optional(opened(path)) : std::nullopt;
} catch (const FileError&) {
  return std::nullopt;  // Whatever it is, no run could resume from it.
}

NonFinite newly_non_finite_in(const Tensor& value, const TensorSource& file, const std::string& name) {
  NonFinite found;
  file.for_each_piece(name, only_to_read(value), [&](const Tensor& now, const Tensor& earlier) {
    const auto [nan, infinity] = tenon::newly_non_finite_in(now, earlier);
    found = {found.nan || nan, found.infinity || infinity};
  });
  return found;
}

struct Suspect {
  std::string name;
  Var variable;
  Tensor value;
};

// An element that is just the same in the file has not been spoilt since: a program may keep -inf in a weight.
void require_no_worse_than_file(const std::filesystem::path& path, const Vars& state,
                                const std::vector<Suspect>& suspects) {
  const std::optional<TensorSource> file = file_at(path);
  if (!file) return;
  std::map<const Variable*, std::string> saved_as;
  for (const auto& [name, variable] : names_in(version_of(*file), state)) {
    const auto found = file->types().find(name);
    if (found != file->types().end() && found->second == type_of(variable)) saved_as[&variable_of(variable)] = name;
  }
  for (const auto& [name, variable, value] : suspects) {
    const auto earlier = saved_as.find(&variable_of(variable));
    const NonFinite found =
        earlier != saved_as.end() ? newly_non_finite_in(value, *file, earlier->second) : non_finite_in(value);
    if (const auto [nan, infinity] = unexpected(found, variable_of(variable)); nan || infinity)
      fail<NumericError>(
          "{}: \"{}\" now holds {}, so the checkpoint that is there was kept; to save this state all the "
          "same, give a new path",
          path.string(), name, nan ? "a NaN" : "an infinity");
  }
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const Vars& state, Archive archive,
                      FunctionRef<bool(const Var&)> may_be_weight, FunctionRef<bool(const Var&)> is_left_out) {
  archive.metadata[version_key] = whole_version;
  nn::NamedVariables variables;
  for (const auto& [name, variable] : names_in(whole_version, state)) {
    if (is_left_out && is_left_out(variable)) {
      archive.metadata[std::string(left_out_prefix) + name] = fingerprint_of(variable);
      archive.metadata[version_key] = partial_version;
    } else {
      variables.emplace(name, variable);
    }
  }
  NamedTensors values = nn::values_of(variables);
  std::vector<Suspect> suspects;
  for (const auto& [name, variable] : variables) {
    if (!may_be_weight(variable)) continue;
    if (const auto [nan, infinity] = unexpected(non_finite_in(values[name]), variable_of(variable)); nan || infinity)
      suspects.push_back({name, variable, values[name]});
  }
  if (!suspects.empty()) require_no_worse_than_file(path, state, suspects);
  archive.tensors.merge(values);
  write_safetensors(path, archive);
}

OpenCheckpoint::OpenCheckpoint(const std::filesystem::path& path, const Vars& state)
    : path_(path), source_(opened(path)) {
  const std::string version = version_of(source_);
  if (version.empty())
    fail<FileError>("{}: it is not a checkpoint; for plain weights, use load_named and load_state_dict", path.string());
  if (version != first_version && version != whole_version && version != partial_version)
    fail<FileError>("{}: it is a checkpoint of version {}, but this Tenon reads only versions {} to {}", path.string(),
                    version, first_version, partial_version);
  extras.metadata = source_.metadata();
  for (const auto& [name, variable] : names_in(version, state))
    (extras.metadata.contains(std::string(left_out_prefix) + name) ? left_out_ : saved_).emplace(name, variable);
  for (const auto& [name, type] : source_.types())
    if (!saved_.contains(name)) extras.tensors.emplace(name, source_.read(name));
}

void OpenCheckpoint::require_fit(nn::NamedTypes of_extras, std::string faults) const {
  nn::NamedTypes wanted = std::move(of_extras), given = nn::types_of(extras.tensors);
  wanted.merge(nn::types_of(saved_));
  for (const auto& [name, type] : source_.types())
    if (saved_.contains(name)) given.emplace(name, type);
  faults += nn::misfits(wanted, given);
  for (const auto& [key, then] : source_.metadata()) {
    if (!key.starts_with(left_out_prefix)) continue;
    const std::string name = key.substr(left_out_prefix.size());
    if (const auto found = left_out_.find(name); found == left_out_.end()) {
      faults += fmt::format("\n  extra      {}", name);
    } else if (const std::string now = fingerprint_of(found->second); now != then) {
      faults += fmt::format("\n  changed    {} was frozen and left out as {}, but is {}", name, then, now);
    }
  }
  if (!faults.empty())
    fail<FileError>("{}: the checkpoint does not fit, so nothing was loaded{}", path_.string(), faults);
}

void OpenCheckpoint::load() const {
  std::vector<nn::Assignment> assignments;
  for (const auto& [name, variable] : saved_) assignments.push_back({variable, name});
  nn::assign(assignments, source_);
}

void save_checkpoint(const std::filesystem::path& path, const Vars& state) {
  write_checkpoint(path, state, {}, [](const Var&) { return true; });
}

void save_checkpoint_without_frozen(const std::filesystem::path& path, const Vars& state) {
  const auto is_frozen = [](const Var& variable) { return variable_of(variable).is_frozen.load(); };
  write_checkpoint(path, state, {}, [](const Var&) { return true; }, is_frozen);
}

void load_checkpoint(const std::filesystem::path& path, const Vars& state) {
  const OpenCheckpoint checkpoint(path, state);
  checkpoint.require_fit({}, {});
  checkpoint.load();
}

}  // namespace tenon::train
