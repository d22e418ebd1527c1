// Convolution with vectors that run along the rows of a plane. It needs no channels to fill them, transposes nothing,
// and reads the filter where it lies. So it suits depthwise layers, first and last layers, and large planes.
//
// A patch's footprint is copied out, with zeros for the padding. Then a tap's pixels for a vector of windows are one
// load, at the sum of two offsets. With a stride, the copy deals each row out into strands, so that they still are:
//
//     row       0 a b c d e        3 taps, a stride of 2 and a padding of 1 give the windows  0ab  bcd
//     strands   0 b d   a c        tap 0 meets  0 b,  tap 1 meets  a c,  and tap 2 meets  b d
//
// The image's gradient goes the other way. Pixels a and c get a term from tap 1 alone, and b and d from taps 0 and 2.
// So each such phase is a convolution with some of the taps and no stride, and the phases are then interleaved.
#include <array>

#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/position_plan.hpp"

namespace tenon::cpu {
namespace {

template <class T>
Upcoming runs_of(const T* first, std::int64_t count, std::int64_t stride, std::int64_t length) {
  if (length == stride) length *= count, count = 1;
  return {reinterpret_cast<const std::byte*>(first), count, bytes_of<T>(length), bytes_of<T>(stride)};
}

// An array [image, channel, row, column].
template <class T>
struct Images {
  T* data;
  std::int64_t channels, height, width;

  std::int64_t plane() const { return height * width; }
  T* at(std::int64_t image, std::int64_t channel, std::int64_t row = 0, std::int64_t column = 0) const {
    return data + ((image * channels + channel) * height + row) * width + column;
  }

  // A patch is a short run from each of many planes, which the processor does not foresee. Of one that is a small part
  // of several rows, this gives only the last: the others came with earlier patches.
  Upcoming upcoming(const Patch& patch, Interval some) const {
    const auto [images, rows, columns] = within(patch, height, width);
    if (images.size() > 1)
      return runs_of(at(images.first, some.first), images.size(), channels * plane(), some.size() * plane());
    if (rows.size() == 0 || columns.size() == 0) return {};
    const std::int64_t first = 2 * columns.size() > width ? rows.first : rows.end - 1;
    return runs_of(at(images.first, some.first, first, columns.first), some.size(), plane(),
                   (rows.end - 1 - first) * width + columns.size());
  }
};

// A worker's footprints are [image, input, strand, row, column].
template <class T>
class Footprints : protected PositionPlan<T> {
 protected:
  explicit Footprints(const PositionPlan<T>& plan) : PositionPlan<T>(plan), stencils_(stencils<T>()) {}

  std::int64_t offset_of(std::int64_t tap_row, std::int64_t tap_column) const {
    const Strands &down = this->down, &across = this->across;
    return (tap_row % down.count * across.count + tap_column % across.count) * this->strand_size +
           tap_row / down.count * down.shift * this->pitch + tap_column / across.count * across.shift;
  }

  // Repeats the taps from `first` on, which are those of one input, for the rest of a block.
  void repeat_for_inputs(std::size_t first) {
    const std::size_t count = taps_.size() - first;
    taps_.resize(first + count * static_cast<std::size_t>(this->inputs.step));
    for (std::size_t i = first + count; i < taps_.size(); ++i)
      taps_[i] = {taps_[i - count].pixel + this->channel_size, taps_[i - count].weight + this->pass.filter_input()};
  }

  void list_all_taps() {
    const ConvPass& pass = this->pass;
    taps_.reserve(static_cast<std::size_t>(pass.taps() * this->inputs.step));
    for (std::int64_t tap = 0; tap < pass.taps(); ++tap)
      taps_.push_back(
          {offset_of(tap / pass.width.taps, tap % pass.width.taps), pass.reversed ? pass.taps() - 1 - tap : tap});
    repeat_for_inputs(0);
  }

