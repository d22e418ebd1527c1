// The methods of linalg_reference.cpp, spelled out in single elements, for the small systems of filters and
// controllers.
#include <cmath>

#include "core/strides.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/unrolling.hpp"

namespace tenon {
namespace {

using Matrix = std::vector<ElementList>;

// Work in f64 on one matrix of a stack. Without `refuse`, a failure makes its result NaN.
class OneMatrix {
 public:
  OneMatrix(Unrolling& given, const Extents& place, void (*refuse)(std::int64_t, std::int64_t))
      : given_(given), place_(place), refuse_(refuse) {}

  Matrix operand(std::size_t number) {
    const Extents shape = given_.shape(number);
    Matrix rows;
    for (std::int64_t row = 0; row < shape[place_.size()]; ++row) {
      rows.push_back(given_.line(number, joined(place_, {row, 0}), {static_cast<int>(place_.size()) + 1}));
      for (Element& element : rows.back()) element = given_.cast(element, f64);
    }
    return rows;
  }

  // Makes `a` upper triangular, and gives whether it is singular. Rows are swapped by selecting, whenever a later one
  // has a greater pivot.
  Element eliminate(Matrix& a, Matrix& b) {
    Element is_singular = given_.number(0.0, boolean);
    Matrix cancelled(a.size(), ElementList(a.size(), number(0)));
    for (std::size_t k = 0; k < a.size(); ++k) {
      for (std::size_t i = k + 1; i < a.size(); ++i) {
        const Element is_greater = apply(Fn::less, magnitude(a[k][k]), magnitude(a[i][k]));
        for (Matrix* rows : {&a, &b, &cancelled}) swap_if(is_greater, (*rows)[k], (*rows)[i]);
      }
      // As Solve::is_lost.
      const double rounding = static_cast<double>(a.size()) * std::numeric_limits<double>::epsilon();
      const Element is_lost =
          apply(Fn::bitwise_and, apply(Fn::less, cancelled[k][k], number(infinity)),
                apply(Fn::less_equal, magnitude(a[k][k]), times(number(rounding), cancelled[k][k])));
      is_singular = apply(Fn::bitwise_or, is_singular, is_lost);
      for (std::size_t i = k + 1; i < a.size(); ++i) {
        const Element factor = apply(Fn::divide, a[i][k], a[k][k]);
        for (std::size_t j = k; j < a.size(); ++j)
          cancelled[i][j] = apply(Fn::add, cancelled[i][j], magnitude(times(factor, a[k][j])));
        subtract_multiple(a[i], factor, a[k]);
        subtract_multiple(b[i], factor, b[k]);
      }
    }
    return is_singular;
  }

  Element log_abs_det(Matrix a) {
    Matrix no_columns(a.size());
    const Element is_singular = eliminate(a, no_columns);
    Element total = number(0);
    for (std::size_t i = 0; i < a.size(); ++i)
      total = apply(Fn::add, total, given_.apply(Fn::log, {magnitude(a[i][i])}));
    return given_.select(is_singular, number(-infinity), total);
  }

  void substitute_into(Matrix& b, const Matrix& a, bool lower) {
    const auto nth = [&](std::size_t step) { return lower ? step : a.size() - 1 - step; };
    for (std::size_t step = 0; step < a.size(); ++step) {
      const std::size_t i = nth(step);
      refuse_if(apply(Fn::equal, a[i][i], number(0)));
      for (std::size_t earlier = 0; earlier < step; ++earlier)
        subtract_multiple(b[i], a[i][nth(earlier)], b[nth(earlier)]);
      for (Element& element : b[i]) element = apply(Fn::divide, element, a[i][i]);
    }
  }

  Matrix symmetric_part(Matrix a) {
    for (std::size_t i = 0; i < a.size(); ++i)
      for (std::size_t j = 0; j < i; ++j) a[i][j] = a[j][i] = apply(Fn::add, half(a[i][j]), half(a[j][i]));
    return a;
  }

  Matrix cholesky(Matrix a) {
    for (std::size_t i = 0; i < a.size(); ++i)
      for (std::size_t j = 0; j < a.size(); ++j) {
        Element rest = a[i][j];
        for (std::size_t k = 0; k < j && j <= i; ++k) rest = apply(Fn::subtract, rest, times(a[i][k], a[j][k]));
        if (i == j) refuse_if(apply(Fn::less_equal, rest, number(0)));
        a[i][j] = j > i ? number(0) : j == i ? given_.apply(Fn::sqrt, {rest}) : apply(Fn::divide, rest, a[j][j]);
      }
    return a;
  }

