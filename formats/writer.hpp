// Atomic writing: an error, a kill or a full disk leaves the old file whole.
#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "core/function_ref.hpp"

namespace tenon {

void write_text(const std::filesystem::path& path, std::string_view text);

namespace io {

using Sink = FunctionRef<void(std::string_view)>;

// Replaces the file with what `write` writes, gzipped if its name ends in .gz, and puts that name in errors.
void write_file(const std::filesystem::path& path, FunctionRef<void(Sink)> write);

std::string bytes_of(std::uint64_t value, int count, std::endian order);

// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

}  // namespace io
}  // namespace tenon
