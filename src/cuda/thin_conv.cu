// One pass lays the weight out. The kernel then reads the input and writes the output where they lie.
#include "cuda/thin_conv.h"

#include <cstdlib>
#include <ranges>
#include <utility>

#include "cuda/kernels/activation.h"
#include "cuda/kernels/divisor.h"

namespace tilewright::detail::gpu {
namespace {

/// Where an output's window starts, which may be in the padding.
struct Corner {
  std::array<int, 3> at;
  Index input;  ///< offsets
  Index output;
};

/// Offsets within a window fit an int.
struct ThinConv {
  struct Along {
    int input, kernel, stride, dilation, padding;
    int tap_step;
    Index input_step, output_step;
    Divisor outputs = Divisor(1);
    Index weight_bytes = 0;  ///< between the taps of a depthwise weight
  };

  [[nodiscard]] TILEWRIGHT_DEVICE Corner corner_of(Index item, const std::array<Index, 3>& place) const {
    Corner corner{{}, item * input_item, item * output_item};
    TILEWRIGHT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const Along& along = axes[axis];
      corner.at[axis] = static_cast<int>(place[axis]) * along.stride - along.padding;
      corner.input += corner.at[axis] * along.input_step;
      corner.output += place[axis] * along.output_step;
    }
    return corner;
  }

  [[nodiscard]] TILEWRIGHT_DEVICE Corner corner_of(Index position) const {
    const Quotient across = axes[2].outputs.divide(position);
    const Quotient down = axes[1].outputs.divide(across.whole);
    const Quotient deep = axes[0].outputs.divide(down.whole);
    return corner_of(deep.whole, {deep.rest, down.rest, across.rest});
  }

  [[nodiscard]] TILEWRIGHT_DEVICE bool is_inside(const Corner& corner, int axis, int tap) const {
    return static_cast<unsigned>(corner.at[axis] + tap * axes[axis].dilation) < static_cast<unsigned>(axes[axis].input);
  }

  std::array<Along, 3> axes{};
  Index input_item, output_item;  ///< strides
  Index positions;                ///< of all items
  Line input, bias, output;       ///< along the channels
  Activation activation;
  const std::byte* weight = nullptr;
};

/// A thread takes a run of one channel's outputs along the last axis, whose windows share what it loads. The weight is
/// float32, with the outputs innermost.
template <DType dtype>
struct DepthwiseKernel : ThinConv {
  static constexpr int threads = 128;
  static constexpr int resident = 6;
  static constexpr int run = 8;
  static constexpr int most_shared_taps = 7;

  /// Adds the products of `taps` neighbouring taps. The first output's first input is at index `at` of the last axis.
  template <int taps>
  TILEWRIGHT_DEVICE void add_taps(Floats<run>& sums, Index source, int at, const std::byte* factors) const {
    const Along& along = axes[2];
    Floats<run + taps - 1> values;
    const std::byte* address = input.data + source * float_size(dtype);
    TILEWRIGHT_UNROLL
    for (int i = 0; i < run + taps - 1; ++i, address += run_bytes) {
      const bool inside = static_cast<unsigned>(at + i * along.stride) < static_cast<unsigned>(along.input);
      values.at[i] = inside ? load_float(address, dtype, 0) : 0;
    }
    TILEWRIGHT_UNROLL
    for (int tap = 0; tap < taps; ++tap, factors += along.weight_bytes) {
      const auto factor = load<float>(factors);
      TILEWRIGHT_UNROLL
      for (int i = 0; i < run; ++i) sums.at[i] = fmaf(values.at[i + tap], factor, sums.at[i]);
    }
  }

