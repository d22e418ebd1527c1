// What a Trainer prints and logs.
#include "formats/logs/events.hpp"
#include "support/folder.hpp"
#include "train/classifier.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using Logs = InFolder;

train::Trainer with_metrics(const std::vector<std::string>& names, train::TrainerOptions options) {
  const Var w = shared(Tensor::scalar<double>(-1e-100));
  const auto objective = [&](const Vars& batch, const nn::Mode&) {
    Vars results{w + mean(batch[0])};
    for (const std::string& name : names) results.push_back((2 * results[0]).named(name));
    return results;
  };
  options.validation = {Tensor::zeros({1}, f64)};
  return {objective, [](const Var&, const train::Clock&) { return Updates(); }, options.validation, options};
}

TEST_F(Logs, AResumedRunLogsEachStepOnce) {
  const Classifier killed, resumed;
  const train::TrainerOptions options{
      .epochs = 3, .batch_size = 10, .validation = Classifier::examples(9, 2), .log = at("deep/log")};
  {
    train::Trainer trainer = killed.trainer(options);
    for (int step = 0; step < 7; ++step) trainer.step();
    trainer.save(at("run.safetensors"));
    for (int step = 0; step < 5; ++step) trainer.step();
  }
  std::ofstream(at("deep/log/steps.csv"), std::ios::app) << "13,0.";
  train::Trainer trainer = resumed.trainer(options);
  trainer.load(at("run.safetensors"));
  const train::History history = trainer.fit();

  const Table steps = load_table(at("deep/log/steps.csv")), epochs = load_table(at("deep/log/epochs.csv"));
  EXPECT_THAT(steps.names, ::testing::ElementsAre("step", "loss", "accuracy"));
  EXPECT_EQ(steps.values.slice(1, 1, 2).to_vector<double>(), history.losses);
  EXPECT_THAT(epochs.names,
              ::testing::ElementsAre("epoch", "loss", "accuracy", "validation loss", "validation accuracy"));
  EXPECT_EQ(epochs.values.slice(1, 0, 1).to_vector<int>(), (std::vector{1, 2, 3}));
  EXPECT_EQ(epochs.values.to_vector<double>().back(), history.validation.back().at("accuracy"));
}

TEST_F(Logs, ANewRunKeepsTheOldOnesFiles) {
  with_metrics({}, {.epochs = 2, .quiet = true, .log = at("")}).fit();
  const std::string first = contents_of(at("steps.csv"));
  with_metrics({}, {.epochs = 1, .quiet = true, .log = at("")}).fit();
  EXPECT_EQ(contents_of(at("steps.1.csv")), first);
  EXPECT_EQ(contents_of(at("steps.csv")), "step,loss\n1,-1e-100\n");
  EXPECT_ERROR(FileError, "steps.csv/log: the folder", with_metrics({}, {.log = at("steps.csv/log")}).fit());
}

TEST_F(Logs, NamesStayTextAndLinesFitEightyColumns) {
  ::testing::internal::CaptureStdout();
  with_metrics({"=1+1", "@a,\"b\"", "two\nlines", "\033[2J", std::string(100, 'x')}, {.log = at("")}).fit();
  std::istringstream printed(::testing::internal::GetCapturedStdout());
  EXPECT_THAT(printed.str(), ::testing::AllOf(HasSubstr("two?lines -2.000e-100"), HasSubstr("?[2J")));
  for (std::string line; std::getline(printed, line);) EXPECT_LE(line.size(), 80U) << line;
  EXPECT_THAT(contents_of(at("steps.csv")), StartsWith("step,loss,'=1+1,\"'@a,\"\"b\"\"\",\"two\nlines\","));
}

// The bytes are those that TensorBoard's own RecordWriter and Event give, but for the time and its checksum.
TEST_F(Logs, AnEventHasTensorBoardsLayout) {
  using namespace std::string_literals;
  const std::string record = io::scalars_event(300, {{"a", 1.5}});
  EXPECT_EQ(record.substr(0, 13), "\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22\x09"s);
  EXPECT_EQ(record.substr(21, 15), "\x10\xac\x02\x2a\x0a\x0a\x08\x0a\x01\x61\x15\0\0\xc0\x3f"s);
  EXPECT_EQ(record.size(), 40U);
}

}  // namespace
}  // namespace tenon::testing
