// Walks the catalog. Each primitive must have a case here, and each case goes through every check.
#include <cxxabi.h>

#include <filesystem>
#include <fstream>

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/catalog.hpp"
#include "ops/composites/attention.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/linalg/spectral.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/check_steps.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/custom/check_solver.hpp"
#include "ops/primitives/custom/transposed.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "ops/primitives/transfer.hpp"
#include "ops/primitives/views.hpp"
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using DTypes = std::vector<DType>;
DTypes all_dtypes() { return {boolean, u8, i32, i64, f32, f64}; }
DTypes number_dtypes() { return {u8, i32, i64, f32, f64}; }
DTypes float_dtypes() { return {f32, f64}; }

// How to make an operand. Floats lie in [low, high), and integers in about four times that range.
struct Sample {
  Extents shape;
  double low = -1, high = 1;
  std::optional<DType> fixed = {};  // Otherwise it has the dtype under test.
  double diagonal = 0;              // Added to the diagonal of the last two axes.
};
Sample positions(Extents shape, double low, double high) { return {std::move(shape), low, high, i64}; }
Sample regular_matrices(Extents shape) { return {std::move(shape), -1, 1, {}, 4}; }

Tensor draw(const Sample& sample, DType dtype, int seed) {
  dtype = sample.fixed.value_or(dtype);
  Numbers values = noise_values(sample.shape, seed);
  for (std::int64_t i = 0; double& value : values) {
    value = sample.low + (value + 1) / 2 * (sample.high - sample.low);
    if (dtype == boolean) value = value > (sample.low + sample.high) / 2 ? 1 : 0;
    if (is_integer(dtype)) value = std::floor(sample.fixed ? value : 4 * value);
    const std::int64_t side = sample.diagonal != 0 ? sample.shape.back() : 1;
    if (i / side % side == i % side) value += sample.diagonal;
    ++i;
  }
  return Tensor::from(values, sample.shape).astype(dtype);
}

struct Case {
  DTypes dtypes;
  std::vector<Sample> samples;
  Builder build;

  Tensors operands(DType dtype, int seed = 0) const {
    Tensors drawn;
    for (const Sample& sample : samples) drawn.push_back(draw(sample, dtype, seed = 31 * seed + 1));
    return drawn;
  }
};

class Cases {
 public:
  Cases() {
    add_leaves();
    add_elementwise();
    add_arrangements();
    add_along_axes();
    add_products();
    add_linear_algebra();
    add_orthogonal_factorisations();
    add_bodies();
    add_made_by_passes();
    add_composites();
  }

  std::vector<Case> of(const std::string& name) const {
    return cases_.contains(name) ? cases_.at(name) : std::vector<Case>{};
  }

 private:
  void add(std::string_view name, DTypes dtypes, std::vector<Sample> samples, Builder build) {
    cases_[std::string(name)].push_back({std::move(dtypes), std::move(samples), std::move(build)});
  }

  void add(const OpPtr& op, DTypes dtypes, std::vector<Sample> samples) {
    add(op->name(), std::move(dtypes), std::move(samples),
        [op](const Vars& x) { return outputs_of(make_node(op, x)); });
  }

  void add_leaves() {
    const auto like = [](const Var& x) { return draw({{3, 5}}, x.dtype(), 9); };
    add("input", all_dtypes(), {{{3, 5}}}, [](const Vars& x) { return x; });
    add("shared", all_dtypes(), {{}}, [=](const Vars& x) { return Vars{shared(like(x[0]))}; });
    add("constant", all_dtypes(), {{}}, [=](const Vars& x) { return Vars{constant(like(x[0]))}; });
    add("full", all_dtypes(), {{}}, [](const Vars& x) { return Vars{full(2.5, {x[0].dtype(), {3, 5}})}; });
    add(make_op(Iota{37}), {i64}, {});
  }

