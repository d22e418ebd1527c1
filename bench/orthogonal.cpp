// Times qr, svd, svdvals and lstsq on one stack of f64 matrices, and prints the microseconds of each.
// usage: orthogonal COUNT ROWS COLUMNS
// orthogonal.py runs it beside NumPy.
#include <tenon/tenon.hpp>

#include <iostream>

#include "best_time.hpp"
#include "support/noise.hpp"

using namespace tenon;

int main(int argc, char** argv) try {
  if (argc != 4) throw Error("usage: orthogonal COUNT ROWS COLUMNS");
  const Extents shape{std::stol(argv[1]), std::stol(argv[2]), std::stol(argv[3])}, of_side{shape[0], shape[1], 1};
  const Var a = input("a", f64, shape), b = input("b", f64, of_side);
  const Tensors arguments{noise(shape, 1, 1, f64), noise(of_side, 2, 1, f64)};
  const auto [q, r] = linalg::qr(a);
  const auto [u, values, vt] = linalg::svd(a);
  for (const Vars& outputs : {Vars{q, r}, Vars{u, values, vt}, Vars{linalg::svdvals(a)}, Vars{linalg::lstsq(a, b)}})
    std::cout << microseconds_of(compile({a, b}, outputs), arguments) << '\n';
} catch (const std::exception& error) {
  std::cerr << "orthogonal: " << error.what() << '\n';
  return 1;
}
