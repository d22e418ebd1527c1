// Folders of images as data sets.
#include <set>

#include "vision/images.hpp"

namespace tenon::testing {
namespace {

namespace fs = std::filesystem;
using namespace vision;
using Names = std::vector<std::string>;
using Labels = std::vector<std::int64_t>;

class ImageFolders : public InFolder {
 protected:
  // PNGs, whatever their names. Each is one level brighter than the one before.
  void add(const Names& names, const Extents& shape = {2, 2}) {
    for (const std::string& name : names) {
      save_image(at("new.png"), Tensor::full(shape, ++level_, u8));
      put(name, contents_of(at("new.png")));
    }
    fs::remove(at("new.png"));
  }
  void put(const std::string& name, std::string_view bytes) const {
    create_directories(at(name).parent_path());
    written(name, bytes);
  }
  Names names_in(const ImageFolder& folder) const {
    Names names;
    for (const fs::path& file : folder.files()) names.push_back(file.lexically_relative(at("")).string());
    return names;
  }

 private:
  int level_ = 0;
};

// As torchvision's ImageFolder lists them.
TEST_F(ImageFolders, TheOrderIsTorchvisions) {
  const Names ordered = {"10/a.png",    "9/a.png",       "Zebra/a.JPG",   "ant/10.png", "ant/9.jpeg", "ant/z.png",
                         "ant/b/a.png", "ant/b-c/a.png", "ant/b/c/a.png", "été/ü.png",  "猫/a b.PNG"};
  add({ordered.rbegin(), ordered.rend()});
  const ImageFolder folder(at(""));
  EXPECT_EQ(folder.classes(), (Names{"10", "9", "Zebra", "ant", "été", "猫"}));
  EXPECT_EQ(names_in(folder), ordered);
  EXPECT_EQ(folder.labels(), (Labels{0, 1, 2, 3, 3, 3, 3, 3, 3, 4, 5}));

  const Tensors batch = folder.dataset(center_crop(1)).batch({{10, 2}});
  expect_image(batch[0], bytes_image({1, 1, 1, 9, 9, 9}, {2, 3, 1, 1}));
  expect_image(batch[1], Tensor::from<std::int64_t>({5, 2}, {2}));
}

TEST_F(ImageFolders, StrayFilesArePassedOver) {
  add({"cat/a.png", "dog/no_extension", "preview.png", ".ipynb_checkpoints/a.png", "cat/.ipynb_checkpoints/a.png",
       "cat/a.png~", "cat/a.png.bak", "cat/@eaDir/a.png/thumb.jpg"});
  for (const char* stray :
       {".DS_Store", "cat/._a.png", "__MACOSX/cat/a.png", "cat/Thumbs.db", "dog/README", "dog/a.xml"})
    put(stray, "BMW is no bitmap");
  const ImageFolder folder(at(""));
  EXPECT_EQ(folder.classes(), (Names{"cat", "dog"}));
  EXPECT_EQ(names_in(folder), (Names{"cat/a.png", "dog/no_extension"}));
  EXPECT_EQ(folder.skipped().size(), 12);
  EXPECT_EQ(folder.skipped().at(at("preview.png")), "it is in no class's folder");
}

TEST_F(ImageFolders, LinksAreFollowedButNotInCircles) {
  add({"elsewhere/a.png", "data/cat/a.png"});
  fs::create_symlink(at("elsewhere"), at("data/dog"));
  fs::create_symlink(at("elsewhere/a.png"), at("data/cat/b.png"));
  fs::create_symlink("..", at("data/cat/up"));
  fs::create_symlink(".", at("data/cat/again"));
  EXPECT_EQ(names_in(ImageFolder(at("data"))), (Names{"data/cat/a.png", "data/cat/b.png", "data/dog/a.png"}));
  remove_all(at("elsewhere"));
  EXPECT_ERROR(FileError, "dog: it is a link that leads nowhere", ImageFolder(at("data")));
}

TEST_F(ImageFolders, UnreadableImagesAreRefusedOrListed) {
  add({"cat/a.png"});
  add({"cat/large.png"}, {9, 9});
  put("cat/b.BMP", "BM");
  put("cat/c", "GIF89a");
  put("cat/d.jpg", "\xFF\xD8\xFF");
  EXPECT_ERROR(FileError, "b.BMP: it is not a PNG or JPEG image (files like that: 2)", ImageFolder(at("")));
  const ImageFolder folder(at(""), {.image = {.max_pixels = 80}, .skip_unreadable = true});
  EXPECT_EQ(names_in(folder), Names{"cat/a.png"});
  EXPECT_EQ(folder.skipped().size(), 4);
  EXPECT_EQ(folder.skipped().at(at("cat/c")), "its format is GIF; convert it to PNG or JPEG");
}

TEST_F(ImageFolders, AMissingClassShiftsNoLabel) {
  add({"train/ant/a.png", "train/bee/a.png", "train/cat/a.png", "val/ant/a.png", "val/cat/a.png"});
  const Names classes = ImageFolder(at("train")).classes();
  EXPECT_EQ(ImageFolder(at("val"), {.classes = classes}).labels(), (Labels{0, 2}));
  create_directory(at("val/bee"));
  EXPECT_EQ(ImageFolder(at("val")).labels(), (Labels{0, 2}));
  add({"val/Cat/a.png"});
  EXPECT_ERROR(FileError, "Cat: it has images, but is not one of the classes",
               ImageFolder(at("val"), {.classes = classes}));
  EXPECT_ERROR(Error, "given twice", ImageFolder(at("val"), {.classes = {"ant", "ant"}}));
}

TEST_F(ImageFolders, AFolderWithoutClassesIsRefused) {
  add({"flat/a.png"});
  EXPECT_ERROR(FileError, "flat: it has no subfolder with", ImageFolder(at("flat")));
  EXPECT_ERROR(FileError, "absent: No such file", ImageFolder(at("absent")));
}

TEST_F(ImageFolders, ASplitTakesItsShareOfEachClass) {
  for (int i = 0; i < 30; ++i) add({(i < 20 ? "a/" : "c/") + std::to_string(i) + ".png"});
  add({"b/only.png"});
  const ImageFolder folder(at(""));
  const auto [training, validation] = folder.split(0.2, 1);
  EXPECT_EQ(validation.labels(), (Labels{0, 0, 0, 0, 2, 2}));
  EXPECT_EQ(validation.classes(), folder.classes());
  std::multiset<fs::path> both(training.files().begin(), training.files().end());
  both.insert(validation.files().begin(), validation.files().end());
  EXPECT_EQ(both, std::multiset(folder.files().begin(), folder.files().end()));
  EXPECT_EQ(folder.split(0.2, 1).second.files(), validation.files());
  EXPECT_NE(folder.split(0.2, 2).second.files(), validation.files());
  EXPECT_EQ(folder.split(0.99).first.labels(), (Labels{0, 1, 2}));
  EXPECT_EQ(folder.split(0.001).second.labels(), Labels{0});
  EXPECT_ERROR(Error, "between 0 and 1", folder.split(20));
}

TEST_F(ImageFolders, ErrorsOfABatchNameTheFile) {
  add({"cat/a.png", "cat/b.png"});
  add({"cat/wide.png"}, {2, 3});
  const ImageFolder folder(at(""));
  EXPECT_ERROR(ShapeError, "wide.png gives [3, 2, 3], but", folder.dataset().batch({{0, 2}}));
  EXPECT_ERROR(ShapeError, "b.png: normalize:", folder.dataset(normalize({0, 0}, {1})).batch({{1}}));
  const Transform failing([](const Tensor&, std::uint64_t) -> Tensor { throw std::out_of_range("mine"); });
  EXPECT_ERROR(Error, "b.png: mine", folder.dataset(failing).batch({{1}}));
}

TEST_F(ImageFolders, ADamagedImageLosesNoBatch) {
  add({"cat/a.png", "cat/b.png", "cat/c.png"});
  const std::string whole = contents_of(at("cat/b.png"));
  put("cat/b.png", whole.substr(0, 45));
  const train::Batches batches(ImageFolder(at("")).dataset(center_crop(1)), {.size = 1, .shuffle = false});
  Numbers seen;
  const auto go_on = [&] {
    for (const Tensors& batch : batches) seen.push_back(batch[0].to_vector<double>()[0]);
  };
  EXPECT_ERROR(FileError, "b.png: it is a PNG that has been cut short", go_on());
  put("cat/b.png", whole);
  go_on();
  EXPECT_EQ(seen, (Numbers{1, 2, 3}));
}

TEST_F(ImageFolders, ChanceComesFromEachExamplesSeed) {
  const Tensor image = by_pillow().at("source");
  create_directory(at("cat"));
  save_image(at("cat/a.png"), image);
  const Transform augment = {random_resized_crop(4), random_horizontal_flip()};
  const datasets::Dataset in_memory = datasets::from_tensors({image.reshape({1, 3, 23, 37}), Tensor::zeros({1}, i64)});
  for (const datasets::Dataset& dataset : {ImageFolder(at("")).dataset(augment), transformed(in_memory, augment)}) {
    const Tensors batch = dataset.batch({{0, 0}, {5, 6}});
    expect_image(batch[0].slice(0, 0, 1).reshape({3, 4, 4}), augment(image, 5));
    expect_image(batch[0].slice(0, 1, 2).reshape({3, 4, 4}), augment(image, 6));
    expect_image(batch[1], Tensor::zeros({2}, i64));
  }
  EXPECT_NE(augment(image, 5).to_vector<int>(), augment(image, 6).to_vector<int>());
}

TEST(Transformed, DrawsApartFromTheDataSetUnderIt) {
  const datasets::Dataset plain = datasets::from_tensors({Tensor::from<std::uint8_t>({0, 1}, {1, 1, 1, 2})});
  const datasets::Dataset twice = transformed(transformed(plain, random_horizontal_flip()), random_horizontal_flip());
  int flipped = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) flipped += twice.batch({{0}, {seed}})[0].to_vector<int>()[0];
  EXPECT_NEAR(flipped, 200, 40);
}

}  // namespace
}  // namespace tenon::testing
