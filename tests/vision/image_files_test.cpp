// Reading and writing PNG and JPEG.
#include <zlib.h>

#include "formats/writer.hpp"
#include "vision/images.hpp"

namespace tenon::testing {
namespace {

using namespace std::string_literals;
using namespace vision;
using ImageFiles = InFolder;

std::string bytes_of(std::string_view fixture) { return contents_of(image_fixture(fixture)); }
std::string big_endian(std::uint64_t value, int bytes) { return io::bytes_of(value, bytes, std::endian::big); }

std::string chunk(const std::string& name, const std::string& data) {
  const std::string covered = name + data;
  return big_endian(data.size(), 4) + covered +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(covered.data()), covered.size()), 4);
}
constexpr std::size_t png_signature = 8, after_png_header = 33;

std::string with_bit_flipped(std::string bytes, std::size_t at) {
  bytes.at(at) ^= 0x10;
  return bytes;
}

TEST_F(ImageFiles, EveryKindReadsAsInPillow) {
  int count = 0;
  for (const auto& [key, expected] : by_pillow()) {
    SCOPED_TRACE(key);
    if (!key.starts_with("rgba/") && !key.starts_with("grey/")) continue;
    const std::filesystem::path file = image_fixture(key.substr(5));
    expect_image(load_image(file, {.channels = key.starts_with("grey/") ? 1 : 4}), expected);
    if (key.starts_with("rgba/")) expect_image(load_image(file), expected.slice(0, 0, 3));
    ++count;
  }
  EXPECT_EQ(count, 2 * 28);
}

TEST_F(ImageFiles, NoChannelsMeansThoseOfTheFile) {
  const std::map<std::string, int> channels = {{"grey1.png", 1}, {"grey_alpha.png", 2},    {"palette.png", 3},
                                               {"cmyk.jpg", 3},  {"palette_alpha.png", 4}, {"rgb_keyed.png", 4},
                                               {"grey.jpg", 1}};
  for (const auto& [name, count] : channels)
    EXPECT_EQ(load_image(image_fixture(name), {.channels = 0}).shape()[0], count) << name;
  expect_image(load_image(image_fixture("grey_alpha.png"), {.channels = 2}),
               by_pillow().at("rgba/grey_alpha.png").slice(0, 2, 4));
}

TEST_F(ImageFiles, SixteenBitsAreRoundedOrKept) {
  const Var samples = fed(by_pillow().at("samples16").astype(f64));
  const Tensor bytes = value_of(samples / 257 + 0.5).astype(u8);
  expect_image(load_image(image_fixture("rgba16.png"), {.channels = 4}), bytes);
  expect_image(load_image(image_fixture("grey16.png")).slice(0, 2, 3), bytes.slice(0, 0, 1));
  expect_image(load_image(image_fixture("rgba16.png"), {.channels = 4, .dtype = f32}),
               value_of(samples / 65535).astype(f32), 1e-7);
}

TEST_F(ImageFiles, AlphaCanBeLaidOverABackground) {
  save_image(at("a.png"), bytes_image({0, 100, 100, 0, 51, 255}, {2, 1, 3}));
  expect_image(load_image(at("a.png"), {.channels = 1}), bytes_image({0, 100, 100}, {1, 1, 3}));
  expect_image(load_image(at("a.png"), {.channels = 1, .background = 1}), bytes_image({255, 224, 100}, {1, 1, 3}));
  expect_image(load_image(at("a.png"), {.background = 0}).slice(0, 2, 3), bytes_image({0, 20, 100}, {1, 1, 3}));
}

TEST_F(ImageFiles, ALargePngTurnsAsItsTagSays) {
  const Var grey = fed(value_of((noisy({300, 270}, 1) + 1) * 128).astype(u8)), turned = transpose(grey);
  save_image(at("a.png"), value_of(grey));
  const Vars upright = {grey,   flip(grey, 1),   flip(flip(grey, 0), 1),   flip(grey, 0),
                        turned, flip(turned, 1), flip(flip(turned, 0), 1), flip(turned, 0)};
  for (std::uint64_t tag = 1; const Tensor& expected : values_of(upright)) {
    const std::string exif = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01"s + big_endian(tag++, 2) + "\0\0"s;
    const Tensor image = decode_image(contents_of(at("a.png")).insert(after_png_header, chunk("eXIf", exif)));
    expect_image(image.slice(0, 2, 3).reshape({image.shape()[1], -1}), expected);
  }
}

TEST_F(ImageFiles, OrientationCanBeIgnored) {
  EXPECT_EQ(load_image(image_fixture("turned6.jpg")).shape(), (Extents{3, 21, 19}));
  EXPECT_EQ(load_image(image_fixture("turned6.jpg"), {.upright = false}).shape(), (Extents{3, 19, 21}));
}

