// Diagnostics on standard error, silent unless TENON_LOG names a level.
#pragma once

#include <string_view>

namespace tenon {

enum class LogLevel { trace, debug, info };

bool is_logged(LogLevel level);
void log(LogLevel level, std::string_view message);

}  // namespace tenon
