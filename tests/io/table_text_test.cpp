// Tables with text and dates.
#include <gmock/gmock.h>

#include "support/check.hpp"
#include "support/folder.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using Kind = TableColumn::Kind;
using Names = std::vector<std::string>;

std::string repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

class TextTables : public InFolder {
 protected:
  // With `encode`, and -1 for missing values unless the options say otherwise.
  Table read(std::string_view text, TableOptions options = {}) {
    options.encode = true;
    options.missing = options.missing.value_or(-1);
    ::testing::internal::CaptureStderr();
    Table table;
    const std::exception_ptr error = thrown_by([&] { table = load_table(written("t.csv", text), options); });
    notes = ::testing::internal::GetCapturedStderr();
    if (error) std::rethrow_exception(error);
    return table;
  }
  Numbers numbers(std::string_view text, const TableOptions& options = {}) {
    return read(text, options).values.to_vector<double>();
  }
  // Of a table whose second column has these cells, with bars between them.
  Table read_column(std::string cells, const TableOptions& options = {}) {
    std::string text = "n,x\n1.5,\"";
    for (const char c : cells) text += c == '|' ? "\"\n1.5,\"" : std::string(1, c);
    TableOptions chosen = options;
    chosen.columns = {"x"};
    return read(text + '"', chosen);
  }
  Numbers column(const std::string& cells, const TableOptions& options = {}) {
    return read_column(cells, options).values.to_vector<double>();
  }

  std::string notes;
};

TEST_F(TextTables, GiveCodesInTheOrderOfTheLabels) {
  const Table table =
      read("kind,size,seen\npear,1.5,2024-01-31\n\"fig, \"\"dry\"\"\",NA,\n?,3,1970-01-02\npear,4,NA\n");
  EXPECT_EQ(table.values.to_vector<double>(), (Numbers{1, 1.5, 1706659200, 0, -1, -1, -1, 3, 86400, 1, 4, -1}));
  ASSERT_EQ(table.columns.size(), 3);
  EXPECT_EQ(table.columns[0].labels, (Names{"fig, \"dry\"", "pear"}));
  EXPECT_EQ(table.columns[0].kind, Kind::text);
  EXPECT_EQ(table.columns[1].kind, Kind::number);
  EXPECT_EQ(table.columns[2].kind, Kind::date);
  EXPECT_EQ(table.columns[2].name, "seen");
  EXPECT_EQ(notes, "");
  EXPECT_EQ(read_column("None|-|+|Na|NA").columns[0].labels, (Names{"+", "-", "Na", "None"}));
  EXPECT_EQ(read_column("a long prefix 2b|a long prefix 2|a long prefix 2aaaaaaaaz|a long prefix 2aaaaaaaaa")
                .values.to_vector<double>(),
            (Numbers{3, 0, 2, 1}));
}

TEST_F(TextTables, AreRefusedUnlessCodesAreAskedFor) {
  const auto path = written("t.csv", "5.1,3,oak\n4.9,3,oak\n5,2,?");
  EXPECT_ERROR(FileError, "\"oak\" is not a number; with `encode`", load_table(path));
  EXPECT_ERROR(FileError, "\"oak\" is not a number", load(path));
  EXPECT_ERROR(FileError, "line 3, column 3: \"?\" is a missing value; the option `missing`",
               load_table(path, {.encode = true}));
  EXPECT_ERROR(FileError, "would get the code of \"oak\"", load_table(path, {.missing = 0, .encode = true}));
}

