#pragma once

namespace tenon {

// How many threads a call may use now.
int thread_count();

}  // namespace tenon
