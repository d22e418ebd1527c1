// A planned body as a list of calls:
//
//     /* add, tanh: f32[1, 64]  model.cpp:12 */
//     float *const add_tanh_1 = work_f32 + 64;
//     net_add_tanh_1(net_bias_1, add_tanh_1);
//
// The planner says which values share a block of memory. Here the blocks get their places, in one scratch array for
// each dtype, since C does not let memory of one type be used as another.
#pragma once

#include "backends/c/backend.hpp"

namespace tenon::c99 {

// The writer's arrays are the body's parameters, then its results but for the updates.
void write_steps(Writer& writer, const PrintingBackend& backend, const Blueprint& blueprint);

}  // namespace tenon::c99
