#pragma once

namespace tenon {

// How many threads a call may use now.
int thread_count();
// From now on this thread's calls use no others. For background work, whose teams would fight those of the foreground.
void keep_to_this_thread();

}  // namespace tenon
