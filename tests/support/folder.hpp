// A test that has a folder of its own to write in.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>
#include <tenon/device.hpp>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace tenon::testing {

inline std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

class InFolder : public ::testing::Test {
 protected:
  void SetUp() override { create_directories(folder_); }
  void TearDown() override {
    remove_all(folder_);
    set_memory_limit(0);
  }

  std::filesystem::path at(std::string_view name) const { return folder_ / name; }
  std::filesystem::path written(std::string_view name, std::string_view bytes) const {
    std::ofstream(at(name), std::ios::binary) << bytes;
    return at(name);
  }
  std::ptrdiff_t file_count() const { return std::distance(std::filesystem::directory_iterator(folder_), {}); }

 private:
  std::filesystem::path folder_ = ::testing::TempDir() + "tenon-io-" + std::to_string(getpid());
};

}  // namespace tenon::testing
