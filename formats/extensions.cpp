#include "formats/extensions.hpp"

#include <algorithm>
#include <array>

#include "formats/errors.hpp"
#include "formats/writer.hpp"

namespace tenon::io {
namespace {

// Of formats that Tenon does not write tensors in. Names that no one format owns, such as .bin and .ckpt, are not here.
constexpr auto foreign_extensions = std::to_array<std::string_view>(
    {".ort",   ".pt",     ".pth",    ".pt2",  ".pte",  ".torchscript", ".pb",        ".pbtxt", ".tflite",
     ".keras", ".h5",     ".hdf5",   ".gguf", ".ggml", ".mlmodel",     ".mlpackage", ".mlir",  ".msgpack",
     ".pkl",   ".pickle", ".joblib", ".mat",  ".rds",  ".parquet",     ".xlsx",      ".json",  ".xml",
     ".yaml",  ".yml",    ".zip",    ".tar",  ".dot",  ".svg",         ".png",       ".pdf",   ".html"});

std::filesystem::path without_gz(const std::filesystem::path& path) {
  return extension_of(path) == ".gz" ? path.stem() : path.filename();
}

}  // namespace

Format format_named(const std::filesystem::path& path) {
  const std::filesystem::path name = without_gz(path);
  const std::string extension = extension_of(name);
  if (extension == ".npy") return Format::npy;
  if (extension == ".csv") return Format::csv;
  if (extension == ".tsv" || extension == ".tab") return Format::tsv;
  if (extension == ".npz") return Format::npz;
  if (extension == ".safetensors") return Format::safetensors;
  if (extension == ".idx" || name.string().ends_with("-ubyte")) return Format::idx;
  return Format::unknown;
}

void require_name_for_safetensors(const std::filesystem::path& path) {
  if (extension_of(without_gz(path)) == ".onnx")
    fail("{}: the name is that of another format; call save_onnx for that, or end it in .safetensors", path.string());
  const Format named = format_named(path);
  const bool is_foreign = std::ranges::count(foreign_extensions, extension_of(without_gz(path))) > 0;
  if (is_foreign || (named != Format::unknown && named != Format::safetensors))
    fail(
        "{}: the name is that of another format, but functions are saved as safetensors; end it in "
        ".safetensors",
        path.string());
}

}  // namespace tenon::io