  void add_elementwise() {
    for (std::size_t row = 0; row < scalar_functions.size(); ++row) {
      const auto fn = static_cast<Fn>(row);
      DTypes dtypes = all_dtypes();
      std::erase_if(dtypes, [&](DType dtype) { return !accepts(info_of(fn).domain, dtype); });
      if (fn != Fn::polygamma && fn != Fn::log_ndtr_derivative) add(make_op(Apply{fn}), dtypes, samples_for(fn));
    }
    // The order is a whole number, which has no neighbours to differ from.
    add("polygamma", float_dtypes(), {positions({3, 7}, 0, 3), {{3, 7}, 0.5, 3}},
        [](const Vars& x) { return Vars{apply_function(Fn::polygamma, x)}; });
    add("log_ndtr_derivative", float_dtypes(), {positions({3, 7}, 1, 5), {{3, 7}, -5, 3}},
        [](const Vars& x) { return Vars{apply_function(Fn::log_ndtr_derivative, x)}; });
    add(make_op(Apply{Fn::pow}), {i32, i64}, {{{3, 7}}, {{3, 7}}});
    add(make_op(Apply{Fn::lgamma}), float_dtypes(), {{{3, 7}, -1.8, -1.2}});
    add(make_op(Gate{}), {boolean}, {{{3, 7}}});
    add(make_op(Vanishing{false}), float_dtypes(), {{{3, 7}}});
    // What it encloses must be zero.
    add("vanishing", float_dtypes(), {{{3, 7}}}, [](const Vars& x) { return Vars{emit(Vanishing{true}, {x[0] * 0})}; });
    add(make_op(Where{}), all_dtypes(), {{{3, 7}, 0, 1, boolean}, {{3, 7}}, {{3, 7}}});
    for (const DType dtype : {boolean, u8, i32, i64, f64}) add(make_op(Cast{dtype}), all_dtypes(), {{{3, 7}, -99, 99}});
    // Finite differences cannot see through a rounding to f32.
    add(make_op(Cast{f32}), {boolean, u8, i32, i64, f32}, {{{3, 7}}});
  }

  // Inside the function's domain, and away from its poles.
  static std::vector<Sample> samples_for(Fn fn) {
    const Sample any{{3, 7}, -2, 2}, positive{{3, 7}, 0.5, 3};
    switch (fn) {
      case Fn::sqrt:
      case Fn::rsqrt:
      case Fn::log:
      case Fn::log1p:
      case Fn::log2:
      case Fn::lgamma: return {positive};
      case Fn::asin:
      case Fn::acos:
      case Fn::atanh:
      case Fn::erfinv:
      case Fn::tan: return {{{3, 7}, -0.9, 0.9}};
      case Fn::ndtri: return {{{3, 7}, 0.1, 0.9}};
      case Fn::acosh: return {{{3, 7}, 1.2, 3}};
      case Fn::divide:
      case Fn::top_bits: return {any, positive};
      case Fn::pow: return {positive, any};
      default: return std::vector(info_of(fn).arity, any);
    }
  }

  void add_arrangements() {
    const Region region{{1, 4}, {2, 3}, {2, -2}};
    add(make_op(Broadcast{{2, 3, 4, 5}}), all_dtypes(), {{{3, 1, 5}}});
    add(make_op(Broadcast{{3}}), all_dtypes(), {{}});
    add(make_op(Reshape{{4, 1, 6}}), all_dtypes(), {{{2, 3, 4}}});
    add(make_op(Transpose{{2, 0, 1}}), all_dtypes(), {{{2, 3, 4}}});
    add(make_op(Window{region}), all_dtypes(), {{{4, 5}}});
    add(make_op(Embed{region, {4, 5}}), all_dtypes(), {{{2, 3}}});
    add(make_op(Concatenate{1}), all_dtypes(), {{{2, 3, 2}}, {{2, 0, 2}}, {{2, 1, 2}}});
    add(make_op(Concatenate{0}), all_dtypes(), {{{2, 3}}, {{1, 3}}});
    add(make_op(Copy{}), all_dtypes(), {{{3, 5}}});
    add(make_op(StopGradient{}), all_dtypes(), {{{3, 5}}});

    add(make_op(CheckIndex{5, true, {}}), {i64}, {positions({3, 4}, -5, 5)});
    add(make_op(CheckIndex{5, false, {}}), {i64}, {positions({3, 4}, 0, 5)});
    const Sample rows = positions({2, 4}, 0, 3), columns = positions({2, 4}, 0, 2);
    add(make_op(Gather{}), all_dtypes(), {{{3, 5}}, rows});
    add(make_op(Gather{}), all_dtypes(), {{{3, 2}}, rows, columns});
    add(make_op(Gather{}), all_dtypes(), {{{3, 2}}, positions({}, 0, 3)});
    for (const bool adds : {false, true}) {
      add(make_op(Scatter{adds}), all_dtypes(), {{{3, 5}}, {{2, 4, 5}}, rows});
      add(make_op(Scatter{adds}), all_dtypes(), {{{3, 2}}, {{2, 4}}, rows, columns});
    }
    for (const Combine combine : {Combine::max, Combine::min}) {
      add(make_op(ScatterExtremes{combine}), all_dtypes(), {{{3, 5}}, {{2, 4, 5}}, rows});
      add(make_op(ScatterExtremes{combine}), all_dtypes(), {{{3, 2}}, {{2, 4}}, rows, columns});
    }
  }

