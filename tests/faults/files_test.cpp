// Files that are read whole and right, or refused with advice that is safe to follow.
#include <gmock/gmock.h>

#include "faults/expect.hpp"
#include "support/folder.hpp"

namespace tenon::faults {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Not;
using ::testing::ThrowsMessage;
using Names = std::vector<std::string>;

// Named after the test, since tests run side by side.
std::filesystem::path file_of(const std::string& text, const std::string& extension = ".csv") {
  return scratch(::testing::UnitTest::GetInstance()->current_test_info()->name() + extension, text);
}
Table table_of(const std::string& text, const TableOptions& options = {}) { return load_table(file_of(text), options); }
Values numbers_in(const std::string& text, const TableOptions& options = {}) {
  return table_of(text, options).values.to_vector<double>();
}
std::string refusal_of(const std::string& text, const TableOptions& options = {}) {
  try {
    table_of(text, options);
  } catch (const FileError& error) {
    return error.what();
  }
  ADD_FAILURE() << "it was not refused: " << text;
  return "";
}

std::filesystem::path fixture(const std::string& name) {
  return std::filesystem::path(TENON_SOURCE_DIR) / "tests/io/fixtures" / name;
}

// ---- Empty rows ----

TEST(Files, ARowOfMissingValuesIsARow) {
  EXPECT_EQ(load_table(scratch("gap.csv", "a,b\n1,2\n,\n3,4\n"), {.missing = NAN}).values.shape(), (Extents{3, 2}));
}

TEST(Files, OnlyEmptyRowsWithinTheDataCount) {
  for (const auto& [text, want] : std::vector<std::pair<std::string, Values>>{
           {"a,b\n,\n1,2\n\"\",\"\"\n , \n3,4\n", {-1, -1, 1, 2, -1, -1, -1, -1, 3, 4}},
           {"a\tb\r\n1\t2\r\n\t\r\n3\t4\r\n", {1, 2, -1, -1, 3, 4}},
           {"1;2\n;\n3;4", {1, 2, -1, -1, 3, 4}},
           {",\nTitle,\n,\na,b\n,\n(m),(s)\n1,2\n\n3,4\n,\n,\n", {1, 2, 3, 4}},
           {",\n1,2\n3,4", {1, 2, 3, 4}},
           {"x\n\n1\n\n\"\"\n2\n\n", {1, -1, -1, 2}},
           {"x\r\r\n1\r\r\n2\r\r\n", {1, 2}}})
    EXPECT_EQ(numbers_in(text, {.missing = -1}), want) << text;
  EXPECT_EQ(numbers_in("name,x\nAda,1\n,\n\nBo,2", {.columns = {"x"}, .missing = -1}), (Values{1, -1, 2}));
  EXPECT_EQ(numbers_in("a,b\n1,2\n,\n3,4"), (Values{1, 2, 3, 4}));
}

// ---- The row index ----

TEST(Files, NumberedColumnsBesideARowIndexAreAHeader) {  // What pandas writes for a plain array.
  const auto path = scratch("index.csv", ",0,1\n0,0.5,1.5\n1,2.5,3.5\n");
  near(load_table(path, {.missing = NAN}).values.to_vector<double>(), {0, 0.5, 1.5, 1, 2.5, 3.5});
  EXPECT_EQ(load_table(path).names, (Names{"", "0", "1"}));
}

TEST(Files, ARowIndexIsKeptUnlessItIsDropped) {
  for (const auto& [text, names] : std::vector<std::pair<std::string, Names>>{
           {",a,b\n0,0.5,1\n1,2.5,3\n", {"a", "b"}},
           {"\ta\tb\n17\t0.5\t1\n4\t2.5\t3\n", {"a", "b"}},
           {",0,1\n17,0.5,1\n4,2.5,3\n", {"0", "1"}},
           {",0,label\n17,0.5,1\n4,2.5,3\n", {"0", "label"}},
           {",2019,2020\n0,0.5,1\n1,2.5,3\n", {"2019", "2020"}},
           {",Unnamed: 0.1,Unnamed: 0,a,b\n0,0,7,0.5,1\n1,1,3,2.5,3\n", {"a", "b"}},
           {",2019,2020\n17,0.5,1.0\n4,2.5,3.0\n", {"2019", "2020"}},
           {",,a,b\n0,0,0.5,1\n0,1,2.5,3\n", {"a", "b"}},
           {"Unnamed: 0,a,b\n0,0.5,1\n1,2.5,3\n", {"a", "b"}},
           {"\"\",\"a\",\"b\"\n\"3\",0.5,1\n\"3.1\",2.5,3\n", {"a", "b"}},
           {"\"\";\"7\";\"8\"\n\"1\";0,5;1\n\"2\";2,5;3\n", {"7", "8"}},
           {"\"a\" \"b\"\n\"9\" 0.5 1\n\"2\" 2.5 3\n", {"a", "b"}},
           {"\"a\",\"b\"\n\"1\",0.5,1\n\"2\",2.5,3\n", {"a", "b"}},
           {"a\tb\n1\t0.5\t1\n2\t2.5\t3\n", {"a", "b"}}}) {
    SCOPED_TRACE(text);
    const Table whole = table_of(text), dropped = table_of(text, {.drop_row_index = true});
    EXPECT_TRUE(whole.has_row_index && dropped.has_row_index);
    EXPECT_GT(whole.values.shape()[1], 2);
    EXPECT_EQ(dropped.names, names);
    EXPECT_EQ(dropped.values.to_vector<double>(), (Values{0.5, 1, 2.5, 3}));
  }
}

TEST(Files, OtherFirstColumnsAreNoRowIndex) {
  for (const char* text : {"id,a\n0,1\n1,2", "0,1\n1,2", ",a\n0.5,1\n1.5,2", ",a,b\n,1,2\n,3,4", ",2\n3,4"}) {
    const Table table = table_of(text, {.missing = -1, .drop_row_index = true});
    EXPECT_FALSE(table.has_row_index) << text;
    EXPECT_EQ(table.values.shape(), (Extents{2, 2})) << text;
  }
  EXPECT_THAT(refusal_of("id,price\n1,2,5\n2,3,5"), HasSubstr("this row has 3 cells"));
}

TEST(Files, ATableStillBindsAsNamesAndValues) {
  auto [names, values] = table_of(",a\n0,5");
  static_assert(std::is_same_v<decltype(names), Names>);
  Table table{names, values};
  auto& [own_names, own_values] = table;
  own_names.clear();
  const auto& [seen_names, seen_values] = table;
  EXPECT_TRUE(seen_names.empty());
  EXPECT_EQ(seen_values.to_vector<double>(), (Values{0, 5}));
}

// ---- np.savetxt ----

TEST(Files, WhatSavetxtWritesLoads) {
  near(load_table(scratch("saved.txt", "# a b\n1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n")).values.to_vector<double>(),
       {1, 2, 3, 4});
}

TEST(Files, WhatSavetxtWritesLoadsWhateverItsOptions) {
  for (const auto& [text, names] :
       std::vector<std::pair<std::string, Names>>{{"1 200\n3 4\n", {}},
                                                  {"    1   200\n    3     4\n", {}},
                                                  {"1.0   200.0 \n3.0   4.0   \n", {}},
                                                  {"# a b\n1 200\n3 4\n# 2 rows, in all\n", {"a", "b"}},
                                                  {"# Run 7; \"quick\n# \n# My data\n# a b\n1 200\n3 4\n", {"a", "b"}},
                                                  {"# Left to right\n1     200   \n3     4     \n", {}},
                                                  {"1.000e+00;2.000e+02\n3.000e+00;4.000e+00\n", {}},
                                                  {"# a, b\n1 200\n3 4\n", {"a", "b"}},
                                                  {"# 2 2\n1 200\n# a b\n3 4\n", {}},
                                                  {"# args: {1}\n1 200\n3 4\n# the end\n", {"args:", "{1}"}},
                                                  {"a b\n1 200\n3 4\n", {"a", "b"}},
                                                  {"# Some results\n1,200\n3,4\n# the,end\n", {}},
                                                  {"Sales,2024\n# a,b\n1,200\n3,4\n", {"a", "b"}},
                                                  {"a b\n# some note\n1 200\n3 4\n", {"a", "b"}},
                                                  {"# Run 7\n# a,b\n1,200\n3,4\n", {"a", "b"}}}) {
    SCOPED_TRACE(text);
    EXPECT_EQ(table_of(text).names, names);
    for (const char* extension : {".txt", ".dat", ""}) {
      const Tensor values = load(file_of(text, extension));
      EXPECT_EQ(values.shape(), (Extents{2, 2}));
      EXPECT_EQ(values.to_vector<double>(), (Values{1, 200, 3, 4}));
    }
  }
  EXPECT_EQ(table_of("# Results of today\n# x y z\n1 2 3\n").names, (Names{"x", "y", "z"}));
  EXPECT_EQ(table_of("# 7 8\n1 2\n", {.header = true}).names, (Names{"7", "8"}));
  EXPECT_EQ(numbers_in("# a b\n1 200\n3 400\n", {.header = false}), (Values{1, 200, 3, 400}));
  EXPECT_EQ(table_of("# one column\n1.5\n2.5\n# of 2\n").values.shape(), (Extents{2, 1}));
  for (const char* text : {"nan inf\n-inf nan\n", "nan,inf\n-inf,nan\n"})
    EXPECT_EQ(table_of(text).values.shape(), (Extents{2, 2}));
}

TEST(Files, NotEveryHashStartsAComment) {
  EXPECT_EQ(table_of("# , a\n1,5").names, (Names{"#", "a"}));
  EXPECT_EQ(table_of("# a\n1 5\n2 6", {.delimiter = ' '}).names, (Names{"#", "a"}));
  EXPECT_EQ(numbers_in("#\n1\n2", {.header = true}), (Values{1, 2}));
  EXPECT_EQ(numbers_in("a,b\n#N/A,1", {.missing = -1}), (Values{-1, 1}));
  EXPECT_EQ(numbers_in("name,x\n# 1,5\n# 2,6", {.columns = {"x"}}), (Values{5, 6}));
}

// ---- Advice ----

TEST(Files, AdviceLeadsToTheRightValues) {
  struct Case {
    std::string text, option;
    TableOptions followed;
    Values want;
  };
  for (const auto& [text, option, followed, want] :
       std::vector<Case>{{"\"\",\"a\"\n\"Ada\",1\n\"Bo\",2", "`drop_row_index`", {.drop_row_index = true}, {1, 2}},
                         {",7\n2020-01-01,1\n2020-01-02,2", "`drop_row_index`", {.drop_row_index = true}, {1, 2}},
                         {"\"a\"\n\"Ada L\" 1\n\"Bo\" 2", "`drop_row_index`", {.drop_row_index = true}, {1, 2}},
                         {",2019\n7,1\n3,2", "`header`", {.header = true}, {7, 1, 3, 2}},
                         {"# Run 3\nid,2019\n7,1", "`header`", {.header = true}, {7, 1}},
                         {"a,b\n1,\n,\n3,4", "`missing`", {.missing = -1}, {1, -1, -1, -1, 3, 4}},
                         {",2.5\n7,1", "`missing`", {.missing = -1}, {-1, 2.5, 7, 1}},
                         {"\"price\"\n1,5\n2,25", "`decimal`", {.decimal = ','}, {1.5, 2.25}},
                         {"a b\n1 120\n2 130", "`delimiter`", {.delimiter = ' '}, {1, 120, 2, 130}},
                         {"a b\n1 120\n2 130", "`delimiter`", {.delimiter = ','}, {1120, 2130}},
                         {"name x\nAda 1\nBo 2", "`columns`", {.columns = {"x"}}, {1, 2}}}) {
    EXPECT_THAT(refusal_of(text), HasSubstr(option));
    EXPECT_EQ(numbers_in(text, followed), want) << text;
  }
}

TEST(Files, NoAdviceCostsARowOrAddsOne) {
  EXPECT_THAT(refusal_of(",2019\n7,1\n3,2"), Not(HasSubstr("`missing`")));
  for (const char* text : {"5.1,3,setosa\n4.9,3,setosa", "1,5%\n2,3", "1.5,x4\n2.5,3", "a,b\n-,-\n1,2"})
    EXPECT_THAT(refusal_of(text), Not(HasSubstr("option")));
  EXPECT_THAT(refusal_of("Title\nid,2023\n1,2"), HasSubstr("remove the titles"));
  EXPECT_THAT(refusal_of("name,city,x\nAda,Oslo,unknown\nBo,Oslo,2", {.columns = {"x"}}),
              HasSubstr("\"unknown\" is not a number"));
}

// ---- Members of a .npz ----

TEST(Files, AnUnreadableMemberDoesNotBarTheOthers) {
  const Values want = load(fixture("version1.npy")).to_vector<double>();
  for (const char* name : {"mixed.npz", "mixed_compressed.npz", "mixed_piped.npz", "mixed_compressed_piped.npz"}) {
    SCOPED_TRACE(name);
    ::testing::internal::CaptureStderr();
    const NamedTensors tensors = load_named(fixture(name));
    EXPECT_THAT(::testing::internal::GetCapturedStderr(),
                AllOf(HasSubstr("left out \"names\": its dtype is"), HasSubstr("left out \"config\"")));
    EXPECT_THAT(tensors, ElementsAre(Key("first"), Key("last")));
    EXPECT_EQ(tensors.at("last").to_vector<double>(), want);

    const ReadableTensors readable = load_readable(fixture(name));
    EXPECT_THAT(readable.unreadable,
                ElementsAre(Key("config"), Key("huge"), Key("names"), Key("raw"), Key("records"), Key("waves")));
    EXPECT_EQ(readable.at("first").to_vector<double>(), want);
    EXPECT_THAT([&] { readable.at("config"); }, ThrowsMessage<FileError>(HasSubstr("pickled")));
    EXPECT_THAT([&] { readable.at("absent"); }, ThrowsMessage<FileError>(HasSubstr("no member called \"absent\"")));
  }
  const ReadableTensors noted = load_readable(fixture("with_notes.npz"));
  EXPECT_THAT(noted.unreadable, ElementsAre(Key("meta.pkl"), Key("notes.txt"), Key("squeezed")));
  EXPECT_EQ(noted.at("last").to_vector<double>(), want);
}

TEST(Files, ADamagedMemberIsAnErrorUnlessTheRestIsAskedFor) {
  const auto path = file_of("", ".npz");
  save(path, {{"a", vec({1})}, {"b", vec({2})}});
  std::string bytes = testing::contents_of(path);
  bytes[bytes.find("<f8") + 1] = 'c';
  file_of(bytes, ".npz");
  EXPECT_THAT([&] { load_named(path); },
              ThrowsMessage<FileError>(AllOf(HasSubstr("\"a.npy\": it is corrupt"), HasSubstr("load_readable"))));
  EXPECT_THAT(load_readable(path).tensors, ElementsAre(Key("b")));

  const std::string piped = testing::contents_of(fixture("mixed_piped.npz"));
  bytes = piped;
  bytes[bytes.find("<f4") + 1] = 'c';
  EXPECT_THAT(load_readable(file_of(bytes, ".npz")).tensors, ElementsAre(Key("last")));
  for (std::size_t size = 1; size < piped.size(); size += 7)
    EXPECT_THROW(load_readable(file_of(piped.substr(0, size), ".npz")), FileError) << size;
}

// ---- Names ----

TEST(Files, NoFunctionIsSavedUnderTheNameOfAnotherFormat) {
  const Var x = input("x", f64, {1}), w = shared(vec({2}));
  const Function f = compile({x}, {w * x});
  for (const char* extension : {".onnx", ".PT", ".npy", ".npz", ".h5", ".onnx.gz"}) {
    const auto path = file_of("old", extension);
    EXPECT_THAT([&] { save(path, f); }, ThrowsMessage<FileError>(HasSubstr("end it in .safetensors")));
    EXPECT_EQ(testing::contents_of(path), "old");
  }
  for (const char* extension : {".safetensors", ".safetensors.gz", ".bin", ".tenon", ".ckpt", ".v2", ""}) {
    const auto path = file_of("", extension);
    save(path, f);
    near(load_function(path)(vec({3}))[0].to_vector<double>(), {6});
  }
  EXPECT_NO_THROW(train::save_checkpoint(file_of("", ".pt"), {w}));
  const auto saved = file_of("", ".safetensors"), misnamed = file_of("", ".onnx");
  save(saved, f);
  std::filesystem::rename(saved, misnamed);
  near(load_function(misnamed)(vec({3}))[0].to_vector<double>(), {6});
}

}  // namespace
}  // namespace tenon::faults
