// Matrix products in plain loops that compilers vectorise.
//
// A tile of the result is a few rows of one or two vectors each, and stays in registers while k runs. It reads single
// elements of a, and rows of b, which must be dense or else are first copied to a panel. The transposed product is the
// same with a and b swapped, and may waste less. Where both run densely along k, a product with few rows or columns
// is cheaper as separate dot products.
#include <bit>

#include "backends/c/kernels/kernels.hpp"
#include "backends/c/scalars.hpp"
#include "ops/primitives/grouped.hpp"

namespace tenon::c99 {
namespace {

// A tile fills 12 of the 16 registers of AVX2, and its sums take 384 bytes of stack where there are no vectors.
constexpr std::int64_t vector_bytes = 64, vectors_in_a_tile = 6, most_vectors_in_a_row = 4;
// A panel then stays in the L1 cache. Adding up such blocks also loses fewer digits than one long sum.
constexpr std::int64_t most_depth = 256;
// Rows of b that are this far apart compete for the same cache lines, which matters if many tiles read them.
constexpr std::int64_t crowding_row_bytes = 1024, many_rows = 32;

using Matrix = Product::Matrix;

Matrix transposed(const Matrix& x) { return {x.first, x.column, x.row}; }
Product transposed(const Product& p) {
  return {p.n, p.m, p.k, transposed(p.b), transposed(p.a), transposed(p.c), p.accumulates};
}
Matrix from(const Matrix& x, const std::string& row, const std::string& column) {
  return {moved(x.first, offset_of({row, column}, {x.row, x.column})), x.row, x.column};
}
std::string element_of(const Matrix& x, const std::string& row, const std::string& column) {
  return x.first + "[" + offset_of({row, column}, {x.row, x.column}) + "]";
}

// Of the fewest equal blocks that are no longer than `most`.
std::int64_t even_block(std::int64_t count, std::int64_t most) { return ceil_div(count, ceil_div(count, most)); }

bool has_dense_rows(const Matrix& x, std::int64_t columns) { return x.column == 1 || columns == 1; }

// ---- Rough counts of instructions ----

// What is left over takes a shorter vector for each power of two in it.
double vectors_in(std::int64_t count, std::int64_t lanes) {
  const std::int64_t vectors = count / lanes + std::popcount(static_cast<std::uint64_t>(count % lanes));
  return static_cast<double>(vectors);
}

double cost_of_tiles(const Product& p, std::int64_t lanes) {
  const auto m = static_cast<double>(p.m), n = static_cast<double>(p.n), k = static_cast<double>(p.k);
  return m * k * vectors_in(p.n, lanes) + (has_dense_rows(p.b, p.n) ? 0 : k * n) +
         (has_dense_rows(p.c, p.n) ? 0 : m * n);
}

double cost_of_dots(const Product& p, std::int64_t lanes) {
  constexpr double to_finish_a_sum = 16;
  if (p.a.column != 1 || p.b.row != 1) return infinity;
  return static_cast<double>(p.m) * static_cast<double>(p.n) * (2 * vectors_in(p.k, lanes) + to_finish_a_sum);
}

// ---- The methods ----

// A function of its own, on the pointers a, b and c.
Callee function_for(Writer& caller, const std::string& stem, Product p, void (*write)(Writer&, const Product&)) {
  Writer writer(caller.module, caller.dtype);
  p.a.first = writer.add_array("a", writer.dtype, false);
  p.b.first = writer.add_array("b", writer.dtype, false);
  p.c.first = writer.add_array("c", writer.dtype, true);
  write(writer, p);
  return writer.finish(stem);
}

void store(Writer& writer, const Product& p, const std::string& i, const std::string& j, const std::string& sum) {
  const std::string place = element_of(p.c, i, j);
  writer.write(
      "$place = $value;",
      {{"place", place}, {"value", p.accumulates ? applied(writer.module, Fn::add, writer.dtype, {place, sum}) : sum}});
}

// GCC vectorises this only if the loop over j is innermost, so the rows are written out.
void write_tile(Writer& writer, const Product& p) {
  const auto add_to_rows = [&](const std::string& k, std::int64_t first, std::int64_t end) {
    writer.loop("j", p.n, [&](const std::string& j) {
      for (std::int64_t i = first; i < end; ++i)
        writer.write("sums[$i][$j] = $multiply_add($a, $b, sums[$i][$j]);",
                     {{"i", i},
                      {"j", j},
                      {"multiply_add", multiply_add(writer.module, writer.dtype)},
                      {"a", element_of(p.a, std::to_string(i), k)},
                      {"b", element_of(p.b, k, j)}});
    });
  };
  // In one loop, the many rows of a narrow tile would each hold a register for its element of a, which spills the sums.
  const bool rows_go_apart = p.n > 1 && p.n * size_of(writer.dtype) <= vector_bytes;
  writer.write("$T sums[$m][$n] = {{0}};", {{"m", p.m}, {"n", p.n}});
  writer.loop("k", p.k, [&](const std::string& k) {
    if (!rows_go_apart) return add_to_rows(k, 0, p.m);
    for (std::int64_t i = 0; i < p.m; ++i) {
      // So GCC unrolls the loop only once it is vectorised. Unrolled before that, it would stay scalar.
      writer.write("$hint(GCC unroll $most)", {{"hint", writer.module.macro("HINT")}, {"most", p.n / 2}});
      add_to_rows(k, i, i + 1);
    }
  });
  writer.loop("i", p.m, [&](const std::string& i) {
    writer.loop("j", p.n, [&](const std::string& j) { store(writer, p, i, j, "sums[" + i + "][" + j + "]"); });
  });
}

Matrix packed(Writer& writer, const Matrix& b, std::int64_t depth, std::int64_t width) {
  const std::string panel = writer.add_scratch("panel", writer.dtype, depth * width);
  copy_into(writer, {panel, writer.dtype, {depth, width}, {width, 1}},
            {b.first, writer.dtype, {depth, width}, {b.row, b.column}});
  return {panel, width, 1};
}

void write_tiles(Writer& writer, const Product& p) {
  const std::int64_t size = size_of(writer.dtype), rows = even_block(p.m, vectors_in_a_tile);
  const std::int64_t columns = std::min(vectors_in_a_tile / rows, most_vectors_in_a_row) * vector_bytes / size;
  const bool packs = !has_dense_rows(p.b, p.n) || (p.m >= many_rows && std::abs(p.b.row) * size >= crowding_row_bytes);
  writer.blocks("k", p.k, even_block(p.k, most_depth), [&](const std::string& k, std::int64_t depth) {
    writer.blocks("j", p.n, columns, [&](const std::string& j, std::int64_t width) {
      const Matrix b = packs ? packed(writer, from(p.b, k, j), depth, width) : from(p.b, k, j);
      writer.blocks("i", p.m, rows, [&](const std::string& i, std::int64_t height) {
        const Product tile{height, width, depth, from(p.a, i, k), b, from(p.c, i, j), p.accumulates};
        writer.call_on(function_for(writer, "tile", tile, write_tile), {tile.a.first, b.first, tile.c.first});
      });
    });
  });
}

void write_dots(Writer& writer, const Product& p) {
  writer.loops("i", {p.m, p.n}, [&](const Texts& index) {
    fold_line(writer, "sum", Combine::sum, p.k, [&](const std::string& k) {
      return applied(writer.module, Fn::multiply, writer.dtype,
                     {element_of(p.a, index[0], k), element_of(p.b, k, index[1])});
    });
    store(writer, p, index[0], index[1], "sum");
  });
}

// Of the last two axes.
Matrix matrix_of(const Strided& stack, const Texts& leading) {
  return {stack.part(leading), stack.strides[leading.size()], stack.strides.back()};
}

}  // namespace

void multiply(Writer& writer, const Product& product) {
  if (product.m == 0 || product.n == 0) return;
  const std::int64_t lanes = vector_bytes / size_of(writer.dtype);
  const double upright = cost_of_tiles(product, lanes), swapped = cost_of_tiles(transposed(product), lanes);
  if (product.k > 0 && cost_of_dots(product, lanes) < std::min(upright, swapped))
    return writer.call_on(function_for(writer, "dots", product, write_dots),
                          {product.a.first, product.b.first, product.c.first});

  Product p = product;
  if (!p.accumulates && (p.k == 0 || p.k > most_depth)) {
    writer.loop("i", p.m, [&](const std::string& i) { clear(writer, from(p.c, i, "0").first, writer.dtype, p.n); });
    p.accumulates = true;
  }
  if (p.k > 0) write_tiles(writer, swapped < upright ? transposed(p) : p);
}

void write_matmul(KernelWriter& kernel) {
  const Extents& shape = kernel.out[0].shape;
  const std::size_t batch_axes = shape.size() - 2;
  kernel.loops("batch", part_of(shape, 0, batch_axes), [&](const Texts& batch) {
    for (std::size_t left = 0; left < kernel.in.size(); left += 2)
      multiply(kernel,
               {shape[batch_axes], shape.back(), kernel.in[left].shape.back(), matrix_of(kernel.in[left], batch),
                matrix_of(kernel.in[left + 1], batch), matrix_of(kernel.out[0], batch), left > 0});
  });
}

void write_grouped_matmul(KernelWriter& kernel) {
  const GroupedMatMul& op = kernel.op<GroupedMatMul>();
  const Strided &x = kernel.in[0], &other = kernel.in[1], &result = kernel.out[0];
  const std::int64_t groups = extent_of(op.groups), m = result.shape[1], n = result.shape[2];
  if (op.scatters || groups == 0) clear(kernel, result.name, result.dtype, result.count());
  if (groups == 0) return;
  kernel.loop("row", x.shape[0], [&](const std::string& row) {
    const std::string group = clamped(kernel.module, kernel.in[2].at({row}), groups);
    const Matrix a = matrix_of(x, {row});
    if (op.scatters)
      return multiply(kernel,
                      {m, n, x.shape[1], transposed(a), matrix_of(other, {row}), matrix_of(result, {group}), true});
    multiply(kernel, {m, n, x.shape[2], a, matrix_of(other, {group}), matrix_of(result, {row}), false});
  });
}

}  // namespace tenon::c99
