#include "learning/vision/checks.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "formats/errors.hpp"

namespace tenon::vision {

using io::fail;

void require_image(std::string_view caller, const Tensor& image) {
  if (image.dtype() != u8 && image.dtype() != f32 && image.dtype() != f64)
    fail<TypeError>("{}: an image holds u8 or floats, not {}", caller, name_of(image.dtype()));
  if (image.shape().size() != 3 || image.size() == 0)
    fail<ShapeError>("{}: an image is [channels, height, width] and not empty, but this is {}", caller,
                     str(image.shape()));
}

void require_valid(std::string_view caller, const ImageOptions& options) {
  if (options.channels < 0 || options.channels > 4)
    fail<ShapeError>("{}: channels is {}, but must be from 0 to 4", caller, options.channels);
  if (options.dtype != u8 && options.dtype != f32 && options.dtype != f64)
    fail<TypeError>("{}: an image holds u8 or floats, not {}", caller, name_of(options.dtype));
  if (const double grey = options.background.value_or(0); !(grey >= 0 && grey <= 1))
    fail<Error>("{}: the background is {}, but must be from 0 to 1", caller, grey);
}

}  // namespace tenon::vision