TEST_F(TextTables, HaveAHeaderOnlyOnGoodEvidence) {
  struct Case {
    std::string text;
    Names names;
    std::int64_t rows;
  };
  const std::string words = repeated("a,x,low\nb,y,high\n", 10);
  for (const auto& [text, names, rows] :
       std::vector<Case>{{"M,0.45,15\nF,0.35,7\n", {}, 2},
                         {"39, Clerk, ?, <=9K\n50, ?, 12, >9K\n38, Clerk, 9, <=9K\n", {}, 3},
                         {"Bo,,red\nAda,1,red\nCy,2,red\n", {}, 3},
                         {"Bo,NA,NA\nAda,1,2\nCy,3,4\n", {}, 3},
                         {"|Made in 1996\n25, Clerk\n38, Clerk\n", {}, 2},
                         {"c,x,low\n" + words, {}, 21},
                         {words + "a,x,7\n", {}, 21},
                         {"first,second,third\n" + words, {"first", "second", "third"}, 20},
                         {"Report,,\n,,\nfirst,second,third\n" + words, {"first", "second", "third"}, 20},
                         {"name,age\nBo,\nAda,7\n", {"name", "age"}, 2},
                         {"0,1,class\n" + repeated("1,2,oak\n0,1,elm\n", 10), {"0", "1", "class"}, 20},
                         {",x\nAda,1\nBo,2\n", {"", "x"}, 2},
                         {"Who,Sizes,\nname,w,h\nAda,1,2\nBo,3,4\n", {"name", "w", "h"}, 2},
                         {"name,w,h\n,kg,-\nAda,1,2\nBo,3,4\n", {"name", "w", "h"}, 2},
                         {"w,h\n-,-\n1,2\n3,4\n", {"w", "h"}, 2},
                         {"name,w,h\nAda,-,-\nBo,1,2\nCy,3,4\n", {"name", "w", "h"}, 3},
                         {"```csv\nname,w\nAda,1\n# 1 fan,2\n```\n", {"name", "w"}, 2},
                         {"id,tags\n1,a|b\n2,c|d|e\n3,a|b\n", {"id", "tags"}, 3},
                         {"18.0   8   ?     1\t\"big car\"\n15.0   4   95.0  2\t\"small car\"\n", {}, 2}}) {
    SCOPED_TRACE(text);
    const Table table = read(text);
    EXPECT_EQ(table.names, names);
    EXPECT_EQ(table.values.shape()[0], rows);
  }
  for (const char* text : {"name,city\nAda,Oslo\nBo,Rome\n", "land,2020,2021\nFiji,1900,2100\nPeru,2500,1800\n"}) {
    EXPECT_ERROR(FileError, "line 1: it may be a header or a row of data; give the option `header`", read(text));
    EXPECT_EQ(read(text, {.header = true}).values.shape()[0], 2);
    EXPECT_EQ(read(text, {.header = false}).values.shape()[0], 3);
  }
  EXPECT_ERROR(FileError, "\"unknown\" is not a number", read("name,x\nAda,unknown\nBo,2.5\nCy,3.5\n"));
  EXPECT_ERROR(FileError, "may be a header or a row", read("A,X,Low\n" + words));
  for (const char* text : {"about 1.5\n2\n3\n", "１２\n2\n3\n", "$1\n2\n3\n"})
    EXPECT_ERROR(FileError, "line 1, column 1", read(text));
  EXPECT_ERROR(FileError, "line 2, column 1", read("x\nabout 1.5\n2\n3\n"));
  EXPECT_ERROR(FileError, "the option `delimiter`", read("weight\n12 kg\n15 kg\n"));
  EXPECT_ERROR(FileError, "line 2, column 2: the quotes are not closed", read("n,say\n1,\"hi\n2,ho\n3,\"ha\" he\n"));
}

TEST_F(TextTables, NeverMakeCodesOfDamagedNumbers) {
  const std::string whole = repeated("1|2|3|", 10);
  for (const auto& [cells, culprit] :
       std::vector<std::pair<std::string, std::string>>{{"1.5|2.5|3.S|4", "3.S"},
                                                        {"about 1.5|2.5|3|4", "about 1.5"},
                                                        {whole + "1O", "1O"},
                                                        {whole + "two", "two"},
                                                        {whole + repeated("unknown|", 9), "unknown"},
                                                        {whole + repeated(".|", 40), "."},
                                                        {whole + "#DIV/0!|#DIV/0!", "#DIV/0!"},
                                                        {repeated("refused|", 20) + "1.5|2.5", "refused"},
                                                        {"true|false|ture|true", "ture"},
                                                        {"12 kg|15 kg|9 kg", "12 kg"},
                                                        {"12 kg|300 g|1.5 t", "12 kg"},
                                                        {repeated("$5|$10|", 9), "$5"},
                                                        {"USD 5|USD 7", "USD 5"},
                                                        {"5 €|7 €", "5 €"},
                                                        {repeated("10%|20%|", 9), "10%"},
                                                        {"1,23,456|2,34,567", "1,23,456"},
                                                        {"(5)|(7)|3", "(5)"},
                                                        {"5-|7|3", "5-"},
                                                        {"<5|7|9", "<5"},
                                                        {"１２|１３", "１２"}}) {
    SCOPED_TRACE(cells);
    EXPECT_ERROR(FileError, "(\"x\"): \"" + culprit + "\" is not a number", column(cells));
    EXPECT_EQ(read_column(cells, {.text_columns = {"x"}}).columns[0].kind, Kind::text);
  }
  EXPECT_EQ(column("1,234.5|2,000"), (Numbers{1234.5, 2000}));
  EXPECT_EQ(column("unknown|7|-999", {.missing_marks = {"unknown", "-999"}}), (Numbers{-1, 7, -1}));
}

