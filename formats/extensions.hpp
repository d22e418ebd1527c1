// What a file's name says of its format.
#pragma once

#include <filesystem>

namespace tenon::io {

enum class Format { unknown, npy, idx, csv, tsv, npz, safetensors };

// In any case, and with or without .gz.
Format format_named(const std::filesystem::path& path);

// A FileError if the name promises another format, which no reader would then find in the file.
void require_name_for_safetensors(const std::filesystem::path& path);

}  // namespace tenon::io
