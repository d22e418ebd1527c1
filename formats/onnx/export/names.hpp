// The names in one model. ONNX wants each to be UTF-8 that is not empty, and no two the same, even in a body.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

namespace tenon::onnx::exporting {

class Names {
 public:
  // The wanted name, or one like it if that is taken or is not text.
  std::string claim(const std::string& wanted);
  // "Conv_1", "Conv_2", ...
  std::string numbered(const std::string& stem);

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, std::size_t> last_numbers_;
};

}  // namespace tenon::onnx::exporting
