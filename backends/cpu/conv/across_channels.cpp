// Convolution with vectors that run across channels, on the matrix product's tiles. It wastes nothing on short rows.
//
// A worker transposes a patch's footprint into pixels, with zeros for the padding. A convolution is then a product of
// the matrix of all windows with the filter. For the pixels  a b c d  and three taps there are two windows:
//
//     a b c  x  filter[tap, output]       Element (window, tap) is pixel window + tap, so tiles read it in place,
//     b c d                               through two tables of offsets.
//
// The sums are transposed back while they are in cache, so the arrays in memory keep their layout. The filter's
// gradient is the transposed windows times the response. The image's is either a response too (see `ConvPass`), or is
// spread: for each tap, the response times that tap's weights is added to the pixels that it meets.
//
// Winograd's method (winograd.hpp) takes the place of the product. It subtracts terms, which would turn an infinity
// into NaN, so whatever it leaves not finite is computed again directly.
#include <utility>

#include "backends/cpu/conv/channel_plan.hpp"
#include "backends/cpu/conv/methods.hpp"
#include "runtime/memory/kept_forms.hpp"

namespace tenon::cpu {
namespace {

namespace tuned = tuning::across_channels;

// Hands out consecutive parts of a worker's scratch, as offsets.
template <class T>
struct ScratchParts {
  std::int64_t size = 0;

  std::int64_t take(std::int64_t count) { return std::exchange(size, size + round_up(count, cache_line<T>)); }
};

// The tables and the scratch that every sweep needs.
template <class T>
struct Sweeping : ChannelPlan<T> {
  explicit Sweeping(const ChannelPlan<T>& p)
      : ChannelPlan<T>(p),
        all_cycles(p.cycles()),
        transposing(transposes<T>()),
        transforms(winograd_transforms<T>()),
        in_mover(p.in, p.pass.groups * p.pass.inputs, p.pass.height.image, p.pass.width.image),
        out_mover(p.out, p.pass.groups * p.pass.outputs, p.pass.height.response, p.pass.width.response),
        in_pixels(parts.take(p.in.size())),
        out_pixels(parts.take(p.out.size())),
        input_offsets(multiples(p.inputs.step, 1)) {
    const bool spreads = p.sweep == Sweep::spread;
    const WindowAxis &y = spreads ? p.given.height : p.pass.height, &x = spreads ? p.given.width : p.pass.width;
    const PixelLayout &footprint = spreads ? p.out : p.in, &dense = spreads ? p.in : p.out;
    windows = footprint.offsets(p.window_rows, y.stride, p.window_columns, x.stride);
    positions = multiples(std::ssize(windows), dense.pitch);
    taps = all_sums(multiples(y.taps, y.dilation * footprint.row), multiples(x.taps, x.dilation * footprint.pitch));
    if (!spreads) taps = all_sums(input_offsets, taps);
    if (!p.winograd) return;
    in_tiles = p.in.offsets(p.window_rows / 2, 2, p.window_columns / 2, 2);
    out_tiles = p.out.offsets(p.window_rows / 2, 2, p.window_columns / 2, 2);
    tile_step = even_step(std::ssize(in_tiles),
                          p.sweep == Sweep::correlate ? tuned::tiles_summed_at_once : tuned::tiles_at_once, 6);
    in_rows = multiples(tile_step, p.in.pitch);
    in_point = uncrowded(p.tiles, tile_step * p.in.pitch), out_point = uncrowded(p.tiles, tile_step * p.out.pitch);
    in_points = parts.take(winograd_points * in_point), out_points = parts.take(winograd_points * out_point);
  }

  struct Block {
    std::int64_t group;
    Interval outputs, inputs;
  };

