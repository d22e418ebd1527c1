// The binary formats and atomic saving. fixtures.py makes the fixtures, and checks those that Tenon wrote.
#include <fcntl.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "formats/formats.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/writer.hpp"
#include "formats/zip.hpp"
#include "support/check.hpp"
#include "support/folder.hpp"

namespace tenon::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::PrintToString;

constexpr std::string_view note = "naïve \"text\"\n";

fs::path fixture(std::string_view name) { return fs::path(TENON_SOURCE_DIR) / "tests/io/fixtures" / name; }
Tensor matrix() { return Tensor::from<float>({1.5, -2, 3, 4, 5, 65504}, {2, 3}); }

void expect_equal(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.dtype(), expected.dtype());
  expect_close(actual, expected, 0);
  EXPECT_EQ(actual.to_vector<std::int64_t>(), expected.to_vector<std::int64_t>());
}

void expect_equal(const NamedTensors& actual, const NamedTensors& expected) {
  EXPECT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    SCOPED_TRACE(name);
    expect_equal(actual.at(name), tensor);
  }
}

// While it lives, no file can grow past `bytes`, as on a disk that fills up.
class RoomFor {
 public:
  explicit RoomFor(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit lowered = {bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lowered);
  }
  ~RoomFor() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_ = {};
};

// While it lives, temporary files go to `folder`.
class TemporaryFilesIn {
 public:
  explicit TemporaryFilesIn(const fs::path& folder) {
    if (const char* const before = std::getenv("TMPDIR")) before_ = before;
    setenv("TMPDIR", folder.c_str(), 1);
  }
  ~TemporaryFilesIn() { before_ ? setenv("TMPDIR", before_->c_str(), 1) : unsetenv("TMPDIR"); }

 private:
  std::optional<std::string> before_;
};

io::NewZipMember member_of(const std::string& name, const std::string& bytes) {
  return {name, bytes.size(), [bytes] {
            return [rest = std::string_view(bytes)](std::span<char> into) mutable {
              const std::size_t count = rest.copy(into.data(), into.size());
              rest.remove_prefix(count);
              return count;
            };
          }};
}

void write_zip_of(const fs::path& path, const std::vector<io::NewZipMember>& members) {
  io::write_file(path, [&](io::Sink out) { io::write_zip(out, members); });
}

template <class T>
Tensor range_of(std::type_identity_t<T> low, std::type_identity_t<T> high) {
  return Tensor::from<T>({low, high}, {2});
}

// The ends of each type's range, by NumPy's code for it, as they should be widened.
NamedTensors extremes() {
  using Single = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  const auto reals = [](double lowest, double tiniest, DType dtype) {
    return Tensor::from<double>({lowest, tiniest, -inf, nan}, {4}).astype(dtype);
  };
  return {{"b1", range_of<bool>(false, true)},
          {"u1", range_of<std::uint8_t>(0, 255)},
          {"u2", range_of<int>(0, 65535)},
          {"u4", range_of<std::int64_t>(0, UINT32_MAX)},
          {"u8", range_of<std::int64_t>(0, INT64_MAX)},
          {"i1", range_of<int>(-128, 127)},
          {"i2", range_of<int>(-32768, 32767)},
          {"i4", range_of<int>(INT32_MIN, INT32_MAX)},
          {"i8", range_of<std::int64_t>(INT64_MIN, INT64_MAX)},
          {"f2", reals(-65504, 0x1p-24, f32)},
          {"f4", reals(Single::lowest(), Single::denorm_min(), f32)},
          {"f8", reals(Double::lowest(), Double::denorm_min(), f64)}};
}

NamedTensors assorted() {
  const Tensor bits = Tensor::from<bool>({false, true, true}, {3});
  return {{"bool", bits},
          {"uint8", bits.astype(u8)},
          {"int32", bits.astype(i32)},
          {"int64", bits.astype(i64)},
          {"float32", bits.astype(f32)},
          {"float64", bits.astype(f64)},
          {"größe/transposed", matrix().transpose()},
          {"scalar", Tensor::scalar<double>(7)},
          {"empty", Tensor::zeros({0, 3})}};
}

std::string replaced(std::string bytes, std::string_view from, std::string_view to) {
  return bytes.replace(bytes.find(from), from.size(), to);
}