  void add_along_axes() {
    for (const bool averages : {false, true})
      for (const AxisList& axes : {AxisList{1}, AxisList{0, 2}})
        add(make_op(Norm{axes, averages}), float_dtypes(), {{{2, 3, 4}}});
    const Sample block{{3, 5, 4}};
    const auto dtypes_for = [](Combine combine) {
      // The public sums and products widen integers first.
      if (combine == Combine::sum || combine == Combine::prod) return DTypes{i64, f32, f64};
      return combine == Combine::logaddexp ? float_dtypes() : all_dtypes();
    };
    for (const Combine combine : {Combine::sum, Combine::prod, Combine::max, Combine::min})
      for (const AxisList& axes : {AxisList{0}, {1}, {2}, {0, 2}, {0, 1, 2}})
        add(make_op(Reduce{combine, axes}), dtypes_for(combine), {block});
    // einsum sums without widening.
    add(make_op(Reduce{Combine::sum, {1}}), {u8, i32}, {{{3, 5, 4}, -60, 60}});
    for (const int axis : {0, 1, 2}) {
      for (const Combine combine : {Combine::max, Combine::min})
        add(make_op(ArgReduce{combine, axis}), all_dtypes(), {block});
      for (const SoftmaxForm form : {SoftmaxForm::softmax, SoftmaxForm::log_softmax, SoftmaxForm::logsumexp})
        add(make_op(Softmax{form, axis}), float_dtypes(), {block});
      for (const bool reverse : {false, true}) {
        for (const Combine combine : {Combine::sum, Combine::prod, Combine::max, Combine::min, Combine::logaddexp})
          add(make_op(Cumulative{combine, axis, reverse}), dtypes_for(combine), {block});
        for (const Combine combine : {Combine::sum, Combine::prod})
          add(make_op(Cumulative{combine, axis, reverse, true}), dtypes_for(combine), {block});
        add(make_op(Recurrence{axis, reverse}), float_dtypes(), {block, block});
        add(make_op(ArgSort{axis, reverse, 3}), all_dtypes(), {block});
      }
    }
  }

