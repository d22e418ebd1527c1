// CSV and TSV as people save them.
#include "formats/writer.hpp"
#include "support/check.hpp"
#include "support/folder.hpp"

namespace tenon::testing {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

class Tables : public InFolder {
 protected:
  Table read(std::string_view text, const TableOptions& options = {}) {
    return load_table(written("t.csv", text), options);
  }
  Numbers numbers(std::string_view text, const TableOptions& options = {}) {
    return read(text, options).values.to_vector<double>();
  }
};

TEST_F(Tables, ReadLikeACleanOneHoweverTheyAreSaved) {
  for (const std::string text :
       {"a,b\n1.5,-2\n3000,4\n", "\uFEFFa,b\r\n1.5,-2\r\n3000,4", "a,b\n-,kg\n1.5,-2\n3000,4", "a,b\r1.5,-2\r3000,4\r",
        "Sales; by region, 2024\n\nPrinted today\na,b\n\n1.5,-2\n,\n3000,4\n\n\n",
        "Report,\nYear 2024,\na,b\n1.5,-2\n3000,4\n",
        "\"Q3\" figures\n\"a\",\"b\"\n\"1.5\" , \"-2\"\n\"3,000\",\"4\"\n", "a;b\n1,5;-2\n3.000;4\n",
        "a;b;\n1,50;\u22122;\n3\u00A0000;+4;\n", "sep=|\na|b\n1.5|-2\n3e3|4\n", "a\tb\n 1.5 \t-2\n3'000\t4.\n",
        ",a,b\n,1.5,-2\n,3000,4\n", "# a,b\n1.5e+00,-2\n3000,4\n", "a,b\n\"1,5\",-2\n3000,4\n"}) {
    SCOPED_TRACE(text);
    const Table table = read(text);
    EXPECT_EQ(table.names, (Names{"a", "b"}));
    expect_close(table.values, Tensor::from<double>({1.5, -2, 3000, 4}, {2, 2}), 0);
  }
  EXPECT_EQ(load(written("UPPER.CSV", "Title\n1,2,3\n4,5,6\n")).shape(), (Extents{2, 3}));
  EXPECT_EQ(read("\xFF\xFE"
                 "a\0\t\0b\0\n\0"
                 "1\0\t\0"
                 "2\0"s)
                .names,
            (Names{"a", "b"}));
  EXPECT_EQ(read("gr\xF6\xDF"
                 "e,\"say \"\"hi\"\",\nthere\"\n1,2")
                .names,
            (Names{"größe", "say \"hi\",\nthere"}));
  EXPECT_EQ(numbers("x\n1\nTRUE\n-inf\n1e-999"), (Numbers{1, 1, -inf, 0}));
}

// Detectors that go by the frequency of letters misread several of these.
TEST_F(Tables, KeepALoneAccentOrSymbolInUtf8AndWindows1252) {
  for (const auto& [name, in_windows_1252] :
       std::vector<std::pair<std::string, std::string>>{{"café", "caf\xE9"},
                                                        {"naïve", "na\xEFve"},
                                                        {"año", "a\xF1o"},
                                                        {"angle °", "angle \xB0"},
                                                        {"m²", "m\xB2"},
                                                        {"price €", "price \x80"}}) {
    for (const int count : {1, 2000}) {
      std::string rows;
      for (int i = 0; i < count; ++i) rows += "\n1.5,2";
      for (const std::string& spelling : {name, in_windows_1252})
        EXPECT_EQ(read(("x," + spelling).append(rows)).names, (Names{"x", name}));
    }
  }
}

// The bytes of UTF-16 or UTF-32 text.
template <class Unit>
std::string in_order(const std::basic_string<Unit>& text, std::endian order) {
  std::string bytes;
  for (const Unit unit : text) bytes += io::bytes_of(unit, sizeof(Unit), order);
  return bytes;
}

TEST_F(Tables, FollowEveryByteOrderMark) {
  std::u16string utf16 = u"\uFEFFé,\U0001F600";
  std::u32string utf32 = U"\uFEFFé,\U0001F600";
  constexpr int rows = 3000;  // Enough to be converted in several steps.
  for (int i = 0; i < rows; ++i) {
    utf16 += u"\n1,2";
    utf32 += U"\n1,2";
  }
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    for (const std::string& bytes : {in_order(utf16, order), in_order(utf32, order)}) {
      const Table table = read(bytes);
      EXPECT_EQ(table.names, (Names{"é", "\U0001F600"}));
      EXPECT_EQ(table.values.shape(), (Extents{rows, 2}));
    }
    EXPECT_ERROR(FileError, "it starts as UTF-16 does, but is not valid", read(in_order(utf16, order) + "3"));
    EXPECT_ERROR(FileError, "it starts as UTF-32 does, but is not valid", read(in_order(utf32, order) + "3"));
  }
  EXPECT_ERROR(FileError, "it is not text in UTF-8, UTF-16 or Windows-1252", read("a\x81\n1"));
}