TEST_F(ImageFiles, TheContentsDecideTheFormat) {
  expect_image(load_image(written("a.jpg", bytes_of("rgb.png"))), load_image(image_fixture("rgb.png")));
  expect_image(load_image(written("b.png", bytes_of("rgb.jpg"))), load_image(image_fixture("rgb.jpg")));
  EXPECT_ERROR(FileError, "c.jpg: its format is WebP", load_image(written("c.jpg", "RIFF1234WEBPVP8 ")));
  EXPECT_ERROR(FileError, "d.jpg: it is not a PNG or JPEG", load_image(written("d.jpg", "<html>404</html>")));
  EXPECT_ERROR(FileError, "e.png: it is empty", load_image(written("e.png", "")));
  EXPECT_ERROR(FileError, "f.png: No such file", load_image(at("f.png")));
}

TEST_F(ImageFiles, HarmlessOdditiesLoadAndPrintNothing) {
  const std::string png = bytes_of("rgb.png"), jpeg = bytes_of("rgb.jpg");
  const auto with_chunk = [&](const std::string& extra) { return std::string(png).insert(after_png_header, extra); };
  const auto with_bytes = [&](std::size_t at, const std::string& extra) { return std::string(jpeg).insert(at, extra); };
  ::testing::internal::CaptureStderr();
  for (const std::string& odd :
       {png + "trailing", with_chunk(chunk("iCCP", "name\0\0nonsense"s)), with_chunk(chunk("eXIf", "MM\0*\xFF\xFF"s)),
        with_chunk(with_bit_flipped(chunk("tEXt", "a\0b"s), 8)), with_chunk(chunk("zzZz", "private"))})
    expect_image(decode_image(odd), decode_image(png));
  for (const std::string& odd :
       {jpeg + "trailing", jpeg.substr(0, jpeg.size() - 2), with_bytes(jpeg.find("\xFF\xDB"), "bytes between headers"),
        with_bytes(jpeg.size() - 2, std::string(300, '\0')), with_bit_flipped(jpeg, jpeg.find("JFIF") + 5),
        with_bytes(2, "\xFF\xE1\0\x0A"s + "Exif\0\0II"s)})
    expect_image(decode_image(odd), decode_image(jpeg));
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST_F(ImageFiles, AFileThatIsCutAnywhereIsRefused) {
  for (const char* name : {"interlaced.png", "turned_late.png", "rgb.jpg", "restarts.jpg", "progressive.jpg"}) {
    const std::string whole = bytes_of(name);
    const std::size_t end_marker = name == "rgb.jpg"s || name == "restarts.jpg"s ? 2 : 0;
    for (std::size_t size = 4; size < whole.size() - end_marker; ++size) {
      SCOPED_TRACE(name + " at "s + std::to_string(size));
      EXPECT_ERROR(FileError, "cut short", decode_image(whole.substr(0, size)));
    }
  }
  EXPECT_ERROR(FileError, "half.jpg: it is a JPEG that has been cut short",
               load_image(written("half.jpg", bytes_of("rgb.jpg").substr(0, 300))));
}

TEST_F(ImageFiles, NoFlippedBitChangesAPngUnnoticed) {
  for (const char* name : {"palette_alpha.png", "turned_late.png"}) {
    const std::string whole = bytes_of(name);
    for (std::size_t at = 0; at < whole.size(); ++at) {
      SCOPED_TRACE(name + " at "s + std::to_string(at));
      EXPECT_ERROR(FileError, "PNG", decode_image(with_bit_flipped(whole, at)));
    }
  }
}

TEST_F(ImageFiles, DamageOfWhichLibjpegOnlyWarnsIsRefused) {
  const std::string jpeg = bytes_of("rgb.jpg"), restarts = bytes_of("restarts.jpg");
  const std::size_t in_scan = jpeg.size() - 60;
  EXPECT_ERROR(FileError, "damaged", decode_image(std::string(jpeg).erase(in_scan, 50)));
  EXPECT_ERROR(FileError, "damaged", decode_image(std::string(jpeg).insert(in_scan, jpeg.substr(in_scan, 50))));
  EXPECT_ERROR(FileError, "damaged",
               decode_image(std::string(restarts).replace(restarts.rfind("\xFF\xD1"), 2, "\xFF\xD5")));
}

TEST_F(ImageFiles, AJpegCannotHaveEndlessScans) {
  std::string jpeg = bytes_of("progressive.jpg");
  // A first scan of the means that holds all their bits may be repeated without a warning.
  const std::size_t start = jpeg.find("\xFF\xDA"), end = jpeg.find("\xFF\xC4", start);
  jpeg[start + 13] = '\0';
  const std::string scan = jpeg.substr(start, end - start);
  jpeg.erase(start);
  for (int i = 0; i < 600; ++i) jpeg += scan;
  EXPECT_ERROR(FileError, "too many scans", decode_image(jpeg + "\xFF\xD9"));
}

TEST_F(ImageFiles, SizeIsCheckedBeforeMemoryIsTaken) {
  set_memory_limit(1 << 20);
  std::string png = bytes_of("rgb.png"), jpeg = bytes_of("progressive.jpg");
  png.replace(png_signature, after_png_header - png_signature,
              chunk("IHDR", big_endian(2'000'000'000, 4) + big_endian(2'000'000'000, 4) + "\x08\x02\0\0\0"s));
  jpeg.replace(jpeg.find("\xFF\xC2") + 5, 4, big_endian(60'000, 2) + big_endian(50'000, 2));
  EXPECT_ERROR(LimitError, "a.png: it is 2000000000 pixels wide", load_image(written("a.png", png)));
  EXPECT_ERROR(LimitError, "a.jpg: it is 50000 pixels wide and 60000 high", load_image(written("a.jpg", jpeg)));
  EXPECT_ERROR(LimitError, "memory limit", decode_image(jpeg, {.max_pixels = 3'000'000'000}));
  EXPECT_ERROR(LimitError, "max_pixels", load_image(image_fixture("rgb.png"), {.max_pixels = 34}));
  EXPECT_EQ(load_image(image_fixture("rgb.png"), {.max_pixels = 35}).size(), 3 * 35);
}

TEST_F(ImageFiles, PngKeepsWhatIsSaved) {
  const Tensor rgba = by_pillow().at("rgba/rgba.png");
  for (int channels = 1; channels <= 4; ++channels) {
    const Tensor view = rgba.slice(0, 0, channels).slice(2, 0, 7, 2);
    for (const Tensor& image : {view, to_float()(view), to_float()(view).astype(f64)}) {
      for (const int bits : {8, 16}) {
        save_image(at("a.PNG"), image, {.bits = bits});
        expect_image(load_image(at("a.PNG"), {.channels = 0}), view);
      }
    }
  }
  save_image(at("a.png"), Tensor::from<double>({-inf, -1, 0.001, 0.5, 2, inf}, {2, 3}), {.bits = 16});
  expect_image(load_image(at("a.png"), {.channels = 0, .dtype = f32}),
               Tensor::from<float>({0, 0, 66 / 65535.F, 32768 / 65535.F, 1, 1}, {1, 2, 3}));
}

TEST_F(ImageFiles, JpegKeepsASmoothImageClosely) {
  const Tensor smooth = resize({200, 300})(bytes_image({0, 255, 200, 100, 30, 60}, {3, 1, 2}));
  for (const Tensor& image : {smooth, smooth.slice(0, 0, 1)}) {
    save_image(at("a.jpg"), image, {.quality = 100});
    save_image(at("b.jpeg"), image, {.quality = 10});
    expect_image(load_image(at("a.jpg"), {.channels = 0}), image, 3);
    EXPECT_LT(file_size(at("b.jpeg")), file_size(at("a.jpg")));
  }
}

TEST_F(ImageFiles, ARefusedSaveLeavesTheOldFile) {
  const std::filesystem::path png = written("a.png", "old"), jpeg = written("a.jpg", "old");
  EXPECT_ERROR(NumericError, "NaN", save_image(png, Tensor::full({2, 2}, nan)));
  EXPECT_ERROR(ShapeError, "[channels, height, width]", save_image(png, Tensor::zeros({8, 8, 3})));
  EXPECT_ERROR(ShapeError, "not empty", save_image(png, Tensor::zeros({3, 0, 3})));
  EXPECT_ERROR(TypeError, "not i64", save_image(png, Tensor::zeros({2, 2}, i64)));
  EXPECT_ERROR(Error, "8 or 16", save_image(png, Tensor::zeros({2, 2}), {.bits = 4}));
  EXPECT_ERROR(ShapeError, "a.jpg: a JPEG has no alpha", save_image(jpeg, Tensor::zeros({4, 2, 2})));
  EXPECT_ERROR(FileError, "8 bits", save_image(jpeg, Tensor::zeros({2, 2}), {.bits = 16}));
  EXPECT_ERROR(LimitError, "on a side", save_image(jpeg, Tensor::zeros({1, 70'000})));
  EXPECT_ERROR(FileError, ".png, .jpg or .jpeg", save_image(at("a.gif"), Tensor::zeros({2, 2})));
  EXPECT_EQ(contents_of(png) + contents_of(jpeg), "oldold");
  EXPECT_EQ(file_count(), 2);
}

TEST_F(ImageFiles, BadOptionsAreNamed) {
  EXPECT_ERROR(ShapeError, "channels is 5", load_image(image_fixture("rgb.png"), {.channels = 5}));
  EXPECT_ERROR(TypeError, "not i32", load_image(image_fixture("rgb.png"), {.dtype = i32}));
  EXPECT_ERROR(Error, "background is 255", load_image(image_fixture("rgb.png"), {.background = 255}));
}

}  // namespace
}  // namespace tenon::testing