  void add_products() {
    add(make_op(Contract{{0, 1}, {1, 2}, {0, 2}}), number_dtypes(), {{{3, 4}}, {{4, 5}}});
    add(make_op(Contract{{0, 1, 2, 3}, {3, 4, 1, 0}, {4, 1, 2}}), number_dtypes(), {{{2, 3, 4, 2}}, {{2, 5, 3, 2}}});
    add(make_op(Contract{{0}, {0}, {}}), number_dtypes(), {{{7}}, {{7}}});
    add(make_op(Contract{{0}, {1}, {1, 0}}), number_dtypes(), {{{3}}, {{4}}});
    add(make_op(MatMul{}), number_dtypes(), {{{2, 3, 4}}, {{2, 4, 5}}});

    struct Geometry {
      Sliding sliding;
      int groups;
      Extents image, filter, response;
    };
    for (const auto& [sliding, groups, image, filter, response] :
         {Geometry{{{1, 1}, {0, 0}, {1, 1}}, 1, {2, 2, 4, 4}, {3, 2, 2, 3}, {2, 3, 3, 2}},
          Geometry{{{2, 1}, {1, 2}, {1, 2}}, 2, {2, 4, 4, 3}, {2, 2, 3, 2}, {2, 2, 2, 5}}}) {
      add(make_op(Convolve{ConvResult::response, sliding, groups, {}}), float_dtypes(), {{image}, {filter}});
      add(make_op(Convolve{ConvResult::image, sliding, groups, part_of(image, 2)}), float_dtypes(),
          {{filter}, {response}});
      add(make_op(Convolve{ConvResult::filter, sliding, groups, part_of(filter, 2)}), float_dtypes(),
          {{image}, {response}});
    }
    add(make_op(WindowArgmax{{3, 2}, {{2, 1}, {1, 1}, {1, 1}}}), float_dtypes(), {{{2, 3, 5, 4}}});
  }

  void add_linear_algebra() {
    for (const Extents& batch : {Extents{}, Extents{2}}) {
      const Sample a = regular_matrices(joined(batch, {3, 3})), b{joined(batch, {3, 2})};
      add("solve", float_dtypes(), {a, b}, [](const Vars& x) { return Vars{linalg::solve(x[0], x[1])}; });
      for (const bool lower : {true, false})
        add(lower ? "solve_lower" : "solve_upper", float_dtypes(), {a, b},
            [=](const Vars& x) { return Vars{linalg::solve_triangular(x[0], x[1], {.lower = lower})}; });
      add("cholesky", float_dtypes(), {a}, [](const Vars& x) { return Vars{linalg::cholesky(x[0])}; });
      for (const Solve::Part part : {Solve::Part::whole, Solve::Part::lower, Solve::Part::upper})
        add(make_op(Solve{part, OnFailure::gives_nan}), float_dtypes(), {a, b});
      add(make_op(Cholesky{OnFailure::gives_nan}), float_dtypes(), {a});
      for (const bool adjoint : {false, true})
        add(make_op(CholeskyDerivative{adjoint}), float_dtypes(), {a, {a.shape}});
      add("lu", float_dtypes(), {a}, [](const Vars& x) { return emit_all(Lu{}, {flip(x[0], -2)}); });
      add("logabsdet", float_dtypes(), {a}, [](const Vars& x) { return Vars{linalg::logabsdet(x[0])}; });
      add("eigh", float_dtypes(), {{a.shape}}, [](const Vars& x) {
        const auto [values, vectors] = linalg::eigh(x[0]);
        return Vars{values, vectors};
      });
      add("resolvent", float_dtypes(), {{a.shape}, {a.shape}}, [](const Vars& x) {
        const auto [values, vectors] = linalg::eigh(x[0] + 3 * eye(3, x[0].dtype()) * arange(3));
        return Vars{emit(Resolvent{}, {operands_of(values)[0], values, vectors, x[1]})};
      });
    }
    for (const Spectral function : {Spectral::exp, Spectral::log, Spectral::sqrt, Spectral::power})
      add(SpectralDerivative{function}.name(), float_dtypes(), {{{2, 3}, 1, 2}, {{2, 3, 3}}}, [=](const Vars& x) {
        Vars point{diagonal_matrices(x[0])};
        if (function == Spectral::power) point.push_back(mean(x[1], {-2, -1}, keepdims));
        return Vars{derivative_at_diagonal(function, point, x[1])};
      });
  }

  void add_orthogonal_factorisations() {
    for (const Extents& shape : {Extents{4, 3}, Extents{2, 2, 3}}) {
      for (const OpPtr& op : {make_op(Qr{}), make_op(Svd{}), make_op(SingularValues{})})
        add(op, float_dtypes(), {{shape}});
      add(make_op(LeastSquares{}), float_dtypes(), {{shape}, {shape}});
      add("gram_resolvent", float_dtypes(), {{shape}, {shape}}, [](const Vars& x) {
        const Vars factors = emit_all(Svd{}, {x[0]});
        return Vars{emit(GramResolvent{}, {x[0], factors[1], factors[2], matmul(matrix_transpose(x[1]), factors[0])})};
      });
    }
  }

