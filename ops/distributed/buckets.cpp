#include "ops/distributed/buckets.hpp"

#include <cstring>

#include "core/array.hpp"

namespace tenon {
namespace {

using distributed::Pattern;
using distributed::Terms;
using Mode = Rehearsal::Mode;

thread_local Rehearsal* rehearsal = nullptr;

// In the order of Pattern.
constexpr std::array<std::string_view, 5> start_names{"start_sum", "start_max", "start_min", "start_broadcast",
                                                      "start_sum_to_root"};

void start(Communicator& communicator, const Terms& terms, FunctionRef<void(std::byte*)> fill) {
  if (rehearsal == nullptr || rehearsal->mode == Mode::recording) return communicator.start(terms, fill);
  if (rehearsal->mode == Mode::replaying) return;
  auto& kept = rehearsal->kept[{terms.signature, terms.part}];
  kept.assign(1, std::vector<std::byte>(static_cast<std::size_t>(terms.bytes())));
  fill(kept.front().data());
}

void finish(Communicator& communicator, const Terms& terms, FunctionRef<void(const std::byte*)> read) {
  if (rehearsal == nullptr) return communicator.finish(terms.part, read);
  auto& kept = rehearsal->kept[{terms.signature, terms.part}];
  if (rehearsal->mode == Mode::recording)
    return communicator.finish(
        terms.part, [&](const std::byte* result) { read(kept.emplace_back(result, result + terms.bytes()).data()); });
  if (kept.empty())
    fail<NumericError>("the call needs an exchange that its check did not: a condition rounds otherwise");
  read(kept.front().data());
  kept.pop_front();
}

// Completes the terms, and gives the length of each value in bytes.
Extents measure(Terms& terms, const std::vector<Extents>& shapes) {
  Extents lengths;
  for (const Extents& shape : shapes) {
    terms.count += count_of(shape);
    terms.shapes = signature_of(shape, terms.shapes + 1);
    lengths.push_back(count_of(shape) * size_of(terms.dtype));
  }
  return lengths;
}

std::int64_t token_at(const std::byte* memory) {
  std::int64_t token = 0;
  std::memcpy(&token, memory, sizeof token);
  return token;
}

std::vector<Extents> shapes_after_token(const Tensors& tensors) {
  std::vector<Extents> shapes;
  for (const Tensor& value : part_of(tensors, 1)) shapes.push_back(value.shape());
  return shapes;
}

void run_on(const ExchangeCode& code, Tensors x, const Tensors& y) {
  std::ranges::transform(x, x.begin(), as_dense);
  std::vector<std::byte*> memory;
  for (const Tensor& tensor : joined(x, y)) memory.push_back(array_of(tensor).data);
  code(memory.data());
}

}  // namespace

ExchangeCode code_for(const StartExchange& op, DType dtype, const std::vector<Extents>& shapes) {
  Bucket bucket = op.bucket;
  bucket.terms.dtype = dtype;
  const Extents lengths = measure(bucket.terms, shapes);
  return [bucket, lengths](std::byte* const* memory) {
    Terms terms = bucket.terms;
    terms.phase_of_call = token_at(memory[0]);
    start(*bucket.communicator, terms, [&](std::byte* to) {
      for (std::size_t i = 0; i < lengths.size(); ++i) to = std::copy_n(memory[1 + i], lengths[i], to);
    });
    std::memcpy(memory[1 + lengths.size()], &terms.phase_of_call, sizeof terms.phase_of_call);
  };
}

ExchangeCode code_for(const FinishExchange& op, const std::vector<Extents>& shapes) {
  Bucket bucket = op.bucket;
  const Extents lengths = measure(bucket.terms, shapes);
  return [bucket, lengths, ends_phase = op.ends_phase](std::byte* const* memory) {
    finish(*bucket.communicator, bucket.terms, [&](const std::byte* from) {
      for (std::size_t i = 0; i < lengths.size(); from += lengths[i++]) std::copy_n(from, lengths[i], memory[2 + i]);
    });
    const std::int64_t token = token_at(memory[0]) + (ends_phase ? 1 : 0);
    std::memcpy(memory[1], &token, sizeof token);
  };
}

std::string_view StartExchange::name() const { return start_names.at(static_cast<std::size_t>(bucket.terms.pattern)); }

void StartExchange::check(const Form& form) { form.at_least(2); }

void StartExchange::reference(const Tensors& x, const Tensors& y) const {
  run_on(code_for(*this, x[1].dtype(), shapes_after_token(x)), x, y);
}

Fields FinishExchange::fields() {
  return {{"bucket", &bucket.terms.part}, {"dtype", &bucket.terms.dtype}, {"extents", &extents}, {"ranks", &ranks}};
}

Types FinishExchange::infer(const Vars& x) const {
  Types types{type_of(x[0])};
  auto next = extents.begin();
  for (const int rank : ranks) {
    types.push_back({bucket.terms.dtype, Shape(next, next + rank)});
    next += rank;
  }
  return types;
}

void FinishExchange::reference(const Tensors& x, const Tensors& y) const {
  run_on(code_for(*this, shapes_after_token(y)), x, y);
}

Rehearsal::Rehearsal(Mode first) : mode(first), outer_(std::exchange(rehearsal, this)) {}
Rehearsal::~Rehearsal() { rehearsal = outer_; }

bool names_a_collective(std::string_view op_name) {
  for (std::size_t i = 0; i < start_names.size(); ++i)
    if (op_name == start_names.at(i) || op_name == name_of(static_cast<Pattern>(i))) return true;
  return op_name == FinishExchange::name() || op_name == Replicated::name() ||
         op_name == Collective{.pattern = Pattern::sum, .is_total = true}.name();
}

}  // namespace tenon
