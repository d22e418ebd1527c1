#include "train/checkpoint.hpp"

#include <tenon/checkpoint.hpp>

#include <set>

#include "graph/leaves.hpp"

namespace tenon::train {
namespace {

constexpr const char *version_key = "tenon.checkpoint", *version = "1";

}  // namespace

nn::NamedVariables checkpoint_names(const Vars& state) {
  nn::NamedVariables variables;
  std::set<const Variable*> seen;
  std::map<std::string, int> uses;
  for (const Var& variable : state) {
    const Shared* leaf = made_by<Shared>(variable);
    if (leaf == nullptr) fail<GraphError>("a checkpoint holds shared variables, and {} is not one", describe(variable));
    if (!seen.insert(leaf->variable.get()).second) continue;
    // Not the handle's name, which depends on how the graph reached the variable.
    const std::string base = leaf->variable->label.empty() ? "unnamed" : leaf->variable->label;
    std::string name = base;
    while (!variables.emplace(name, variable).second) name = fmt::format("{}#{}", base, ++uses[base] + 1);
  }
  return variables;
}

void write_checkpoint(const std::filesystem::path& path, Archive archive) {
  archive.metadata[version_key] = version;
  write_safetensors(path, archive);
}

Archive read_checkpoint(const std::filesystem::path& path) {
  Archive archive = read_safetensors(path);
  const auto found = archive.metadata.find(version_key);
  if (found == archive.metadata.end())
    fail<FileError>("{}: it is not a checkpoint; for plain weights, use load_named and load_state_dict", path.string());
  if (found->second != version)
    fail<FileError>("{}: it is a checkpoint of version {}, but this Tenon reads only version {}", path.string(),
                    found->second, version);
  return archive;
}

void require_fit(const std::filesystem::path& path, const std::string& faults) {
  if (!faults.empty())
    fail<FileError>("{}: the checkpoint does not fit, so nothing was loaded{}", path.string(), faults);
}

void save_checkpoint(const std::filesystem::path& path, const Vars& state) {
  write_checkpoint(path, {nn::values_of(checkpoint_names(state))});
}

void load_checkpoint(const std::filesystem::path& path, const Vars& state) {
  const nn::NamedVariables variables = checkpoint_names(state);
  const Archive archive = read_checkpoint(path);
  require_fit(path, nn::misfits(nn::types_of(variables), archive.tensors));
  nn::assign(variables, archive.tensors);
}

}  // namespace tenon::train