  Block block(std::int64_t index) const {
    const std::int64_t outer = index / this->inputs.count;
    return {outer / this->outputs.count, this->outputs[outer % this->outputs.count],
            this->inputs[index % this->inputs.count]};
  }
  Interval in_channels(const Block& b) const {
    return {b.group * this->pass.inputs + b.inputs.first, b.group * this->pass.inputs + b.inputs.end};
  }
  Interval out_channels(const Block& b) const {
    return {b.group * this->pass.outputs + b.outputs.first, b.group * this->pass.outputs + b.outputs.end};
  }
  std::int64_t in_filter(const Block& b) const {
    const ConvPass& pass = this->pass;
    return b.group * pass.filter_group() + b.outputs.first * pass.filter_output() +
           b.inputs.first * pass.filter_input();
  }

  WinogradSquares in_squares(std::int64_t first, std::int64_t count, const Block& b) const {
    return {count, b.inputs.size(), in_tiles.data() + first, this->in.row, this->in.pitch, in_point, this->in.pitch};
  }
  WinogradSquares out_squares(std::int64_t first, std::int64_t count, const Block& b) const {
    return {count,           b.outputs.size(), out_tiles.data() + first, this->out.row,
            this->out.pitch, out_point,        this->out.pitch};
  }

  // Cuts a deep product into steps that keep it in cache and its sums accurate.
  void multiply(TileProduct<T> product) const {
    const std::int64_t depth = product.depth, step = even_step(depth, 2 * this->tiles.max_depth);
    const std::span<const T> ahead = product.ahead;
    for (std::int64_t left = depth; left > 0; left -= step) {
      product.depth = std::min(step, left);
      product.ahead = share_of(ahead, depth - left, product.depth, depth);
      this->tiles.multiply(product);
      if (left > step) product.a.columns += step, product.b.data += step * product.b.row, product.accumulate = true;
    }
  }

  double all_cycles;
  Transposes<T> transposing;
  WinogradTransforms<T> transforms;
  PixelMover<T> in_mover, out_mover;
  ScratchParts<T> parts;
  std::int64_t in_pixels, out_pixels;
  // Offsets among the pixels: of each input; of each window in the footprint, and of its position in the response; and
  // of each tap, which unless it is spread has one for each input.
  Extents input_offsets, windows, positions, taps;
  // Winograd's method transforms `tile_step` tiles at a time, to [point, tile, channel].
  Extents in_tiles, out_tiles, in_rows;
  std::int64_t tile_step = 0, in_point = 0, out_point = 0, in_points = 0, out_points = 0;
};

// Computes a response, or the image's gradient.
//
// A block of the filter is first packed as [panel of outputs, input, tap, output]. Winograd's method transforms that to
// [point, panel, input, output], after a line whose first element says whether it did.
template <class T>
class Weighing : Sweeping<T> {
  using Block = typename Sweeping<T>::Block;

 public:
  Weighing(const ChannelPlan<T>& p, GemmEpilogue epilogue)
      : Sweeping<T>(p),
        epilogue_(std::move(epilogue)),
        width_(p.tiles.panel_width(p.outputs.step)),
        // Spreading reads one tap of each input, and an even distance between those would crowd the cache.
        packed_input_((p.pass.taps() | (p.sweep == Sweep::spread ? 1 : 0)) * width_),
        packed_panel_(p.inputs.step * packed_input_),
        packed_size_(ceil_div(p.outputs.step, width_) * packed_panel_),
        point_(uncrowded(p.tiles, round_up(p.outputs.step, width_) * p.inputs.step)),
        prepared_size_(round_up(p.winograd ? cache_line<T> + winograd_points * point_ : packed_size_, cache_line<T>)),
        own_prepared_(this->parts.take(p.prepares_once ? 0 : prepared_size_)),
        own_packed_(this->parts.take(p.winograd ? packed_size_ : 0)),
        packed_inputs_(multiples(p.inputs.step, packed_input_)),
        packed_taps_(multiples(p.pass.taps() * (p.pass.reversed ? 1 : p.inputs.step), width_)) {
    if (p.pass.reversed && p.sweep != Sweep::spread) std::ranges::reverse(packed_taps_);
  }

