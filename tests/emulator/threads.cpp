// A fiber for each thread of a block. Launches take turns among four schedules, since no one shows every race.
#include <dlfcn.h>
#include <unistd.h>

#include <boost/context/fiber.hpp>
#include <filesystem>
#include <fstream>

#include "emulator.hpp"
#include "machine.hpp"

namespace tenon::emulator {
namespace {

namespace fs = std::filesystem;
using cuda::Pointers;
using Function = void (*)(std::byte* const*);
constexpr unsigned warp_size = 32, most_threads = 1024, most_parameter_bytes = 32764;

struct Thread {
  enum class State : std::uint8_t { ready, exchanging, waiting, done } state = State::ready;
  boost::context::fiber self, scheduler;
  unsigned word = 0, mask = 0;
  std::vector<char> stack;
};
using State = Thread::State;

struct OwnStack {
  std::vector<char>& bytes;

  boost::context::stack_context allocate() const {
    bytes.resize(std::size_t{1} << 17U);
    boost::context::stack_context stack;
    stack.size = bytes.size();
    stack.sp = bytes.data() + bytes.size();
    return stack;
  }
  static void deallocate(boost::context::stack_context&) {}
};

std::array<Thread, most_threads>& threads() {
  static auto& all = *new std::array<Thread, most_threads>;
  return all;
}

EmulatedMachine& machine();

Thread& pause(State state) {
  Thread& thread = threads()[machine().thread.x];
  thread.state = state;
  thread.scheduler = std::move(thread.scheduler).resume();
  return thread;
}

EmulatedMachine& machine() {
  static EmulatedMachine instance{{},
                                  {},
                                  {},
                                  [] { pause(State::waiting); },
                                  [](unsigned word, unsigned mask) {
                                    Thread& thread = threads()[machine().thread.x];
                                    thread.word = word;
                                    thread.mask = mask;
                                    return pause(State::exchanging).word;
                                  }};
  return instance;
}

class Block {
 public:
  Block(unsigned size, unsigned schedule)
      : threads_(threads().data(), size), backwards_(schedule % 2 == 1), warps_race_(schedule >= 2) {}

  void run(Function function, Pointers pointers) const {
    for (Thread& thread : threads_) {
      thread.state = State::ready;
      thread.self = {std::allocator_arg, OwnStack{thread.stack},
                     [&thread, function, pointers](boost::context::fiber&& scheduler) {
                       thread.scheduler = std::move(scheduler);
                       function(pointers.data());
                       thread.state = State::done;
                       return std::move(thread.scheduler);
                     }};
    }
    while (count(threads_, State::done) < threads_.size()) {
      for (std::size_t i = 0; i < warps(); ++i)
        while (advance(backwards_ ? warps() - 1 - i : i) && warps_race_) {
        }
      if (count(threads_, State::ready) > 0 || count(threads_, State::waiting) == 0) continue;
      require_all(threads_, State::waiting, "not every thread of a block reaches its barrier");
      for (Thread& thread : threads_) thread.state = State::ready;
    }
  }

 private:
  std::size_t warps() const { return (threads_.size() + warp_size - 1) / warp_size; }
  static std::size_t count(std::span<Thread> some, State state) {
    return static_cast<std::size_t>(std::ranges::count(some, state, &Thread::state));
  }

  void require_all(std::span<Thread> some, State state, std::string_view rule) const {
    const bool holds = count(some, state) == some.size();
    for (Thread& thread : holds ? std::span<Thread>() : threads_) thread.self = {};
    require(holds, rule);
  }

  // Runs a warp as far as its next shuffle or barrier. True if it can then go on.
  bool advance(std::size_t index) const {
    const std::span warp =
        threads_.subspan(index * warp_size, std::min<std::size_t>(warp_size, threads_.size() - index * warp_size));
    for (std::size_t i = 0; i < warp.size(); ++i) {
      Thread& thread = warp[backwards_ ? warp.size() - 1 - i : i];
      if (thread.state != State::ready) continue;
      machine().thread.x = static_cast<unsigned>(&thread - threads_.data());
      thread.self = std::move(thread.self).resume();
    }
    if (count(warp, State::exchanging) == 0) return false;
    require_all(std::span(threads()).subspan(index * warp_size, warp_size), State::exchanging,
                "not every lane of a warp reaches its shuffle");
    std::array<unsigned, warp_size> words{};
    std::ranges::transform(warp, words.begin(), &Thread::word);
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      warp[lane].word = words.at(lane ^ warp[lane].mask);
      warp[lane].state = State::ready;
    }
    return true;
  }

  std::span<Thread> threads_;
  bool backwards_, warps_race_;
};

// Shared arrays, shifts and alignment are checked, and a fault there stops the process.
fs::path built(const std::string& source) {
  std::ifstream header(FOLDER "/machine.hpp");
  const std::string whole =
      "#define EMULATED_KERNELS\n" + std::string(std::istreambuf_iterator<char>(header), {}) + source;
  fs::path library = fs::path(CACHE) / fmt::format("{:016x}.so", std::hash<std::string>()(whole));
  if (exists(library)) return library;
  create_directories(library.parent_path());
  const std::string draft = fmt::format("{}.{}", library.string(), getpid());
  std::ofstream(draft + ".cpp") << whole;
  const std::string command = fmt::format(
      "'{0}' -std=c++20 -w -pipe -shared -fPIC -nostdlib -fno-exceptions -fsanitize=bounds,shift,alignment "
      "-fsanitize-undefined-trap-on-error -ffp-contract=off '{1}.cpp' -o '{1}'",
      COMPILER, draft);
  // NOLINTNEXTLINE(bugprone-command-processor): the build's own compiler.
  require(std::system(command.c_str()) == 0, draft + ".cpp does not compile");
  fs::remove(draft + ".cpp");
  fs::rename(draft, library);
  return library;
}

}  // namespace

std::vector<cuda::Entry> compile_for_host(const std::string& source, const std::vector<std::string>& names) {
  void* library = dlopen(built(source).c_str(), RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, library != nullptr ? "" : dlerror());
  *static_cast<EmulatedMachine**>(dlsym(library, "machine")) = &machine();
  std::vector<cuda::Entry> entries;
  for (const std::string& name : names) {
    const auto function = reinterpret_cast<Function>(dlsym(library, name.c_str()));
    const auto* takes = static_cast<const unsigned*>(dlsym(library, (name + "_takes").c_str()));
    require(function != nullptr && takes != nullptr, "there is no kernel called " + name);
    entries.emplace_back([function, takes](unsigned blocks, unsigned size, Pointers pointers) {
      require(blocks >= 1 && blocks < 1U << 31U && size >= 1 && size <= std::min(most_threads, takes[1]),
              "the grid or the block is out of range");
      require(pointers.size() == takes[0] && pointers.size_bytes() <= most_parameter_bytes,
              "the parameters do not fit the kernel");
      static unsigned launches = 0;
      const unsigned schedule = launches++ % 4;
      machine().grid.x = blocks;
      for (unsigned i = 0; i < blocks; ++i) {
        machine().block.x = schedule % 2 == 1 ? blocks - 1 - i : i;
        Block(size, schedule).run(function, pointers);
      }
    });
  }
  return entries;
}

}  // namespace tenon::emulator
