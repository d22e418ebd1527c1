// The SVD of a bidiagonal matrix, by Gu and Eisenstat's divide and conquer.
//
// Each problem has one more column than rows, so it has one right vector to spare, which it takes to zero. Taking out
// the middle row leaves two such problems. In the bases of their vectors, and with their spare ones turned so that one
// is the whole's, what remains is diagonal but for that row:
//
//     s0                 The other spare vector, in the middle column, has the value 0.
//        s1
//     z0 z1 z2 z3        So M'M = diag(s^2) + z z', and its eigenvalues x are the roots of a secular equation.
//              s3        For each, v[i] = z[i] / (s[i]^2 - x), and u = M v is s[i] v[i], with -1 in the middle.
//
// As in tridiagonal.cpp, a value whose z is negligible, or can be rotated into a close neighbour's, deflates. A merge
// needs only the ends of the right vectors, so values alone take time in proportion to the size squared.
#include <numeric>

#include "backends/cpu/linalg/orthogonal/factorisations.hpp"
#include "backends/cpu/linalg/secular.hpp"

namespace tenon::cpu::linalg {
namespace {

struct Problem {
  double* values;  // The diagonal, until it is solved.
  const double* above;
  std::int64_t size;
  // One vector in each row. Without `left`, `right` holds only the first entry and the last.
  Matrix<double> left, right;

  bool has_vectors() const { return left.data != nullptr; }
  std::int64_t width() const { return has_vectors() ? size + 1 : 2; }
  Problem part(std::int64_t first, std::int64_t count) const {
    return {values + first, above + first, count, has_vectors() ? left.from(first, first) : left,
            right.from(first, has_vectors() ? first : 0)};
  }
};

// Joins the solutions of the parts before and after the middle row.
class Merge : Problem {
 public:
  Merge(const Blocks<double>& blocks, const Problem& problem, std::int64_t middle, Arena arena)
      : Problem(problem),
        blocks_(blocks),
        middle_(middle),
        split_(has_vectors() ? middle + 1 : 1),
        old_(arena.vectors(size, width())),
        mixing_(arena.vectors(size, size)),
        z_(arena.list(size + 1)),
        scaled_(arena.list(size)),
        poles_(arena.list(size)),
        weights_(arena.list(size)),
        roots_(arena.list<SecularEquation::Root>(size)),
        order_(arena.list<std::int64_t>(size)),
        kept_(arena.list<std::int64_t>(size)),
        spans_(arena.list<Span>(size)) {}

  static std::int64_t scratch_elements(std::int64_t size) { return Arena::room(2 * size + 9, size + 1); }

  void join() {
    double greatest = std::abs(above[middle_]);
    for (std::int64_t i = 0; i < size; ++i) greatest = std::max(greatest, std::abs(values[i]));
    take_middle_row();
    // The least that is added keeps this from underflowing.
    const double tolerance = 2 * std::numeric_limits<double>::epsilon() * greatest + 1e-280;
    deflate(tolerance);
    if (has_vectors()) left(middle_, middle_) = count_ == 1 && z_[middle_] < 0 ? -1 : 1;
    if (count_ == 1) return void(values[middle_] = std::abs(z_[middle_]));

    if (std::abs(z_[middle_]) < tolerance) z_[middle_] = tolerance;
    const double scale = std::ldexp(1.0, std::ilogb(greatest));
    find_roots(scale);
    sort_by_span();
    mix(right, width(), false);
    if (has_vectors()) mix(left, size, true);
    for (std::int64_t i = 0; i < size; ++i)
      values[i] = i < count_ ? std::sqrt(roots_[i].origin + roots_[i].offset) * scale : scaled_[i];
  }

 private:
  // The columns in which an old vector is not zero. One that has deflated takes no part.
  enum class Span : std::int64_t { before, both, after, deflated };

  void take_middle_row() {
    for (std::int64_t i = 0; i <= size; ++i) {
      const bool is_before = i <= middle_;
      double& end = right(i, has_vectors() ? (is_before ? middle_ : middle_ + 1) : (is_before ? 1 : 0));
      z_[i] = end * (is_before ? values[middle_] : above[middle_]);
      if (!has_vectors()) end = 0;
      if (i < size) spans_[i] = i == middle_ ? Span::both : is_before ? Span::before : Span::after;
    }
    values[middle_] = 0;
    if (z_[size] != 0) rotate_into(middle_, size, false);
  }

  // Turns two vectors so that i has all the weight of j.
  void rotate_into(std::int64_t i, std::int64_t j, bool turns_left) {
    const double length = std::hypot(z_[i], z_[j]), c = z_[i] / length, s = z_[j] / length;
    eigen_.rotate(&right(j, 0), &right(i, 0), width(), c, s);
    if (turns_left) eigen_.rotate(&left(j, 0), &left(i, 0), size, c, s);
    z_[i] = length;
  }

  // The middle is always kept, and comes first.
  void deflate(double tolerance) {
    std::iota(order_, order_ + size, 0);
    std::sort(order_, order_ + size, [&](auto i, auto j) { return std::pair(values[i], i) < std::pair(values[j], j); });
    kept_[count_++] = middle_;
    for (std::int64_t place = 0; place < size; ++place) {
      const std::int64_t i = order_[place], last = kept_[count_ - 1];
      if (i == middle_) continue;
      if (std::abs(z_[i]) <= tolerance) {
        spans_[i] = Span::deflated;
      } else if (values[i] - values[last] > tolerance) {
        kept_[count_++] = i;
      } else if (last == middle_) {
        rotate_into(middle_, i, false);
        values[i] = 0;
        spans_[i] = Span::deflated;
      } else {
        rotate_into(i, last, has_vectors());
        if (spans_[i] != spans_[last]) spans_[i] = Span::both;
        spans_[last] = Span::deflated;
        kept_[count_ - 1] = i;
      }
    }
  }

