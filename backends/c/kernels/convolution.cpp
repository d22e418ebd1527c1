// Convolutions as matrix products, for one image, one group and one block of the response's positions at a time.
//
// `patches` has a row for each tap of a filter and a column for each of those positions. With it
//
//     response = filter patches        filter += response patches'        patches = filter' response
//
// The first two copy the patches from the image, and the last adds them to it. Padding is a border of zeros around a
// copy of the image, so that no loop has a test in it.
#include "ops/primitives/convolution.hpp"

#include "backends/c/kernels/kernels.hpp"
#include "core/strides.hpp"

namespace tenon::c99 {
namespace {

// Enough columns for a few tiles, since the patches take this many times the memory of one filter.
constexpr std::int64_t positions_in_a_block = 64;

class ConvolutionWriter {
 public:
  explicit ConvolutionWriter(KernelWriter& kernel)
      : kernel_(kernel),
        op_(kernel.op<Convolve>()),
        arrays_(op_.all_three(kernel.in, kernel.out[0])),
        image_(arrays_[0]),
        filter_(arrays_[1]),
        response_(arrays_[2]) {}

  void write() {
    const bool is_empty = std::ranges::any_of(arrays_, [](const Strided& array) { return array.count() == 0; });
    if (is_empty || op_.result != ConvResult::response) clear(kernel_, "out0", kernel_.dtype, kernel_.out[0].count());
    if (is_empty) return;
    kernel_.loop("n", image_.shape[0], [&](const std::string& n) {
      kernel_.loop("group", extent_of(op_.groups), [&](const std::string& group) { write_group(n, group); });
    });
  }

 private:
  std::int64_t channels() const { return filter_.shape[1]; }
  std::int64_t filters() const { return filter_.shape[0] / extent_of(op_.groups); }

  void write_group(const std::string& n, const std::string& group) {
    const Extents &padding = op_.sliding.padding, plane = part_of(image_.shape, 2);
    const std::string first_filter = offset_of({group}, {filters()});
    filters_ = filter_.part({first_filter});
    responses_ = response_.part({n, first_filter});
    const Strided planes{image_.part({n, offset_of({group}, {channels()})}), kernel_.dtype,
                         joined(Extents{channels()}, plane), part_of(image_.strides, 1)};
    if (padding == Extents{0, 0}) return write_blocks(planes);

    const Extents shape{channels(), plane[0] + 2 * padding[0], plane[1] + 2 * padding[1]};
    const Strided padded{kernel_.add_scratch("padded", kernel_.dtype, count_of(shape)), kernel_.dtype, shape,
                         dense_strides(shape)};
    const Strided inside{padded.part({"0", std::to_string(padding[0]), std::to_string(padding[1])}), kernel_.dtype,
                         planes.shape, padded.strides};
    clear(kernel_, padded.name, kernel_.dtype, padded.count());
    if (op_.result != ConvResult::image) copy_into(kernel_, inside, planes);
    write_blocks(padded);
    if (op_.result == ConvResult::image) copy_into(kernel_, planes, inside);
  }

  // A block is some whole rows, or a part of one.
  void write_blocks(const Strided& planes) {
    const std::int64_t height = response_.shape[2], width = response_.shape[3];
    if (part_of(filter_.shape, 2) == Extents{1, 1} && op_.sliding.stride == Extents{1, 1})
      return multiply(kernel_, product_with({planes.name, planes.strides[0], 1}, height * width, responses_));
    const std::int64_t most_rows = std::max<std::int64_t>(positions_in_a_block / width, 1);
    const std::int64_t most_columns = width < 2 * positions_in_a_block ? width : positions_in_a_block;
    kernel_.blocks("row", height, most_rows, [&](const std::string& row, std::int64_t rows) {
      kernel_.blocks("column", width, most_columns, [&](const std::string& column, std::int64_t columns) {
        const Extents shape = joined(part_of(filter_.shape, 1), {rows, columns});
        const Strided patches{kernel_.add_scratch("patches", kernel_.dtype, count_of(shape)), kernel_.dtype, shape,
                              dense_strides(shape)};
        const Strided windows = windows_in(planes, shape, row, column);
        if (op_.result != ConvResult::image) copy_into(kernel_, patches, windows);
        multiply(kernel_, product_with({patches.name, rows * columns, 1}, rows * columns,
                                       moved(responses_, offset_of({row, column}, {width, 1}))));
        if (op_.result == ConvResult::image) add_into(kernel_, windows, patches);
      });
    });
  }

