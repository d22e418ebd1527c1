// Writes a group of cases for check_exports.py: N.onnx, and N.CALL.npz with a call's arguments and Tenon's results.
// usage: onnx_exports GROUP FOLDER
// It prints a line for each: the number, the two tolerances and the name.
#include <fmt/core.h>
#include <tenon/onnx.hpp>

#include "onnx/exports/cases.hpp"

namespace tenon::testing {
namespace {

void write_call(const std::filesystem::path& path, const Function& function, const Tensors& arguments) {
  NamedTensors tensors;
  for (std::size_t i = 0; i < arguments.size(); ++i) tensors[fmt::format("argument{}", i)] = arguments[i];
  try {
    for (int i = 0; const Tensor& result : function(arguments)) tensors[fmt::format("result{}", i++)] = result;
  } catch (const Error&) {
    tensors["fails"] = Tensor::scalar<bool>(true);
  }
  save(path, tensors);
}

void write_group(const std::string& group, const std::filesystem::path& folder) {
  const std::map<std::string, void (*)(const TakeCase&)> groups{{"scalars", scalar_cases},
                                                                {"corners", corner_cases},
                                                                {"models", model_cases},
                                                                {"random", random_cases},
                                                                {"conformance", conformance_cases}};
  int number = 0;
  groups.at(group)([&](const ExportCase& test) {
    try {
      save_onnx(folder / fmt::format("{}.onnx", ++number), test.function);
    } catch (const Error& error) {
      throw Error(test.name + ": " + error.what());
    }
    for (std::size_t call = 0; call < test.calls.size(); ++call)
      write_call(folder / fmt::format("{}.{}.npz", number, call), test.function, test.calls[call]);
    fmt::print("{} {} {} {}\n", number, test.tolerance.of_element, test.tolerance.of_largest, test.name);
  });
}

}  // namespace
}  // namespace tenon::testing

int main(int argc, char** argv) try {
  if (argc != 3) throw tenon::Error("usage: onnx_exports GROUP FOLDER");
  tenon::testing::write_group(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "onnx_exports: %s\n", error.what());
  return 1;
}
