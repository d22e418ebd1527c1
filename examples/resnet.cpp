// Fine-tunes a ResNet-18 on a folder of images that has a subfolder for each class.
//
//     curl -LO https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
//     resnet --weights model.safetensors --data pets
#include "resnet.hpp"

#include <cstdio>
#include <random>

#include "support/settings.hpp"

using namespace tenon;

namespace {

// Stripes or checks, of any colours, fineness and size.
std::filesystem::path draw_patterns(const std::filesystem::path& folder) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % 1000) * (high - low) / 1000; };
  for (const std::string pattern : {"checks", "columns", "rows"}) {
    create_directories(folder / pattern);
    for (int i = 0; i < 40; ++i) {
      const int height = between(64, 96), width = between(64, 96), band = between(6, 12);
      std::vector<std::uint8_t> values;
      for (int channel = 0; channel < 3; ++channel) {
        const int dark = between(0, 100), light = between(156, 256);
        for (int pixel = 0; pixel < height * width; ++pixel) {
          const int row = pattern == "columns" ? 0 : pixel / width, column = pattern == "rows" ? 0 : pixel % width;
          values.push_back(static_cast<std::uint8_t>((row / band + column / band) % 2 == 0 ? dark : light));
        }
      }
      const std::string name = std::to_string(i) + (i % 2 == 0 ? ".png" : ".jpg");
      vision::save_image(folder / pattern / name, Tensor::from(values, {3, height, width}));
    }
  }
  return folder;
}

vision::ImageFolder listed(const std::filesystem::path& path, const vision::FolderOptions& options) {
  vision::ImageFolder folder(path, options);
  std::printf("%s: %td images in %zu classes\n", path.c_str(), std::ssize(folder.files()), folder.classes().size());
  for (int shown = 0; const auto& [file, reason] : folder.skipped())
    if (shown++ < 5) std::printf("  left out %s: %s\n", file.c_str(), reason.c_str());
  if (folder.skipped().size() > 5) std::printf("  and %zu more\n", folder.skipped().size() - 5);
  return folder;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 3};
  std::filesystem::path data, validation_data, pretrained, result;
  int side = 224, batch_size = 16;
  bool freeze = false, skip_unreadable = false;
  settings.parse(argc, argv, "Fine-tunes a ResNet-18 on a folder of PNG and JPEG files.",
                 {{"--data", &data, "A folder with a subfolder for each class. The default is to draw patterns/"},
                  {"--validation", &validation_data, "Another such folder. The default is a fifth of the first"},
                  {"--weights", &pretrained, "model.safetensors of timm/resnet18.a1_in1k. The default is random ones"},
                  {"--freeze", &freeze, "Train only the last layer"},
                  {"--size", &side, "The side of the square that the model sees"},
                  {"--batch-size", &batch_size, "Images in a step"},
                  {"--skip-unreadable", &skip_unreadable, "Leave out images that are damaged or in other formats"},
                  {"--save", &result, "A .safetensors file for the new weights"}});
  if (freeze && pretrained.empty()) throw Error("--freeze needs --weights");

  const vision::ImageFolder all =
      listed(data.empty() ? draw_patterns("patterns") : data, {.skip_unreadable = skip_unreadable});
  const auto [training, validation] =
      validation_data.empty()
          ? all.split(0.2)
          : std::pair(all, listed(validation_data, {.classes = all.classes(), .skip_unreadable = skip_unreadable}));

  const nn::Store store(settings.seed);
  const resnet::Backbone backbone(store);
  const auto without_head = [](const std::string& name) { return name.starts_with("fc.") ? "" : name; };
  if (pretrained.empty()) {
    std::puts("No --weights were given, so training starts from random ones.");
  } else {
    store.load(pretrained, {.rename = without_head});
  }
  if (freeze) store.freeze();
  const Vars body = store.parameters();  // None, if it is frozen.
  const nn::Linear head(store["fc"], resnet::Backbone::features, std::ssize(all.classes()));

  const auto objective = [&](const Vars& batch, const nn::Mode& mode) -> Vars {
    const Var logits = head(backbone(batch[0], mode));
    return {nn::cross_entropy(logits, batch[1]), nn::accuracy(logits, batch[1])};
  };
  // The new head must learn at a rate that would make the backbone forget.
  const auto update = [&](const Var& loss, const train::Clock& clock) {
    const auto adamw = [&](const Vars& weights, double rate) {
      return train::adamw(weights, grad(loss, weights), {.lr = rate * train::cosine_decay(clock)});
    };
    const Updates of_head = adamw(store["fc"].parameters(), 1e-2);
    return body.empty() ? of_head : train::combine({of_head, adamw(body, 5e-4)});
  };
  const datasets::Dataset held_out = validation.dataset(resnet::for_evaluation(side));
  train::Trainer trainer(objective, update, training.dataset(resnet::for_training(side)),
                         settings.applied_to({.batch_size = batch_size, .validation_set = held_out}));
  settings.fit(trainer);
  if (!result.empty()) save(result, store.state_dict());
  std::printf("test accuracy %.2f%%\n", 100 * trainer.evaluate_on(held_out)["accuracy"]);
} catch (const std::exception& error) {
  return report(error);
}
