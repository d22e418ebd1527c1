// The eigensystem of a symmetric tridiagonal matrix, by Cuppen's divide and conquer.
//
// Taking out the entry that joins its halves leaves two smaller matrices, and a term of rank one. In the basis of their
// eigenvectors the whole is  D + rho z z', with D diagonal, and its eigenvalues are the roots of
//
//     1 / rho + sum of z[i]^2 / (d[i] - x)
//
// of which one lies after each pole d[i]. The eigenvector for x has the entries z[i] / (d[i] - x), so most of the work
// is one product, with the vectors of the halves. Two things keep the result orthogonal. A pole whose weight is
// negligible, or can be rotated into a close neighbour's, is an eigenvalue already and is left out: it deflates. And,
// as Gu and Eisenstat showed, z is replaced by the vector for which the computed roots are exact.
#include <cmath>
#include <numeric>

#include "backends/cpu/linalg/factorisations.hpp"
#include "backends/cpu/linalg/secular.hpp"
#include "backends/cpu/linalg/tuning.hpp"

namespace tenon::cpu::linalg {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();
// Beside entries near 1. Ignoring what is smaller keeps squares and their inverses in range.
constexpr double negligible = 1e-60;

double length_of(double x, double y) {
  const double squared = x * x + y * y;
  return squared > 1e-280 ? std::sqrt(squared) : std::hypot(x, y);
}

// One step of the QL method on rows `first` to `last`, with Wilkinson's shift: a rotation at the bottom makes a bulge,
// and the others chase it up and out.
void chase_bulge(const EigenRoutines& routines, double* d, double* e, std::int64_t first, std::int64_t last,
                 const Matrix<double>& z, std::int64_t size) {
  const double ratio = (d[first + 1] - d[first]) / (2 * e[first]);
  const double shift = d[first] - e[first] / (ratio + std::copysign(length_of(ratio, 1), ratio));
  double kept = d[last] - shift, bulge = e[last - 1];
  for (std::int64_t i = last - 1; i >= first; --i) {
    const double length = length_of(kept, bulge);
    const double c = length > 0 ? kept / length : 1, s = length > 0 ? bulge / length : 0;
    if (i + 1 < last) e[i + 1] = length;
    const double slant = s * (d[i] - d[i + 1]) + 2 * c * e[i];
    d[i] -= s * slant;
    d[i + 1] += s * slant;
    kept = e[i] = c * slant - e[i];
    if (i > first) bulge = s * e[i - 1], e[i - 1] *= c;
    routines.rotate(&z(i, 0), &z(i + 1, 0), size, c, s);
  }
}

bool iterate_ql(const EigenRoutines& routines, double* d, double* e, std::int64_t size, const Matrix<double>& z) {
  // The small values of a graded matrix keep their digits only if the chase starts from the large end.
  const bool is_reversed = std::abs(d[0]) > std::abs(d[size - 1]);
  if (is_reversed) std::reverse(d, d + size), std::reverse(e, e + size - 1);
  for (std::int64_t i = 0; i < size; ++i) z(i, is_reversed ? size - 1 - i : i) = 1;
  const auto joins = [&](std::int64_t i) {
    return std::abs(e[i]) > epsilon / 2 * (std::abs(d[i]) + std::abs(d[i + 1])) + negligible;
  };
  std::int64_t steps_left = 30 * size;
  for (std::int64_t first = 0; first < size;) {
    std::int64_t last = first;
    while (last + 1 < size && joins(last)) ++last;
    if (last + 1 < size) e[last] = 0;
    if (last == first) {
      ++first;
    } else {
      if (--steps_left < 0) return false;
      chase_bulge(routines, d, e, first, last, z, size);
    }
  }
  return true;
}

// Joins the eigensystems of two halves, which lie on the diagonal of `vectors`, with zeros beside them.
class Merge {
 public:
  Merge(const Blocks<double>& blocks, double* values, const Matrix<double>& vectors, std::int64_t size, double* scratch)
      : blocks_(blocks),
        values_(values),
        vectors_(vectors),
        size_(size),
        old_{scratch, padded_row(size)},
        mixing_{&old_(size, 0), old_.row},
        z_(&mixing_(size, 0)),
        poles_(z_ + size),
        weights_(poles_ + size),
        roots_(reinterpret_cast<SecularEquation::Root*>(weights_ + size)),
        order_(reinterpret_cast<std::int64_t*>(roots_ + size)),
        kept_(order_ + size),
        spans_(reinterpret_cast<Span*>(kept_ + size)) {}

  static std::int64_t scratch_elements(std::int64_t size) { return size * (2 * padded_row(size) + 8); }

  void join(std::int64_t top, double joining) {
    for (std::int64_t i = 0; i < size_; ++i) {
      z_[i] =
          i < top ? vectors_(i, top - 1) * std::sqrt(0.5) : vectors_(i, top) * std::copysign(std::sqrt(0.5), joining);
      spans_[i] = i < top ? Span::left : Span::right;
    }
    const double rho = 2 * std::abs(joining);
    deflate(rho);
    if (count_ == 0) return;
    find_roots(rho);
    mix(top);
  }

 private:
  // The columns in which an old vector is not zero. One that has deflated takes no part.
  enum class Span : std::uint8_t { left, both, right, deflated };