  void add_bodies() {
    for (const bool reverse : {false, true})
      add("loop", all_dtypes(), {{{3}}, {{4, 3}}, {{3}}}, [=](const Vars& x) {
        const auto body = [&](const Vars& c, const Vars& item) { return Step{{c[0] * item[0] + x[2]}, {c[0] * x[2]}}; };
        const Step made = scan(body, {x[0]}, {x[1]}, {.reverse = reverse});
        return joined(made.carry, made.outputs);
      });
    add("loop", float_dtypes(), {{{3}, 0.5, 1}, {{}, 1.2, 3}}, [](const Vars& x) {
      return while_loop([](const Vars& c) { return sum(c[0]) < 6; }, [&](const Vars& c) { return Vars{c[0] * x[1]}; },
                        {x[0]}, 5);
    });
    add(make_op(CheckSteps{5}), {boolean}, {{{3, 4}}, positions({3, 4}, 0, 5)});
    for (const bool flipped : {false, true})
      add("cond", all_dtypes(), {{{}, 0, 1, boolean}, {{3}}, {{3}}}, [=](const Vars& x) {
        return cond(x[0] != flipped, [&] { return Vars{x[1] * x[2], x[1]}; }, [&] { return Vars{x[2], x[2] * x[2]}; });
      });
    add("recompute", all_dtypes(), {{{3}}, {{3}}},
        [](const Vars& x) { return recompute([&](const Vars& v) { return Vars{v[0] * v[0] * x[1], v[0]}; }, {x[0]}); });
    add("custom_rop", all_dtypes(), {{{3}}, {{3}}}, [](const Vars& x) {
      const auto rule = [](const Vars& v, const Var&, const Vars& dv) { return dv[0] * v[1] + v[0] * dv[1]; };
      return Vars{custom_rop([](const Vars& v) { return v[0] * v[1]; }, rule, x)};
    });
    add("custom_rops", float_dtypes(), {{{3}}, {{3}}}, [](const Vars& x) {
      const auto rule = [](const Vars& v, const Vars&, const Vars& dv) {
        return Vars{dv[0] * v[1] + v[0] * dv[1], sum(dv[1])};
      };
      return custom_rop([](const Vars& v) { return Vars{v[0] * v[1], sum(v[1])}; }, rule, x);
    });
    add("linear_solve", float_dtypes(), {{{3}}, {{3, 3}, -0.2, 0.2}}, [](const Vars& x) {
      const auto apply = [&](const Vars& v) { return Vars{v[0] + matmul(x[1], v[0])}; };
      return solvers::linear_solve(apply, {x[0]});
    });
    add(make_op(CheckSolver{1e-6, 5}), {i64}, {positions({3, 4}, 0, 1)});
    const Primitive product(
        "primitive", {.infer = [](const Vars& x) { return type_of(x[0]); },
                      .kernel = [](const Tensors& x, const Tensor& y) { Apply{Fn::multiply}.reference(x, y); },
                      .rop = [](const Vars& x, const Var&, const Vars& dx) { return dx[0] * x[1] + x[0] * dx[1]; }});
    add("primitive", all_dtypes(), {{{2, 3}}, {{2, 3}}}, [=](const Vars& x) { return Vars{product(x)}; });
  }

