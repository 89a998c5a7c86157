// One pass lays the weight out. The kernel then reads the input and writes the output where they lie.
#include "cuda/thin_conv.h"

#include <cstdlib>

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
  };

  [[nodiscard]] TILEWRIGHT_DEVICE Corner corner_of(Index position) const {
    Corner corner{};
    TILEWRIGHT_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      const Along& along = axes[axis];
      const Quotient digit = along.outputs.divide(position);
      corner.at[axis] = static_cast<int>(digit.rest) * along.stride - along.padding;
      corner.input += corner.at[axis] * along.input_step;
      corner.output += digit.rest * along.output_step;
      position = digit.whole;
    }
    corner.input += position * input_item;
    corner.output += position * output_item;
    return corner;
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

/// A thread takes one output. The weight is float32, with the outputs innermost.
template <DType dtype>
struct DepthwiseKernel : ThinConv {
  static constexpr int threads = 128;

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient place = inner.divide(block * threads + thread);
    const Index channel = channels_inner ? place.rest : place.whole;
    const Index position = channels_inner ? place.whole : place.rest;
    if (channel >= output.length || position >= positions) return;
    const Corner corner = corner_of(position);
    const Index first = corner.input + group_outputs.divide(channel).whole * input.stride;
    const std::byte* factors = weight + channel * sizeof(float);
    const Index pitch = output.length * sizeof(float);
    float sum = 0;
    for (int d = 0; d < axes[0].kernel; ++d) {
      for (int h = 0; h < axes[1].kernel; ++h, factors += axes[2].kernel * pitch) {
        if (!is_inside(corner, 0, d) || !is_inside(corner, 1, h)) continue;
        const Index line = first + (d * axes[0].tap_step + h * axes[1].tap_step);
        float part = 0;
        for (int w = 0; w < axes[2].kernel; ++w) {
          const float value = is_inside(corner, 2, w) ? load_float(input.data, dtype, line + w * axes[2].tap_step) : 0;
          part = fmaf(value, load<float>(factors + w * pitch), part);
        }
        sum += part;
      }
    }
    if (bias.data != nullptr) sum += bias.at(channel);
    store_float(output.data, output.dtype, corner.output + channel * output.stride, activated(sum, activation));
  }

  bool channels_inner;  ///< whether neighbouring threads take channels, and not positions
  Divisor inner;
  Divisor group_outputs;
};

/// A term is one channel of one tap. A lane takes eight neighbouring terms of both sides, for two instructions.
constexpr int step_terms = 32;
constexpr int most_terms = 4096;
/// A set of taps has a bit for each tap of each axis. No window has the last bit.
constexpr int most_tap_bits = 31;
constexpr int strip_columns = 32;

/// A warp gathers the windows of 32 outputs into the registers of the matrix instruction, and multiplies them by two
/// strips of the weight. For each step, that has the terms of each output channel, padded to whole strips.
template <DType dtype>
struct FewChannelKernel : ThinConv {
  static constexpr int threads = 128;
  static constexpr int resident = 3;
  static constexpr int lane_rows = 4;
  static constexpr int block_rows = threads / warp_size * 8 * lane_rows;
  static constexpr int strips = 2;
  using Sums = std::array<std::array<std::array<float, 4>, 4 * strips>, lane_rows / 2>;

  static TILEWRIGHT_DEVICE std::byte* offsets() { return shared_memory(); }
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* needed_taps() const { return shared_memory() + 4 * terms; }