  // The padding at the sides of whole rows, and all that of whole planes, stays where it is. So it need be cleared only
  // on the `first` use.
  void copy_footprints(const Images<const T>& image, const Patch& patch, Interval channels, bool first,
                       T* footprints) const {
    const WindowAxis &y = this->y, &x = this->x;
    const auto start = [](const WindowAxis& axis, Interval positions, std::int64_t strand) {
      return positions.first * axis.stride + strand * axis.dilation - axis.padding;
    };
    const auto overhangs = [&](const WindowAxis& axis, Interval positions) {
      return start(axis, positions, 0) < 0 || start(axis, positions, 0) + reach(axis, positions.size()) > axis.image;
    };
    const bool is_cut_across = this->patches.columns.count > 1, has_blank_rows = overhangs(y, patch.rows);
    const bool clears_all = (first || is_cut_across) && (has_blank_rows || overhangs(x, patch.columns));
    if (clears_all) std::fill_n(footprints, this->footprint_size(), T{0});
    for (std::int64_t i = 0; i < this->down.count; ++i) {
      const std::int64_t top = start(y, patch.rows, i);
      const Interval rows = landing_in({0, y.image}, top, y.stride, patch.rows.size() + this->down.extra);
      for (std::int64_t j = 0; j < this->across.count; ++j) {
        T* const strand = footprints + (i * this->across.count + j) * this->strand_size;
        if (has_blank_rows && !clears_all && this->patches.rows.count > 1)
          clear_other_rows(strand, channels.size(), rows);
        const std::int64_t left = start(x, patch.columns, j);
        const Interval columns = landing_in({0, x.image}, left, x.stride, patch.columns.size() + this->across.extra);
        if (rows.size() == 0 || columns.size() == 0) continue;
        const T* const from =
            image.at(patch.images.first, channels.first, top + rows.first * y.stride, left + columns.first * x.stride);
        T* const to = strand + rows.first * this->pitch + columns.first;
        stencils_.copy({from, image.channels * image.plane(), image.plane(), y.stride * x.image, x.stride},
                       {to, this->inputs.step * this->channel_size, this->channel_size, this->pitch},
                       {patch.images.size(), channels.size(), rows.size(), columns.size()});
      }
    }
  }

  void clear_other_rows(T* strand, std::int64_t channels, Interval rows) const {
    for (std::int64_t i = 0; i < channels; ++i) {
      T* const plane = strand + i * this->channel_size;
      std::fill_n(plane, rows.first * this->pitch, T{0});
      std::fill(plane + rows.end * this->pitch, plane + this->strand_size, T{0});
    }
  }

  Stencils<T> stencils_;
  std::vector<Tap> taps_;
};

// Computes a response, or the image's gradient.
template <class T>
class Weighing : Footprints<T> {
 public:
  Weighing(const PositionPlan<T>& plan, GemmEpilogue epilogue)
      : Footprints<T>(plan), epilogue_(std::move(epilogue)), cycles_(plan.cycles()) {
    if (plan.phased) {
      list_taps_by_phase();
    } else {
      this->list_all_taps();
      phase_starts_ = {0, std::ssize(this->taps_)};
    }
    const std::int64_t width = plan.tiles.vector_width;
    const std::int64_t row = plan.staged ? plan.row_vectors * width : plan.x.response;
    windows_.reserve(static_cast<std::size_t>(plan.patches.rows.step * plan.row_vectors));
    for (std::int64_t i = 0; i < plan.patches.rows.step; ++i) {
      for (std::int64_t j = 0; j < plan.row_vectors * width; j += width)
        windows_.push_back({i * plan.pitch + j, i * row + j});
    }
    staged_plane_ = plan.staged ? std::ssize(windows_) * width : 0;
    staged_phase_ = plan.patches.images.step * plan.outputs.step * staged_plane_;
    own_bytes_ = round_up(bytes_of<T>(plan.footprint_size() + plan.phases_down * plan.phases_across * staged_phase_),
                          buffer_alignment);
  }

  Kernel kernel() && {
    const std::int64_t bytes = own_bytes_ + epilogue_.worker_scratch_bytes;
    return {std::move(*this), 0, bytes};
  }

