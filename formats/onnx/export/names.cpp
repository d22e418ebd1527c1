#include "formats/onnx/export/names.hpp"

#include <utf8.h>

#include <algorithm>

namespace tenon::onnx::exporting {

std::string Names::claim(const std::string& wanted) {
  std::string name;
  utf8::replace_invalid(wanted.begin(), wanted.end(), std::back_inserter(name));
  std::ranges::replace(name, '\0', '_');  // Readers pass names as C strings.
  return taken_.insert(name).second ? name : numbered(name);
}

std::string Names::numbered(const std::string& stem) {
  for (std::size_t& number = last_numbers_[stem];;)
    if (std::string name = stem + '_' + std::to_string(++number); taken_.insert(name).second) return name;
}

}  // namespace tenon::onnx::exporting
