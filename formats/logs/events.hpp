// The records of TensorBoard's event files.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace tenon::io {

// TensorBoard reads a folder's files in the order of their names, so each of these sorts after the last.
std::string new_event_file_name();
// What a file starts with. It has TensorBoard forget what earlier files hold from this step on.
std::string opening_events(std::int64_t first_step);
// Numbers with their tags.
std::string scalars_event(std::int64_t step, const std::vector<std::pair<std::string, double>>& scalars);

}  // namespace tenon::io