TEST_F(Tables, AreRefusedWithTheLineAndTheColumn) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"a,b\n1,2\n3\n4,5", "line 3, column 2: this row has 1 cells, but line 1 has 2"},
           {"1,2\n3,4,5\n6,7", "line 2, column 3: this row has 3 cells"},
           {"a,b\n\n1,2\n3,x4", "t.csv: line 4, column 2 (\"b\"): \"x4\" is not a number"},
           {"a,b\nNA,NA\n1,2", "line 2, column 1 (\"a\"): \"NA\" is not a number; the option `missing`"},
           {"1,2,\n3,4,5", "line 1, column 3: the empty cell"},
           {"id,2023\n1,2", "line 1, column 1: \"id\" is not a number; if this line is a header"},
           {"a;b\n1.234;5", "line 2, column 1 (\"a\"): \"1.234\" may have a decimal mark or a mark for thousands"},
           {"a,b\n\"1,234\",5", "may have a decimal mark"},
           {"a;b\n1,5;2.5", "line 2, column 2 (\"b\"): \"2.5\" is not a number where the decimal mark is \",\""},
           {"price\n1,5\n2,25", "line 2, column 1: the comma may be a delimiter or a decimal mark"},
           {"a,b\n1,\"2\n3,4", "line 2, column 2: the quotes are not closed"},
           {"a,b,c\n10%,20%,30%\n1,2,3", "line 2, column 1 (\"a\"): \"10%\" is not a number"},
           {"a,b,c\n#DIV/0!,#DIV/0!,#REF!\n1,2,3", "line 2, column 1"},
           {"a,b\n<5,<5\n1,2", "line 2, column 1"},
           {"1 120\n2 130", "line 1, column 1: the space may be a delimiter or a mark for thousands"},
           {"x\n1\n\"\"\n2", "line 3, column 1 (\"x\"): the empty cell"},
           {"a,b\n1,5%", "\"5%\" is not a number"},
           {"a,b\n1,1e999", "\"1e999\" is not a number"},
           {"a,b\n", "no rows of numbers"},
           {"PK\3\4", "save the sheet as CSV"}})
    EXPECT_ERROR(FileError, message, read(text));
}

TEST_F(Tables, TakeOptionsForWhatTheyCannotTell) {
  EXPECT_EQ(numbers("a;b\n1.234;5", {.decimal = ','}), (Numbers{1234, 5}));
  EXPECT_EQ(numbers("price\n1,5\n2,25", {.decimal = ','}), (Numbers{1.5, 2.25}));
  EXPECT_EQ(numbers("1  2\n 3 4", {.delimiter = ' '}), (Numbers{1, 2, 3, 4}));
  EXPECT_EQ(read("id,2023\n1,2", {.header = true}).names, (Names{"id", "2023"}));
  EXPECT_EQ(numbers("name,x,y\nAda,1,\nBo,3,4", {.columns = {"y", "x"}, .missing = -1}), (Numbers{-1, 1, 4, 3}));
  EXPECT_ERROR(FileError, R"(no column called "z"; it has "x", "y")", read("x,y\n1,2", {.columns = {"z"}}));
}

TEST_F(Tables, KeepFirstRowsThatHoldNoNumber) {
  EXPECT_EQ(numbers("date,city,t\n2020-01-01,Oslo,\n2020-01-02,Oslo,3", {.columns = {"t"}, .missing = -1}),
            (Numbers{-1, 3}));
  EXPECT_EQ(numbers("name,x,y\nBo,NA,NA\nAda,1,2", {.columns = {"x", "y"}, .missing = -1}), (Numbers{-1, -1, 1, 2}));
  EXPECT_EQ(numbers("name,x,y\n,kg,1/s\nAda,1,2", {.columns = {"x", "y"}}), (Numbers{1, 2}));
  EXPECT_EQ(numbers("x\n\"\"\n\"\"\n1", {.missing = -1}), (Numbers{-1, -1, 1}));
}

TEST_F(Tables, AreWrittenSoThatTheyReadBackExactly) {
  const Tensor values = Tensor::from<double>({0.1, 1.234, -1e300, nan, 1.0 / 3, 5}, {2, 3}).transpose();
  for (const char* name : {"t.csv", "t.tsv.gz"}) {
    save(at(name), values);
    expect_close(load(at(name)), values, 0);
  }
}

}  // namespace
}  // namespace tenon::testing