  void deflate(double rho) {
    std::iota(order_, order_ + size_, 0);
    std::sort(order_, order_ + size_,
              [&](auto i, auto j) { return std::pair(values_[i], i) < std::pair(values_[j], j); });
    const double tolerance =
        2 * epsilon * std::max({-values_[order_[0]], values_[order_[size_ - 1]], rho}) + negligible;
    for (std::int64_t place = 0; place < size_; ++place) {
      const std::int64_t i = order_[place];
      if (rho * std::abs(z_[i]) <= tolerance) {
        spans_[i] = Span::deflated;
        continue;
      }
      if (count_ > 0 && absorbs(i, kept_[count_ - 1], tolerance)) --count_;
      kept_[count_++] = i;
    }
  }

  // Rotates the weight of j into i, if that leaves the two as good as uncoupled.
  bool absorbs(std::int64_t i, std::int64_t j, double tolerance) {
    const double length = length_of(z_[i], z_[j]), c = z_[i] / length, s = z_[j] / length,
                 gap = values_[i] - values_[j];
    if (std::abs(gap * c * s) > tolerance) return false;
    eigen_.rotate(&vectors_(j, 0), &vectors_(i, 0), size_, c, s);
    z_[i] = length;
    values_[j] += gap * s * s;
    values_[i] -= gap * s * s;
    if (spans_[i] != spans_[j]) spans_[i] = Span::both;
    spans_[j] = Span::deflated;
    return true;
  }

  // Also replaces z, up to a common factor.
  void find_roots(double rho) {
    for (std::int64_t i = 0; i < count_; ++i) poles_[i] = values_[kept_[i]], weights_[i] = z_[kept_[i]] * z_[kept_[i]];
    SecularEquation{eigen_, poles_, weights_, count_, rho}.solve(blocks_.workers, roots_, weights_);
    for (std::int64_t i = 0; i < count_; ++i) z_[kept_[i]] = std::copysign(std::sqrt(weights_[i]), z_[kept_[i]]);
  }

  // The old vectors are sorted by span, so that the product for each half of the columns skips those that are zero.
  void mix(std::int64_t top) {
    const auto count_of = [&](Span span) { return std::count(spans_, spans_ + size_, span); };
    const std::int64_t only_left = count_of(Span::left), only_right = count_of(Span::right);
    std::int64_t* next = order_;
    for (const Span span : {Span::left, Span::both, Span::right, Span::deflated})
      for (std::int64_t i = 0; i < size_; ++i)
        if (spans_[i] == span) *next++ = i;
    for (std::int64_t i = 0; i < size_; ++i) poles_[i] = values_[order_[i]], weights_[i] = z_[order_[i]];
    parallel_ranges(blocks_.workers, size_, size_, [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t i = first; i < last; ++i) std::copy_n(&vectors_(order_[i], 0), size_, &old_(i, 0));
    });
    parallel_ranges(blocks_.workers, size_, 2 * size_, [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t i = first; i < last; ++i) start_vector(i);
    });
    const Matrix<const double> mixing = readable(mixing_), old = readable(old_);
    blocks_.subtract({vectors_, mixing, old, count_, top, count_ - only_right});
    blocks_.subtract({vectors_.from(0, top), mixing.from(0, only_left), old.from(only_left, top), count_, size_ - top,
                      count_ - only_left});
  }

  void start_vector(std::int64_t i) {
    if (i >= count_) {
      values_[i] = poles_[i];
      std::copy_n(&old_(i, 0), size_, &vectors_(i, 0));
      return;
    }
    const SecularEquation::Root root = roots_[i];
    values_[i] = root.origin + root.offset;
    std::fill_n(&vectors_(i, 0), size_, 0.0);
    double *const row = &mixing_(i, 0), negated_square = 0;
    for (std::int64_t j = 0; j < count_; ++j) row[j] = weights_[j] / root.distance_of(poles_[j]);
    blocks_.routines.subtract_image({row, 0}, 1, count_, row, &negated_square);
    blocks_.routines.divide(row, count_, std::sqrt(-negated_square));
  }

  const Blocks<double>& blocks_;
  const EigenRoutines& eigen_ = all_routines().eigen;
  double* values_;
  Matrix<double> vectors_;
  std::int64_t size_, count_ = 0;  // Of all the old vectors, and of those that are kept.
  Matrix<double> old_, mixing_;
  double *z_, *poles_, *weights_;
  SecularEquation::Root* roots_;
  std::int64_t *order_, *kept_;
  Span* spans_;
};

bool divide_and_conquer(const Blocks<double>& blocks, double* d, double* e, std::int64_t size,
                        const Matrix<double>& vectors, double* scratch) {
  if (size <= tuning::linalg::ql_size) return iterate_ql(all_routines().eigen, d, e, size, vectors);
  const std::int64_t top = first_half(size);
  const double joining = e[top - 1];
  d[top - 1] -= std::abs(joining);
  d[top] -= std::abs(joining);
  if (!divide_and_conquer(blocks, d, e, top, vectors, scratch) ||
      !divide_and_conquer(blocks, d + top, e + top, size - top, vectors.from(top, top), scratch))
    return false;
  Merge(blocks, d, vectors, size, scratch).join(top, joining);
  return true;
}

}  // namespace

bool tridiagonal_eigh(const Blocks<double>& blocks, double* diagonal, double* beside, std::int64_t size,
                      const Matrix<double>& vectors, double* scratch) {
  blocks.clear(vectors, size, size);
  return divide_and_conquer(blocks, diagonal, beside, size, vectors, scratch);
}

std::int64_t tridiagonal_scratch_elements(std::int64_t size) { return Merge::scratch_elements(size); }

}  // namespace tenon::cpu::linalg
