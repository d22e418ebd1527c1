// Images: PNG and JPEG files, folders of them as data sets, and the changes that prepare them for a model.
// An image is a Tensor of [channels, height, width]. Its values are u8 from 0 to 255, or floats from 0 to 1.
#pragma once

#include <tenon/datasets.hpp>
#include <tenon/nn.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon::vision {

// ---- Files ----

/// How to read an image.
struct ImageOptions {
  ByName _ = {};
  int channels = 3;  ///< 1 is grey, 2 grey and alpha, 3 RGB and 4 RGBA. 0 is whichever of those the file has.
  DType dtype = u8;  ///< Or f32, which keeps all the bits of a 16-bit file.
  /// Where alpha is left out, the grey to lay the image over: 0 is black and 1 white. Otherwise alpha is ignored.
  std::optional<double> background = {};
  bool upright = true;                ///< Turns the image as its EXIF orientation says.
  std::int64_t max_pixels = 1 << 27;  ///< A larger image is a LimitError, before any memory is taken for it.
};
/// Reads PNG or JPEG, whatever the extension. A damaged file is a FileError with its name.
Tensor load_image(const std::filesystem::path&, const ImageOptions& = {});
/// The same, from the bytes of such a file.
Tensor decode_image(std::string_view bytes, const ImageOptions& = {});

/// Options of `save_image`.
struct SaveImageOptions {
  ByName _ = {};
  int quality = 90;  ///< Of a JPEG, from 1 to 100.
  int bits = 8;      ///< For each value. A PNG may have 16.
};
/// Writes .png, .jpg or .jpeg, atomically. [height, width] is grey. Floats are clamped, and NaN is a NumericError.
void save_image(const std::filesystem::path&, const Tensor& image, const SaveImageOptions& = {});

// ---- Transforms, with torchvision's meanings ----

/// A change to one image. It runs at once, and builds no graph. Several threads may call it together.
class Transform {
 public:
  /// No change.
  Transform();
  /// Your own. For runs to repeat, any chance in it must come from the seed.
  explicit Transform(std::function<Tensor(const Tensor& image, std::uint64_t seed)>);
  /// Each in turn, with a seed of its own.
  Transform(std::initializer_list<Transform>);
  explicit Transform(std::vector<Transform>);

  /// The result may be the image itself. Otherwise Tenon's transforms give a new, row-major tensor.
  Tensor operator()(const Tensor& image, std::uint64_t seed = 0) const;

 private:
  std::function<Tensor(const Tensor&, std::uint64_t)> change_;
};

/// Options of `resize`.
struct ResizeOptions {
  ByName _ = {};
  nn::Interpolation mode = nn::Interpolation::linear;  ///< `linear` and `cubic` are antialiased, as Pillow's are.
};
/// Brings the shorter side to this length, and keeps the proportions.
Transform resize(int shorter_side, ResizeOptions = {});
/// Stretches to {height, width}.
Transform resize(Pair size, ResizeOptions = {});

/// The middle of the image, with zeros around one that is too small.
Transform center_crop(Pair size);

/// Options of `random_crop`.
struct RandomCropOptions {
  ByName _ = {};
  Pair padding = 0;  ///< Zeros to put on each side first.
};
/// A part at a random place. An image that is too small lies at a random place among zeros.
Transform random_crop(Pair size, RandomCropOptions = {});

/// Options of `random_resized_crop`.
struct RandomResizedCropOptions {
  ByName _ = {};
  std::pair<double, double> scale = {0.08, 1};        ///< The least and greatest share of the image's area.
  std::pair<double, double> ratio = {0.75, 4.0 / 3};  ///< The least and greatest width over height.
  nn::Interpolation mode = nn::Interpolation::linear;
};
/// A part of random area, proportions and place, stretched to this size.
Transform random_resized_crop(Pair size, RandomResizedCropOptions = {});

/// Mirrors the image with this probability.
Transform random_horizontal_flip(double probability = 0.5), random_vertical_flip(double probability = 0.5);

/// From u8 to f32 between 0 and 1. Floats stay as they are.
Transform to_float();
/// `to_float`, and then (x - mean) / deviation. Each has a number for each channel, or one for them all.
Transform normalize(std::vector<double> mean, std::vector<double> deviation);

// ---- Data sets ----

/// Changes each image of a data set whose batches start with [batch, channels, height, width].
datasets::Dataset transformed(const datasets::Dataset&, const Transform&);

/// Options of `ImageFolder`.
struct FolderOptions {
  ByName _ = {};
  /// The names in the order of their labels. Give a validation folder those of the training folder, since it may lack
  /// some. The default is the subfolders' names, sorted.
  std::vector<std::string> classes = {};
  ImageOptions image = {};
  /// Reads every image once now, and leaves out those that are damaged, too large or in another format.
  bool skip_unreadable = false;
};
/// A cheap handle on the images in a folder that has a subfolder for each class. Their order is torchvision's.
class ImageFolder {
 public:
  /// Lists the files. An image in a format other than PNG and JPEG is a FileError, and so is a folder with no images.
  explicit ImageFolder(const std::filesystem::path&, const FolderOptions& = {});

  /// The number of images.
  std::int64_t size() const;
  /// The name of each label.
  const std::vector<std::string>& classes() const;
  /// One for each image.
  const std::vector<std::filesystem::path>& files() const;
  const std::vector<std::int64_t>& labels() const;
  /// What else the folder holds, each with the reason that it was left out.
  const std::map<std::filesystem::path, std::string>& skipped() const;

  /// A training part, and a validation part with this share of each class. Every class keeps an image for training.
  std::pair<ImageFolder, ImageFolder> split(double validation_share, std::uint64_t seed = 0) const;
  /// Batches of {images, i64 labels}. The transform must bring all the images to one size.
  datasets::Dataset dataset(const Transform& = {}) const;

 private:
  struct Contents;
  explicit ImageFolder(std::shared_ptr<const Contents>);
  const Contents& contents() const;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace tenon::vision
#pragma GCC visibility pop
