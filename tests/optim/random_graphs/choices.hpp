// The random choices that a graph is made from, and how many graphs to try.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

namespace tenon::testing {

class Choices {
 public:
  explicit Choices(unsigned seed) : random_(seed) {}

  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(std::size_t odds) { return below(odds) == 0; }
  template <class T>
  T one_of(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }
  template <class Range>
  void shuffle(Range& items) {
    std::ranges::shuffle(items, random_);
  }

 private:
  std::mt19937 random_;
};

// The seeds to try are those from `first` up to `end`. TENON_RANDOM_GRAPHS sets how many, and TENON_RANDOM_SEED the
// first, to go straight to one that failed.
struct Seeds {
  explicit Seeds(unsigned usual_count)
      : first(setting("TENON_RANDOM_SEED", 0)), end(first + setting("TENON_RANDOM_GRAPHS", usual_count)) {}
  unsigned first, end;

 private:
  static unsigned setting(const char* name, unsigned usual) {
    const char* text = std::getenv(name);
    return text != nullptr ? static_cast<unsigned>(std::stoul(text)) : usual;
  }
};

}  // namespace tenon::testing
