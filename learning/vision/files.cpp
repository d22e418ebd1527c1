// Images to and from files.
#include <tenon/vision.hpp>

#include "core/float_mode.hpp"
#include "core/strides.hpp"
#include "formats/errors.hpp"
#include "formats/reader.hpp"
#include "learning/vision/checks.hpp"
#include "learning/vision/pixels.hpp"

namespace tenon::vision {

using io::fail;

Tensor load_image(const std::filesystem::path& path, const ImageOptions& options) {
  const TrapsOff traps_off;
  require_valid("load_image", options);
  Tensor image;
  io::read_file(path, [&](io::Reader& reader) {
    io::require_readable_image(reader.peek(io::image_signature_bytes));
    const io::Raster raster = io::read_image(reader.read_rest("its contents"), options.max_pixels);
    image = image_of(raster, options);
  });
  return image;
}

Tensor decode_image(std::string_view bytes, const ImageOptions& options) {
  const TrapsOff traps_off;
  require_valid("decode_image", options);
  Tensor image;
  io::about("decode_image", [&] { image = image_of(io::read_image(bytes, options.max_pixels), options); });
  return image;
}

void save_image(const std::filesystem::path& path, const Tensor& image, const SaveImageOptions& options) {
  const TrapsOff traps_off;
  const std::string extension = io::extension_of(path);
  if (extension != ".png" && extension != ".jpg" && extension != ".jpeg")
    fail("{}: an image is saved as .png, .jpg or .jpeg", path.string());
  if (options.bits != 8 && options.bits != 16) fail<Error>("save_image: bits is {}, but must be 8 or 16", options.bits);
  if (options.quality < 1 || options.quality > 100)
    fail<Error>("save_image: the quality is {}, but must be from 1 to 100", options.quality);

  const Extents& shape = image.shape();
  const Tensor planes = shape.size() == 2 ? image.reshape({1, shape[0], shape[1]}) : image;
  require_image("save_image", planes);
  if (planes.shape()[0] > 4)
    fail<ShapeError>("save_image: an image is [channels, height, width] with 1 to 4 channels, but this is {}",
                     str(shape));
  const io::Raster raster = raster_of(as_dense(planes.to(Device::cpu())), options.bits);
  io::write_file(path, [&](io::Sink out) {
    if (extension == ".png") return io::write_png(out, raster);
    io::write_jpeg(out, raster, options.quality);
  });
}

}  // namespace tenon::vision
