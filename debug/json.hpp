// JSON for the report and the profiler's trace. nlohmann-json is slow to compile, so few files should include this.
#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace tenon {

using Json = nlohmann::json;

// Bytes that are not UTF-8, as a user's names and paths may hold, become U+FFFD.
inline std::string json_text(const Json& value) {
  return value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace tenon