  Kernel kernel() && {
    const std::int64_t shared = this->prepares_once ? this->blocks() * prepared_size_ : 0;
    const std::int64_t own = bytes_of<T>(this->parts.size) + epilogue_.worker_scratch_bytes;
    return {std::move(*this), bytes_of<T>(shared), own};
  }

  void operator()(const Launch& launch) const {
    const Filter filter = whole_filter(launch);
    const std::int64_t count = this->patches.count();
    const auto compute_items = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t item = first; item < last; ++item)
        compute(launch, filter, this->patches[item % count], item / count * this->inputs.count,
                reinterpret_cast<T*>(scratch));
    };
    share_items(launch, this->pass.groups * this->outputs.count * count, this->all_cycles, compute_items);
  }

 private:
  // All the blocks, prepared. Null if each worker prepares them as it goes.
  struct Filter {
    const T* blocks = nullptr;
    bool comes_from_memory = false;  // So each block is fetched while the one before it is in use.
  };

  Filter whole_filter(const Launch& launch) const {
    const auto prepare_all = [&](std::byte* to) {
      const auto prepare_blocks = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
        for (std::int64_t i = first; i < last; ++i)
          prepare(launch, this->block(i), reinterpret_cast<T*>(to) + i * prepared_size_, reinterpret_cast<T*>(scratch));
      };
      parallel_ranges(launch.workers, this->blocks(), prepared_size_, prepare_blocks);
    };
    const ConvPass& pass = this->pass;
    const KeptForms::Form form{
        KeptForms::Form::Kind::filter,
        {bytes_of<T>(this->tiles.vector_width), pass.groups, pass.inputs, pass.outputs, pass.taps(), pass.reversed,
         static_cast<std::int64_t>(this->sweep), this->winograd, this->inputs.step, this->outputs.step},
        bytes_of<T>(this->blocks() * prepared_size_)};
    if (const std::byte* kept =
            KeptForms::find(launch.workers, launch.operands[pass.filter_operand()], form, prepare_all))
      return {reinterpret_cast<const T*>(kept), true};
    if (!this->prepares_once) return {};
    prepare_all(launch.scratch);
    return {reinterpret_cast<const T*>(launch.scratch)};
  }

  // So many elements from `skipped` into the block on, which may reach into the next.
  std::span<const T> ahead(const Filter& filter, std::int64_t block, std::int64_t skipped, std::int64_t count) const {
    const std::int64_t first = block * prepared_size_ + skipped, end = this->blocks() * prepared_size_;
    if (!filter.comes_from_memory || first >= end) return {};
    return {filter.blocks + first, filter.blocks + std::min(first + count, end)};
  }

  void pack(const Launch& launch, const Block& block, T* packed) const {
    const ConvPass& pass = this->pass;
    const T* const filter = launch.operand<T>(pass.filter_operand()) + this->in_filter(block);
    // The taps of several inputs make one run, unless the filter is reversed.
    const bool outputs_adjoin = pass.filter_output() == 1;
    const std::int64_t joined = pass.reversed && !outputs_adjoin ? 1 : block.inputs.size();
    for (std::int64_t input = 0; input < block.inputs.size(); input += joined) {
      T* to = packed + input * packed_input_;
      for (std::int64_t output = 0; output < block.outputs.size(); output += width_, to += packed_panel_) {
        const T* const from = filter + input * pass.filter_input() + output * pass.filter_output();
        const std::int64_t count = std::min(width_, block.outputs.size() - output);
        if (outputs_adjoin) {
          this->tiles.copy({from, pass.filter_input()}, {to, width_}, joined, count);
        } else {
          this->transposing.to_pixels({count, joined * pass.taps(), pass.filter_output(), packed_taps_.data()}, from,
                                      to);
        }
      }
    }
  }

  // A filter with blank taps, such as a masked one, is left as it is. Transformed, it would let rounding errors in from
  // the pixels that it is meant to ignore.
  void prepare(const Launch& launch, const Block& block, T* prepared, T* scratch) const {
    if (!this->winograd) return pack(launch, block, prepared);
    const T* packed = scratch + own_packed_;
    pack(launch, block, scratch + own_packed_);
    prepared[0] = 1;
    for (std::int64_t output = 0; output < block.outputs.size(); output += width_, packed += packed_panel_) {
      const WinogradSquares squares{block.inputs.size(),
                                    std::min(width_, block.outputs.size() - output),
                                    packed_inputs_.data(),
                                    3 * width_,
                                    width_,
                                    point_,
                                    width_};
      if (this->transforms.has_blank_tap(squares, packed)) {
        prepared[0] = 0;
        std::copy_n(scratch + own_packed_, packed_size_, prepared + cache_line<T>);
        return;
      }
      this->transforms.from_filter(squares, packed, prepared + cache_line<T> + output * this->inputs.step);
    }
  }

  const T* prepared(const Launch& launch, const Filter& whole, std::int64_t block, T* scratch) const {
    if (whole.blocks != nullptr) return whole.blocks + block * prepared_size_;
    prepare(launch, this->block(block), scratch + own_prepared_, scratch);
    return scratch + own_prepared_;
  }

  // Sums over the blocks of inputs from `first` on, for one patch and one block of outputs.
  void compute(const Launch& launch, const Filter& filter, const Patch& patch, std::int64_t first, T* scratch) const {
    const Interval blocks{first, first + this->inputs.count}, channels = this->out_channels(this->block(first));
    std::int64_t top = patch.rows.first, left = patch.columns.first;
    if (this->sweep == Sweep::spread) {
      const Patch windows{patch.images, windows_reaching(this->given.height, patch.rows, this->window_rows),
                          windows_reaching(this->given.width, patch.columns, this->window_columns)};
      top = std::min(top, windows.rows.first * this->given.height.stride - this->given.height.padding);
      left = std::min(left, windows.columns.first * this->given.width.stride - this->given.width.padding);
      spread(launch, filter, windows, patch.rows, top, left, blocks, scratch);
    } else if (!respond(launch, filter, patch, blocks, false, scratch)) {
      respond(launch, filter, patch, blocks, true, scratch);
    }
    this->out_mover.store(scratch + this->out_pixels, top, left, patch, channels, launch.operand<T>(2));
    for (std::int64_t image = patch.images.first; image < patch.images.end && epilogue_.run; ++image)
      finish(epilogue_, launch, image, channels, patch.rows, patch.columns, this->pass.width.response,
             reinterpret_cast<std::byte*>(scratch + this->parts.size));
  }

  // False if Winograd's method gave up. The second attempt does without it.
  bool respond(const Launch& launch, const Filter& whole, const Patch& patch, Interval blocks, bool is_second_attempt,
               T* scratch) const {
    for (std::int64_t i = blocks.first; i < blocks.end; ++i) {
      const Block block = this->block(i);
      const T* filter = is_second_attempt ? scratch + own_packed_ : prepared(launch, whole, i, scratch);
      if (is_second_attempt) pack(launch, block, scratch + own_packed_);
      this->in_mover.load(launch.operand<T>(this->pass.image_operand()), this->pixels_for(patch),
                          this->in_channels(block), scratch + this->in_pixels);
      if (this->winograd && !is_second_attempt) {
        const bool is_transformed = filter[0] != 0;
        filter += cache_line<T>;
        if (is_transformed) {
          if (!respond_by_winograd(patch, block, filter,
                                   ahead(whole, i, cache_line<T> + point_, winograd_points * point_), scratch))
            return false;
          continue;
        }
      }
      this->multiply({.rows = this->count_in(this->in_whole_tiles(patch), 1),
                      .columns = this->tiles.whole_vectors(block.outputs.size()),
                      .depth = block.inputs.size() * this->pass.taps(),
                      .a = {scratch + this->in_pixels, this->windows.data(), this->taps.data()},
                      .b = {filter, width_, packed_panel_},
                      .c = {scratch + this->out_pixels, this->positions.data()},
                      .accumulate = i > blocks.first,
                      .ahead = ahead(whole, i + 1, 0, prepared_size_)});
    }
    return true;
  }

  // The first tiles fetch what is `ahead`: with each point of the filter, the next.
  bool respond_by_winograd(const Patch& patch, const Block& block, const T* filter, std::span<const T> ahead,
                           T* scratch) const {
    T *const in_points = scratch + this->in_points, *const out_points = scratch + this->out_points;
    const std::int64_t all = this->count_in(patch, 2);
    for (std::int64_t first = 0; first < all; first += this->tile_step) {
      const std::int64_t count = std::min(this->tile_step, all - first);
      this->transforms.from_image(this->in_squares(first, count, block), scratch + this->in_pixels, in_points);
      for (std::int64_t point = 0; point < winograd_points; ++point) {
        this->tiles.multiply(
            {.rows = count,
             .columns = this->tiles.whole_vectors(block.outputs.size()),
             .depth = block.inputs.size(),
             .a = {in_points + point * this->in_point, this->in_rows.data(), this->input_offsets.data()},
             .b = {filter + point * point_, width_, width_ * this->inputs.step},
             .c = {out_points + point * this->out_point, this->positions.data()},
             .accumulate = false,
             .ahead = share_of(ahead, point, first == 0 ? 1 : 0, winograd_points)});
      }
      if (!this->transforms.to_response(this->out_squares(first, count, block), out_points, scratch + this->out_pixels,
                                        block.inputs.first > 0))
        return false;
    }
    return true;
  }

  // So many windows, among which are all that reach the pixels.
  static Interval windows_reaching(const WindowAxis& axis, Interval pixels, std::int64_t count) {
    const std::int64_t first =
        landing_in(pixels, reach(axis, 1) - 1 - axis.padding, axis.stride, axis.response - count).first;
    return {first, first + count};
  }

  // The first of the sums is at (top, left) in the image. Only those in `rows` need be complete.
  void spread(const Launch& launch, const Filter& whole, const Patch& windows, Interval rows, std::int64_t top,
              std::int64_t left, Interval blocks, T* scratch) const {
    const WindowAxis &y = this->given.height, &x = this->given.width;
    const std::int64_t first_row = windows.rows.first * y.stride - y.padding, images = windows.images.size();
    T* const sums = scratch + this->out_pixels;
    T* const origin = sums + (first_row - top) * this->out.row +
                      (windows.columns.first * x.stride - x.padding - left) * this->out.pitch;
    std::fill_n(sums, images * this->out.image, T{0});
    for (std::int64_t i = blocks.first; i < blocks.end; ++i) {
      const Block block = this->block(i);
      const T* const filter = prepared(launch, whole, i, scratch);
      this->in_mover.load(launch.operand<T>(this->pass.image_operand()), windows, this->in_channels(block),
                          scratch + this->in_pixels);
      for (std::int64_t tap = 0; tap < this->pass.taps(); ++tap) {
        const Interval useful =
            images > 1 ? Interval{0, images * this->window_rows}
                       : landing_in(rows, first_row + tap / x.taps * y.dilation, y.stride, this->window_rows);
        const std::int64_t first = useful.first * this->window_columns;
        this->multiply({.rows = useful.size() * this->window_columns,
                        .columns = this->tiles.whole_vectors(block.outputs.size()),
                        .depth = block.inputs.size(),
                        .a = {scratch + this->in_pixels, this->positions.data() + first, this->input_offsets.data()},
                        .b = {filter + tap * width_, packed_input_, packed_panel_},
                        .c = {origin + this->taps[static_cast<std::size_t>(tap)], this->windows.data() + first},
                        .accumulate = true});
      }
    }
  }

  GemmEpilogue epilogue_;
  std::int64_t width_, packed_input_, packed_panel_, packed_size_, point_, prepared_size_;
  std::int64_t own_prepared_, own_packed_;
  Extents packed_inputs_, packed_taps_;
};

