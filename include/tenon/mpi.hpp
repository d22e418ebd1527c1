// The processes that `mpirun` started, as a group. A program that calls this links the CMake target `tenon::mpi`.
#pragma once

#include <tenon/distributed.hpp>

#pragma GCC visibility push(default)
namespace tenon::mpi {

/// All the processes of the job; without `mpirun`, this one alone. Every one must call it, and later calls give the
/// same group. It starts MPI, and finishes it at exit, unless the program has started it. Ranks on one machine share
/// out its cores, unless OMP_NUM_THREADS or `set_num_threads` says otherwise.
distributed::Group world();

}  // namespace tenon::mpi
#pragma GCC visibility pop
