// Loading a store: matching its names with those of some tensors, and saying what was left.
#include <tenon/io.hpp>
#include <tenon/store.hpp>

#include <ostream>
#include <set>

#include "graph/leaves.hpp"
#include "learning/nn/assign.hpp"
#include "ops/build.hpp"

namespace tenon::nn {
namespace {

std::string store_name_for(const std::string& name, const LoadOptions& options) {
  const std::string rest = name.substr(name.starts_with(options.strip_prefix) ? options.strip_prefix.size() : 0);
  return options.rename ? options.rename(rest) : rest;
}

// Pairs a store's variables with a source's tensors. All names are the store's, unless they say otherwise.
class Matching {
 public:
  Matching(std::string caller, const Store& store, const TensorSource& source, const LoadOptions& options)
      : caller_(std::move(caller)), variables_(store.variables()), source_(source) {
    for (const auto& [source_name, type] : source.types()) offer(source_name, type, options);
    for (const auto& [name, variable] : variables_)
      if (!offered_.contains(&variable_of(variable)) || given_.contains(name)) wanted_.emplace(name, type_of(variable));
  }

  void load_all() const {
    if (const std::string faults = misfits(wanted_, given_); !faults.empty())
      fail<ShapeError>("{}: the tensors do not fit the store, so none was loaded{}", caller_, faults);
    assign(assignments_, source_);
  }

  LoadReport load_what_fits() const {
    if (assignments_.empty())
      fail<ShapeError>("{}: no tensor fits the store, so none was loaded; strip_prefix and rename change their names{}",
                       caller_, misfits(wanted_, given_));
    LoadReport report;
    for (const auto& [name, variable] : variables_) {
      const auto found = given_.find(name);
      if (found != given_.end() && found->second != type_of(variable)) {
        report.misshapen.push_back(name);
      } else {
        (assigned_.contains(&variable_of(variable)) ? report.loaded : report.missing).push_back(name);
      }
    }
    for (const auto& [name, type] : given_)
      if (!variables_.contains(name)) report.unexpected.push_back(name);
    assign(assignments_, source_);
    return report;
  }

 private:
  void offer(const std::string& source_name, Type type, const LoadOptions& options) {
    const std::string name = store_name_for(source_name, options);
    const auto found = variables_.find(name);
    if (found == variables_.end()) {
      const bool is_passed_over = options.ignore_extra || (options.rename && name.empty());
      if (!is_passed_over) given_.emplace(name, type);
      return;
    }
    if (const auto [first, is_new] = source_names_.emplace(name, source_name); !is_new)
      fail<ShapeError>(R"({}: both "{}" and "{}" become "{}", so none was loaded)", caller_, first->second, source_name,
                       name);
    const Var& variable = found->second;
    const Assignment assignment{variable, source_name,
                                variable.rank() == 2 && options.transpose && options.transpose(name)};
    if (assignment.transposed) std::ranges::reverse(type.shape);
    if (is_float(type.dtype) && is_float(variable.dtype())) type.dtype = variable.dtype();
    given_.emplace(name, type);
    offered_.insert(&variable_of(variable));
    if (type == type_of(variable)) accept(assignment);
  }

  void accept(const Assignment& assignment) {
    const auto [place, is_new] = assigned_.emplace(&variable_of(assignment.variable), assignments_.size());
    if (is_new) return assignments_.push_back(assignment);
    if (const Assignment& first = assignments_[place->second]; !agree(first, assignment, source_))
      fail<ShapeError>(R"({}: "{}" and "{}" are tied in the store, but their tensors differ, so none was loaded)",
                       caller_, first.source_name, assignment.source_name);
  }

  std::string caller_;
  NamedVariables variables_;
  const TensorSource& source_;
  NamedTypes wanted_, given_;  // A tied variable that is given under one name is not wanted under the others.
  std::map<std::string, std::string> source_names_;
  std::set<const Variable*> offered_;
  std::vector<Assignment> assignments_;
  std::map<const Variable*, std::size_t> assigned_;  // Where in the assignments each is.
};

TensorSource opened(const std::filesystem::path& path) {
  return {path, [&] { return Archive{load_named(path)}; }};
}

}  // namespace

void Store::load_state_dict(const NamedTensors& tensors, LoadOptions options) const {
  Matching("load_state_dict", *this, TensorSource({tensors}), options).load_all();
}

void Store::load(const std::filesystem::path& path, const LoadOptions& options) const {
  Matching(path.string(), *this, opened(path), options).load_all();
}

LoadReport Store::load_matching(const NamedTensors& tensors, const LoadOptions& options) const {
  return Matching("load_matching", *this, TensorSource({tensors}), options).load_what_fits();
}

LoadReport Store::load_matching(const std::filesystem::path& path, const LoadOptions& options) const {
  return Matching(path.string(), *this, opened(path), options).load_what_fits();
}

std::ostream& operator<<(std::ostream& out, const LoadReport& report) {
  out << fmt::format("loaded {} of {} tensors\n", report.loaded.size(),
                     report.loaded.size() + report.missing.size() + report.misshapen.size());
  for (const std::string& name : report.missing) out << "  missing     " << name << '\n';
  for (const std::string& name : report.unexpected) out << "  unexpected  " << name << '\n';
  for (const std::string& name : report.misshapen) out << "  misshapen   " << name << '\n';
  return out;
}

}  // namespace tenon::nn
