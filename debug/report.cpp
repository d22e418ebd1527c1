// The data of a report. The page that shows it is in report/.
#include <tenon/debug.hpp>

#include "debug/json.hpp"
#include "formats/graphs/diff.hpp"
#include "formats/writer.hpp"
#include "ops/build.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

constexpr std::string_view page =
#include <tenon_report_page.inc>
    ;
constexpr std::string_view data_mark = "<!--data-->";

std::string number(std::size_t value) { return std::to_string(value); }

class Sources {
 public:
  std::size_t number_of(const std::string& source) {
    const auto [entry, is_new] = numbers_.try_emplace(source, all_.size());
    if (is_new) all_.push_back(source);
    return entry->second;
  }
  std::string json() const { return json_array(all_, json_string); }

 private:
  std::map<std::string, std::size_t> numbers_;
  std::vector<std::string> all_;
};

std::string json_of(const Listing& listing, Sources& sources) {
  return json_array(listing.lines, [&](const Line& line) {
    const Origin origin = line.node ? line.node->origin : Origin();
    return fmt::format("[{},{},{},{},{}]", json_string(line.text), line.depth,
                       json_string(line.node ? line.node->op->name() : "return"),
                       sources.number_of(source_of(origin) + (origin.derivative ? " (derivative)" : "")),
                       json_array(line.reads, number));
  });
}

std::string json_of(const Firing& firing) {
  return fmt::format(R"({{"number":{},"rule":{},"before":{},"after":{},"source":{},"reason":{}}})", firing.number,
                     json_string(firing.rule), json_string(firing.before), json_string(firing.after),
                     json_string(firing.source), json_string(firing.reason));
}

// A pass that fires nothing has no lines of its own.
std::string json_of(const std::vector<PassTrace>& passes, Sources& sources) {
  Listing before;
  return json_array(passes, [&](const PassTrace& pass) {
    std::string change;
    if (before.lines.empty() || !pass.firings.empty()) {
      Listing after = listing_of(pass.graph);
      const auto side = [](const std::optional<std::size_t>& line) { return line ? number(*line) : "-1"; };
      const auto row = [&](const AlignedLines& lines) {
        return fmt::format("[{},{}]", side(lines.before), side(lines.after));
      };
      change = fmt::format(R"(,"lines":{},"rows":{})", json_of(after, sources),
                           json_array(align(before.lines.empty() ? after : before, after), row));
      before = std::move(after);
    }
    return fmt::format(R"({{"name":{},"seconds":{},"before":{},"after":{},"firings":{}{}}})", json_string(pass.name),
                       pass.seconds, pass.nodes_before, pass.nodes_after,
                       json_array(pass.firings, [](const Firing& firing) { return json_of(firing); }), change);
  });
}

std::string json_of(const KernelTime& row) {
  return fmt::format(R"({{"kernel":{},"types":{},"source":{},"launches":{},"seconds":{},"flops":{},"bytes":{}}})",
                     json_string(row.kernel), json_string(row.types), json_string(row.source), row.launches,
                     row.seconds, row.flops, row.bytes);
}

// A part of the workspace, from the step that writes it to the last that reads it.
struct Block {
  std::int64_t offset, bytes;
  std::size_t first, last;
  std::string label;
};

std::vector<Block> blocks_of(const Program& program) {
  using Space = Program::Address::Space;
  const bool on_gpu = program.device_workspace_bytes > 0;
  std::vector<Block> blocks;
  std::map<std::int64_t, std::size_t> latest_at;
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const auto& [kernel, operands, scratch_offset, node, device_scratch_offset] = program.steps[i];
    const auto add = [&, op = node->op.get(), origin = node->origin](std::int64_t offset, std::int64_t bytes,
                                                                     const std::string& what) {
      if (bytes == 0) return;
      latest_at.erase(latest_at.lower_bound(offset), latest_at.lower_bound(offset + bytes));
      latest_at[offset] = blocks.size();
      blocks.push_back({offset, bytes, i, i, fmt::format("{} of {}, {}", what, op->name(), source_of(origin))});
    };
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (operands[k].space != (on_gpu ? Space::device_workspace : Space::workspace)) continue;
      if (k >= node->operands.size()) {
        const Type& type = node->types[k - node->operands.size()];
        add(operands[k].offset, extent_of(product_of(type.shape)) * size_of(type.dtype), str(type));
      } else if (const auto above = latest_at.upper_bound(operands[k].offset);
                 above != latest_at.begin() && product_of(node->operands[k].shape()) != 0) {
        blocks[std::prev(above)->second].last = i;
      }
    }
    add(on_gpu ? device_scratch_offset : scratch_offset, on_gpu ? kernel.device_scratch_bytes : kernel.scratch_bytes,
        "scratch");
  }
  return blocks;
}

std::string json_of(const Program& program) {
  const auto block = [](const Block& b) {
    return fmt::format("[{},{},{},{},{}]", b.offset, b.bytes, b.first, b.last, json_string(b.label));
  };
  return fmt::format(R"({{"bytes":{},"perThread":{},"steps":{},"blocks":{}}})",
                     program.device_workspace_bytes > 0 ? program.device_workspace_bytes : program.workspace_bytes,
                     program.worker_scratch_bytes, program.steps.size(), json_array(blocks_of(program), block));
}

}  // namespace

void save_report(const std::filesystem::path& path, const Function& function, const Tensors& arguments) {
  const TrapsOff traps_off;
  Sources sources;
  const std::string passes = json_of(trace_passes(function, arguments), sources);
  // A report is most needed when the call fails.
  std::string kernels = "[]", memory = "null", failure;
  try {
    memory = json_of(compiled_of(function).plan_for(arguments)->program);
    kernels = json_array(profile(function, arguments, 3).kernels, [](const KernelTime& row) { return json_of(row); });
  } catch (const Error& error) {
    failure = error.what();
  }
  const std::string data = fmt::format(R"({{"passes":{},"sources":{},"kernels":{},"memory":{},"failure":{}}})", passes,
                                       sources.json(), kernels, memory, json_string(failure));
  write_text(path, std::string(page).replace(page.find(data_mark), data_mark.size(), data));
}

}  // namespace tenon