  TILEWRIGHT_DEVICE void list_terms(int thread) const {
    const auto channels = static_cast<int>(input.length);
    for (int term = thread; term < terms; term += threads) {
      int rest = term / channels;
      int offset = term % channels * static_cast<int>(input.stride);
      std::uint32_t taps = 0;
      int bit = 0;
      TILEWRIGHT_UNROLL
      for (int axis = 2; axis >= 0; --axis) {
        const int tap = rest % axes[axis].kernel;
        offset += tap * axes[axis].tap_step;
        taps |= 1U << (bit + tap);
        bit += axes[axis].kernel;
        rest /= axes[axis].kernel;
      }
      store(offsets() + 4 * term, offset);
      store(needed_taps() + 4 * term, rest == 0 ? taps : 1U << most_tap_bits);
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

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient place = column_blocks.divide(block);
    const Index first_column = place.rest * strips * strip_columns;
    const int group = thread % warp_size / 4;
    const int member = thread % 4;
    const Index first_row = place.whole * block_rows + thread / warp_size * 8 * lane_rows + group;
    list_terms(thread);
    std::array<Index, lane_rows> windows;
    std::array<std::uint32_t, lane_rows> missing;
    TILEWRIGHT_UNROLL
    for (int row = 0; row < lane_rows; ++row) {
      const Corner corner = corner_of(lesser(first_row + 8 * row, positions - 1));
      windows[row] = corner.input;
      missing[row] = ~taps_inside(corner);
    }
    barrier();

    Sums sums{};
    // A strip's columns are dealt to its tiles in pairs, so that a lane ends with eight neighbouring sums.
    const std::byte* factors = weight + ((first_column + group / 2 * 8 + group % 2) * step_terms + 8 * member) * 2;
    for (int term = 8 * member; term < terms; term += step_terms, factors += step_bytes) {
      const auto places = load<Pack<int, 8>>(offsets() + 4 * term);
      const auto needed = load<Words<8>>(needed_taps() + 4 * term);
      std::array<Words<4>, lane_rows> left{};
      TILEWRIGHT_UNROLL
      for (int turn = 0; turn < 8 * lane_rows; ++turn) {
        const int row = turn / 8;
        const int i = turn % 8;
        const std::uint32_t bits = (needed.at[i] & missing[row]) == 0
                                       ? load<std::uint16_t>(input.data + 2 * (windows[row] + places.at[i]))
                                       : 0;
        left[row].at[i / 2] |= bits << i % 2 * 16;
      }
      TILEWRIGHT_UNROLL
      for (int tile = 0; tile < 4 * strips; ++tile) {
        if (first_column + tile / 4 * strip_columns >= output.length) continue;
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

    TILEWRIGHT_UNROLL
    for (int row = 0; row < lane_rows; ++row) {
      if (first_row + 8 * row >= positions) return;
      const Line target = output.moved(corner_of(first_row + 8 * row).output);
      TILEWRIGHT_UNROLL
      for (int strip = 0; strip < strips; ++strip) {
        const Index column = first_column + strip * strip_columns + 8 * member;
        Floats<8> values = bias.template read<8>(column);
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 8; ++i) {
          const float sum = sums[row / 2][4 * strip + i / 2][row % 2 * 2 + i % 2] + values.at[i];
          values.at[i] = activation.kind == Activation::Kind::relu && sum < 0 ? 0 : sum;
        }
        target.write(column, values);
      }
    }
  }

  int terms;  ///< with their padding
  Index step_bytes;
  Divisor column_blocks;
};

bool is_depthwise(const ConvProblem& p) { return p.group_inputs == 1 && p.groups > 1; }

bool has_few_channels(const ConvProblem& p) {
  return p.groups == 1 && p.group_inputs < 8 && p.input.dtype != DType::f32 && p.weight_type == p.input.dtype &&
         p.activation.kind <= Activation::Kind::relu && p.taps() <= most_terms / p.group_inputs &&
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
    if (size(along.input) + size(along.padding) + size(along.output) * size(along.stride) + reach > most) return false;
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
      staging_.to = {DType::f32, {p.groups, p.group_outputs}, {p.group_outputs, 1}, {p.taps(), p.outputs()}};
      add_buffer(checked_mul(p.taps() * size_of(DType::f32), p.outputs()));
      return;
    }
    // The channels are innermost, as they mostly are in the input.
    staging_.from.columns = Axis(p.group_inputs, p.weight.axes[1].inner().stride);
    staging_.from.columns.nest_all_in(p.weight_taps());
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
  template <DType dtype>
  void start(const ThinConv& c, Stream stream) const {
    if (is_depthwise_) {
      const bool channels_inner = std::abs(c.output.stride) == 1;
      const DepthwiseKernel<dtype> kernel{c, channels_inner, Divisor(channels_inner ? c.output.length : c.positions),
                                          Divisor(staging_.rows)};
      launch(kernel, ceil_div(c.positions * c.output.length, kernel.threads), stream);
    } else if constexpr (dtype != DType::f32) {
      using Kernel = FewChannelKernel<dtype>;
      const auto terms = static_cast<int>(staging_.to.columns.extent());
      const Index across = ceil_div(c.output.length, Kernel::strips * strip_columns);
      const Kernel kernel{c, terms, staging_.to.rows.extent() * step_terms * 2, Divisor(across)};
      launch(kernel, ceil_div(c.positions, Kernel::block_rows) * across, stream, 8 * terms);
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
