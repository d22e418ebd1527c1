#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>

#include "core/never_destroyed.hpp"

namespace tenon {

namespace {

// Not in spdlog's registry, which belongs to the application.
spdlog::logger& logger() {
  static const NeverDestroyed instance([] {
    spdlog::logger made("tenon", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    const char* level = std::getenv("TENON_LOG");
    made.set_level(level == nullptr ? spdlog::level::off : spdlog::level::from_str(level));
    return made;
  }());
  return instance;
}

spdlog::level::level_enum as_spdlog(LogLevel level) {
  return level == LogLevel::trace   ? spdlog::level::trace
         : level == LogLevel::debug ? spdlog::level::debug
                                    : spdlog::level::info;
}

}  // namespace

bool is_logged(LogLevel level) { return logger().should_log(as_spdlog(level)); }
void log(LogLevel level, std::string_view message) { logger().log(as_spdlog(level), message); }

}  // namespace tenon
