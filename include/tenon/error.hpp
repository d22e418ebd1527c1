// What Tenon throws.
#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace tenon {

// clang-format off
/// The base of all the others. Its message names the op and the cause.
struct Error : std::runtime_error { using runtime_error::runtime_error; };
struct ShapeError : Error { using Error::Error; };    ///< Extents or axes that do not fit.
struct TypeError : Error { using Error::Error; };     ///< A dtype that the op or input does not take.
struct IndexError : Error { using Error::Error; };    ///< A position or label out of range.
struct GraphError : Error { using Error::Error; };    ///< A missing input, a disconnected gradient, a bad rule.
struct NumericError : Error { using Error::Error; };  ///< A singular matrix, a derivative that fails its check.
struct LimitError : Error { using Error::Error; };    ///< Too much memory, too high a rank, too large a size.
struct DeviceError : Error { using Error::Error; };   ///< A device that is not there, or that fails.
struct FileError : Error { using Error::Error; };     ///< A file that cannot be read, or is not what it claims.
// clang-format on

}  // namespace tenon
#pragma GCC visibility pop
