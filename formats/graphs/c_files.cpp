// Saves a function as C, which backends/c/ prints.
#include <tenon/c.hpp>

#include "backends/c/files.hpp"
#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/writer.hpp"
#include "graph/names.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

void check_sizes(const Vars& inputs, const Bindings& sizes) {
  std::set<std::string> names;
  for (const Var& input : inputs)
    for (const Dim& extent : input.shape()) names.merge(names_in(extent));
  for (const auto& [name, size] : sizes) {
    if (!names.contains(name)) fail<ShapeError>("no input has an extent called {}", in_quotes(name));
    if (size < 0) fail<ShapeError>("the size of {} is {}, which is negative", in_quotes(name), size);
  }
  for (const std::string& name : names)
    if (!sizes.contains(name))
      fail<ShapeError>("C needs a number for the extent {}: give `sizes` or `arguments`", in_quotes(name));
}

Tensors arguments_for(const Vars& inputs, const SaveCOptions& options) {
  if (!options.arguments.empty()) {
    if (!options.sizes.empty()) fail<GraphError>("give `sizes` or `arguments`, but not both");
    return options.arguments;
  }
  const Bindings sizes(options.sizes.begin(), options.sizes.end());
  check_sizes(inputs, sizes);
  Tensors arguments;
  for (const Var& input : inputs) {
    Extents shape;
    for (const Dim& extent : input.shape()) shape.push_back(extent_of(substitute(extent, sizes)));
    arguments.push_back(Tensor::zeros(shape, input.dtype()));
  }
  return arguments;
}

}  // namespace

void save_c(const std::filesystem::path& path, const Function& function, const SaveCOptions& options) {
  const Site site("save_c", {nullptr, 0});
  compiled_of(function).require_no_group("plain C");
  if (io::extension_of(path) != ".c") io::fail("{}: the name of a C file must end in .c", path.string());
  const std::filesystem::path header = std::filesystem::path(path).replace_extension(".h");
  const c99::Files files =
      c99::files_for(function, arguments_for(compiled_of(function).graph().inputs, options),
                     options.name.empty() ? path.stem().string() : options.name, header.filename().string());
  // The header has the workspace's size, so an old one must not stay beside new code. Neither file is replaced until
  // both have been written.
  io::write_file(path, [&](io::Sink out) {
    out(files.source);
    write_text(header, files.header);
  });
}

}  // namespace tenon
