// Models that Tenon refuses, and files that are not what they claim.
#include <gmock/gmock.h>

#include "formats/onnx/import/translations.hpp"
#include "onnx/models.hpp"

namespace tenon::onnx {
namespace {

using ::testing::HasSubstr;
using testing::Numbers;

class BadModels : public Loading {
 protected:
  static Model scaling_by(StoredTensor weight) {
    return model_of({port("x", {2})}, {std::move(weight)}, {{"Mul", {"x", "w"}, {"y"}}});
  }
  static StoredTensor external(std::map<std::string, std::string> entries, Extents shape = {2}) {
    return {"w", Element::float32, std::move(shape), {}, {}, std::move(entries)};
  }
  static std::string two_and_three() { return stored(Tensor::from<float>({2, 3}, {2})).bytes; }
};

TEST_F(BadModels, EverythingThatIsRefusedIsListedAtOnce) {
  const Subgraph side{"side", {}, {Port{"z"}}, {}, {{"Unique", {"x"}, {"z"}, {}, "inner"}}};
  const Model model =
      model_of({port("x", {2}), port("text", {2}, Element::string)}, {StoredTensor{"w", Element::int8, {1}, "\1"}},
               {{"NonZero", {"x"}, {"a"}, {}, "first"},
                {"Gelu", {"a"}, {"b"}, {{"approximate", "cubic"}, {"novel", 1}}, "second"},
                {"Cast", {"b"}, {"c"}, {{"to", 14}}, "third"},
                {"If", {"c"}, {"d"}, {{"then_branch", body(side)}, {"else_branch", body(side)}}},
                {"Abs", {"w"}, {"e"}},
                {"Relu", {"d"}, {"y"}, {}, "foreign\n", "com.example"}});
  try {
    load(model);
    FAIL();
  } catch (const FileError& error) {
    for (const char* line : {R"(the input "text" is string)", R"("first" (NonZero): Tenon lacks this op)",
                             R"("second" (Gelu): its attribute "approximate" is "cubic")",
                             R"("second" (Gelu): Tenon does not take its attribute "novel")",
                             R"("third" (Cast): its attribute "to" needs complex64)", R"("inner" (Unique))",
                             R"(node 5 (Abs, making "e"): its input "w" is int8)", R"("foreign\x0a" (Relu))"})
      EXPECT_THAT(error.what(), HasSubstr(line));
    EXPECT_EQ(std::ranges::count(std::string_view(error.what()), '\n'), 8);
  }
}

TEST_F(BadModels, AModelThatIsCutShortAnywhereIsAFileError) {
  const std::string bytes = encode_model(scaling_by(one_float("w", 2))).value_or("");
  ASSERT_NO_THROW(load_onnx(written("whole.onnx", bytes)));
  for (std::size_t length = 0; length < bytes.size(); ++length)
    EXPECT_ERROR(FileError, "short.onnx", load_onnx(written("short.onnx", bytes.substr(0, length))));
}

TEST_F(BadModels, AnInconsistentModelIsAFileError) {
  set_memory_limit(1 << 20);
  const auto with = [](std::vector<Operation> operations) {
    return model_of({port("x", {2, 3})}, {}, std::move(operations));
  };
  EXPECT_ERROR(FileError, "has 4 bytes, but its shape needs 4000000000000",
               load(scaling_by({"w", Element::float32, {1'000'000, 1'000'000}, "1234"})));
  EXPECT_ERROR(FileError, "extent -2", load(scaling_by({"w", Element::float32, {-2}})));
  EXPECT_ERROR(FileError, "no earlier node makes its input \"y\"", load(with({{"Relu", {"y"}, {"y"}}})));
  EXPECT_ERROR(FileError, "nothing makes the output", load(with({})));
  EXPECT_ERROR(FileError, "\"y\" is given twice", load(with({{"Relu", {"x"}, {"y"}}, {"Abs", {"x"}, {"y"}}})));
  EXPECT_ERROR(FileError, "3 columns but right has 2 rows", load(with({{"MatMul", {"x", "x"}, {"y"}}})));
  EXPECT_ERROR(FileError, "lacks input 1", load(with({{"MatMul", {"x"}, {"y"}}})));
  EXPECT_ERROR(FileError, "wrong type", load(with({{"Softmax", {"x"}, {"y"}, {{"axis", 1.0F}}}})));
  Model future = with({{"Relu", {"x"}, {"y"}}});
  future.opsets[""] = newest_opset + 1;
  EXPECT_ERROR(FileError, "uses opset", load(future));
}

TEST_F(BadModels, FunctionsThatNeverEndAreRefused) {
  Model model = model_of({port("x", {1})}, {}, {{"f0", {"x"}, {"y"}, {}, "", "mine"}});
  const auto define = [&](int level, const std::string& callee) {
    const std::vector<Operation> twice{{callee, {"a"}, {"b"}, {}, "", "mine"}, {callee, {"b"}, {"c"}, {}, "", "mine"}};
    model.functions.push_back({"mine", Subgraph{fmt::format("f{}", level), {Port{"a"}}, {Port{"c"}}, {}, twice}});
  };
  define(0, "f0");
  EXPECT_ERROR(FileError, "nested over", load(model));
  model.functions = {{"mine", Subgraph{"f40", {Port{"a"}}, {Port{"a"}}}}};
  for (int level = 0; level < 40; ++level) define(level, fmt::format("f{}", level + 1));
  EXPECT_ERROR(LimitError, "expand to over", load(model));
}

TEST_F(BadModels, ExternalDataIsReadOnlyFromWhereItReallyIs) {
  create_directory(at("data"));
  written("data/weights", "skip" + two_and_three());
  const Graph graph = load(scaling_by(external({{"location", "data/weights"}, {"offset", "4"}, {"length", "8"}})));
  EXPECT_EQ(run(graph, {Tensor::full({2}, 1)}), (Numbers{2, 3}));

  set_memory_limit(1 << 20);
  EXPECT_ERROR(FileError, "no such file", load(scaling_by(external({{"location", "absent"}}))));
  EXPECT_ERROR(FileError, "no such file", load(scaling_by(external({{"location", "data"}}))));
  EXPECT_ERROR(FileError, "which has 12", load(scaling_by(external({{"location", "data/weights"}, {"offset", "5"}}))));
  EXPECT_ERROR(FileError, "which has 12", load(scaling_by(external({{"location", "data/weights"}}, {1 << 30}))));
  EXPECT_ERROR(FileError, "offset", load(scaling_by(external({{"location", "data/weights"}, {"offset", "-4"}}))));
  EXPECT_ERROR(FileError, "has 12 bytes", load(scaling_by(external({{"location", "data/weights"}, {"length", "12"}}))));
}

TEST_F(BadModels, ExternalDataOutsideTheFolderIsAFileError) {
  create_directory(at("model"));
  const std::filesystem::path outside = written("model-secret", two_and_three());
  create_symlink(outside, at("model/link"));
  for (const std::string& location : {std::string("../model-secret"), outside.string(), std::string("link")}) {
    const std::string bytes = encode_model(scaling_by(external({{"location", location}}))).value_or("");
    EXPECT_ERROR(FileError, "outside the model's folder", load_onnx(written("model/model.onnx", bytes)));
  }
}

TEST_F(BadModels, AModelAndItsDataMayBothBeLinksIntoACache) {
  create_directory(at("blobs"));
  create_directory(at("snapshot"));
  const std::string bytes = encode_model(scaling_by(external({{"location", "weights"}}))).value_or("");
  create_symlink(written("blobs/1", bytes), at("snapshot/model.onnx"));
  create_symlink(written("blobs/2", two_and_three()), at("snapshot/weights"));
  EXPECT_EQ(run(load_onnx(at("snapshot/model.onnx")), {Tensor::full({2}, 1)}), (Numbers{2, 3}));
}

TEST_F(BadModels, TheFunctionsForTenonsOwnFormatPointToThoseForOnnx) {
  const Graph graph = load(scaling_by(one_float("w", 2)));
  EXPECT_ERROR(FileError, "load_onnx", load_graph(at("model.onnx")));
  EXPECT_ERROR(FileError, "save_onnx", save(at("model.onnx"), compile(graph.inputs, graph.outputs)));
}

TEST(OnnxManual, ListsEveryOp) {
  const std::string page = testing::contents_of(TENON_SOURCE_DIR "/docs/onnx.md");
  for (const auto& entry : all_translations()) EXPECT_THAT(page, HasSubstr(fmt::format("`{}`", entry.first)));
}

}  // namespace
}  // namespace tenon::onnx
