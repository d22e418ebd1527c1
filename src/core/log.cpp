#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>

namespace tenon {

void log_info(std::string_view message) {
  // Not in spdlog's registry, which belongs to the application.
  static spdlog::logger logger = [] {
    spdlog::logger made("tenon", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    const char* level = std::getenv("TENON_LOG");
    made.set_level(level == nullptr ? spdlog::level::off : spdlog::level::from_str(level));
    return made;
  }();
  logger.log(spdlog::level::info, message);
}

}  // namespace tenon