  void add_made_by_passes() {
    add("fused", float_dtypes(), {{{3, 4}}, {{4, 5}}}, [](const Vars& x) {
      const Vars factors = placeholders_for(x);
      return emit_all(Fused{{factors, {tanh(emit(MatMul{}, factors))}}, 2}, x);
    });
    for (const int axis : {0, 1, 2})
      add("fused_sums", float_dtypes(), {{{5, 7, 11}}}, [axis](const Vars& x) {
        const Var terms = placeholder(type_of(x[0]));
        return emit_all(FusedSums{{{terms}, {-terms, -terms, terms * terms}}, 2, axis, 1 + 2 * axis}, x);
      });
    add("fused_rows", float_dtypes(), {{{3, 5}}}, [](const Vars& x) {
      const Var rows = placeholder(type_of(x[0]));
      return emit_all(FusedRows{{{rows}, {rows * sum(rows, 1, keepdims)}}, {3, 1}}, x);
    });
    add("fused_lanes", float_dtypes(), {{{19, 3}}, {{3, 2}}}, [](const Vars& x) {
      const Vars parameters = placeholders_for(x);
      return emit_all(FusedLanes{{parameters, {tanh(emit(MatMul{}, parameters))}}, {1}}, x);
    });
    add("fused_blocks", float_dtypes(), {{{7, 3}}, {{2, 1, 3}}}, [](const Vars& x) {
      const Var rows = placeholder({x[0].dtype(), {"block0", 3}}), total = placeholder({x[0].dtype(), {1, 3}});
      return emit_all(FusedBlocks{{{rows, total}, {-rows, total + sum(rows * rows, 0, keepdims)}}, {7}, {2}, 1, 2, 0},
                      x);
    });
    add(make_op(FusedScatter{}), float_dtypes(),
        {{{3, 2}}, {{4, 2}}, {{5}}, positions({5}, 0, 4), positions({5}, 0, 3)});
    add(make_op(GroupedMatMul{false, 3}), float_dtypes(), {{{5, 2, 4}}, {{3, 4, 2}}, positions({5}, 0, 3)});
    add(make_op(GroupedMatMul{true, 3}), float_dtypes(), {{{5, 2, 4}}, {{5, 2, 3}}, positions({5}, 0, 3)});
  }

  void add_composites() {
    add("layer_norm", float_dtypes(), {{{2, 5}}}, [](const Vars& x) { return Vars{nn::layer_norm(x[0])}; });
    add("batch_norm", float_dtypes(), {{{3, 2, 2}}, {{2}}, {{2}}}, [](const Vars& x) {
      const auto [result, average, spread] = batch_normalised(x[0], x[1], x[2], 1e-3);
      return Vars{result, average, spread};
    });
    add("attention", float_dtypes(), {{{2, 3, 2}}, {{4, 2}}, {{1, 4, 3}}},
        [](const Vars& x) { return Vars{nn::attention(x[0], x[1], x[2], {.causal = true})}; });
    add("attention", float_dtypes(), {{{3, 2}}, {{3, 2}}, {{3}, 0, 1, boolean}, {{3, 3}, 0, 1, boolean}},
        [](const Vars& x) { return Vars{attended(x[0], x[1], x[1], {false, x[2], x[3], 0.25})}; });
  }

  std::map<std::string, std::vector<Case>> cases_;
};

// ---- The catalog is whole ----

std::string struct_behind(const Op& op) {
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(typeid(op).name(), nullptr, nullptr, nullptr),
                                                    std::free);
  const std::string wrapped = name.get();  // tenon::OpOf<tenon::Name>
  const std::size_t start = wrapped.rfind(':') + 1;
  return wrapped.substr(start, wrapped.size() - start - 1);
}

// A primitive is a struct with a name().
void collect_primitives(const std::filesystem::path& header, std::set<std::string>& structs) {
  std::ifstream text(header);
  std::string current;
  for (std::string line; std::getline(text, line);) {
    constexpr std::string_view keyword = "struct ";
    if (line.starts_with(keyword))
      current = line.substr(keyword.size(), line.find(' ', keyword.size()) - keyword.size());
    if (line.find("string_view name()") != std::string::npos) structs.insert(current);
  }
}

TEST(Catalog, ListsEveryPrimitiveOnceForEachName) {
  const std::filesystem::path sources = TENON_SOURCE_DIR;
  std::set<std::string> declared, listed, names;
  collect_primitives(sources / "graph/leaves.hpp", declared);
  for (const char* folder : {"ops/primitives", "ops/composites", "ops/linalg"})
    for (const auto& file : std::filesystem::recursive_directory_iterator(sources / folder))
      if (file.is_regular_file()) collect_primitives(file, declared);
  for (const CatalogEntry& entry : primitive_catalog()) {
    listed.insert(struct_behind(*entry.prototype));
    EXPECT_TRUE(names.emplace(entry.prototype->name()).second) << entry.prototype->name();
  }
  EXPECT_EQ(listed, declared);
}