  void operator()(const Launch& launch) const {
    const std::int64_t count = this->patches.count();
    share_items(launch, this->outputs.count * count, cycles_,
                [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
                  for (std::int64_t item = first; item < last; ++item)
                    compute(launch, item % count, this->outputs[item / count], item == first, scratch);
                });
  }

 private:
  void list_taps_by_phase() {
    const auto down = PhasedAxis::terms_of(this->given.height), across = PhasedAxis::terms_of(this->given.width);
    phase_starts_ = {0};
    for (std::int64_t phase = 0; phase < this->phases_down * this->phases_across; ++phase) {
      for (const PhasedAxis::Term& row : down) {
        if (row.phase != phase / this->phases_across) continue;
        for (const PhasedAxis::Term& column : across) {
          if (column.phase != phase % this->phases_across) continue;
          this->taps_.push_back({this->offset_of(row.shift + this->y.padding, column.shift + this->x.padding),
                                 row.tap * this->given.width.taps + column.tap});
        }
      }
      this->repeat_for_inputs(static_cast<std::size_t>(phase_starts_.back()));
      phase_starts_.push_back(std::ssize(this->taps_));
    }
  }

  void compute(const Launch& launch, std::int64_t index, Interval outputs, bool first, std::byte* scratch) const {
    const ConvPass& pass = this->pass;
    const Patch patch = this->patches[index], written = written_by(patch);
    const Images<const T> image{launch.operand<T>(pass.image_operand()), pass.inputs, pass.height.image,
                                pass.width.image};
    const Images<T> response{launch.operand<T>(2), pass.outputs, pass.height.response, pass.width.response};
    const std::int64_t plane = pass.response_plane();
    T* const footprints = reinterpret_cast<T*>(scratch);
    T* const sums = footprints + this->footprint_size();
    T* const results = response.at(patch.images.first, outputs.first);

    WeighedWindows<T> job{};
    job.images = patch.images.size(), job.outputs = outputs.size();
    job.vectors = patch.rows.size() * ceil_div(patch.columns.size(), this->tiles.vector_width);
    job.windows = windows_.data();
    job.pixels = footprints, job.pixels_image = this->inputs.step * this->channel_size;
    job.filter_group = pass.filter_group(), job.filter_output = pass.filter_output();
    job.first_group = patch.images.first % pass.groups, job.groups = pass.groups;
    job.size = this->staged ? staged_plane_ : patch.rows.size() * patch.columns.size();
    job.results_output = this->staged ? staged_plane_ : plane;
    job.results_image = job.results_output * (this->staged ? this->outputs.step : pass.outputs);

    for (std::int64_t block = 0; block < this->inputs.count; ++block) {
      const Interval inputs = this->inputs[block];
      this->copy_footprints(image, patch, inputs, first && block == 0, footprints);
      std::array<Upcoming, 2> upcoming;
      job.upcoming = upcoming;
      const bool is_last = block + 1 == this->inputs.count;
      if (const std::int64_t next = index + (is_last ? 1 : 0); this->prefetches && next < this->patches.count())
        upcoming[1] =
            image.upcoming(footprint_of(this->patches[next], this->y, this->x), this->inputs[is_last ? 0 : block + 1]);
      if (this->prefetches && this->staged && is_last) upcoming[0] = response.upcoming(written, outputs);
      job.filter = launch.operand<T>(pass.filter_operand()) + outputs.first * pass.filter_output() +
                   inputs.first * pass.filter_input();
      for (std::size_t phase = 0; phase + 1 < phase_starts_.size(); ++phase) {
        job.results = this->staged ? sums + static_cast<std::int64_t>(phase) * staged_phase_
                                   : results + patch.rows.first * pass.width.response + patch.columns.first;
        const std::int64_t depth =
            (phase_starts_[phase + 1] - phase_starts_[phase]) / this->inputs.step * inputs.size();
        for (std::int64_t done = 0; done == 0 || done < depth; done += this->most_depth) {
          job.taps = this->taps_.data() + phase_starts_[phase] + done;
          job.depth = std::min(this->most_depth, depth - done);
          job.accumulate = block > 0 || done > 0;
          if (this->stacks(patch.rows.size())) {
            this->stencils_.weigh_stacked(job, this->stack_of(patch));
          } else {
            this->stencils_.weigh(job);
          }
          job.upcoming = {};
        }
      }
    }

    if (this->staged) interleave_phases(sums, written, outputs.size(), results);
    if (epilogue_.run) run_epilogue(launch, written, outputs, scratch + own_bytes_);
  }

