// Loading part of a model, freezing and tying, and what loading and saving share.
#include <gmock/gmock.h>

#include <thread>

#include "formats/tensors/safetensors.hpp"
#include "graph/leaves.hpp"
#include "support/check.hpp"
#include "support/folder.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using FineTuning = InFolder;

Numbers numbers_in(const Tensor& tensor) { return tensor.to_vector<double>(); }
Numbers numbers_in(const Var& variable) { return numbers_in(variable.value()); }

Tensor counting(const Extents& shape, DType dtype = f32) {
  return eval(reshape(arange(Tensor::zeros(shape).size()), Shape(shape.begin(), shape.end()))).astype(dtype);
}

std::string printed(const auto& thing) {
  std::ostringstream text;
  text << thing;
  return text.str();
}

struct Model {
  nn::Store store;
  std::int64_t classes = 3;
  nn::Linear body{store["body"], 2, 4};
  nn::BatchNorm norm{store["norm"], 4};
  nn::Linear head{store["head"], 4, classes};

  Function step() const {
    const nn::Mode mode = nn::Mode::training(Rng(1));
    const Var loss = mean(square(head(norm(body(constant(counting({5, 2}))), mode)) - 1));
    const Vars weights = store.parameters();
    const Updates learning = train::adam(weights, grad(loss, weights), {.lr = 0.1});
    return compile({}, {loss}, {.updates = train::combine({learning, mode.updates()})});
  }
};

// ---- Loading ----

TEST_F(FineTuning, LoadsWhatFitsAndListsTheRest) {
  const Model pretrained{nn::Store(1), 7};
  NamedTensors tensors = pretrained.store.state_dict();
  tensors.erase("norm.bias");
  tensors["pooler.weight"] = Tensor::zeros({2});
  tensors["norm.num_batches_tracked"] = Tensor::zeros({});
  for (const std::string name : {"", "a.safetensors", "a.safetensors.gz", "a.npz"}) {
    const Model model{nn::Store(2)}, untouched{nn::Store(2)};
    if (!name.empty()) save(at(name), tensors);
    const nn::LoadReport report =
        name.empty() ? model.store.load_matching(tensors) : model.store.load_matching(at(name));
    EXPECT_EQ(printed(report),
              "loaded 5 of 9 tensors\n  missing     norm.bias\n  unexpected  pooler.weight\n  misshapen   head.bias\n"
              "  misshapen   head.weight\n  misshapen   norm.num_batches_tracked\n");
    EXPECT_EQ(numbers_in(model.body.weight), numbers_in(pretrained.body.weight));
    EXPECT_EQ(numbers_in(model.head.weight), numbers_in(untouched.head.weight));
  }
  EXPECT_ERROR(ShapeError, "no tensor fits the store", Model().store["head"].load_matching(tensors));
  EXPECT_ERROR(ShapeError, "a.npz: the tensors do not fit the store", Model().store.load(at("a.npz")));
}

TEST_F(FineTuning, RenamesTransposesAndConvertsInPiecesOrWhole) {
  const Tensor weight = counting({301, 700}, f64), bias = counting({700}, f64);
  const NamedTensors tensors{{"net.fc.kernel", weight}, {"net.fc.bias", bias}, {"mask", bias}};
  save(at("a.safetensors"), tensors);
  const nn::LoadOptions options{
      .strip_prefix = "net.",
      .rename = [](const std::string& name) { return name == "mask"        ? ""
                                                     : name == "fc.kernel" ? "fc.weight"
                                                                           : name; },
      .transpose = [](const std::string& name) { return name.starts_with("fc."); }};
  for (const bool from_file : {false, true}) {
    for (const bool has_memory : {false, true}) {
      const nn::Store store;
      const nn::Linear layer(store["fc"], 301, 700);
      if (has_memory) static_cast<void>(store.state_dict());
      from_file ? store.load(at("a.safetensors"), options) : store.load_state_dict(tensors, options);
      EXPECT_EQ(numbers_in(layer.weight), numbers_in(weight.transpose()));
      EXPECT_EQ(numbers_in(store.variables().at("fc.bias")), numbers_in(bias));
    }
  }
  EXPECT_ERROR(ShapeError, R"(both "body.bias" and "net.body.bias" become "body.bias")",
               Model().store.load_matching({{"body.bias", bias}, {"net.body.bias", bias}}, {.strip_prefix = "net."}));
}