// A struct that does not say `differentiated = false` compiles only with both rules.
TEST(Catalog, OnlyLeavesAndTheOptimisersOpsLackAnRopAndABatchingRule) {
  std::set<std::string> without;
  for (const CatalogEntry& entry : primitive_catalog())
    if (!entry.differentiated) without.emplace(entry.prototype->name());
  EXPECT_EQ(without, (std::set<std::string>{"input", "shared", "constant", "full", "iota", "copy", "matmul", "fused",
                                            "fused_sums", "fused_rows", "fused_lanes", "fused_blocks", "fused_scatter",
                                            "grouped_matmul", "to_cpu", "to_gpu"}));
}

// ---- Each primitive ----

Vars all_fed(const Tensors& values) {
  Vars inputs;
  for (const Tensor& value : values) inputs.push_back(fed(value));
  return inputs;
}

// The same elements, column-major, with gaps between them, and with the first axis running backwards.
Tensor scattered(const Tensor& value) {
  Extents roomy(value.shape().rbegin(), value.shape().rend());
  for (std::int64_t& extent : roomy) extent *= 2;
  Tensor view = Tensor::full(roomy, nan, value.dtype()).transpose();
  constexpr std::int64_t far = 1000;
  for (int axis = 0; axis < std::ssize(roomy); ++axis)
    view = axis == 0 ? view.slice(axis, far, -far, -2) : view.slice(axis, 0, far, 2);
  copy_elements(view, value);
  return view;
}

void check_kernel(const Case& test, const std::string& name) {
  for (const DType dtype : test.dtypes)
    for (const bool strided : {false, true}) {
      SCOPED_TRACE(fmt::format("kernel in {}{}", name_of(dtype), strided ? ", strided" : ""));
      Tensors operands = test.operands(dtype);
      if (strided) std::ranges::transform(operands, operands.begin(), scattered);
      const Vars y = test.build(all_fed(operands));
      ASSERT_EQ(y[0].op_name(), name);
      const Tensors expected = reference_values_of(y);
      if (const std::string text = to_text(y); !op_of(y[0]).traits().is_users) {
        EXPECT_EQ(to_text(parse_graph(text)), text);
      }
      for (const Optimize optimize : {Optimize::none, Optimize::full}) {
        const Tensors actual = values_of(y, {.optimize = optimize});
        for (std::size_t i = 0; i < y.size(); ++i) expect_close(actual[i], expected[i], dtype == f32 ? 5e-6 : 1e-13);
      }
    }
}

Var inner_product(const Vars& a, const Vars& b) {
  Var total = zeros({}, f64);
  for (std::size_t i = 0; i < a.size(); ++i) total += sum(a[i] * b[i]);
  return total;
}

Vars noise_like(const Vars& values, int seed) {
  Vars made;
  for (const Var& value : values) made.push_back(noisy(extents_of(value.shape()), ++seed));
  return made;
}

// Through the operands whose bits are set in `subset`.
void check_rop(const Case& test, unsigned subset, bool hides_its_derivative) {
  SCOPED_TRACE(fmt::format("derivative through operands {:b}", subset));
  const Vars x = all_fed(test.operands(f64));
  Vars wrt;
  for (std::size_t i = 0; i < x.size(); ++i)
    if ((subset >> i & 1U) != 0) wrt.push_back(x[i]);
  if (std::ranges::any_of(wrt, [](const Var& operand) { return operand.dtype() != f64; })) return;
  Vars y = test.build(x);
  for (Var& output : y) output = cast(output, f64);

  const Vars v = noise_like(wrt, 100), u = noise_like(y, 200), jv = rop(y, wrt, v, Disconnected::zero);
  const auto moved = [&](double step) {
    Vars to;
    for (std::size_t i = 0; i < wrt.size(); ++i) to.push_back(wrt[i] + step * v[i]);
    return substitute(y, wrt, to);
  };
  constexpr double step = 1e-6;
  const Vars ahead = moved(step), behind = moved(-step);
  for (std::size_t i = 0; i < y.size(); ++i)
    expect_same(jv[i], hides_its_derivative ? zeros_like(y[i]) : (ahead[i] - behind[i]) / (2 * step), 1e-7);
  expect_same(inner_product(grad(inner_product(u, y), wrt, Disconnected::zero), v), inner_product(u, jv), 1e-12);
}

