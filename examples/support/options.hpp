// The examples' command lines.
#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

struct Option {
  std::string name;  // "--epochs". One without dashes is positional, and required.
  // It holds the default. A bool is a flag, an int a count from 1, a uint64_t a seed, and a double is not negative.
  std::variant<bool*, int*, std::uint64_t*, double*, std::string*, std::filesystem::path*> value;
  std::string help;
  std::string excludes = {};  // An earlier option that cannot go with this one.
};

// Sets the options' values. Exits after --help, or after saying what is wrong.
void parse_options(int argc, char** argv, const std::string& about, const std::vector<Option>& options);

// Prints the error after the program's name, and returns the exit status.
int report(const std::exception& error);