  // The kept values and their z are divided by the scale, and z is replaced. Each pole is a rounded square, which moves
  // its value by less than a unit in the last place, so the differences of poles need no further care.
  void find_roots(double scale) {
    double rho = 0;
    for (std::int64_t i = 0; i < count_; ++i) {
      const double value = values[kept_[i]] /= scale, z = z_[kept_[i]] / scale;
      poles_[i] = value * value;
      rho += weights_[i] = z * z;
    }
    blocks_.routines.divide(weights_, count_, rho);
    SecularEquation{eigen_, poles_, weights_, count_, rho}.solve(blocks_.workers, roots_, weights_);
    for (std::int64_t i = 0; i < count_; ++i) z_[kept_[i]] = std::copysign(std::sqrt(weights_[i]), z_[kept_[i]]);
  }

  // So that the product for each half of the columns can skip the old vectors that are zero there.
  void sort_by_span() {
    std::int64_t* next = order_;
    for (const Span span : {Span::before, Span::both, Span::after, Span::deflated})
      for (std::int64_t i = 0; i < size; ++i)
        if (spans_[i] == span) *next++ = i;
    for (std::int64_t i = 0; i < size; ++i) {
      scaled_[i] = values[order_[i]];
      poles_[i] = scaled_[i] * scaled_[i];
      weights_[i] = z_[order_[i]];
    }
  }

  // Updates only subtract, so the new vectors are negated, on both sides alike.
  void mix(const Matrix<double>& vectors, std::int64_t length, bool is_left) {
    parallel_ranges(blocks_.workers, size, length, [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t i = first; i < last; ++i) std::copy_n(&vectors(order_[i], 0), length, &old_(i, 0));
    });
    const std::int64_t place_of_middle = std::find(order_, order_ + size, middle_) - order_;
    parallel_ranges(blocks_.workers, size, 2 * size, [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t i = first; i < last; ++i) {
        if (i < count_) {
          std::fill_n(&vectors(i, 0), length, 0.0);
          write_mixing_row(i, is_left, place_of_middle);
        } else {
          std::copy_n(&old_(i, 0), length, &vectors(i, 0));
        }
      }
    });
    const std::int64_t only_before = std::count(spans_, spans_ + size, Span::before),
                       only_after = std::count(spans_, spans_ + size, Span::after);
    const Matrix<const double> mixing = readable(mixing_), old = readable(old_);
    blocks_.subtract({vectors, mixing, old, count_, split_, count_ - only_after});
    blocks_.subtract({vectors.from(0, split_), mixing.from(0, only_before), old.from(only_before, split_), count_,
                      length - split_, count_ - only_before});
  }

  void write_mixing_row(std::int64_t i, bool is_left, std::int64_t place_of_middle) {
    const SecularEquation::Root root = roots_[i];
    double* const row = &mixing_(i, 0);
    for (std::int64_t j = 0; j < count_; ++j) row[j] = weights_[j] / root.distance_of(poles_[j]);
    if (is_left) {
      for (std::int64_t j = 0; j < count_; ++j) row[j] *= scaled_[j];
      row[place_of_middle] = -1;
    }
    routines_.scale(row, count_, 1 / std::sqrt(routines_.dot(row, row, count_)));
  }

  const Blocks<double>& blocks_;
  const EigenRoutines& eigen_ = all_routines().eigen;
  const OrthogonalRoutines& routines_ = orthogonal_routines();
  std::int64_t middle_, split_, count_ = 0;  // The columns of the second part start at `split_`. So many are kept.
  Vectors old_, mixing_;
  double *z_, *scaled_, *poles_, *weights_;
  SecularEquation::Root* roots_;
  std::int64_t *order_, *kept_;
  Span* spans_;
};

void divide_and_conquer(const Blocks<double>& blocks, const Problem& problem, Arena arena) {
  if (problem.size == 0) return void(std::fill_n(problem.right.data, problem.width(), 1.0));
  const std::int64_t middle = problem.size / 2;
  divide_and_conquer(blocks, problem.part(0, middle), arena);
  divide_and_conquer(blocks, problem.part(middle + 1, problem.size - middle - 1), arena);
  Merge(blocks, problem, middle, arena).join();
}

}  // namespace

// The last column is zero, so its own axis stays the spare vector, and no other has a part along it.
void bidiagonal_svd(const Blocks<double>& blocks, double* diagonal, const double* above, std::int64_t size,
                    const SingularVectors* vectors, Arena arena) {
  if (vectors != nullptr)
    return divide_and_conquer(blocks, {diagonal, above, size, vectors->left, vectors->right}, arena);
  const Vectors ends = arena.vectors(size + 1, 2);
  divide_and_conquer(blocks, {diagonal, above, size, {}, ends}, arena);
}

std::int64_t bidiagonal_scratch_elements(std::int64_t size) {
  return Arena::room(size + 1, 2) + Merge::scratch_elements(size);
}

}  // namespace tenon::cpu::linalg
