// Three declarations that the library lacks, beside those that need nothing of it. The check of exports must tell
// them apart.
#pragma once

#include <tenon/var.hpp>

namespace tenon {

struct Planted {
  Planted() = default;
  int in_class() const { return 1; }
  int after_class() const;

  void planted_member();
  friend void planted_friend(const Planted&);
};
inline int Planted::after_class() const { return 2; }

// An overload of a function that the library does export.
Var constant(const Planted&);

}  // namespace tenon
