// What the convolution routines share: the problem, and the way that a block of the output is asked for.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "core/format_layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/routine.h"
#include "tilewright/conv3d.h"

namespace tilewright::detail {

/// An axis along which the window slides. The batch is one too, with a kernel of 1.
struct ConvAxis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index padding = 0;  ///< before the input
  Index input_stride = 0;
  Index output_stride = 0;
};

enum SlidingAxis : std::size_t { batch_axis, depth_axis, height_axis, width_axis, sliding_axes };

template <class T>
using PerAxis = std::array<T, sliding_axes>;

struct ConvProblem {
  enum Operand { input_operand, weight_operand, bias_operand, output_operand };

  [[nodiscard]] Index outputs() const { return groups * group_outputs; }
  [[nodiscard]] Index taps() const {
    return axes[depth_axis].kernel * axes[height_axis].kernel * axes[width_axis].kernel;
  }

  PerAxis<ConvAxis> axes{};
  Index groups = 1;
  Index group_inputs = 1;
  Index group_outputs = 1;
  DType input_type = DType::f32;
  DType weight_type = DType::f32;
  DType output_type = DType::f32;
  Axis input_channels{};
  Axis output_channels{};  ///< with any padding channels, which are written as zero
  FormatLayout weight{};
  std::optional<TensorDesc> bias{};
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
};

/// A box of output positions, for some channels.
struct ConvRegion {
  PerAxis<Range> box{};
  Range channels{};
  bool accumulate = false;
};

class ConvRoutine : public Routine {
 public:
  explicit ConvRoutine(ConvProblem problem) : problem_(std::move(problem)) {}

  [[nodiscard]] const ConvProblem& problem() const { return problem_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const final;
  /// The tile lies within the output.
  void run_tile(const Operands& operands, const Conv3dTile& tile, Workspace workspace) const;

 protected:
  /// Writes the region, which is not empty, and nothing else. An element's bits never depend on the region.
  virtual void compute(const Operands& operands, const ConvRegion& region, Workspace workspace,
                       const Threads& threads) const = 0;

 private:
  ConvProblem problem_;
};

std::unique_ptr<ConvRoutine> plan_conv3d(const ConvProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