TEST_F(TextTables, SayWhenNumbersAreLabels) {
  for (const std::string& cells :
       {repeated("2|3|4|5more|", 3), repeated("2|4|more|", 3), std::string("1138|AB 1759|3734|C/5 2117|3308")}) {
    EXPECT_EQ(read_column(cells).columns[0].kind, Kind::text) << cells;
    EXPECT_THAT(notes, HasSubstr("column 2 (\"x\"): read it as text, numbers included")) << cells;
  }
  for (const char* cells :
       {"<=50K|>50K", "1st|2nd|3rd", "10-19|20-29", "A11|A12", "4wd|fwd|rwd", "10.0.0.1|10.0.0.2"}) {
    EXPECT_EQ(read_column(cells).columns[0].kind, Kind::text) << cells;
    EXPECT_EQ(notes, "") << cells;
  }
  EXPECT_EQ(read_column("02134|2134", {.text_columns = {1}}).columns[0].labels, (Names{"02134", "2134"}));
}

TEST_F(TextTables, JoinSpellingsOfOneLabel) {
  EXPECT_EQ(read_column("caf\u00E9|cafe\u0301| caf\u00E9 |a\u00A0b|a b").columns[0].labels,
            (Names{"a b", "caf\u00E9"}));
  EXPECT_EQ(notes, "");
  EXPECT_EQ(column("Red|red|red.|ｒｅｄ|blue|red"), (Numbers{1, 1, 1, 1, 0, 1}));
  EXPECT_THAT(notes, HasSubstr("read \"Red\" as \"red\", and joined 2 more"));
  EXPECT_EQ(column("Red|red", {.text_columns = {"x"}}), (Numbers{0, 1}));
  EXPECT_EQ(column("AA|Aa|aa|Aa"), (Numbers{0, 1, 2, 1}));
}

// The seconds are from Python's datetime.fromisoformat(...).timestamp(), in UTC.
TEST_F(TextTables, GiveDatesAsSeconds) {
  EXPECT_EQ(column("2024-02-29|2024-02-29T10:30|2024-02-29 10:30:05.25|1969-12-31 23:59:58|NaT"),
            (Numbers{1709164800, 1709202600, 1709202605.25, -2, -1}));
  EXPECT_EQ(column("2024-02-29T10:30Z|2024-02-29T16:00+05:30|2024-02-29 05:30:00 -0500|2024-02-29 10:30 UTC"),
            Numbers(4, 1709202600));
  for (const char* cells : {"2024/01/31|2024/2/1", "31.01.2024|01.02.2024", "31/01/2024|01/02/2024",
                            "1/31/2024|2/1/2024", "31 Jan 2024|1-Feb-2024", "January 31, 2024|Feb 1 2024 12:00 AM"})
    EXPECT_EQ(column(cells), (Numbers{1706659200, 1706745600})) << cells;
  EXPECT_EQ(column("00:01|23:59:59"), (Numbers{60, 86399}));
  EXPECT_EQ(column("12:01 am|1:30 pm|1:30 PM"), (Numbers{60, 48600, 48600}));
  EXPECT_EQ(read_column("00:01").columns[0].kind, Kind::time);

  EXPECT_ERROR(FileError, "line 3, column 2 (\"x\"): \"01/02/2024\" may have the day or the month first",
               column("01/01/2024|01/02/2024"));
  EXPECT_EQ(column("01/02/2024", {.day_first = true}), Numbers{1706745600});
  EXPECT_EQ(column("02/01/2024", {.day_first = false}), Numbers{1706745600});
  for (const char* cells : {"2023-02-28|2023-02-29", "31/01/24|30/01/24", "2024-01-31|2024-01-30|soon",
                            "2024-01-31|10:30", "31/01/2024|01/31/2024", "10:30|25:30"})
    EXPECT_ERROR(FileError, "cannot be read as a date or time", column(cells));
  EXPECT_ERROR(FileError, "has no time zone", column("2024-02-29T10:30Z|2024-02-29T10:30"));
}

