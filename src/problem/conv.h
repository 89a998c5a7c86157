#pragma once

#include <optional>

#include "core/format_layout.h"
#include "problem/padding.h"
#include "problem/volume.h"
#include "tilewright/conv3d.h"

namespace tilewright::detail {

/// An axis along which the window slides. The batch is one too, with a kernel of 1.
struct ConvAxis {
  /// The input positions from the first that these outputs read to the last, padding included.
  [[nodiscard]] Range reach(Range outputs) const {
    return {outputs.begin * stride - padding, (outputs.end - 1) * stride + (kernel - 1) * dilation + 1 - padding};
  }

  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index padding = 0;  ///< before the input; may be negative
};

/// How an axis of the input that a convolution sees comes from the stored one: by repeating, and then padding.
struct AxisSource {
  [[nodiscard]] bool is_plain() const { return repeat == 1 && mode == PadMode::constant; }
  [[nodiscard]] Index operator()(Index position) const {
    return is_plain() ? position : padded_source(position - before, stored * repeat, mode) / repeat;
  }

  Index stored = 0;  ///< the extent; read only if it is not plain
  Index repeat = 1;
  PadMode mode = PadMode::constant;  ///< constant for none: zeros are the ConvAxis's padding
  Index before = 0;
};

struct ConvProblem {
  enum Operand {
    input_operand,
    weight_operand,
    bias_operand,
    output_operand,
    residual_operand,
    statistics_operand,
    input_statistics_operand,
    gamma_operand,
    beta_operand,
    scale_operand,
    shift_operand
  };

  struct Bias {
    DType dtype;
    Axis channels;
  };

  [[nodiscard]] Index inputs() const { return groups * group_inputs; }
  [[nodiscard]] Index outputs() const { return groups * group_outputs; }
  [[nodiscard]] Index taps() const { return axes[1].kernel * axes[2].kernel * axes[3].kernel; }
  /// Output positions in one batch item.
  [[nodiscard]] Index positions() const { return axes[1].output * axes[2].output * axes[3].output; }
  [[nodiscard]] bool has_plain_sources() const { return std::ranges::all_of(sources, &AxisSource::is_plain); }
  [[nodiscard]] bool can_read_in_place() const { return input.has_float_rows() && !input_norm && has_plain_sources(); }
  [[nodiscard]] Index stored_extent(std::size_t axis) const {
    return sources[axis].is_plain() ? axes[axis].input : sources[axis].stored;
  }
  /// Of a position of the input that the convolution sees.
  [[nodiscard]] Index input_offset(std::size_t axis, Index position) const {
    return sources[axis](position) * input.strides[axis];
  }
  /// The weight's taps in row-major order.
  [[nodiscard]] Axis weight_taps() const {
    Axis axis;
    for (std::size_t along = 5; along-- > 2;) axis.nest_in(weight.axes[along].inner());
    return axis;
  }

  PerAxis<ConvAxis> axes{};
  Index groups = 1;
  Index group_inputs = 1;
  Index group_outputs = 1;
  VolumeLayout input{};
  VolumeLayout output{};  ///< its padding channels are written as zero
  DType weight_type = DType::f32;
  FormatLayout weight{};
  Index first_weight = 0;
  std::optional<Bias> bias{};
  std::optional<VolumeLayout> residual{};
  Activation activation{};
  std::optional<TensorDesc> statistics{};
  std::optional<Norm> input_norm{};  ///< its groups are not 0
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  PerAxis<AxisSource> sources{};
  Index scales = 0;  ///< the length of the scale and the shift, if there are any; they repeat along the channels
  double packing_share = 0;
  bool packs_for_size = false;
};

}  // namespace tilewright::detail
