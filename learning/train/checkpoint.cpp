#include "learning/train/checkpoint.hpp"

#include <tenon/checkpoint.hpp>

#include <algorithm>
#include <set>

#include "graph/leaves.hpp"

namespace tenon::train {
namespace {

// Variables with equal names become "name", "name#2" and so on. Version 1 numbers them in the order of the list, which
// is often that of a walk, and so changes when `a - b` becomes `b - a`. Version 2 numbers them by seniority.
constexpr const char *version_key = "tenon.checkpoint", *first_version = "1", *current_version = "2";

bool is_of_first_version(const Archive& checkpoint) {
  const auto found = checkpoint.metadata.find(version_key);
  return found != checkpoint.metadata.end() && found->second == first_version;
}

// Without what the variable is meant to hold: the infinities of a mask, or of a best loss so far.
NonFinite unexpected(NonFinite found, const Variable& variable) {
  if (variable.is_weight) return found;
  return {found.nan && !variable.expected.nan, found.infinity && !variable.expected.infinity};
}

std::optional<Archive> archive_at(const std::filesystem::path& path) try {
  std::error_code absent;
  return is_regular_file(path, absent) ? std::optional(read_safetensors(path)) : std::nullopt;
} catch (const FileError&) {
  return std::nullopt;  // Whatever it is, no run could resume from it.
}

struct Suspect {
  std::string name;
  Var variable;
  Tensor value;
};

// An element that is just the same in the file has not been spoilt since: a program may keep -inf in a weight.
void require_no_worse_than_file(const std::filesystem::path& path, const Vars& state,
                                const std::vector<Suspect>& suspects) {
  const std::optional<Archive> file = archive_at(path);
  if (!file) return;
  std::map<const Variable*, Tensor> saved;
  for (const auto& [name, variable] : names_in(*file, state)) {
    const auto found = file->tensors.find(name);
    if (found != file->tensors.end() && Type{found->second.dtype(), found->second.shape()} == type_of(variable))
      saved[&variable_of(variable)] = found->second;
  }
  for (const auto& [name, variable, value] : suspects) {
    const auto earlier = saved.find(&variable_of(variable));
    const NonFinite found = earlier != saved.end() ? newly_non_finite_in(value, earlier->second) : non_finite_in(value);
    if (const auto [nan, infinity] = unexpected(found, variable_of(variable)); nan || infinity)
      fail<NumericError>(
          "{}: \"{}\" now holds {}, so the checkpoint that is there was kept; to save this state all the "
          "same, give a new path",
          path.string(), name, nan ? "a NaN" : "an infinity");
  }
}

}  // namespace

nn::NamedVariables names_in(const Archive& checkpoint, const Vars& state) {
  Vars in_order;
  std::set<const Variable*> seen;
  for (const Var& variable : state) {
    if (made_by<Shared>(variable) == nullptr)
      fail<GraphError>("a checkpoint holds shared variables, and {} is not one", describe(variable));
    if (seen.insert(&variable_of(variable)).second) in_order.push_back(variable);
  }
  const bool is_old = is_of_first_version(checkpoint);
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

void write_checkpoint(const std::filesystem::path& path, const Vars& state, Archive archive,
                      FunctionRef<bool(const Var&)> may_be_weight) {
  archive.metadata[version_key] = current_version;
  const nn::NamedVariables variables = names_in(archive, state);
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

Archive read_checkpoint(const std::filesystem::path& path) {
  Archive archive = read_safetensors(path);
  const auto found = archive.metadata.find(version_key);
  if (found == archive.metadata.end())
    fail<FileError>("{}: it is not a checkpoint; for plain weights, use load_named and load_state_dict", path.string());
  if (found->second != first_version && found->second != current_version)
    fail<FileError>("{}: it is a checkpoint of version {}, but this Tenon reads only versions {} and {}", path.string(),
                    found->second, first_version, current_version);
  return archive;
}

void require_fit(const std::filesystem::path& path, const std::string& faults) {
  if (!faults.empty())
    fail<FileError>("{}: the checkpoint does not fit, so nothing was loaded{}", path.string(), faults);
}

void save_checkpoint(const std::filesystem::path& path, const Vars& state) {
  write_checkpoint(path, state, {}, [](const Var&) { return true; });
}

void load_checkpoint(const std::filesystem::path& path, const Vars& state) {
  const Archive archive = read_checkpoint(path);
  const nn::NamedVariables variables = names_in(archive, state);
  require_fit(path, nn::misfits(nn::types_of(variables), archive.tensors));
  nn::assign(variables, archive.tensors);
}

}  // namespace tenon::train