class TensorFiles : public InFolder {
 protected:
  Tensor npy(std::string_view header, std::string_view elements = "") const {
    return load(written("x.npy", "\x93NUMPY\1\0"s + sized(header, 2) + std::string(elements)));
  }
  Tensor npy_of(std::string_view descr, std::string_view shape, std::string_view elements = "") const {
    return npy(fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}}}", descr, shape), elements);
  }
  NamedTensors safetensors(std::string_view header, std::string_view elements = "") const {
    return load_named(written("x.safetensors", sized(header, 8) + std::string(elements)));
  }
  NamedTensors safetensors_of(std::string_view dtype, std::string_view shape, std::string_view offsets) const {
    return safetensors(fmt::format(R"({{"w":{{"dtype":"{}","shape":{},"data_offsets":{}}}}})", dtype, shape, offsets),
                       "1234");
  }

 private:
  static std::string sized(std::string_view header, int bytes) {
    return io::bytes_of(header.size(), bytes, std::endian::little) + std::string(header);
  }
};

TEST_F(TensorFiles, ReadsNpyAsNumPyWritesIt) {
  for (const char* name : {"version1.npy", "version2.npy", "version3.npy", "gzipped.npy.gz"})
    expect_equal(load(fixture(name)), matrix());
  const Tensor cube = load(fixture("fortran_big_endian.npy"));
  EXPECT_EQ(cube.shape(), (Extents{2, 3, 4}));
  int expected = 0;
  for (const int element : cube.data<int>()) EXPECT_EQ(element, expected++);
}

TEST_F(TensorFiles, ReadsNpyHeadersOfOtherWriters) {
  EXPECT_EQ(PrintToString(npy(R"({"shape":(1L,),"fortran_order":False,"descr":"<u1"})", "\7")), "u8[1] [7]");
  EXPECT_EQ(npy_of("'|b1'", "()", "\xFF").item<int>(), 1);
}

TEST_F(TensorFiles, ReadsNpzAsNumPyWritesIt) {
  for (const char* name : {"little_endian.npz", "big_endian_compressed.npz"})
    expect_equal(load_named(fixture(name)), extremes());
  for (const char* name : {"piped.npz", "piped_compressed.npz"})
    expect_equal(load_named(fixture(name)),
                 {{"arr_0", matrix()}, {"scalar", Tensor::scalar<double>(7)}, {"empty", Tensor::zeros({0, 3})}});
}

TEST_F(TensorFiles, ReadsSafetensorsWithTheirMetadata) {
  NamedTensors expected = extremes();
  expected["bf16"] = range_of<float>(-1.5, 0x1p100);
  expect_equal(load_named(fixture("types.safetensors")), expected);
  EXPECT_EQ(read_safetensors(fixture("types.safetensors")).metadata.at("note"), note);
}

// To renew these fixtures, run with TENON_RENEW=1, and then run fixtures.py.
TEST_F(TensorFiles, WritesTheBytesThatNumPyAndSafetensorsHaveRead) {
  save(at("by_tenon.npy"), matrix());
  save(at("by_tenon.npz"), assorted());
  write_safetensors(at("by_tenon.safetensors"), {assorted(), {{"note", std::string(note)}}});
  for (const char* name : {"by_tenon.npy", "by_tenon.npz", "by_tenon.safetensors"}) {
    if (std::getenv("TENON_RENEW") != nullptr) copy_file(at(name), fixture(name), fs::copy_options::overwrite_existing);
    EXPECT_TRUE(contents_of(at(name)) == contents_of(fixture(name))) << name;
  }
  EXPECT_EQ(contents_of(at("by_tenon.npy")), contents_of(fixture("version1.npy")));
}