// With lanes on the operands whose bits are set in `subset`.
void check_batching(const Case& test, unsigned subset) {
  SCOPED_TRACE(fmt::format("vmap over operands {:b}", subset));
  const DType dtype = test.dtypes.back();
  const Vars common = all_fed(test.operands(dtype));
  const auto on_lane = [&](const Vars& own) {
    Vars x = common;
    for (std::size_t i = 0, next = 0; i < x.size(); ++i)
      if ((subset >> i & 1U) != 0) x[i] = own[next++];
    return test.build(x);
  };
  const auto stacked = [](const std::vector<Vars>& lanes) {
    Vars stacks;
    for (std::size_t i = 0; i < lanes[0].size(); ++i) {
      Vars column;
      for (const Vars& lane : lanes) column.push_back(lane[i]);
      stacks.push_back(stack(column));
    }
    return stacks;
  };
  std::vector<Vars> arguments, results;
  for (const int lane : {1, 2, 3}) {
    Vars own;
    const Tensors operands = test.operands(dtype, lane);
    for (std::size_t i = 0; i < operands.size(); ++i)
      if ((subset >> i & 1U) != 0) own.push_back(fed(operands[i]));
    arguments.push_back(own);
    results.push_back(on_lane(own));
  }
  expect_all_same(vmap(on_lane, stacked(arguments)), stacked(results));
}

CatalogEntry catalog_row(int row) { return primitive_catalog()[static_cast<std::size_t>(row)]; }

// No graph can be compiled with these two, which have tests of their own. Layout makes transfers after the passes, and
// `transposed` stays inside rules.
std::vector<int> catalog_rows() {
  std::vector<int> rows = axis_range(0, static_cast<int>(primitive_catalog().size()));
  std::erase_if(rows, [](int row) { return catalog_row(row).prototype->is<Transfer, Transposed>(); });
  return rows;
}

TEST(Transfers, KeepTheirOperandAndAreReadBackAsCopies) {
  const Var x = noisy({3, 5}, 1);
  for (const bool to_gpu : {false, true}) {
    const Var moved = emit(Transfer{to_gpu}, {x});
    expect_same(x, moved, 0);
    EXPECT_EQ(parse_graph(to_text({moved})).outputs[0].op_name(), "copy");
  }
}

class EveryPrimitive : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, EveryPrimitive, ::testing::ValuesIn(catalog_rows()),
                         [](const auto& row) { return std::string(catalog_row(row.param).prototype->name()); });

TEST_P(EveryPrimitive, HasARightKernelRopTransposeAndBatchingRule) {
  const auto [prototype, differentiated] = catalog_row(GetParam());
  const std::string name(prototype->name());
  static const Cases all_cases;
  const std::vector<Case> cases = all_cases.of(name);
  ASSERT_FALSE(cases.empty()) << name << " has no test case";
  const bool hides_its_derivative = prototype->as<StopGradient>() != nullptr;
  for (const Case& test : cases) {
    SCOPED_TRACE(fmt::format("case {}", &test - cases.data()));
    check_kernel(test, name);
    if (!differentiated) continue;
    const bool takes_f64 = test.dtypes.back() == f64;
    for (unsigned subset = 1; subset < 1U << test.samples.size(); ++subset) {
      if (takes_f64) check_rop(test, subset, hides_its_derivative);
      check_batching(test, subset);
    }
    if (takes_f64 && !hides_its_derivative) {
      EXPECT_NO_THROW(check_derivatives(test.build, test.operands(f64)));
    }
  }
}

}  // namespace
}  // namespace tenon::testing