  Patch written_by(const Patch& patch) const {
    const auto covered = [](Interval positions, std::int64_t phases, const WindowAxis& axis) {
      return Interval{positions.first * phases, std::min(positions.end * phases, axis.response)};
    };
    return {patch.images, covered(patch.rows, this->phases_down, this->pass.height),
            covered(patch.columns, this->phases_across, this->pass.width)};
  }

  void interleave_phases(const T* sums, const Patch& patch, std::int64_t outputs, T* results) const {
    const std::int64_t down = this->phases_down, across = this->phases_across, width = this->pass.width.response;
    const std::int64_t plane = this->pass.response_plane(), row = this->row_vectors * this->tiles.vector_width;
    for (std::int64_t i = 0; i < std::min(down, patch.rows.size()); ++i) {
      const Planes<const T> from{sums + i * across * staged_phase_, this->outputs.step * staged_plane_, staged_plane_,
                                 row};
      const Planes<T> to{results + (patch.rows.first + i) * width + patch.columns.first, this->pass.outputs * plane,
                         plane, down * width};
      const PlaneCounts counts{patch.images.size(), outputs, ceil_div(patch.rows.size() - i, down),
                               patch.columns.size()};
      if (across == 2) {
        this->stencils_.interleave(from, staged_phase_, to, counts);
        continue;
      }
      for (std::int64_t k = 0; k < counts.images * outputs; ++k) {
        const std::int64_t image = k / outputs, output = k % outputs;
        for (std::int64_t j = 0; j < std::min(across, counts.columns); ++j) {
          this->tiles.copy({from.data + image * from.image + output * from.channel + j * staged_phase_, from.row},
                           {to.data + image * to.image + output * to.channel + j, to.row, across}, counts.rows,
                           ceil_div(counts.columns - j, across));
        }
      }
    }
  }

  // Neighbouring groups of one image go together, if all their outputs are here.
  void run_epilogue(const Launch& launch, const Patch& patch, Interval outputs, std::byte* scratch) const {
    const ConvPass& pass = this->pass;
    for (std::int64_t i = patch.images.first, groups = 0; i < patch.images.end; i += groups) {
      const std::int64_t group = i % pass.groups;
      groups = this->outputs.count == 1 ? std::min(pass.groups - group, patch.images.end - i) : 1;
      const Interval channels{group * pass.outputs + outputs.first, (group + groups - 1) * pass.outputs + outputs.end};
      finish(epilogue_, launch, i / pass.groups, channels, patch.rows, patch.columns, pass.width.response, scratch);
    }
  }

  GemmEpilogue epilogue_;
  double cycles_;
  Extents phase_starts_;  // In the list of taps.
  std::vector<WindowVector> windows_;
  std::int64_t staged_plane_, staged_phase_, own_bytes_;  // Staged sums are [phase, image, output, row, column].
};

// Computes the filter's gradient.
template <class T>
class Correlating : Footprints<T> {
 public:
  explicit Correlating(const PositionPlan<T>& plan)
      : Footprints<T>(plan),
        cycles_(plan.cycles()),
        blocks_(plan.pass.groups * plan.outputs.count * plan.inputs.count),
        sums_(plan.pass, plan.patches.count(), blocks_) {
    this->list_all_taps();
  }

  Kernel kernel() && {
    const std::int64_t shared = sums_.scratch_bytes(), own = bytes_of<T>(this->footprint_size());
    return {std::move(*this), shared, own};
  }