  TILEWRIGHT_DEVICE void add_line(Floats<run>& sums, Index source, int at, const std::byte* factors) const {
    const Along& along = axes[2];
    for (int left = along.kernel; left > 0;) {
      // The windows lie on one grid only if the stride is the dilation.
      const int taps = along.stride == along.dilation ? static_cast<int>(lesser((left - 1) | 1, most_shared_taps)) : 1;
      if (taps == 7) {
        add_taps<7>(sums, source, at, factors);
      } else if (taps == 5) {
        add_taps<5>(sums, source, at, factors);
      } else if (taps == 3) {
        add_taps<3>(sums, source, at, factors);
      } else {
        add_taps<1>(sums, source, at, factors);
      }
      left -= taps;
      source += taps * along.tap_step;
      at += taps * along.dilation;
      factors += taps * along.weight_bytes;
    }
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient inner = inner_channels.divide(block * threads + thread);
    const Quotient across = axes[1].outputs.divide(inner.whole);
    const Quotient along = runs.divide(across.whole);
    const Quotient deep = axes[0].outputs.divide(along.whole);
    const Quotient outer = outer_channels.divide(deep.whole);
    if (outer.whole >= items) return;
    const Index channel = inner.rest + outer.rest;
    const Corner corner = corner_of(outer.whole, {deep.rest, across.rest, along.rest * run});
    const Index first = corner.input + group_outputs.divide(channel).whole * input.stride;
    Floats<run> sums{};
    for (int d = 0; d < axes[0].kernel; ++d) {
      if (!is_inside(corner, 0, d)) continue;
      for (int h = 0; h < axes[1].kernel; ++h) {
        if (!is_inside(corner, 1, h)) continue;
        add_line(sums, first + (d * axes[0].tap_step + h * axes[1].tap_step), corner.at[2],
                 weight + channel * sizeof(float) + d * axes[0].weight_bytes + h * axes[1].weight_bytes);
      }
    }
    const float added = bias.data != nullptr ? bias.at(channel) : 0;
    TILEWRIGHT_UNROLL
    for (int i = 0; i < run; ++i) sums.at[i] += added;
    if (activation.kind != Activation::Kind::none) {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < run; ++i) sums.at[i] = activated(sums.at[i], activation);
    }
    Line line = output.moved(corner.output + channel * output.stride);
    line.stride = axes[2].output_step;
    line.length = axes[2].outputs.value() - along.rest * run;
    line.write(0, sums);
  }

  Index items;
  Index run_bytes;         ///< between the windows of a run
  Divisor inner_channels;  ///< one of these two is 1
  Divisor outer_channels;
  Divisor runs;
  Divisor group_outputs;
};

/// A term is one channel of one tap. A lane takes eight neighbouring terms of both sides, for two instructions.
constexpr int step_terms = 32;
constexpr int most_terms = 4096;
/// A set of taps has a bit for each tap of each axis. No window has the last bit.
constexpr int most_tap_bits = 31;
constexpr int strip_columns = 32;

/// One output position.
struct Row {
  Index input;  ///< offsets
  Index output;
  std::uint32_t missing;  ///< the taps that are in the padding
  bool exists;
};

/// A warp gathers the windows of 32 outputs into the registers of the matrix instruction, and multiplies them by one or
/// two strips of the weight. For each step, that has the terms of each output channel, padded to whole strips.
template <DType dtype, int strips, bool is_planar>
struct FewChannelKernel : ThinConv {
  static constexpr int threads = 128;
  static constexpr int resident = strips == 1 ? 4 : 3;
  static constexpr int lane_rows = 4;
  static constexpr int block_rows = threads;
  /// Where the output is in planes, a lane takes neighbouring positions, and writes them together.
  static constexpr int row_step = is_planar ? 1 : 8;
  using Sums = std::array<std::array<std::array<float, 4>, 4 * strips>, lane_rows / 2>;

  static TILEWRIGHT_DEVICE Row* rows() { return reinterpret_cast<Row*>(shared_memory()); }
  static TILEWRIGHT_DEVICE std::byte* offsets() { return shared_memory() + block_rows * sizeof(Row); }
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* needed_taps() const { return offsets() + 4 * terms; }

  TILEWRIGHT_DEVICE void list_terms(int thread) const {
    const auto channels = static_cast<int>(input.length);
    const int taps_count = axes[0].kernel * axes[1].kernel * axes[2].kernel;
    for (int term = thread; term < terms; term += threads) {
      const auto [outer, inner] = inner_terms.divide(term);
      const int channel = channels_inner ? inner : outer;
      int rest = channels_inner ? outer : inner;
      int offset = std::min(channel, channels - 1) * static_cast<int>(input.stride);
      std::uint32_t taps = 0;
      int bit = 0;
      TILEWRIGHT_UNROLL
      for (int axis = 2; axis >= 0; --axis) {
        const auto [more, tap] = kernels[axis].divide(rest);
        offset += tap * axes[axis].tap_step;
        taps |= 1U << (bit + tap);
        bit += axes[axis].kernel;
        rest = more;
      }
      store(offsets() + 4 * term, offset);
      store(needed_taps() + 4 * term, term < channels * taps_count ? taps : 1U << most_tap_bits);
    }
  }

