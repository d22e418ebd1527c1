// Images as data sets.
#include <tenon/vision.hpp>

#include <algorithm>
#include <exception>
#include <set>

#include "core/array.hpp"
#include "core/float_mode.hpp"
#include "formats/errors.hpp"
#include "learning/datasets/contents.hpp"
#include "learning/vision/chance.hpp"
#include "learning/vision/checks.hpp"
#include "learning/vision/listing.hpp"

namespace tenon::vision {
namespace {

namespace fs = std::filesystem;
using io::fail;

template <class... Kinds>
void throw_as_one_of(const std::exception& error, const std::string& message) {
  ((dynamic_cast<const Kinds*>(&error) != nullptr ? throw Kinds(message) : void()), ...);
}

// Whatever the transform throws gets the file's name. An exception that is not Tenon's is nested in an Error.
Tensor prepared(const fs::path& file, const ImageOptions& options, const Transform& transform, std::uint64_t seed) {
  const Tensor image = load_image(file, options);
  try {
    return transform(image, seed);
  } catch (const std::exception& error) {
    const std::string message = fmt::format("{}: {}", file.string(), error.what());
    throw_as_one_of<ShapeError, TypeError, IndexError, GraphError, NumericError, LimitError, DeviceError, FileError>(
        error, message);
    std::throw_with_nested(Error(message));
  }
}

// Whether each image goes to validation. Rounding is carried from class to class, so the total is right too.
std::vector<bool> held_out(const Listing& listing, double share, std::uint64_t seed) {
  std::vector<std::vector<std::pair<std::uint64_t, std::size_t>>> lots(listing.classes.size());
  Chance chance(seed);
  for (std::size_t i = 0; i < listing.labels.size(); ++i)
    lots[static_cast<std::size_t>(listing.labels[i])].emplace_back(chance.bits(), i);

  std::vector<bool> is_held_out(listing.labels.size());
  double owed = 0;
  for (auto& members : lots) {
    std::ranges::sort(members);
    owed += share * static_cast<double>(members.size());
    for (std::size_t i = 1; i < members.size() && owed >= 0.5; ++i) {
      is_held_out[members[i].second] = true;
      --owed;
    }
    owed = std::min(owed, 1.0);  // What tiny classes could not give is not all taken from the next.
  }
  return is_held_out;
}

}  // namespace

datasets::Dataset transformed(const datasets::Dataset& dataset, const Transform& transform) {
  return datasets::map(dataset, [transform](Tensors batch, const datasets::Request& request) {
    const Tensor images = batch[0];
    const Extents& shape = images.shape();
    if (shape.size() != 4)
      fail<ShapeError>("transformed: a batch must start with [batch, channels, height, width], not {}", str(shape));
    batch[0] = datasets::stacked(request.indices, [&](std::size_t row) -> Tensors {
      const auto at = static_cast<std::int64_t>(row);
      // A copy, since a transform may write to its image.
      return {
          transform(images.slice(0, at, at + 1).clone().reshape({shape[1], shape[2], shape[3]}), request.seeds[row])};
    })[0];
    return batch;
  });
}

struct ImageFolder::Contents {
  Listing listing;
  ImageOptions options;
};

ImageFolder::ImageFolder(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

ImageFolder::ImageFolder(const fs::path& folder, const FolderOptions& options) {
  const TrapsOff traps_off;
  require_valid("ImageFolder", options.image);
  std::set<std::string_view> names;
  for (const std::string& name : options.classes)
    if (!names.insert(name).second) fail<Error>("ImageFolder: the class {} is given twice", io::excerpt(name));
  contents_ = std::make_shared<const Contents>(Contents{list_images(folder, options), options.image});
}

const ImageFolder::Contents& ImageFolder::contents() const {
  if (!contents_) fail<GraphError>("the ImageFolder is empty: it was moved from");
  return *contents_;
}

std::int64_t ImageFolder::size() const { return std::ssize(files()); }
const std::vector<std::string>& ImageFolder::classes() const { return contents().listing.classes; }
const std::vector<fs::path>& ImageFolder::files() const { return contents().listing.files; }
const std::vector<std::int64_t>& ImageFolder::labels() const { return contents().listing.labels; }
const std::map<fs::path, std::string>& ImageFolder::skipped() const { return contents().listing.skipped; }

std::pair<ImageFolder, ImageFolder> ImageFolder::split(double validation_share, std::uint64_t seed) const {
  const TrapsOff traps_off;
  if (!(validation_share > 0 && validation_share < 1))
    fail<Error>("ImageFolder::split: the share is {}, but must be between 0 and 1", validation_share);
  const std::vector<bool> is_held_out = held_out(contents().listing, validation_share, seed);
  if (std::ranges::count(is_held_out, true) == 0)
    fail<ShapeError>("ImageFolder::split: a share of {} leaves none of {} images in {} classes for validation",
                     validation_share, size(), classes().size());
  const auto part = [&](bool is_validation) {
    Listing listing{classes(), {}, {}, skipped()};
    for (std::size_t i = 0; i < is_held_out.size(); ++i) {
      if (is_held_out[i] != is_validation) continue;
      listing.files.push_back(files()[i]);
      listing.labels.push_back(labels()[i]);
    }
    return ImageFolder(std::make_shared<const Contents>(Contents{std::move(listing), contents().options}));
  };
  return {part(false), part(true)};
}

datasets::Dataset ImageFolder::dataset(const Transform& transform) const {
  const auto load = [folder = *this, transform](const datasets::Request& request) {
    const auto index_of = [&](std::size_t row) { return static_cast<std::size_t>(request.indices[row]); };
    Extents first_shape;
    return datasets::stacked(request.indices, [&](std::size_t row) -> Tensors {
      const fs::path& file = folder.files()[index_of(row)];
      const Tensor image = prepared(file, folder.contents().options, transform, request.seeds[row]);
      if (row == 0) first_shape = image.shape();
      if (image.shape() != first_shape)
        fail<ShapeError>("{} gives {}, but {} gives {}; bring them to one size with `resize` and a crop", file.string(),
                         str(image.shape()), folder.files()[index_of(0)].string(), str(first_shape));
      return {image, Tensor::scalar<std::int64_t>(folder.labels()[index_of(row)])};
    });
  };
  return {size(), load};
}

}  // namespace tenon::vision
