#include "cpu/conv/conv3d.h"

#include "cpu/conv/direct.h"

namespace tilewright::detail {

void ConvRoutine::run(const Operands& operands, Workspace workspace, const Threads& threads) const {
  ConvRegion region{.channels = {0, problem_.outputs()}};
  for (std::size_t axis = 0; axis < sliding_axes; ++axis) region.box[axis] = {0, problem_.axes[axis].output};
  compute(operands, region, workspace, threads);
}

void ConvRoutine::run_tile(const Operands& operands, const Conv3dTile& tile, Workspace workspace) const {
  if (tile.channels.size() == 0 || tile.depth.size() == 0) return;
  const Index width = problem_.axes[width_axis].output;
  const Threads alone(1);
  // A stretch of the flattened plane is the end of a row, whole rows, and the start of a row.
  for (Index at = tile.plane.begin; at < tile.plane.end;) {
    const auto [row, column] = divide(at, width);
    const Index left = tile.plane.end - at;
    const Range rows{row, row + (column == 0 && left >= width ? left / width : 1)};
    const Range columns{column, std::min(width, column + left)};
    compute(operands, {{Range{tile.batch, tile.batch + 1}, tile.depth, rows, columns}, tile.channels, tile.accumulate},
            workspace, alone);
    at += rows.size() * columns.size();
  }
}

std::unique_ptr<ConvRoutine> plan_conv3d(const ConvProblem& problem, const Kernels& kernels) {
  return plan_direct_conv(problem, kernels);
}

}  // namespace tilewright::detail