  [[nodiscard]] TILEWRIGHT_DEVICE std::uint32_t taps_inside(const Corner& corner) const {
    std::uint32_t taps = 0;
    int bit = 0;
    TILEWRIGHT_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      for (int tap = 0; tap < axes[axis].kernel; ++tap, ++bit)
        taps |= std::uint32_t{is_inside(corner, axis, tap)} << bit;
    }
    return taps;
  }

  /// `column` is the lane's first.
  TILEWRIGHT_DEVICE void write(const Sums& sums, int first_row, Index column) const {
    const Index target = rows()[first_row].output;
    bool together = is_planar && rows()[first_row + row_step * (lane_rows - 1)].exists;
    TILEWRIGHT_UNROLL
    for (int row = 1; row < lane_rows; ++row) together = together && rows()[first_row + row].output == target + row;
    TILEWRIGHT_UNROLL
    for (int strip = 0; strip < strips; ++strip, column += strip_columns) {
      const Floats<8> added = bias.template read<8>(column);
      const auto result = [&](int row, int i) {
        const float sum = sums[row / 2][4 * strip + i / 2][row % 2 * 2 + i % 2] + added.at[i];
        return activation.kind == Activation::Kind::relu && sum < 0 ? 0 : sum;
      };
      if (together) {
        const Line plane{output.data, output.dtype, 1, lane_rows};
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 8; ++i) {
          const Floats<lane_rows> values{result(0, i), result(1, i), result(2, i), result(3, i)};
          if (column + i < output.length) plane.moved(target + (column + i) * output.stride).write(0, values);
        }
        continue;
      }
      TILEWRIGHT_UNROLL
      for (int row = 0; row < lane_rows; ++row) {
        Floats<8> values;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 8; ++i) values.at[i] = result(row, i);
        if (const Row& own = rows()[first_row + row_step * row]; own.exists)
          output.moved(own.output).write(column, values);
      }
    }
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient place = column_blocks.divide(block);
    const Index first_column = place.rest * strips * strip_columns;
    const int group = thread % warp_size / 4;
    const int member = thread % 4;
    const int first_row = thread / warp_size * warp_size + (is_planar ? lane_rows * group : group);
    const Index position = place.whole * block_rows + thread;
    const Corner corner = corner_of(lesser(position, positions - 1));
    rows()[thread] = {corner.input, corner.output, ~taps_inside(corner), position < positions};
    list_terms(thread);
    barrier();

    const bool has_second_strip = first_column + strip_columns < output.length;
    Sums sums{};
    // A strip's columns are dealt to its tiles in pairs, so that a lane ends with eight neighbouring sums.
    const std::byte* factors = weight + ((first_column + group / 2 * 8 + group % 2) * step_terms + 8 * member) * 2;
    for (int term = 8 * member; term < terms; term += step_terms, factors += step_bytes) {
      const auto places = load<Pack<int, 8>>(offsets() + 4 * term);
      const auto needed = load<Words<8>>(needed_taps() + 4 * term);
      std::array<Words<4>, lane_rows> left{};
      TILEWRIGHT_UNROLL
      for (int row = 0; row < lane_rows; ++row) {
        const Row own = rows()[first_row + row_step * row];
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 8; ++i) {
          const std::uint32_t bits =
              (needed.at[i] & own.missing) == 0 ? load<std::uint16_t>(input.data + 2 * (own.input + places.at[i])) : 0;
          left[row].at[i / 2] |= bits << i % 2 * 16;
        }
      }
      TILEWRIGHT_UNROLL
      for (int tile = 0; tile < 4 * strips; ++tile) {
        if (tile >= 4 && !has_second_strip) continue;
        const auto right = load<Words<4>>(factors + (tile / 4 * strip_columns + tile % 4 * 2) * step_terms * 2);
        TILEWRIGHT_UNROLL
        for (int turn = 0; turn < lane_rows; ++turn) {
          const int pair = turn / 2;
          const int word = turn % 2 * 2;
          const auto &upper = left[2 * pair].at, &lower = left[2 * pair + 1].at;
          multiply_halves<dtype>(sums[pair][tile], {upper[word], lower[word], upper[word + 1], lower[word + 1]},
                                 {right.at[word], right.at[word + 1]});
        }
      }
    }
    write(sums, first_row, first_column + 8 * member);
  }

  int terms;  ///< with their padding
  Index step_bytes;
  Divisor column_blocks;
  bool channels_inner;       ///< in the order of the terms
  SmallDivisor inner_terms;  ///< the channels if they are inner, or else the taps
  std::array<SmallDivisor, 3> kernels;
};

bool is_depthwise(const ConvProblem& p) { return p.group_inputs == 1 && p.groups > 1; }

