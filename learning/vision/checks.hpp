// Checks on what users pass. Each `caller` opens the message.
#pragma once

#include <tenon/vision.hpp>

namespace tenon::vision {

// A u8, f32 or f64 tensor of [channels, height, width], with no extent of 0.
void require_image(std::string_view caller, const Tensor& image);
void require_valid(std::string_view caller, const ImageOptions& options);

}  // namespace tenon::vision
