// Images as data sets.
#include <tenon/vision.hpp>

#include <exception>
#include <set>

#include "core/array.hpp"
#include "core/float_mode.hpp"
#include "formats/errors.hpp"
#include "graph/node.hpp"
#include "learning/datasets/sampling.hpp"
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

datasets::Request with_other_seeds(datasets::Request request) {
  for (std::uint64_t& seed : request.seeds) seed = datasets::seed_for(seed, 0);
  if (request.whole) request.whole = std::make_shared<const datasets::Request>(with_other_seeds(*request.whole));
  return request;
}

// With the seeds of a transform over it, a data set's own random flip would be undone by a second one every time.
datasets::Dataset with_other_seeds(const datasets::Dataset& dataset) {
  datasets::Contents contents = datasets::contents_of(dataset);
  contents.open = [open = contents.open](const datasets::Reading& reading) -> datasets::Loader {
    return [load = open(reading)](const datasets::Request& request) { return load(with_other_seeds(request)); };
  };
  return datasets::dataset_of(std::move(contents));
}

}  // namespace

datasets::Dataset transformed(const datasets::Dataset& dataset, const Transform& transform) {
  return datasets::map(with_other_seeds(dataset), [transform](Tensors batch, const datasets::Request& request) {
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
  const Site site("ImageFolder::split", Location{});
  const auto [training, validation] = datasets::partition_of(
      size(), {.validation = validation_share, .seed = seed, .stratify = Tensor::from(labels(), {size()})});
  const auto part = [&](const datasets::Indices& indices) {
    Listing listing{classes(), {}, {}, skipped()};
    for (const std::int64_t index : indices) {
      listing.files.push_back(files()[static_cast<std::size_t>(index)]);
      listing.labels.push_back(labels()[static_cast<std::size_t>(index)]);
    }
    return ImageFolder(std::make_shared<const Contents>(Contents{std::move(listing), contents().options}));
  };
  return {part(training), part(validation)};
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