/// A layer of one tap that the libraries would give a second pass, to transpose its input or for the bias of many
/// outputs.
bool is_shallow_and_awkward(const ConvProblem& p) {
  const bool is_strided = p.axes[1].stride > 1 || p.axes[2].stride > 1 || p.axes[3].stride > 1;
  return p.taps() == 1 && p.group_inputs <= 128 && (is_strided || (p.bias && 4 * p.outputs() >= p.group_inputs)) &&
         (p.input.channels.inner().stride != 1 || !has_whole_vectors(p));
}

bool has_few_channels(const ConvProblem& p) {
  return p.groups == 1 && (p.group_inputs < 8 || is_shallow_and_awkward(p)) && p.input.dtype != DType::f32 &&
         p.weight_type == p.input.dtype && p.activation.kind <= Activation::Kind::relu &&
         p.taps() <= most_terms / p.group_inputs &&
         p.axes[1].kernel + p.axes[2].kernel + p.axes[3].kernel <= most_tap_bits;
}

/// Whether the channels are evenly spaced, nothing else is fused, and windows can be reckoned in ints.
bool is_plain(const ConvProblem& p) {
  constexpr double most = 1 << 28;
  const auto size = [](Index value) { return std::abs(static_cast<double>(value)); };
  double window = size(p.group_inputs - 1) * size(p.input.channels.inner().stride);
  for (std::size_t axis = 1; axis < sliding_axes; ++axis) {
    const ConvAxis& along = p.axes[axis];
    const double reach = size(along.kernel) * size(along.dilation);
    if (size(along.input) + size(along.padding) + (size(along.output) + 16) * size(along.stride) + reach > most)
      return false;
    window += reach * size(p.input.strides[axis]);
  }
  return window <= most && !p.residual && !p.statistics && !p.input_norm && p.input.channels.is_plain() &&
         p.output.channels.is_plain() && p.output.channels.extent() == p.outputs();
}