// Computes the filter's gradient. A block's sums are [input, tap, output], or first [point, input, output].
template <class T>
class Correlating : Sweeping<T> {
  using Block = typename Sweeping<T>::Block;

 public:
  explicit Correlating(const ChannelPlan<T>& p)
      : Sweeping<T>(p),
        slices_(p.pass, p.patches.count(), p.blocks()),
        point_(uncrowded(p.tiles, p.inputs.step * p.out.pitch)),
        sums_(this->parts.take(std::ssize(this->taps) * p.out.pitch)),
        sum_points_(this->parts.take(p.winograd ? winograd_points * point_ : 0)),
        sum_rows_(multiples(std::ssize(this->taps), p.out.pitch)),
        sum_inputs_(multiples(p.inputs.step, p.pass.taps() * p.out.pitch)),
        full_block_(rows_for(p.inputs.step)),
        last_block_(p.inputs.extent % p.inputs.step == 0 ? Rows{} : rows_for(p.inputs.extent % p.inputs.step)) {}

  Kernel kernel() && {
    const std::int64_t shared = slices_.scratch_bytes(), own = bytes_of<T>(this->parts.size);
    return {std::move(*this), shared, own};
  }

  void operator()(const Launch& launch) const {
    const std::int64_t blocks = this->blocks();
    const auto compute_items = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t item = first; item < last; ++item)
        compute(launch, item / blocks, this->block(item % blocks), reinterpret_cast<T*>(scratch));
    };
    share_items(launch, slices_.slices() * blocks, this->all_cycles, compute_items);
    slices_.add_up(launch, this->tiles);
  }

 private:
  // The rows of the product, among the pixels and among the sums. They go through the inputs before the taps, so that
  // a tile reads one cache line for each window.
  struct Rows {
    Extents pixels, sums;
  };

  Rows rows_for(std::int64_t inputs) const {
    const std::int64_t taps = this->pass.taps(), pitch = this->out.pitch;
    return {all_sums({this->taps.begin(), this->taps.begin() + taps}, multiples(inputs, 1)),
            all_sums(multiples(taps, pitch), multiples(inputs, taps * pitch))};
  }

  void compute(const Launch& launch, std::int64_t slice, const Block& block, T* scratch) const {
    const Interval patches = slices_.patches_of(slice);
    if (!this->winograd || !sum_by_winograd(launch, patches, block, scratch)) sum(launch, patches, block, scratch);
    const Transposition sums{block.outputs.size(), block.inputs.size() * this->pass.taps(), this->pass.filter_output(),
                             sum_rows_.data()};
    this->transposing.to_planes(sums, scratch + sums_, slices_.filter_of(launch, slice) + this->in_filter(block));
  }

  void load(const Launch& launch, const Patch& patch, const Block& block, T* scratch) const {
    this->in_mover.load(launch.operand<T>(0), this->pixels_for(patch), this->in_channels(block),
                        scratch + this->in_pixels);
    this->out_mover.load(launch.operand<T>(1), this->in_whole_tiles(patch), this->out_channels(block),
                         scratch + this->out_pixels);
  }

  void sum(const Launch& launch, Interval patches, const Block& block, T* scratch) const {
    const Rows& rows = block.inputs.size() == this->inputs.step ? full_block_ : last_block_;
    bool accumulate = false;
    const auto add_windows = [&](std::int64_t first, std::int64_t count) {
      this->multiply({.rows = block.inputs.size() * this->pass.taps(),
                      .columns = this->tiles.whole_vectors(block.outputs.size()),
                      .depth = count,
                      .a = {scratch + this->in_pixels, rows.pixels.data(), this->windows.data() + first},
                      .b = {scratch + this->out_pixels + first * this->out.pitch, this->out.pitch, this->tiles.panel},
                      .c = {scratch + sums_, rows.sums.data()},
                      .accumulate = std::exchange(accumulate, true)});
    };
    for (std::int64_t i = patches.first; i < patches.end; ++i) {
      const Patch patch = this->patches[i];
      load(launch, patch, block, scratch);
      if (!this->winograd) {
        add_windows(0, this->count_in(patch, 1));
        continue;
      }
      // The windows that only fill up tiles are left out, since their zeros could meet an infinity.
      for (std::int64_t image = 0; image < patch.images.size(); ++image) {
        for (std::int64_t row = 0; row < patch.rows.size(); ++row)
          add_windows((image * this->window_rows + row) * this->window_columns, patch.columns.size());
      }
    }
  }

  // False if a sum is not finite.
  bool sum_by_winograd(const Launch& launch, Interval patches, const Block& block, T* scratch) const {
    T *const in_points = scratch + this->in_points, *const out_points = scratch + this->out_points;
    const std::int64_t pitch = this->out.pitch;
    for (std::int64_t i = patches.first; i < patches.end; ++i) {
      const Patch patch = this->patches[i];
      load(launch, patch, block, scratch);
      const std::int64_t all = this->count_in(patch, 2);
      for (std::int64_t first = 0; first < all; first += this->tile_step) {
        const std::int64_t count = std::min(this->tile_step, all - first);
        this->transforms.from_image(this->in_squares(first, count, block), scratch + this->in_pixels, in_points);
        this->transforms.from_response(this->out_squares(first, count, block), scratch + this->out_pixels, out_points);
        for (std::int64_t point = 0; point < winograd_points; ++point) {
          this->tiles.multiply(
              {.rows = block.inputs.size(),
               .columns = this->tiles.whole_vectors(block.outputs.size()),
               .depth = count,
               .a = {in_points + point * this->in_point, this->input_offsets.data(), this->in_rows.data()},
               .b = {out_points + point * this->out_point, pitch, this->tiles.panel},
               .c = {scratch + sum_points_ + point * point_, sum_rows_.data()},
               .accumulate = i > patches.first || first > 0});
        }
      }
    }
    const WinogradSquares squares{
        block.inputs.size(), block.outputs.size(), sum_inputs_.data(), 3 * pitch, pitch, point_, pitch};
    return this->transforms.to_filter(squares, scratch + sum_points_, scratch + sums_, false);
  }

  FilterSums<T> slices_;
  std::int64_t point_, sums_, sum_points_;
  Extents sum_rows_, sum_inputs_;
  Rows full_block_, last_block_;
};

