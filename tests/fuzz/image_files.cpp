// Any bytes are read as an image or refused with an Error. tests/vision/fixtures has files to start from.
#include <tenon/error.hpp>
#include <tenon/vision.hpp>

using namespace tenon;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    const Tensor image = vision::decode_image(
        bytes, {.channels = static_cast<int>(size % 5), .background = 1, .max_pixels = std::int64_t{1} << 16});
    static_cast<void>(vision::random_resized_crop(8, {.mode = nn::Interpolation::cubic})(image, size));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