  // The patches of a block, as a view of the image.
  Strided windows_in(const Strided& planes, const Extents& shape, const std::string& row,
                     const std::string& column) const {
    const Extents &stride = op_.sliding.stride, &dilation = op_.sliding.dilation;
    const std::int64_t line = planes.strides[1];
    return {moved(planes.name, offset_of({row, column}, {stride[0] * line, stride[1]})),
            kernel_.dtype,
            shape,
            {planes.strides[0], dilation[0] * line, dilation[1], stride[0] * line, stride[1]}};
  }

  Product product_with(const Product::Matrix& patches, std::int64_t positions, const std::string& responses) const {
    const std::int64_t taps = filter_.strides[0];
    const Product::Matrix filter{filters_, taps, 1}, response{responses, response_.strides[1], 1};
    switch (op_.result) {
      case ConvResult::image: return {taps, positions, filters(), {filters_, 1, taps}, response, patches, false};
      case ConvResult::filter:
        return {filters(), taps, positions, response, {patches.first, 1, patches.row}, filter, true};
      case ConvResult::response: break;
    }
    return {filters(), positions, taps, filter, patches, response, false};
  }

  KernelWriter& kernel_;
  const Convolve& op_;
  const std::vector<Strided> arrays_;
  const Strided &image_, &filter_, &response_;
  std::string filters_, responses_;  // Pointers to the first of each, in the present group.
};

}  // namespace

void write_convolution(KernelWriter& kernel) { ConvolutionWriter(kernel).write(); }

void write_window_argmax(KernelWriter& kernel) {
  const WindowArgmax& op = kernel.op<WindowArgmax>();
  const std::size_t leading = kernel.in[0].shape.size() - 2;
  const Extents plane = part_of(kernel.in[0].shape, leading), places = part_of(kernel.out[0].shape, leading);
  const Extents counts = joined(Extents{count_of(part_of(kernel.in[0].shape, 0, leading))}, places);
  const Sliding& sliding = op.sliding;
  kernel.loops("i", counts, [&](const Texts& index) {
    kernel.write(R"(
        const $T *const x = $plane;
        ptrdiff_t chosen = -1;
        $T best = 0;
        for (ptrdiff_t u = 0; u < $taps_down; ++u) {
          for (ptrdiff_t v = 0; v < $taps_across; ++v) {
            const ptrdiff_t row = $row, column = $column;
            if (row < 0 || row >= $height || column < 0 || column >= $width) continue;
            const $T next = x[row * $width + column];
            const bool wins = (chosen < 0) | $is_greater;
            chosen = wins ? row * $width + column : chosen;
            best = wins ? next : best;
          }
        }
        out0[$place] = chosen;)",
                 {{"plane", moved("in0", offset_of({index[0]}, {count_of(plane)}))},
                  {"taps_down", op.taps[0]},
                  {"taps_across", op.taps[1]},
                  {"height", plane[0]},
                  {"width", plane[1]},
                  {"row", offset_of({index[1], "u"}, {sliding.stride[0], 1}, -sliding.padding[0])},
                  {"column", offset_of({index[2], "v"}, {sliding.stride[1], 1}, -sliding.padding[1])},
                  {"is_greater", is_float(kernel.dtype) ? "((best == best) & !(next <= best))" : "(next > best)"},
                  {"place", offset_of(index, dense_strides(counts))}});
  });
}

}  // namespace tenon::c99