TEST_F(FineTuning, ADamagedFileChangesNothing) {
  const nn::Store store;
  const Var a = store.parameter("a", ones({1})), b = store.buffer("b", zeros({1}, i64));
  const std::string header = R"({"a":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]},)"
                             R"("b":{"dtype":"U64","shape":[1],"data_offsets":[2,10]}})";
  const std::string start = static_cast<char>(header.size()) + std::string(7, '\0') + header + "\x20\x40";
  const auto load = [&](const std::string& rest) { store.load(written("a.safetensors", start + rest)); };
  EXPECT_THAT(numbers_in(a), ElementsAre(1));
  EXPECT_ERROR(FileError, "too large for i64", load(std::string(8, '\xFF')));
  EXPECT_ERROR(FileError, "it ends after", load(std::string(7, '\0')));
  EXPECT_ERROR(FileError, "more bytes than its header", load(std::string(9, '\0')));
  EXPECT_THAT(numbers_in(a), ElementsAre(1));
  load('\5' + std::string(7, '\0'));
  EXPECT_THAT(numbers_in(a), ElementsAre(2.5));
  EXPECT_THAT(numbers_in(b), ElementsAre(5));
}

TEST_F(FineTuning, DrawsOnlyWhatIsReadAndTheSameInAnyOrder) {
  const nn::Store store(3);
  Rng same(3);
  Vars weights;
  Tensors expected;
  for (const std::int64_t rows : {4, 300, 4, 300}) {
    weights.push_back(store.parameter(std::to_string(weights.size()), nn::kaiming_normal(store.rng(), {rows, 300})));
    expected.push_back(eval(nn::kaiming_normal(same, {rows, 300})));
  }
  EXPECT_EQ(numbers_in(store.rng().state()), numbers_in(same.state()));
  static_cast<void>(eval(store.rng().uniform({})));
  variable_of(weights[0]).first_value = []() -> Tensor { throw Error("it was drawn"); };
  store.load_matching({{"0", counting({4, 300})}});
  expected[0] = counting({4, 300});
  for (std::size_t i = weights.size(); i-- > 0;) {
    EXPECT_EQ(variable_of(weights[i]).is_waiting, i > 0);
    const std::jthread other([&] { EXPECT_EQ(numbers_in(eval(weights[i])), numbers_in(expected[i])); });
    EXPECT_EQ(numbers_in(weights[i]), numbers_in(expected[i]));
  }
}

TEST_F(FineTuning, SnapshotsAndLoadedTensorsStayApartFromTheVariables) {
  const nn::Store store, twin;
  const Var w = store.parameter("w", ones({2})), twins = twin.parameter("w", zeros({2}));
  const Function doubling = compile({}, {}, {.updates = {{w, 2 * w}}});
  const NamedTensors first = store.state_dict(), second = store.state_dict();
  first.at("w").data<float>()[0] = 7;
  EXPECT_THAT(numbers_in(w), ElementsAre(1, 1));
  doubling();
  save(at("w.safetensors"), store.state_dict());
  EXPECT_THAT(numbers_in(first.at("w")), ElementsAre(7, 1));
  EXPECT_THAT(numbers_in(second.at("w")), ElementsAre(1, 1));

  const NamedTensors loaded = load_named(at("w.safetensors"));
  store.load_state_dict(loaded);
  twin.load_state_dict(loaded);
  doubling();
  loaded.at("w").slice(0, 1, 2).data<float>()[0] = 9;
  EXPECT_THAT(numbers_in(w), ElementsAre(4, 4));
  EXPECT_THAT(numbers_in(twins), ElementsAre(2, 2));
  store.load_state_dict(loaded);
  doubling();
  EXPECT_THAT(numbers_in(w), ElementsAre(4, 18));
  EXPECT_THAT(numbers_in(loaded.at("w")), ElementsAre(2, 9));
}

// ---- Freezing ----

TEST_F(FineTuning, FrozenPartsStayAsTheyAreAndKeepNoState) {
  const Model model;
  model.store.freeze();
  model.store["head"].unfreeze();
  model.store["head"]["bias"].freeze();
  const NamedTensors before = model.store.state_dict();
  const Function step = model.step();
  step();
  for (const auto& [name, value] : model.store.state_dict())
    EXPECT_EQ(numbers_in(value) != numbers_in(before.at(name)), name == "head.weight") << name;
  EXPECT_EQ(std::ranges::count_if(step.state(), [](const Var& v) { return v.name().starts_with("adam."); }), 3);
  EXPECT_EQ(printed(model.store["head"]),
            "head.weight  f32[3, 4]  12\nhead.bias    f32[3]      3  frozen\n12 parameters to train, 3 frozen\n");

  const Var x = constant(counting({5, 4}));
  expect_same(model.norm(x, nn::Mode::training(Rng(1))), model.norm(x, nn::Mode::evaluation()), 1e-6);
  const Updates stale = train::sgd({model.body.weight}, {model.body.weight});
  EXPECT_ERROR(GraphError, "\"body.weight\" is frozen", compile({}, {}, {.updates = stale}));
  EXPECT_ERROR(GraphError, "nothing to freeze: the store has no \"hea\"", model.store["hea"].freeze());
}

