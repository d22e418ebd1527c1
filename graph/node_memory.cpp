#include "graph/node_memory.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "graph/node.hpp"

namespace tenon {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t block_bytes = 0;  // Each piece gets a block, which the sanitizer can watch.
#else
constexpr std::size_t block_bytes = std::size_t{32} << 10;
#endif

// Pieces follow this header, each behind a pointer to it. None is used twice: the block is freed with the last.
class Block {
 public:
  static Block* make(std::size_t room) { return new (operator new(sizeof(Block) + room)) Block(words_for(room)); }
  static std::size_t room_for(std::size_t bytes) { return (words_for(bytes) + 1) * sizeof(Block*); }
  static Block* holding(void* piece) { return static_cast<Block**>(piece)[-1]; }

  bool fits(std::size_t bytes) const { return words_for(bytes) < static_cast<std::size_t>(end_ - next_); }

  void* take(std::size_t bytes) {
    holders_.fetch_add(1, std::memory_order_relaxed);
    *next_++ = this;
    return static_cast<void*>(std::exchange(next_, next_ + words_for(bytes)));
  }

  void release() {
    if (holders_.fetch_sub(1, std::memory_order_acq_rel) == 1) operator delete(this);
  }

 private:
  explicit Block(std::size_t words) : end_(next_ + words) {}
  static std::size_t words_for(std::size_t bytes) { return (bytes + sizeof(Block*) - 1) / sizeof(Block*); }

  std::atomic<std::size_t> holders_ = 1;  // The pieces, and whoever takes them.
  Block** next_ = reinterpret_cast<Block**>(this + 1);
  Block** end_;
};
using OpenBlock = std::unique_ptr<Block, decltype([](Block* block) { block->release(); })>;

template <class T>
using Recent = std::array<std::shared_ptr<const T>, 256>;

thread_local bool thread_has_ended = false;

struct OfThread {
  ~OfThread() { thread_has_ended = true; }

  OpenBlock block;
  Recent<Op> ops;
  Recent<Types> types;
};

// Null in a destructor that runs after the thread's own, such as that of a static object.
OfThread* of_thread() {
  if (thread_has_ended) return nullptr;
  thread_local OfThread own;
  return &own;
}

std::size_t hash_of(const Types& types) {
  std::size_t hash = 0;
  for (const Type& type : types) {
    hash = mix_hash(hash, static_cast<std::size_t>(type.dtype) + 1);
    for (const Dim& dim : type.shape) hash = mix_hash(hash, static_cast<std::size_t>(dim.known().value_or(-1)));
  }
  return hash;
}

// Any other op holds the user's data or graphs, which must not be kept alive, or words of its own for its errors.
bool is_plain(const Op& op) {
  const auto holds_data = [](const Field& field) {
    return std::holds_alternative<Tensor*>(field.value) || std::holds_alternative<Body*>(field.value);
  };
  return !op.traits().opaque && !op.traits().can_fail && std::ranges::none_of(op.fields(), holds_data);
}

}  // namespace

void* take_node_memory(std::size_t bytes) {
  OfThread* own = of_thread();
  if (own == nullptr || bytes >= block_bytes / 8) return OpenBlock(Block::make(Block::room_for(bytes)))->take(bytes);
  if (!own->block || !own->block->fits(bytes)) own->block.reset(Block::make(block_bytes));
  return own->block->take(bytes);
}

void give_back_node_memory(void* piece) noexcept { Block::holding(piece)->release(); }

OpPtr shared_op(OpPtr op) {
  OfThread* own = of_thread();
  if (own == nullptr || !is_plain(*op)) return op;
  OpPtr& recent = own->ops[op->hash() % own->ops.size()];
  if (!recent || !recent->equals(*op)) recent = std::move(op);
  return recent;
}

std::shared_ptr<const Types> shared_types(Types types) {
  OfThread* own = of_thread();
  if (own == nullptr) return std::make_shared<const Types>(std::move(types));
  std::shared_ptr<const Types>& recent = own->types[hash_of(types) % own->types.size()];
  if (!recent || *recent != types) recent = std::make_shared<const Types>(std::move(types));
  return recent;
}

}  // namespace tenon