class GpuThinConv final : public GpuRoutine {
 public:
  explicit GpuThinConv(const ConvProblem& p)
      : call_{.input_item = p.input.strides[batch_axis],
              .output_item = p.output.strides[batch_axis],
              .positions = p.axes[batch_axis].output * p.positions(),
              .input = {nullptr, p.input.dtype, p.input.channels.inner().stride, p.inputs()},
              .bias = p.bias ? Line{nullptr, p.bias->dtype, p.bias->channels.inner().stride, p.outputs()} : Line{},
              .output = {nullptr, p.output.dtype, p.output.channels.inner().stride, p.outputs()},
              .activation = p.activation},
        is_depthwise_(is_depthwise(p)),
        staging_{p.groups, p.group_outputs, p.group_inputs * p.taps(), weight_view(p)} {
    const auto narrow = [](Index value) { return static_cast<int>(value); };
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const ConvAxis& along = p.axes[axis + 1];
      const Index step = p.input.strides[axis + 1];
      call_.axes[axis] = {narrow(along.input),
                          narrow(along.kernel),
                          narrow(along.stride),
                          narrow(along.dilation),
                          narrow(along.padding),
                          narrow(along.dilation * step),
                          step,
                          p.output.strides[axis + 1],
                          Divisor(along.output)};
    }
    if (is_depthwise_) {
      Index bytes = p.outputs() * size_of(DType::f32);
      for (ThinConv::Along& along : call_.axes | std::views::reverse)
        along.weight_bytes = std::exchange(bytes, bytes * along.kernel);
      // In planes, neighbouring threads take neighbouring columns, and their runs go down.
      if (is_planar() && call_.axes[1].outputs.value() >= 4) std::swap(call_.axes[1], call_.axes[2]);
      staging_.to = {DType::f32, {p.groups, p.group_outputs}, {p.group_outputs, 1}, {p.taps(), p.outputs()}};
      add_buffer(checked_mul(p.taps() * size_of(DType::f32), p.outputs()));
      return;
    }
    // The terms are in the input's order, so that a lane gathers neighbours.
    channels_inner_ = std::abs(call_.input.stride) < std::abs(call_.axes[2].input_step);
    if (channels_inner_) {
      staging_.from.columns = Axis(p.group_inputs, p.weight.axes[1].inner().stride);
      staging_.from.columns.nest_all_in(p.weight_taps());
    }
    const Index terms = round_up(staging_.columns, step_terms);
    const Index rows = round_up(p.outputs(), strip_columns);
    staging_.to = {.dtype = p.weight_type, .rows = {rows, step_terms}, .columns = {step_terms, 1}};
    staging_.to.columns.nest_in({terms / step_terms, rows * step_terms});
    staging_.padding_rows = rows - staging_.rows;
    staging_.padding_columns = terms - staging_.columns;
    add_buffer(checked_mul(rows, terms * size_of(p.weight_type)));
  }

  [[nodiscard]] std::string_view name() const override { return is_depthwise_ ? "depthwise" : "few channels"; }

 private:
  [[nodiscard]] bool is_planar() const { return std::abs(call_.output.stride) != 1; }

  template <DType dtype>
  void start_depthwise(const ThinConv& c, Stream stream) const {
    using Kernel = DepthwiseKernel<dtype>;
    const Index outputs = c.axes[2].outputs.value();
    const Index runs = ceil_div(outputs, Kernel::run);
    const Index lines = c.positions / outputs;
    const Kernel kernel{c,
                        lines / c.axes[1].outputs.value() / c.axes[0].outputs.value(),
                        c.axes[2].stride * c.axes[2].input_step * float_size(dtype),
                        Divisor(is_planar() ? 1 : c.output.length),
                        Divisor(is_planar() ? c.output.length : 1),
                        Divisor(runs),
                        Divisor(staging_.rows)};
    launch(kernel, ceil_div(lines * runs * c.output.length, Kernel::threads), stream);
  }

  template <DType dtype, int strips>
  void start_few_channels(const ThinConv& c, Stream stream) const {
    const auto terms = static_cast<int>(staging_.to.columns.extent());
    const Index across = ceil_div(c.output.length, strips * strip_columns);
    const auto start = [&]<class Kernel>() {
      const Kernel kernel{
          c,
          terms,
          staging_.to.rows.extent() * step_terms * 2,
          Divisor(across),
          channels_inner_,
          SmallDivisor(channels_inner_ ? c.input.length : staging_.columns / c.input.length),
          {SmallDivisor(c.axes[0].kernel), SmallDivisor(c.axes[1].kernel), SmallDivisor(c.axes[2].kernel)}};
      launch(kernel, ceil_div(c.positions, Kernel::block_rows) * across, stream,
             Kernel::block_rows * static_cast<int>(sizeof(Row)) + 8 * terms);
    };
    if (is_planar()) return start.template operator()<FewChannelKernel<dtype, strips, true>>();
    start.template operator()<FewChannelKernel<dtype, strips, false>>();
  }

  template <DType dtype>
  void start(const ThinConv& c, Stream stream) const {
    if (is_depthwise_) return start_depthwise<dtype>(c, stream);
    if constexpr (dtype != DType::f32) {
      c.output.length <= strip_columns ? start_few_channels<dtype, 1>(c, stream)
                                       : start_few_channels<dtype, 2>(c, stream);
    }
  }

  void queue(const Operands& operands, std::byte* workspace, Stream stream) const override {
    Conversion staging = staging_;
    staging.from.data = operands.data[ConvProblem::weight_operand];
    staging.to.data = workspace;
    convert(staging, stream);
    ThinConv c = call_;
    c.input.data = operands.data[ConvProblem::input_operand];
    c.bias.data = operands.data[ConvProblem::bias_operand];
    c.output.data = operands.data[ConvProblem::output_operand];
    c.weight = workspace;
    if (c.input.dtype == DType::f16) return start<DType::f16>(c, stream);
    if (c.input.dtype == DType::bf16) return start<DType::bf16>(c, stream);
    start<DType::f32>(c, stream);
  }

  ThinConv call_;
  bool is_depthwise_;
  bool channels_inner_ = false;
  Conversion staging_;
};

}  // namespace

View weight_view(const ConvProblem& problem) {
  const FormatLayout& stored = problem.weight;
  View view{problem.weight_type,
            {stored.groups_per_set, 0},
            stored.axes[0],
            problem.weight_taps(),
            stored.groups_per_set,
            stored.group_outputs,
            stored.group_inputs * problem.taps()};
  view.batch.nest_in({ceil_div(problem.groups, stored.groups_per_set), stored.set_stride});
  view.columns.nest_all_in(stored.axes[1]);
  return view;
}

std::unique_ptr<Routine> plan_thin_conv(const ConvProblem& p) {
  const bool suits = is_plain(p) && (is_depthwise(p) || (has_few_channels(p) && p.weight.axes[1].is_plain()));
  return suits ? std::make_unique<GpuThinConv>(p) : nullptr;
}

}  // namespace tilewright::detail::gpu