  Matrix cholesky_tangent(const Matrix& l, Matrix y) {
    for (std::size_t i = 0; i < l.size(); ++i)
      for (std::size_t j = 0; j < l.size(); ++j) {
        Element rest = std::exchange(y[i][j], number(0));
        if (j > i) continue;
        if (i == j) rest = half(rest);
        for (std::size_t k = 0; k < j; ++k) rest = apply(Fn::subtract, rest, times(y[i][k], l[j][k]));
        for (std::size_t k = 0; k <= j && j < i; ++k) rest = apply(Fn::subtract, rest, times(l[i][k], y[j][k]));
        y[i][j] = apply(Fn::divide, rest, l[j][j]);
      }
    return y;
  }

  Matrix cholesky_adjoint(const Matrix& l, Matrix s) {
    for (std::size_t j = l.size(); j-- > 0;)
      for (std::size_t i = l.size(); i-- > j;) {
        Element rest = half(s[i][j]);
        for (std::size_t k = j + 1; k < l.size(); ++k) rest = apply(Fn::subtract, rest, times(s[i][k], l[k][j]));
        s[i][j] = s[j][i] = apply(Fn::divide, rest, l[j][j]);
      }
    return s;
  }

  Element unless_failed(Element result) { return failed_ ? given_.select(*failed_, number(NAN), result) : result; }

  void refuse_if(Element fails) {
    if (refuse_ == nullptr) {
      failed_ = failed_ ? apply(Fn::bitwise_or, *failed_, fails) : fails;
      return;
    }
    const Extents stack = part_of(given_.shape(0), 0, place_.size());
    given_.require(apply(Fn::equal, fails, given_.number(0.0, boolean)),
                   given_.integer(offset_of(place_, dense_strides(stack))),
                   [refuse = refuse_, count = count_of(stack)](std::int64_t matrix, Sizes) { refuse(matrix, count); });
  }

 private:
  Element number(double value) { return given_.number(value, f64); }
  Element apply(Fn fn, Element a, Element b) { return given_.apply(fn, {a, b}); }
  Element times(Element a, Element b) { return apply(Fn::multiply, a, b); }
  Element half(Element x) { return times(x, number(0.5)); }
  Element magnitude(Element x) { return given_.apply(Fn::abs, {x}); }

  void subtract_multiple(ElementList& row, Element factor, const ElementList& other) {
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = apply(Fn::subtract, row[i], times(factor, other[i]));
  }

  void swap_if(Element condition, ElementList& a, ElementList& b) {
    for (std::size_t i = 0; i < a.size(); ++i) {
      const Element first = given_.select(condition, b[i], a[i]);
      b[i] = given_.select(condition, std::exchange(a[i], first), b[i]);
    }
  }

  Unrolling& given_;
  const Extents& place_;
  void (*refuse_)(std::int64_t, std::int64_t);
  std::optional<Element> failed_;
};

// The result is what `compute` gives for each matrix, in about `work` operations for each element of both.
bool define_matrices(Unrolling& given, std::int64_t work, void (*refuse)(std::int64_t, std::int64_t),
                     FunctionRef<Matrix(OneMatrix&)> compute) {
  const Extents shape = given.shape(0);
  const std::int64_t elements = count_of(shape) + count_of(given.result_shape());
  if (!given.affords(elements) || !given.affords(elements * work)) return false;
  ElementList results;
  if (count_of(given.result_shape()) > 0)
    for_each_index(part_of(shape, 0, shape.size() - 2), [&](const Extents& place) {
      OneMatrix one(given, place, refuse);
      for (const ElementList& row : compute(one))
        for (const Element element : row)
          results.push_back(given.cast(one.unless_failed(element), given.result_dtype()));
    });
  given.set_result(std::move(results));
  return true;
}

}  // namespace

bool Solve::unroll(Unrolling& given) const {
  const std::int64_t size = given.shape(0).back();
  return define_matrices(given, part == Part::whole ? 4 * size : size, refusal_of(*this), [&](OneMatrix& work) {
    Matrix a = work.operand(0), b = work.operand(1);
    if (part == Part::whole) work.refuse_if(work.eliminate(a, b));
    work.substitute_into(b, a, part == Part::lower);
    return b;
  });
}

bool LogAbsDet::unroll(Unrolling& given) {
  return define_matrices(given, 4 * given.shape(0).back(), nullptr,
                         [](OneMatrix& work) { return Matrix{{work.log_abs_det(work.operand(0))}}; });
}

bool Cholesky::unroll(Unrolling& given) const {
  return define_matrices(given, given.shape(0).back(), refusal_of(*this),
                         [](OneMatrix& work) { return work.cholesky(work.symmetric_part(work.operand(0))); });
}

bool CholeskyDerivative::unroll(Unrolling& given) const {
  return define_matrices(given, given.shape(0).back(), nullptr, [&](OneMatrix& work) {
    const Matrix factor = work.operand(0), x = work.operand(1);
    return adjoint ? work.cholesky_adjoint(factor, x) : work.cholesky_tangent(factor, work.symmetric_part(x));
  });
}

}  // namespace tenon
