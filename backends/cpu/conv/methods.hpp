// The methods of convolution, for float and double. Each can say what it would cost without making its tables.
#pragma once

#include "backends/cpu/conv/convolution.hpp"

namespace tenon::cpu {

template <class T>
struct AcrossPositions {
  static double cycles(const ConvShape& shape, ConvResult result);
  static Kernel kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue);
};

template <class T>
struct AcrossChannels {
  static double cycles(const ConvShape& shape, ConvResult result, bool winograd);
  static Kernel kernel(const ConvShape& shape, ConvResult result, bool winograd, GemmEpilogue epilogue);
};

template <class T>
struct Depthwise {
  static double cycles(const ConvShape& shape, ConvResult result);
  static Kernel kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue);
};

}  // namespace tenon::cpu
