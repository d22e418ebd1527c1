// CLI11 is slow to compile, so only this file includes it.
#include "options.hpp"

#include <CLI/CLI.hpp>

#include <cstdio>
#include <cstdlib>
#include <limits>

namespace {

std::string& program_name() {
  static std::string name;
  return name;
}

template <class T>
CLI::Option* add(CLI::App& app, const Option& option, T* value) {
  if constexpr (std::same_as<T, bool>) {
    return app.add_flag(option.name, *value, option.help);
  } else if constexpr (std::is_arithmetic_v<T>) {
    // CLI11's own ranges let NaN through, and wrap a negative seed round.
    const auto check = [](const std::string& text) -> std::string {
      constexpr double least = std::same_as<T, int> ? 1 : 0, most = static_cast<double>(std::numeric_limits<T>::max());
      const double number = std::strtod(text.c_str(), nullptr);
      if (number >= least && number <= most) return {};
      return text + (number > most ? " is too large" : least > 0 ? " is not 1 or more" : " is not 0 or more");
    };
    return app.add_option(option.name, *value, option.help)
        ->type_name(std::integral<T> ? "N" : "X")
        ->check(check)
        ->capture_default_str();
  } else {
    const auto set = [value](const std::string& text) { *value = text; };
    return app.add_option_function<std::string>(option.name, set, option.help)
        ->type_name(std::same_as<T, std::string> ? "TEXT" : "PATH")
        ->check([](const std::string& text) -> std::string { return text.empty() ? "it is empty" : ""; })
        ->default_str(*value);
  }
}

}  // namespace

void parse_options(int argc, char** argv, const std::string& about, const std::vector<Option>& options) {
  program_name() = std::filesystem::path(argv[0]).filename().string();
  CLI::App app(about, program_name());
  for (const Option& option : options) {
    CLI::Option* added = std::visit([&](auto* value) { return add(app, option, value); }, option.value);
    added->required(!option.name.starts_with('-'));
    if (!option.excludes.empty()) added->excludes(option.excludes);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
}

int report(const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", program_name().c_str(), error.what());
  return 1;
}
