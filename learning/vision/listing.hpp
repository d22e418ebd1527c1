// Finds the images in a folder that has a subfolder for each class.
#pragma once

#include <tenon/vision.hpp>

namespace tenon::vision {

struct Listing {
  std::vector<std::string> classes;
  std::vector<std::filesystem::path> files;
  std::vector<std::int64_t> labels;
  std::map<std::filesystem::path, std::string> skipped;
};

Listing list_images(const std::filesystem::path& folder, const FolderOptions& options);

}  // namespace tenon::vision
