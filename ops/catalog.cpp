#include "ops/catalog.hpp"

#include "ops/composites/attention.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/linalg/spectral.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/check_steps.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/custom/check_solver.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/custom/linear_solve.hpp"
#include "ops/primitives/custom/transposed.hpp"
#include "ops/primitives/custom/user_op.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "ops/primitives/transfer.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {

std::vector<CatalogEntry> primitive_catalog() {
  std::vector<CatalogEntry> entries;
  const auto add = [&entries]<class... T>(const T&... primitives) {
    (entries.push_back({make_op(primitives), !NeverDifferentiated<T>}), ...);
  };
  add(Input{{}, f32, {}}, Shared{}, Constant{}, Full{0.0, f32, {}}, Iota{0});

  for (std::size_t row = 0; row < scalar_functions.size(); ++row) add(Apply{static_cast<Fn>(row)});
  add(Where{}, Cast{});

  add(Broadcast{}, Reshape{}, Transpose{}, Window{}, Embed{}, Concatenate{}, StopGradient{}, Copy{});
  add(Gate{}, Vanishing{false}, Vanishing{true});
  add(CheckIndex{0, false, {}}, Gather{}, Scatter{}, ScatterExtremes{Combine::max}, ScatterExtremes{Combine::min});

  for (const Combine combine : {Combine::sum, Combine::prod, Combine::max, Combine::min})
    add(Reduce{combine, {}}, Cumulative{combine, 0});
  add(Cumulative{Combine::logaddexp, 0}, Recurrence{}, Norm{{}, false}, Norm{{}, true});
  add(ArgReduce{Combine::max, 0}, ArgReduce{Combine::min, 0}, ArgSort{0, false, 0});
  for (const SoftmaxForm form : {SoftmaxForm::softmax, SoftmaxForm::log_softmax, SoftmaxForm::logsumexp})
    add(Softmax{form, 0});

  add(Contract{}, MatMul{}, WindowArgmax{{}, {{}, {}, {1, 1}}});
  for (const ConvResult result : {ConvResult::image, ConvResult::filter, ConvResult::response})
    add(Convolve{result, {}, 1, {}});

  for (const Solve::Part part : {Solve::Part::whole, Solve::Part::lower, Solve::Part::upper})
    add(Solve{part}, Solve{part, OnFailure::gives_nan});
  for (const Spectral function : {Spectral::exp, Spectral::log, Spectral::sqrt, Spectral::power})
    add(SpectralDerivative{function});
  add(Cholesky{OnFailure::gives_nan});
  add(Cholesky{}, CholeskyDerivative{false}, CholeskyDerivative{true}, Lu{}, LogAbsDet{}, Eigh{}, Resolvent{});
  add(Qr{}, Svd{}, SingularValues{}, GramResolvent{}, LeastSquares{});

  add(Loop{{}, 0, 0, 0, false}, Branch{{Body{}}}, Branch{{Body{}, Body{}}}, CheckSteps{0});
  add(CustomRop{{}, 0, false}, CustomRop{{}, 0, true}, Transposed{}, UserOp{"primitive", {}});
  add(LinearSolve{}, CheckSolver{0, 0});

  // Only passes make these.
  add(Fused{}, FusedSums{}, FusedRows{}, FusedLanes{}, FusedBlocks{}, FusedScatter{});
  add(GroupedMatMul{false, 0}, Transfer{false}, Transfer{true});

  add(Attention{}, LayerNormalisation{}, BatchNormalisation{});
  return entries;
}

}  // namespace tenon