TEST_F(TextTables, PickColumnsByPosition) {
  const auto path = written("trees.csv", "oak,1.5,$3,7\nelm,2.5,$4,8\n");
  const Table picked = load_table(path, {.positions = {-1, 1}});
  EXPECT_EQ(picked.values.to_vector<double>(), (Numbers{7, 1.5, 8, 2.5}));
  EXPECT_EQ(picked.columns[0].position, 3);
  EXPECT_EQ(load_table(path, {.drop_columns = {2}, .text_columns = {0}}).values.to_vector<double>(),
            (Numbers{1, 1.5, 7, 0, 2.5, 8}));
  EXPECT_EQ(read("a,b,c\n$1,2,3", {.drop_columns = {"a", -1}}).names, Names{"b"});
  EXPECT_ERROR(FileError, "it has 4 columns, so none at position 4", load_table(path, {.positions = {4}}));
  EXPECT_ERROR(FileError, "by name or by position", load_table(path, {.columns = {"a"}, .positions = {0}}));
}

TEST_F(TextTables, ShareTheCodesOfAnother) {
  const Table train = read("y,tree,doors\n" + repeated("1,oak,2\n0,elm,more\n", 3));
  const Table test = read("Doors,tree\n2,oak.\n2,ash\n", {.like = train.columns});
  EXPECT_EQ(test.values.to_vector<double>(), (Numbers{0, 1, 0, 2}));
  EXPECT_EQ(test.columns[1].labels, (Names{"elm", "oak", "ash"}));
  EXPECT_EQ(numbers("1,oak,more\n", {.like = train.columns}), (Numbers{1, 1, 1}));
  EXPECT_ERROR(FileError, "no names to match them by", read("oak,more\n", {.like = train.columns}));
  EXPECT_ERROR(FileError, "\"yes\" is not a number", read("y,tree\nyes,oak\n", {.like = train.columns}));
  EXPECT_ERROR(FileError, "the file has none called \"tree\"",
               read("y,trees,doors\n1,oak,2\n", {.like = train.columns}));
}

TEST_F(TextTables, LeaveOutARowOfTotalsAndSaySo) {
  EXPECT_EQ(numbers("name,x\nAda,1.5\nBo,\nCy,2\nTotal,3.5\n"), (Numbers{0, 1.5, 1, -1, 2, 2}));
  EXPECT_THAT(notes, HasSubstr("line 5: left out this row of totals"));
  EXPECT_EQ(numbers("name,x\nAda,1\nBo,2\nTotal,3\nTotal,7\n"), (Numbers{0, 1, 1, 2, 2, 3, 2, 7}));
  EXPECT_EQ(numbers("name,x,mean,rate\nA,30,2,5\nB,35,4,7\nC,40,3,9\nTotal,105,3,7\n").size(), 12);
}

TEST_F(TextTables, KeepARowCalledTotalThatMayBeDataAndSaySo) {
  for (const auto& [text, line] : std::vector<std::pair<std::string, std::string>>{
           {"firm,sales,french\nA,380,0\nB,240,0\nC,90,1\nTotal,260,1\n", "5"},
           {"firm,sales,sites\nA,380,0\nB,240,1\nC,90,1\nTotal,260,2\n", "5"},
           {"sex,n,flag\nmale,0,1\ntotal,2,1\nmale,1,1\ntotal,3,3\n", "3"},
           {"name,x,y\nA,1,2\nB,2,3\nTotal,3,5\nSource: us,,\n", "4"}}) {
    SCOPED_TRACE(text);
    EXPECT_EQ(read(text).values.shape(), (Extents{4, 3}));
    EXPECT_THAT(notes, HasSubstr("line " + line + ": read this row as data"));
  }
}

TEST_F(TextTables, RefuseASecondHeader) {
  for (const std::string& part :
       {"tree,x\n" + repeated("oak,1\nelm,2\n", 9), "tree,x\n" + repeated("oak,a\nelm,b\n", 9)})
    EXPECT_ERROR(FileError, "line 20: it repeats the header", read(part + part));
  EXPECT_EQ(numbers("a,b\nb,a\na,b\n", {.header = true}), (Numbers{1, 0, 0, 1}));
  EXPECT_EQ(read("oak,a\n" + repeated("elm,a\noak,b\n", 9) + "oak,a\n").values.shape()[0], 20);
}

TEST_F(TextTables, AdviseOnRunsOfTabs) {
  const std::string text = "1.5\t2\t3\n4.5\t\t5\t6\n";
  EXPECT_ERROR(FileError, "give the option `delimiter` as a space", read(text));
  EXPECT_EQ(numbers(text, {.delimiter = ' '}), (Numbers{1.5, 2, 3, 4.5, 5, 6}));
}