template <class T>
ChannelPlan<T> best_plan(const ConvShape& shape, ConvResult result, bool winograd) {
  if (result == ConvResult::filter) return {shape, result, Sweep::correlate, winograd};
  if (result == ConvResult::response || winograd) return {shape, result, Sweep::respond, winograd};
  const ChannelPlan<T> spreading(shape, result, Sweep::spread, false);
  if (is_strided(shape)) return spreading;
  const ChannelPlan<T> responding(shape, result, Sweep::respond, false);
  return spreading.cycles() < responding.cycles() ? spreading : responding;
}

}  // namespace

template <class T>
double AcrossChannels<T>::cycles(const ConvShape& shape, ConvResult result, bool winograd) {
  return ChannelPlan<T>::applies(shape, winograd) ? best_plan<T>(shape, result, winograd).cycles() : does_not_apply;
}

template <class T>
Kernel AcrossChannels<T>::kernel(const ConvShape& shape, ConvResult result, bool winograd, GemmEpilogue epilogue) {
  const ChannelPlan<T> plan = best_plan<T>(shape, result, winograd);
  return result == ConvResult::filter ? Correlating<T>(plan).kernel() : Weighing<T>(plan, std::move(epilogue)).kernel();
}

template struct AcrossChannels<float>;
template struct AcrossChannels<double>;

}  // namespace tenon::cpu
