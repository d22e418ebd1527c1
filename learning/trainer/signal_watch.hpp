// Notes signals, in place of their usual effect.
#pragma once

#include <vector>

namespace tenon::train {

// While one lives, the first arrival of each of its signals is only noted. A second has its usual effect, so a program
// that is stuck can still be ended. Several may live at once, on any threads.
class SignalWatch {
 public:
  explicit SignalWatch(const std::vector<int>& signals);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  bool has_noticed() const;
  // An Error if a signal cannot be caught.
  static void require_catchable(const std::vector<int>& signals);

 private:
  struct Watched {
    int signal;
    unsigned arrivals_before;
  };
  std::vector<Watched> watched_;
};

}  // namespace tenon::train