TEST_F(TextTables, SayWhenABlankLineIsAMissingValue) {
  EXPECT_EQ(numbers("x\n1\n\n2\n"), (Numbers{1, -1, 2}));
  EXPECT_THAT(notes, HasSubstr("line 3: read blank lines such as this as missing values"));
}

TEST_F(TextTables, KeepManyLabelsApart) {
  constexpr int count = 40000;
  std::string text = "id,n\n";
  for (int i = 0; i < 2 * count; ++i)
    text += "u" + std::to_string(count + i * 7 % count) + "," + std::to_string(i * 7 % count) + "\n";
  const Table table = read(text);
  EXPECT_EQ(table.values.slice(1, 0, 1).to_vector<double>(), table.values.slice(1, 1, 2).to_vector<double>());
  EXPECT_EQ(table.columns[0].labels.size(), count);
  EXPECT_EQ(table.columns[0].labels.back(), "u79999");
}

TEST_F(TextTables, SortLabelsThatShareLongBeginnings) {
  Names labels;
  for (int i = 0; i < 3000; ++i)
    labels.push_back((i % 2 == 0 ? "customer_" : "caf\u00E9 owner ") + repeated("subgroup ", i % 3) +
                     std::to_string(i * 7 % 3000));
  for (std::size_t zeros = 0; zeros < 60; ++zeros) labels.push_back("z" + std::string(60 - zeros, '\0'));
  std::string cells = "a";
  for (const std::string& label : labels) cells += "|" + label;
  labels.emplace_back("a");
  std::ranges::sort(labels);
  EXPECT_EQ(read_column(cells, {.text_columns = {"x"}}).columns[0].labels, labels);
}

// The layout comes from the first 64 KiB, and the text is read in blocks of that size.
TEST_F(TextTables, ReadTheSameWhereverASurpriseComes) {
  constexpr int rows = 20000;
  const auto ends = [&](const std::string& text) {
    const Tensor values = read(text).values;
    EXPECT_EQ(values.shape()[0], rows + 1);
    return values.slice(0, 0, rows + 1, rows).to_vector<double>();
  };
  EXPECT_EQ(ends("a;b\n" + repeated("1.234;5\n", rows) + "1,5;6"), (Numbers{1234, 5, 1.5, 6}));
  EXPECT_EQ(ends("a,,b,\r\n" + repeated("1,,2,\r\n", rows) + "3,4,5,6"), (Numbers{1, -1, 2, -1, 3, 4, 5, 6}));
  EXPECT_EQ(ends("a,b,c\r" + repeated("1.5,,\r", rows) + "2,oak,1970-01-02"), (Numbers{1.5, -1, -1, 2, 0, 86400}));
  EXPECT_EQ(ends("a,b\n" + repeated("1,\"x\n\"\"é\"\"\n\"\n", rows) + "2,y"), (Numbers{1, 0, 2, 1}));
  EXPECT_EQ(read("a,b\n" + repeated("1,oak\n", rows) + "2,caf\xE9").columns[1].labels, (Names{"café", "oak"}));
  EXPECT_EQ(read("a,b\n" + repeated("1,日本\n", rows)).columns[1].labels, Names{"日本"});
  EXPECT_ERROR(FileError, "line 20002, column 2 (\"b\"): \"2x\"",
               read("a,b\r\r\n" + repeated("1,2\r\r\n", rows) + "1,2x"));
  EXPECT_ERROR(FileError, "line 2, column 2 (\"b\"): \"none yet\"",
               read("a,b\n" + repeated("1,none yet\n", rows) + "1,2.5\n1,3.5"));
}

TEST_F(TextTables, NeedNoMemoryForTheWholeText) {
  const std::string text = "a,b\n" + repeated("1.0000000000000000000000000000000000000000000000000,oak\n", 20000);
  set_memory_limit(400'000);
  EXPECT_EQ(read(text).values.shape(), (Extents{20000, 2}));
}

TEST_F(TextTables, NeedNoMemoryForGzippedText) {
  const Tensor values = Tensor::from(Numbers(40000, -1e-100 / 3), {20000, 2});
  save(at("t.csv.gz"), values);
  set_memory_limit(700'000);  // The text has a million bytes.
  EXPECT_EQ(load(at("t.csv.gz")).to_vector<double>(), values.to_vector<double>());
}

}  // namespace
}  // namespace tenon::testing
