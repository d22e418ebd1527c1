// A user's program that links tenon::mpi.
#include <tenon/mpi.hpp>
#include <tenon/tenon.hpp>

#include <cstdio>

using namespace tenon;

int main() try {
  const distributed::Group world = mpi::world();
  return eval(all_reduce(ones({}), world)).item<int>() == world.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