TEST_F(TensorFiles, ReadsBackWhatItWrites) {
  for (const char* name : {"x.npz", "x.safetensors", "x.npz.gz", "X.SAFETENSORS.GZ"}) {
    for (const NamedTensors& tensors : {assorted(), extremes(), NamedTensors{}}) {
      save(at(name), tensors);
      expect_equal(load_named(at(name)), tensors);
    }
  }
  // Larger than any buffer on the way.
  std::vector<int> squares(100'000);
  for (std::size_t i = 0; i < squares.size(); ++i) squares[i] = static_cast<int>(i * i);
  const Tensor reversed = Tensor::from(squares, {100, 1000}).slice(1, -1, -1001, -1);
  for (const char* name : {"x.npy", "x.idx", "x.npy.gz", "images-idx2-ubyte.gz"}) {
    save(at(name), reversed);
    expect_equal(load(at(name)), reversed);
  }
}

TEST_F(TensorFiles, KnowsAFormatByItsFirstBytes) {
  const auto unnamed = [&](const fs::path& path) { return written("data.bin", contents_of(path)); };
  expect_equal(load(unnamed(fixture("gzipped.npy.gz"))), matrix());
  expect_equal(load_named(unnamed(fixture("little_endian.npz"))), extremes());
  expect_equal(load_named(unnamed(fixture("by_tenon.safetensors"))), assorted());
  save(at("x.idx"), matrix());
  expect_equal(load(unnamed(at("x.idx"))), matrix());
}

TEST_F(TensorFiles, NamesTheFunctionOrFormatThatFits) {
  EXPECT_ERROR(FileError, "piped.npz: it holds named tensors; read it with load_named", load(fixture("piped.npz")));
  EXPECT_ERROR(FileError, "read it with load", load_named(fixture("version1.npy")));
  EXPECT_ERROR(FileError, "x.npz: one tensor is saved as .npy", save(at("x.npz"), matrix()));
  EXPECT_ERROR(FileError, "x.pt: named tensors are saved as .safetensors", save(at("x.pt"), assorted()));
  EXPECT_ERROR(TypeError, "x.idx: IDX holds u8, i32, f32 or f64, not i64", save(at("x.idx"), matrix().astype(i64)));
  EXPECT_ERROR(FileError, "not UTF-8", save(at("x.safetensors"), {{"\xFF", matrix()}}));
  EXPECT_ERROR(FileError, "must be UTF-8", save(at("x.npz"), {{"\xFF", matrix()}}));
  EXPECT_ERROR(FileError, "keeps the name", save(at("x.safetensors"), {{"__metadata__", matrix()}}));
  EXPECT_EQ(file_count(), 0);
  EXPECT_ERROR(FileError, "Is a directory", load(at("")));
  EXPECT_ERROR(FileError, "x.npy: it is empty", load(written("x.npy", "")));
  EXPECT_ERROR(FileError, "absent/x.npy: No such file", save(at("absent/x.npy"), matrix()));
}

TEST_F(TensorFiles, RefusesEveryTruncation) {
  save(at("x.idx"), matrix());
  for (const fs::path& path : {at("x.idx"), fixture("version3.npy"), fixture("gzipped.npy.gz"), fixture("piped.npz"),
                               fixture("piped_compressed.npz"), fixture("by_tenon.safetensors")}) {
    const std::string name = "cut-" + path.filename().string();
    const bool named = path.extension() == ".npz" || path.extension() == ".safetensors";
    const fs::path cut = written(name, contents_of(path));
    for (std::uintmax_t size = file_size(cut); size-- > 0;) {
      resize_file(cut, size);
      EXPECT_ERROR(FileError, name + ": ", named ? load_named(cut).size() : load(cut).shape().size());
    }
  }
}

TEST_F(TensorFiles, RefusesBrokenNpy) {
  EXPECT_ERROR(FileError, "x.npy: it is not a .npy file", load(written("x.npy", "1,2\n")));
  EXPECT_ERROR(FileError, "its version is 4.0", load(written("x.npy", "\x93NUMPY\4\0"s)));
  EXPECT_ERROR(FileError, "header of 4294967295 bytes", load(written("x.npy", "\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s)));
  EXPECT_ERROR(FileError, "lacks one of", npy("{'descr': '<f4'}"));
  EXPECT_ERROR(FileError, "its dtype is \"<c8\"", npy_of("'<c8'", "()"));
  EXPECT_ERROR(FileError, "pickled", npy_of("'|O'", "()"));
  EXPECT_ERROR(FileError, "records with fields", npy_of("[('a', '<f4')]", "()"));
  EXPECT_ERROR(FileError, "\"-1,)}\" where an extent", npy_of("'<f4'", "(-1,)"));
  EXPECT_ERROR(FileError, "more bytes than", npy_of("'<f4'", "()", "12345"));
  EXPECT_ERROR(FileError, "too large for i64", npy_of("'>u8'", "()", "\x80\0\0\0\0\0\0\0"s));
  EXPECT_ERROR(FileError, "ends after 4 of the 400000000 bytes", npy_of("'<f4'", "(100000000,)", "1234"));
  EXPECT_ERROR(LimitError, "x.npy: its elements need", npy_of("'<f4'", "(100000000, 100000000)"));
  EXPECT_ERROR(LimitError, "x.npy: the shape", npy_of("'<f4'", "(4294967296, 4294967296)"));
}

TEST_F(TensorFiles, RefusesBrokenNpz) {
  save(at("x.npz"), {{"a", matrix()}, {"b", matrix()}});
  const std::string good = contents_of(at("x.npz"));
  // A name is both in its member's header and in the directory.
  const auto renamed = [&](std::string_view from, std::string_view to) {
    return load_named(written("x.npz", replaced(replaced(good, from, to), from, to)));
  };
  const auto damaged = [&](std::string_view from, std::string_view to) {
    return load_named(written("x.npz", replaced(good, from, to)));
  };
  EXPECT_ERROR(FileError, "x.npz: \"a.npy\": it is corrupt", damaged("\xC0\x3F", "\xC1\x3F"));
  EXPECT_ERROR(FileError, "x.npz: \"a.npy\": it is corrupt", damaged("(2, 3)", "(1, 3)"));
  EXPECT_ERROR(FileError, "its zip directory is missing or damaged", damaged("PK\1\2", "PK\1\3"));
  EXPECT_ERROR(FileError, "holds \"a\" twice", renamed("b.npy", "a.npy"));
  EXPECT_THAT(load_readable(written("x.npz", replaced(replaced(good, "a.npy", "a.pkl"), "a.npy", "a.pkl"))).unreadable,
              ::testing::ElementsAre(::testing::Pair("a.pkl", ::testing::HasSubstr("does not read pickles"))));

  std::string oversized = good;
  constexpr std::size_t packed_size_field = 20;
  oversized[good.find("PK\1\2") + packed_size_field + 1] = '\x7F';
  EXPECT_ERROR(FileError, "lists more bytes than the file has", load_named(written("x.npz", oversized)));

  write_zip_of(at("x.npz"), {member_of("a.npy", contents_of(fixture("version1.npy")) + "more")});
  EXPECT_ERROR(FileError, "takes 152 bytes, but the zip file says 156", load_named(at("x.npz")));
}

TEST_F(TensorFiles, NoDamagedByteOfAnNpzChangesAValue) {
  const NamedTensors tensors = {{"a", matrix()}};
  save(at("x.npz"), tensors);
  for (const fs::path& path : {at("x.npz"), fixture("piped_compressed.npz")}) {
    const std::string good = contents_of(path);
    for (std::size_t i = 0; i < good.size(); ++i) {
      std::string bytes = good;
      bytes[i] ^= 4;
      try {
        for (const auto& [name, tensor] : load_readable(written("damaged.npz", bytes)).tensors)
          if (tensor.size() > 1) expect_equal(tensor, matrix());
      } catch (const FileError& error) {
        EXPECT_THAT(error.what(), ::testing::HasSubstr("damaged.npz: ")) << i;
      }
    }
  }
}

TEST_F(TensorFiles, ReadsAnNpzFromAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const std::string bytes = contents_of(fixture("big_endian_compressed.npz"));
  ASSERT_EQ(write(ends[1], bytes.data(), bytes.size()), std::ssize(bytes));
  close(ends[1]);
  expect_equal(load_named(fmt::format("/dev/fd/{}", ends[0])), extremes());
  close(ends[0]);
}

// A small array, and a million bytes that are no tensor.
std::vector<io::NewZipMember> mostly_notes() {
  return {member_of("notes.txt", std::string(1'000'000, 'x')),
          member_of("a.npy", contents_of(fixture("version1.npy")))};
}

TEST_F(TensorFiles, AGzippedOrPipedNpzMayBeLargerThanTheMemoryLimit) {
  for (const char* name : {"x.npz", "x.npz.gz"}) write_zip_of(at(name), mostly_notes());
  ASSERT_EQ(mkfifo(at("pipe").c_str(), 0600), 0);
  const TemporaryFilesIn folder(at(""));
  set_memory_limit(50'000);
  expect_equal(load_readable(at("x.npz.gz")).tensors, {{"a", matrix()}});
  const std::jthread writer([&] { written("pipe", contents_of(at("x.npz"))); });
  expect_equal(load_readable(at("pipe")).tensors, {{"a", matrix()}});
  EXPECT_EQ(file_count(), 3);
}

TEST_F(TensorFiles, NamesATemporaryFolderThatIsFull) {
  // The small file fails only as the last bytes are flushed.
  save(at("small.npz.gz"), {{"a", matrix()}});
  write_zip_of(at("large.npz.gz"), mostly_notes());
  const TemporaryFilesIn folder(at(""));
  for (const char* name : {"small.npz.gz", "large.npz.gz"}) {
    const std::string message =
        fmt::format("{}: cannot copy it to a temporary file in {} (TMPDIR chooses the folder): File too large", name,
                    at("").string());
    EXPECT_ERROR(FileError, message, (RoomFor(50), load_readable(at(name))));
  }
  EXPECT_EQ(file_count(), 2);
}

TEST_F(TensorFiles, HoldsAGzippedNpzInMemoryWhereThereIsNoTemporaryFolder) {
  write_zip_of(at("x.npz.gz"), mostly_notes());
  const TemporaryFilesIn folder(at("absent"));
  expect_equal(load_readable(at("x.npz.gz")).tensors, {{"a", matrix()}});
  set_memory_limit(50'000);
  EXPECT_ERROR(LimitError, "absent (TMPDIR chooses the folder): No such file or directory; and its zip records need",
               load_readable(at("x.npz.gz")));
}

TEST_F(TensorFiles, RefusesBrokenSafetensors) {
  EXPECT_EQ(safetensors_of("U8", "[4]", "[0,4]").at("w").size(), 4);
  EXPECT_ERROR(FileError, "not a safetensors file", load_named(written("x.safetensors", "version https:")));
  EXPECT_ERROR(FileError, "over the format's limit", load_named(written("x.safetensors", "12345678{}")));
  EXPECT_ERROR(FileError, "not valid JSON", safetensors("{\"w\":" + std::string(100'000, '[')));
  EXPECT_ERROR(FileError, "\"w\": it has no dtype", safetensors(R"({"w":3})"));
  EXPECT_ERROR(FileError, "\"step\" is not a string", safetensors(R"({"__metadata__":{"step":3}})"));
  EXPECT_ERROR(FileError, "cannot read the dtype \"C64\"", safetensors_of("C64", "[]", "[0,8]"));
  EXPECT_ERROR(FileError, "none negative", safetensors_of("U8", "[-4]", "[0,4]"));
  EXPECT_ERROR(FileError, "F32[4] takes 16 bytes, but its data_offsets are", safetensors_of("F32", "[4]", "[0,4]"));
  EXPECT_ERROR(FileError, "starts at offset 1", safetensors_of("U8", "[3]", "[1,4]"));
  EXPECT_ERROR(FileError, "more bytes than", safetensors_of("U8", "[3]", "[0,3]"));
  EXPECT_ERROR(FileError, "ends after 4 of the 99999999 bytes", safetensors_of("U8", "[99999999]", "[0,99999999]"));
  EXPECT_ERROR(LimitError, "its tensors need", safetensors_of("U8", "[999999999999999]", "[0,999999999999999]"));
}

TEST_F(TensorFiles, KeepsSmallCompressedFilesWithinTheMemoryLimit) {
  const Tensor zeros = Tensor::zeros({10'000});
  save(at("x.npy.gz"), zeros);
  for (const char* name : {"x.npz", "x.npz.gz", "x.safetensors.gz"}) save(at(name), {{"a", zeros}, {"b", zeros}});
  set_memory_limit(50'000);
  for (const char* name : {"x.npz", "x.npz.gz", "x.safetensors.gz"})
    EXPECT_ERROR(LimitError, name + ": its tensors need 80000 bytes"s, load_named(at(name)));
  set_memory_limit(30'000);
  EXPECT_ERROR(LimitError, "x.npy.gz: its elements need 40000 bytes", load(at("x.npy.gz")));
}

TEST_F(TensorFiles, ReadsJoinedGzipStreamsButNotDamagedOnes) {
  const std::string plain = contents_of(fixture("version1.npy"));
  write_text(at("head.gz"), plain.substr(0, 50));
  write_text(at("tail.gz"), plain.substr(50));
  std::string joined = contents_of(at("head.gz")) + contents_of(at("tail.gz"));
  expect_equal(load(written("x.npy.gz", joined)), matrix());
  EXPECT_ERROR(FileError, "other bytes follow", load(written("x.npy.gz", joined + "!")));
  joined[joined.size() - 6] ^= 1;
  EXPECT_ERROR(FileError, "its gzip stream is corrupt", load(written("x.npy.gz", joined)));
}

// ---- Atomic saving ----

class Saving : public InFolder {};
using SavingDeathTest = Saving;

TEST_F(Saving, AFullDiskLeavesTheOldFileAndNothingElse) {
  // The small tensor fails only as the last bytes are flushed.
  for (const Tensor& tensor : {matrix(), Tensor::zeros({100'000})}) {
    for (const char* name : {"x.safetensors", "x.npz", "x.safetensors.gz"}) {
      const fs::path path = written(name, "old");
      EXPECT_ERROR(FileError, name + ": File too large"s, (RoomFor(50), save(path, {{"w", tensor}})));
      EXPECT_EQ(contents_of(path), "old");
    }
  }
  EXPECT_EQ(file_count(), 3);
}

TEST_F(Saving, AnNpzOpensOneMemberAtATime) {
  const auto token = std::make_shared<int>();  // Each open source shares it.
  std::vector<io::NewZipMember> members;
  int opened = 0;
  for (const char* name : {"a", "b", "c"}) {
    members.push_back({name, 0, [&] {
                         ++opened;
                         EXPECT_EQ(token.use_count(), 1);
                         return [token](std::span<char>) { return std::size_t{0}; };
                       }});
  }
  write_zip_of(at("x.npz"), members);
  EXPECT_GE(opened, 3);
}

TEST_F(Saving, AnNpzHoldsOneDenseCopyAtATime) {
  const auto allocated = [] { return static_cast<std::int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  constexpr std::int64_t side = 512, copy_bytes = side * side * 4;
  const Tensor strided = Tensor::zeros({side, side}).transpose();
  NamedTensors tensors;
  for (int i = 0; i < 16; ++i) tensors[std::to_string(i)] = strided;
  const auto most_allocated_to_write = [&](const NamedTensors& some) {
    std::int64_t most = 0;
    io::write_npz([&](std::string_view) { most = std::max(most, allocated()); }, some);
    return most;
  };
  const std::int64_t for_one = most_allocated_to_write({{"0", strided}});
  EXPECT_LT(most_allocated_to_write(tensors) - for_one, copy_bytes);
}

TEST_F(Saving, ADenseCopyOverTheMemoryLimitLeavesTheOldNpz) {
  const fs::path path = written("x.npz", "old");
  const NamedTensors tensors = {{"a", matrix()}, {"b", Tensor::zeros({200, 200}).transpose()}};
  set_memory_limit(50'000);
  EXPECT_ERROR(LimitError, "x.npz: ", save(path, tensors));
  EXPECT_EQ(contents_of(path), "old");
}

TEST_F(SavingDeathTest, AKillLeavesTheOldFile) {
  const fs::path path = written("x.safetensors", "old");
  const auto half_of_it = [](io::Sink out) {
    out(std::string(1'000'000, 'x'));
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(io::write_file(path, half_of_it), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(contents_of(path), "old");
}

TEST_F(Saving, KeepsLinksAndPermissions) {
  constexpr auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  permissions(written("target", "old"), mode);
  fs::create_symlink("target", at("link"));
  write_text(at("link"), "new");
  EXPECT_TRUE(is_symlink(at("link")));
  EXPECT_EQ(contents_of(at("target")), "new");
  EXPECT_EQ(status(at("target")).permissions(), mode);
  fs::create_symlink("loop", at("loop"));
  EXPECT_ERROR(FileError, "loop: Too many levels", write_text(at("loop"), "new"));
}

TEST_F(Saving, WritesIntoAPipe) {
  ASSERT_EQ(mkfifo(at("x.npy").c_str(), 0600), 0);
  const int pipe = open(at("x.npy").c_str(), O_RDONLY | O_NONBLOCK);
  save(at("x.npy"), matrix());
  std::string bytes(1000, '\0');
  bytes.resize(static_cast<std::size_t>(read(pipe, bytes.data(), bytes.size())));
  close(pipe);
  EXPECT_EQ(bytes, contents_of(fixture("version1.npy")));
  EXPECT_TRUE(is_fifo(at("x.npy")));
}

}  // namespace
}  // namespace tenon::testing
