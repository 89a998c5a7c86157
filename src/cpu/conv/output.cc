#include "cpu/conv/output.h"

namespace tilewright::detail {

ConvOutput::ConvOutput(const ConvProblem& problem, const Kernels& kernels)
    : problem_(problem),
      scatter_(kernels, DType::f32, problem.output_type),
      zeros_(kernels, problem.output_type, problem.output_type) {
  if (problem.bias) bias_ = {kernels, problem.bias->dtype, problem.outputs() > 1 ? problem.bias->strides[0] : 0};
}

void ConvOutput::write(const Operands& operands, const ConvRegion& region, Sums sums, std::byte* buffer) const {
  Axis positions;
  std::byte* first = operands.data[ConvProblem::output_operand];
  for (std::size_t axis = sliding_axes; axis-- > 0;) {
    const Index stride = problem_.axes[axis].output_stride;
    positions.nest_in({region.box[axis].size(), stride});
    first += region.box[axis].begin * stride * zeros_.to_size;
  }
  const Range rows{0, positions.extent()};
  const Axis& channels = problem_.output_channels;
  const void* bias = bias_.read(operands.data[ConvProblem::bias_operand], region.channels, buffer);
  scatter_(sums, {.bias = bias, .accumulate = region.accumulate}, {first, positions, channels, rows, region.channels});

  if (region.channels.end < problem_.outputs() || region.channels.end == channels.extent()) return;
  const Block padding{first, positions, channels, rows, {region.channels.end, channels.extent()}};
  padding.for_each_piece([&](Index, Index, const Run& down, const Run& across) {
    const std::uint32_t zero = 0;
    zeros_.kernel({&zero, 0, 0, first + (down.offset + across.offset) * zeros_.to_size, down.stride, across.stride,
                   down.length, across.length});
  });
}

}  // namespace tilewright::detail