TEST_F(FineTuning, ACheckpointWithoutFrozenWeightsResumesOnlyOverTheSame) {
  const auto frozen_model = [](std::uint64_t seed) {
    Model model{nn::Store(seed)};
    model.store["body"].freeze();
    return model;
  };
  const Model first = frozen_model(1), second = frozen_model(1), other = frozen_model(2);
  const Function step = first.step(), resumed = second.step();
  step();
  train::save_checkpoint_without_frozen(at("run"), step.state());
  const Archive file = read_safetensors(at("run"));
  EXPECT_FALSE(file.tensors.contains("body.weight"));
  EXPECT_EQ(file.metadata.at("tenon.checkpoint"), "3");
  train::load_checkpoint(at("run"), resumed.state());
  for (int i = 0; i < 2; ++i) EXPECT_EQ(numbers_in(resumed()[0]), numbers_in(step()[0]));

  const Numbers before = numbers_in(other.head.weight);
  EXPECT_ERROR(FileError, "changed    body.weight was frozen", train::load_checkpoint(at("run"), other.step().state()));
  EXPECT_EQ(numbers_in(other.head.weight), before);
  second.body.weight.set_value(counting({4, 2}));
  EXPECT_ERROR(FileError, "changed    body.weight", train::load_checkpoint(at("run"), resumed.state()));
  EXPECT_ERROR(FileError, "extra      body.weight", train::load_checkpoint(at("run"), {first.head.weight}));
}

// ---- Tying ----

struct Tied {
  nn::Store store;
  nn::Embedding words{store["words"], 300, 250};
  nn::Linear head{store["head"].tie("weight", words.weight), 250, 300, {.bias = false}};
};

TEST_F(FineTuning, ATiedVariableIsOneParameter) {
  const Tied model;
  EXPECT_TRUE(model.head.weight.is(model.words.weight));
  EXPECT_EQ(model.store.parameters().size(), 1);
  EXPECT_EQ(model.store["head"].parameters().size(), 1);
  EXPECT_EQ(printed(model.store),
            "words.weight  f32[300, 250]  75,000\nhead.weight   f32[300, 250]  75,000  tied to words.weight\n"
            "75,000 parameters\n");
  EXPECT_ERROR(GraphError, "tie it before its layer is made", model.store["words"].tie("weight", model.head.weight));
  EXPECT_ERROR(GraphError, "has a \"head.weight\" already", nn::Linear(model.store["head"], 250, 300));
  EXPECT_ERROR(ShapeError, "that \"a.weight\" is tied to",
               nn::Linear(model.store["a"].tie("weight", model.head.weight), 2, 3));
}

TEST_F(FineTuning, ATiedVariableLoadsFromEitherNameOrFromBothIfTheyAgree) {
  const Tensor value = counting({300, 250}), other = value.clone();
  other.data<float>().back() = 0;
  for (const bool from_file : {false, true}) {
    const auto loaded = [&](const NamedTensors& tensors) {
      const Tied model;
      save(at("a.safetensors"), tensors);
      from_file ? model.store.load(at("a.safetensors")) : model.store.load_state_dict(tensors);
      EXPECT_THAT(model.store.load_matching(tensors).missing, IsEmpty());
      return numbers_in(model.words.weight);
    };
    EXPECT_EQ(loaded({{"words.weight", value}}), numbers_in(value));
    EXPECT_EQ(loaded({{"head.weight", value}}), numbers_in(value));
    EXPECT_EQ(loaded({{"words.weight", value}, {"head.weight", value.astype(f64)}}), numbers_in(value));
    EXPECT_ERROR(ShapeError, "their tensors differ", loaded({{"words.weight", value}, {"head.weight", other}}));
    EXPECT_ERROR(ShapeError, "misshapen  head.weight",
                 loaded({{"words.weight", value}, {"head.weight", counting({2})}}));
  }
}

}  // namespace
}  // namespace tenon::testing
