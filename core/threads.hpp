#pragma once

namespace tenon {

// How many threads a call may use now.
int thread_count();
// From now on this thread's calls use no others. For background work, whose teams would fight those of the foreground.
void keep_to_this_thread();
// In place of OpenMP's default, which is every core. OMP_NUM_THREADS and `set_num_threads` still come first.
void set_default_threads(int count);

}  // namespace tenon
