// The data of a report. The page that shows it is in report/.
#include <tenon/debug.hpp>

#include "debug/json.hpp"
#include "formats/graphs/diff.hpp"
#include "formats/writer.hpp"
#include "ops/build.hpp"
#include "ops/distributed/buckets.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

constexpr std::string_view page =
#include <tenon_report_page.inc>
    ;
constexpr std::string_view data_mark = "<!--data-->";

// Many lines share a source, so each is stored once and referred to by number.
class Sources {
 public:
  std::size_t number_of(const std::string& source) {
    const auto [entry, is_new] = numbers_.try_emplace(source, all_.size());
    if (is_new) all_.push_back(source);
    return entry->second;
  }
  const std::vector<std::string>& all() const { return all_; }

 private:
  std::map<std::string, std::size_t> numbers_;
  std::vector<std::string> all_;
};

Json json_of(const Listing& listing, Sources& sources) {
  Json lines = Json::array();
  for (const Line& line : listing.lines) {
    const Origin origin = line.node ? line.node->origin : Origin();
    const std::size_t source = sources.number_of(source_of(origin) + (origin.derivative ? " (derivative)" : ""));
    const std::string op(line.node ? line.node->op->name() : "return");
    lines.push_back(Json::array({line.text, line.depth, op, source, line.reads}));
  }
  return lines;
}

Json json_of(const std::vector<Firing>& firings) {
  Json all = Json::array();
  for (const Firing& firing : firings) {
    all.push_back({{"number", firing.number},
                   {"rule", firing.rule},
                   {"before", firing.before},
                   {"after", firing.after},
                   {"source", firing.source},
                   {"reason", firing.reason}});
  }
  return all;
}

Json json_of(const std::vector<AlignedLines>& rows) {
  const auto side = [](const std::optional<std::size_t>& line) { return line ? Json(*line) : Json(-1); };
  Json all = Json::array();
  for (const AlignedLines& row : rows) all.push_back(Json::array({side(row.before), side(row.after)}));
  return all;
}

// A pass that fires nothing has no lines of its own.
Json json_of(const std::vector<PassTrace>& passes, Sources& sources) {
  Json all = Json::array();
  Listing before;
  for (const PassTrace& pass : passes) {
    Json entry = {{"name", pass.name},
                  {"seconds", pass.seconds},
                  {"before", pass.nodes_before},
                  {"after", pass.nodes_after},
                  {"firings", json_of(pass.firings)}};
    if (before.lines.empty() || !pass.firings.empty()) {
      Listing after = listing_of(pass.graph);
      entry["lines"] = json_of(after, sources);
      entry["rows"] = json_of(align(before.lines.empty() ? after : before, after));
      before = std::move(after);
    }
    all.push_back(std::move(entry));
  }
  return all;
}

Json json_of(const std::vector<KernelTime>& kernels) {
  Json all = Json::array();
  for (const KernelTime& row : kernels) {
    all.push_back({{"kernel", row.kernel},
                   {"types", row.types},
                   {"source", row.source},
                   {"launches", row.launches},
                   {"seconds", row.seconds},
                   {"flops", row.flops},
                   {"bytes", row.bytes}});
  }
  return all;
}

// A part of the workspace, from the step that writes it to the last that reads it.
struct WorkspacePart {
  std::int64_t offset, bytes;
  std::size_t first, last;
  std::string label;
};

std::vector<WorkspacePart> blocks_of(const Program& program) {
  const bool on_gpu = program.device_workspace_bytes > 0;
  std::vector<WorkspacePart> blocks;
  std::map<std::int64_t, std::size_t> latest_at;
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const auto& [kernel, operands, scratch_offset, device_scratch_offset, planned] = program.steps[i];
    const NodePtr node = program.node_of(program.steps[i]);
    const auto add = [&, op = node->op.get(), origin = node->origin](std::int64_t offset, std::int64_t bytes,
                                                                     const std::string& what) {
      if (bytes == 0) return;
      latest_at.erase(latest_at.lower_bound(offset), latest_at.lower_bound(offset + bytes));
      latest_at[offset] = blocks.size();
      blocks.push_back({offset, bytes, i, i, fmt::format("{} of {}, {}", what, op->name(), source_of(origin))});
    };
    for (std::size_t k = 0; k < node->operands.size() + node->types.size(); ++k) {
      if (operands[k].space != (on_gpu ? Space::device_workspace : Space::workspace)) continue;
      if (k >= node->operands.size()) {
        const Type& type = node->types[k - node->operands.size()];
        add(operands[k].offset, extent_of(product_of(type.shape)) * size_of(type.dtype), str(type));
      } else if (const auto above = latest_at.upper_bound(operands[k].offset);
                 above != latest_at.begin() && product_of(node->operands[k].shape()) != 0) {
        blocks[std::prev(above)->second].last = i;
      }
    }
    add(on_gpu ? device_scratch_offset : scratch_offset, on_gpu ? kernel->device_scratch_bytes : kernel->scratch_bytes,
        "scratch");
  }
  return blocks;
}

Json json_of(const Program& program) {
  Json blocks = Json::array();
  for (const auto& [offset, bytes, first, last, label] : blocks_of(program))
    blocks.push_back(Json::array({offset, bytes, first, last, label}));
  return {{"bytes", program.device_workspace_bytes > 0 ? program.device_workspace_bytes : program.workspace_bytes},
          {"perThread", program.worker_scratch_bytes},
          {"steps", program.steps.size()},
          {"blocks", std::move(blocks)}};
}

// A user's "</script>" must not end the element that holds the data. JSON has "<" only in strings, where an escape
// means the same.
std::string safe_in_script(std::string_view json) {
  std::string safe;
  for (const char& c : json) safe += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return safe;
}

}  // namespace

void save_report(const std::filesystem::path& path, const Function& function, const Tensors& arguments) {
  const TrapsOff traps_off;
  const Rehearsal alone(Rehearsal::Mode::alone);
  Sources sources;
  Json data = {{"kernels", Json::array()}, {"memory", nullptr}, {"failure", ""}};
  data["passes"] = json_of(trace_passes(function, arguments), sources);
  data["sources"] = sources.all();
  // A report is most needed when the call fails.
  try {
    data["memory"] = json_of(compiled_of(function).plan_for(arguments)->program);
    data["kernels"] = json_of(profile(function, arguments, 3).kernels);
  } catch (const Error& error) {
    data["failure"] = error.what();
  }
  write_text(path, std::string(page).replace(page.find(data_mark), data_mark.size(), safe_in_script(json_text(data))));
}

}  // namespace tenon
