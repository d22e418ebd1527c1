// The rule for each op, by the file that holds it.
#pragma once

#include "formats/onnx/export/lowering.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/linalg/spectral.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/check_steps.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/custom/check_solver.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::onnx::exporting {

// layers.cpp. A value and the nodes before it as one of the ops that readers know as layers; or an empty Var.
Var as_layer(const Var& value, Lowering& lowering);
Var lower(const LayerNormalisation& op, const Given& given);

// pools.cpp. The first two give an empty Var if the value is no such pool.
Var as_max_pool(const Var& value, Lowering& lowering);
Var as_average_pool(const Var& value);
Var lower(const WindowArgmax& op, const Given& given);

// elementwise.cpp
Var lower(const Apply& op, const Given& given);
Var lower(const Where& op, const Given& given);
Var lower(const Cast& op, const Given& given);

// views.cpp
Var lower(const Transpose& op, const Given& given);
Var lower(const Window& op, const Given& given);
Var lower(const Embed& op, const Given& given);
Var lower(const Concatenate& op, const Given& given);
Var lower(const Iota& op, const Given& given);

// indexing.cpp
Var lower(const CheckIndex& op, const Given& given);
Var lower(const Gather& op, const Given& given);
Var lower(const Scatter& op, const Given& given);
Var lower(const ScatterExtremes& op, const Given& given);
// A transpose that only puts back the axis that a gather took from, as one Gather; or an empty Var.
Var as_gather_along_axis(const Var& transposed, Lowering& lowering);
// Whether each element is its own position along the axis.
bool counts_along(const Var& positions, int axis);

// along_axis.cpp
Var lower(const Reduce& op, const Given& given);
Var lower(const ArgReduce& op, const Given& given);
Var lower(const Softmax& op, const Given& given);
Var lower(const Cumulative& op, const Given& given);
Var lower(const Recurrence& op, const Given& given);
Var lower(const ArgSort& op, const Given& given);
inline Var lower(const Norm& op, const Given& given) { return op.lowered(given.x[0]); }

// products.cpp
Var lower(const Contract& op, const Given& given);
Var lower(const MatMul& op, const Given& given);
Var lower(const GroupedMatMul& op, const Given& given);
// A contraction plus a bias that broadcasts to it; or an empty Var if that is not one product of float matrices.
Var as_gemm(const Var& product, const Var& bias);

// convolutions.cpp
Var lower(const Convolve& op, const Given& given);
// A convolution plus a vector along its channels, which may be empty; or an empty Var if readers have no such op.
Var as_convolution(const Var& convolution, const Var& bias);

// control.cpp
Vars lower(const Loop& op, const Given& given);
Vars lower(const Branch& op, const Given& given);
Var lower(const CheckSteps& op, const Given& given);
Var lower(const CheckSolver& op, const Given& given);

// linalg.cpp
Var lower(const Solve& op, const Given& given);
Var lower(const Cholesky& op, const Given& given);
Var lower(const CholeskyDerivative& op, const Given& given);
Vars lower(const Lu& op, const Given& given);
Var lower(const LogAbsDet& op, const Given& given);
Vars lower(const Eigh& op, const Given& given);
inline Var lower(const Resolvent&, const Given& given) { return Resolvent::lowered(given.x); }
inline Var lower(const SpectralDerivative&, const Given& given) { return SpectralDerivative::lowered(given.x); }

// orthogonal.cpp
Vars lower(const Qr& op, const Given& given);
Vars lower(const Svd& op, const Given& given);
Var lower(const SingularValues& op, const Given& given);
Var lower(const LeastSquares& op, const Given& given);
inline Var lower(const GramResolvent&, const Given& given) { return GramResolvent::lowered(given.x); }

}  // namespace tenon::onnx::exporting
