#include "learning/trainer/agreement.hpp"

#include "ops/build.hpp"

namespace tenon::train {
namespace {

std::string text_of_leader(const distributed::Group& ranks, const std::string& own) {
  const auto length = ranks.broadcast(Tensor::scalar<std::int64_t>(std::ssize(own))).item<std::int64_t>();
  std::vector<std::uint8_t> bytes(own.begin(), own.end());
  bytes.resize(static_cast<std::size_t>(length));
  bytes = ranks.broadcast(Tensor::from(bytes, {length})).to_vector<std::uint8_t>();
  return {bytes.begin(), bytes.end()};
}

}  // namespace

void or_end_all(const distributed::Group& ranks, FunctionRef<void()> work) {
  try {
    work();
  } catch (const std::exception& error) {
    ranks.abandon(error.what());
    throw;
  }
}

void read_on_leader(const distributed::Group& ranks, FunctionRef<void()> read) {
  try {
    if (ranks.rank() == 0) read();
  } catch (const std::exception& error) {
    text_of_leader(ranks, fmt::format("rank 0 failed: {}", error.what()));
    throw;
  }
  if (const std::string failure = text_of_leader(ranks, ""); !failure.empty()) throw FileError(failure);
}

Vote::Vote(const distributed::Group& ranks) {
  if (ranks.size() == 1) return;
  const Site site("Trainer", Location{});
  const Var yes = input("yes", i32, {});
  counting_ = compile({yes}, {distributed::all_reduce(yes, ranks)}, {.device = Device::cpu()});
}

bool Vote::operator()(bool yes) const { return counting_ ? (*counting_)(yes ? 1 : 0)[0].item<int>() > 0 : yes; }

void require_same_settings(const distributed::Group& ranks, const std::map<std::string, std::string>& settings) {
  std::string own;
  for (const auto& [name, value] : settings) own += fmt::format("{}{} {}", own.empty() ? "" : "; ", name, value);
  if (const std::string leaders = text_of_leader(ranks, own); leaders != own)
    fail<Error>("Trainer: every rank needs the same data and options, but\n  rank 0 has {}\n  rank {} has {}", leaders,
                ranks.rank(), own);
}

}  // namespace tenon::train