  void operator()(const Launch& launch) const {
    share_items(launch, sums_.slices() * blocks_, cycles_,
                [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
                  for (std::int64_t item = first; item < last; ++item)
                    compute(launch, item / blocks_, item % blocks_, item == first, reinterpret_cast<T*>(scratch));
                });
    sums_.add_up(launch, this->tiles);
  }

 private:
  void compute(const Launch& launch, std::int64_t slice, std::int64_t block, bool first, T* footprints) const {
    const ConvPass& pass = this->pass;
    const std::int64_t group = block / this->inputs.count / this->outputs.count;
    const Interval inputs = this->inputs[block % this->inputs.count];
    const Interval outputs = this->outputs[block / this->inputs.count % this->outputs.count];
    const Images<const T> image{launch.operand<T>(0) + group * pass.inputs * pass.image_plane(),
                                pass.groups * pass.inputs, pass.height.image, pass.width.image};
    const Images<const T> response{launch.operand<T>(1) + group * pass.outputs * pass.response_plane(),
                                   pass.groups * pass.outputs, pass.height.response, pass.width.response};
    T* const filter = sums_.filter_of(launch, slice) + group * pass.filter_group() +
                      outputs.first * pass.filter_output() + inputs.first * pass.filter_input();

    const Interval steps = sums_.patches_of(slice);
    for (std::int64_t step = steps.first; step < steps.end; ++step) {
      const Patch patch = this->patches[step];
      Planes<const T> origins{footprints, this->inputs.step * this->channel_size, 0, this->pitch};
      if (this->in_place) {
        origins = {image.at(patch.images.first, inputs.first, patch.rows.first, patch.columns.first),
                   image.channels * image.plane(), 0, image.width};
      } else {
        this->copy_footprints(image, patch, inputs, first && step == steps.first, footprints);
      }
      std::array<Upcoming, 2> upcoming;
      // After the last patch, a worker most often goes on to the first of the next group.
      const bool is_last = step + 1 == steps.end;
      if (this->prefetches && (!is_last || group + 1 < pass.groups)) {
        const Patch next = this->patches[is_last ? steps.first : step + 1];
        const auto of_next = [&](Interval channels, std::int64_t in_group) {
          return is_last ? Interval{channels.first + in_group, channels.end + in_group} : channels;
        };
        upcoming = {image.upcoming(footprint_of(next, this->y, this->x), of_next(inputs, pass.inputs)),
                    response.upcoming(next, of_next(outputs, pass.outputs))};
      }
      const T* const corner = response.at(patch.images.first, outputs.first, patch.rows.first, patch.columns.first);
      const CorrelatedWindows<T> job{
          .counts = {patch.images.size(), outputs.size(), patch.rows.size(), patch.columns.size()},
          .depth = inputs.size() * pass.taps(),
          .taps = this->taps_.data(),
          .origins = origins,
          .response = {corner, response.channels * response.plane(), response.plane(), response.width},
          .filter = filter,
          .filter_output = pass.filter_output(),
          .accumulate = step > steps.first,
          .upcoming = upcoming};
      if (this->stacks(patch.rows.size())) {
        this->stencils_.correlate_stacked(job, this->stack_of(patch));
      } else {
        this->stencils_.correlate(job);
      }
    }
  }

  double cycles_;
  std::int64_t blocks_;
  FilterSums<T> sums_;
};

}  // namespace

template <class T>
double AcrossPositions<T>::cycles(const ConvShape& shape, ConvResult result) {
  return PositionPlan<T>(shape, result).cycles();
}

template <class T>
Kernel AcrossPositions<T>::kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue) {
  const PositionPlan<T> plan(shape, result);
  return plan.sums_filter ? Correlating<T>(plan).kernel() : Weighing<T>(plan, std::move(epilogue)).kernel();
}

template struct AcrossPositions<float>;
template struct AcrossPositions<double>;

}  // namespace tenon::cpu
