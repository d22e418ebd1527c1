#include "learning/vision/listing.hpp"

#include <algorithm>
#include <array>
#include <fstream>

#include "formats/errors.hpp"
#include "formats/images/images.hpp"

namespace tenon::vision {
namespace {

namespace fs = std::filesystem;
using io::fail;

constexpr auto readable_extensions = std::to_array<std::string_view>({".png", ".jpg", ".jpeg"});
constexpr auto foreign_extensions =
    std::to_array<std::string_view>({".avif", ".bmp", ".dcm", ".exr", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".pbm",
                                     ".pgm", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"});
// These may hold a copy of an image, or a part of one.
constexpr auto leftover_extensions =
    std::to_array<std::string_view>({".bak", ".crdownload", ".download", ".orig", ".part", ".thm", ".tmp"});
constexpr auto system_folders = std::to_array<std::string_view>(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"});

bool is_among(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_clutter(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.ends_with('~') || is_among(name, system_folders);
}

enum class Kind { readable, foreign, other };

// A file that is named as a PNG or a JPEG is not opened, which keeps a listing of a million files quick.
Kind kind_of(const fs::path& file) {
  const std::string extension = io::extension_of(file);
  if (is_among(extension, readable_extensions)) return Kind::readable;
  std::error_code ignored;
  std::string start(io::image_signature_bytes, ' ');
  if (is_regular_file(file, ignored) && !is_among(extension, leftover_extensions))
    std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  const std::string_view format = io::image_format_of(start);
  if (format == "PNG" || format == "JPEG") return Kind::readable;
  return !format.empty() || is_among(extension, foreign_extensions) ? Kind::foreign : Kind::other;
}

class Lister {
 public:
  explicit Lister(const FolderOptions& options) : options_(options) {}

  Listing list(const fs::path& root) && {
    const Entries top = entries_of(root);
    for (const fs::path& file : top.files) listing_.skipped[file] = "it is in no class's folder";
    listing_.classes = options_.classes;
    if (options_.classes.empty())
      for (const fs::path& folder : top.folders) listing_.classes.push_back(folder.filename().string());

    std::map<std::string, std::vector<fs::path>> images;
    ancestors_ = {root};
    for (const fs::path& folder : top.folders) images[folder.filename().string()] = images_under(folder);
    for (std::int64_t label = 0; const std::string& name : listing_.classes) {
      if (const auto found = images.extract(name))
        for (const fs::path& file : found.mapped()) add(file, label);
      ++label;
    }

    for (const auto& [name, files] : images)
      if (!files.empty())
        fail("{}: it has images, but is not one of the classes that were given", (root / name).string());
    if (!foreign_.empty())
      fail("{}: it is not a PNG or JPEG image (files like that: {}); convert them, or set skip_unreadable",
           foreign_.front().string(), foreign_.size());
    if (listing_.files.empty())
      fail("{}: it has no subfolder with readable PNG or JPEG images; each class needs one", root.string());
    return std::move(listing_);
  }

 private:
  struct Entries {
    std::vector<fs::path> folders, files;
  };

  // Sorted by their bytes, which for UTF-8 is Python's order.
  Entries entries_of(const fs::path& folder) {
    Entries entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      std::error_code unreachable;
      if (is_clutter(entry->path())) {
        listing_.skipped[entry->path()] = "it is hidden, or the system's";
      } else if (entry->is_directory(unreachable)) {
        entries.folders.push_back(entry->path());
      } else if (unreachable && !entry->path().has_extension()) {
        // It may have been a whole class, whose loss would shift the labels.
        fail("{}: it is a link that leads nowhere: {}", entry->path().string(), unreachable.message());
      } else {
        entries.files.push_back(entry->path());
      }
    }
    if (error) fail("{}: {}", folder.string(), error.message());
    std::ranges::sort(entries.folders, {}, &fs::path::native);
    std::ranges::sort(entries.files, {}, &fs::path::native);
    return entries;
  }

  using FilesByFolder = std::map<std::string, std::vector<fs::path>>;

  void gather(const fs::path& folder, FilesByFolder& found) {
    std::error_code ignored;
    if (std::ranges::any_of(ancestors_, [&](const fs::path& above) { return equivalent(above, folder, ignored); })) {
      listing_.skipped[folder] = "it is a link to a folder above it";
      return;
    }
    Entries entries = entries_of(folder);
    found[folder.string()] = std::move(entries.files);
    ancestors_.push_back(folder);
    for (const fs::path& inner : entries.folders) gather(inner, found);
    ancestors_.pop_back();
  }

  // By the whole path of their folder, and then by name.
  std::vector<fs::path> images_under(const fs::path& folder) {
    FilesByFolder found;
    gather(folder, found);
    std::vector<fs::path> images;
    for (auto& [name, files] : found) {
      for (fs::path& file : files) {
        const Kind kind = kind_of(file);
        if (kind == Kind::other) {
          listing_.skipped[file] = "it is not an image";
        } else {
          (kind == Kind::readable || options_.skip_unreadable ? images : foreign_).push_back(std::move(file));
        }
      }
    }
    return images;
  }

  void add(const fs::path& file, std::int64_t label) {
    if (options_.skip_unreadable && !reads(file)) return;
    listing_.files.push_back(file);
    listing_.labels.push_back(label);
  }

  bool reads(const fs::path& file) {
    try {
      static_cast<void>(load_image(file, options_.image));
      return true;
    } catch (const Error& error) {
      listing_.skipped[file] = std::string_view(error.what()).substr(fmt::format("{}: ", file.string()).size());
      return false;
    }
  }

  const FolderOptions& options_;
  Listing listing_;
  std::vector<fs::path> ancestors_, foreign_;
};

}  // namespace

Listing list_images(const fs::path& folder, const FolderOptions& options) { return Lister(options).list(folder); }

}  // namespace tenon::vision
