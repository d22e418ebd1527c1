#include "onnx_files.hpp"

#include <tenon/error.hpp>
#include <tenon/onnx.hpp>

namespace tenon::opt {

#ifdef TENON_HAS_ONNX

Graph read_onnx(const std::filesystem::path& path, const NamedSizes& sizes) {
  return load_onnx(path, {.sizes = sizes});
}
void write_onnx(const std::filesystem::path& path, const Function& function) { save_onnx(path, function); }

#else

namespace {

[[noreturn]] void refuse(const std::filesystem::path& path) {
  throw FileError(path.string() + ": this tenon-opt was built without ONNX; install Protocol Buffers and ONNX, and " +
                  "configure with -DTENON_ONNX=ON");
}

}  // namespace

Graph read_onnx(const std::filesystem::path& path, const NamedSizes&) { refuse(path); }
void write_onnx(const std::filesystem::path& path, const Function&) { refuse(path); }

#endif

}  // namespace tenon::opt
