// Loading and saving take little more memory than the weights themselves, as the system counts it.
#include <malloc.h>
#include <tenon/tenon.hpp>

#include "support/folder.hpp"

namespace tenon::testing {
namespace {

// As in a small language model, one tied matrix is half of the weights.
struct Model {
  static constexpr std::int64_t width = 1024, words = 8 * width;
  static constexpr double bytes = 2.0 * words * width * sizeof(float);

  nn::Store store;
  nn::Embedding embedding{store["embedding"], words, width};
  nn::Linear layer{store["layer"], width, words, {.bias = false}};
  nn::Linear head{store["head"].tie("weight", embedding.weight), width, words, {.bias = false}};

  void draw() const { static_cast<void>(store.state_dict()); }
  train::Trainer trainer() const {
    const Var rate = store.parameter("rate", ones({}));
    const auto objective = [&](const Vars& batch, const nn::Mode&) {
      return Vars{rate * mean(layer(embedding(batch[0])))};
    };
    const auto rule = [&](const Var& loss, const train::Clock&) { return train::sgd({rate}, grad(loss, Vars{rate})); };
    return {objective, rule, {Tensor::zeros({2}, i64)}};
  }
};

double bytes_in_status(const std::string& field) {
  const std::string status = contents_of("/proc/self/status");
  return 1024 * std::stod(status.substr(status.find(field) + field.size()));
}

class Peak : public InFolder {
 protected:
  void SetUp() override {
    InFolder::SetUp();
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer's own memory would count";
#endif
    // This also brings in the code that draws and writes.
    const Model model;
    save(at("both.safetensors"), model.store.state_dict());
    NamedTensors once = model.store.state_dict();
    once.erase("head.weight");
    save(at("once.safetensors"), once);
  }

  // The most memory that is in use while a new model goes through `action`, in multiples of its weights.
  static void expect_small_peak(const std::function<void(const Model&)>& action, Location where = Location::current()) {
    malloc_trim(0);
    if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) GTEST_SKIP() << "the peak cannot be reset";
    const double before = bytes_in_status("VmRSS:");
    action(Model());
    const double peak = (bytes_in_status("VmHWM:") - before) / Model::bytes;
    EXPECT_GT(peak, 0.9) << "at line " << where.line;
    EXPECT_LT(peak, 1.2) << "at line " << where.line;
  }
};

TEST_F(Peak, OfLoadingAStore) {
  expect_small_peak([&](const Model& model) { model.store.load_state_dict(load_named(at("once.safetensors"))); });
  expect_small_peak([&](const Model& model) { model.store.load(at("both.safetensors")); });
  expect_small_peak([&](const Model& model) {
    model.draw();
    model.store.load(at("both.safetensors"));
  });
}

TEST_F(Peak, OfWideningAndTransposing) {
  constexpr std::int64_t bytes = Model::words * Model::width * 2;
  const std::string layout = R"(","shape":[1024,8192],"data_offsets":[)", middle = std::to_string(bytes);
  std::string header = R"({"embedding.weight":{"dtype":"F16)" + layout + "0," + middle +
                       R"(]},"layer.weight":{"dtype":"BF16)" + layout + middle + "," + std::to_string(2 * bytes) +
                       "]}}";
  header.resize(256, ' ');
  resize_file(written("half.safetensors", std::string("\0\1\0\0\0\0\0\0", 8) + header), 8 + 256 + 2 * bytes);
  expect_small_peak([&](const Model& model) {
    model.store.load(at("half.safetensors"), {.transpose = [](const std::string&) { return true; }});
  });
}

TEST_F(Peak, OfSavingAStore) {
  expect_small_peak([&](const Model& model) { save(at("again.safetensors"), model.store.state_dict()); });
}

TEST_F(Peak, OfCheckpoints) {
  expect_small_peak([&](const Model& model) {
    train::save_checkpoint(at("run"), model.store.parameters());
    train::load_checkpoint(at("run"), model.store.parameters());
  });
  expect_small_peak([&](const Model& model) {
    train::Trainer trainer = model.trainer();
    trainer.save(at("trainer"));
    trainer.load(at("trainer"));
  });
}

}  // namespace
}  // namespace tenon::testing
