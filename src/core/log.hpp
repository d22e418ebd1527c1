// Diagnostics on standard error, silent unless TENON_LOG names a level.
#pragma once

#include <string_view>

namespace tenon {

void log_info(std::string_view message);

}  // namespace tenon
