// Reading a convolution's input and writing its output, with the layers that are fused into each.
#pragma once

#include "core/routine.h"
#include "core/tensor_checks.h"
#include "cpu/conv/boxes.h"
#include "cpu/prefetch.h"
#include "cpu/scatter.h"
#include "cpu/statistics.h"
#include "problem/conv.h"

namespace tilewright::detail {

/// In one call of ConvOutput::write().
inline constexpr Index most_written_channels = 384;

/// What one task works with.
struct ConvWorker {
  const Operands& operands;
  const std::byte* packed;  ///< the whole packed weight, or null
  Epilogue input_norm;      ///< per input channel, for the batch item at hand
  ChannelSums* sums;        ///< per output channel; null unless statistics are wanted
  std::byte* scratch;
};

class ConvInput {
 public:
  /// `type` is that of the buffers that lines are read into.
  ConvInput(const ConvProblem& problem, const Kernels& kernels, DType type);

  [[nodiscard]] Index element_size() const { return element_size_; }

  /// Evenly spaced input positions, and the distance in elements between their pixels in a buffer.
  struct Line {
    Index offset;
    Index step;
    Index count;
    Index pixel_pitch;
  };
  /// Some of a list of positions along the width, which are evenly spaced both in the list and in memory.
  struct Stretch {
    Index first;  ///< in the list
    Index gap;
    Index count;
    Index offset;
    Index step;
  };
  /// Cuts the list of `count` positions from `first`, `step` apart, into stretches.
  template <class Visit>
  void for_each_stretch(Index first, Index step, Index count, const Visit& visit) const {
    const AxisSource& source = problem_.sources[width_axis];
    const Index stride = problem_.input.strides[width_axis];
    if (source.is_plain()) return visit(Stretch{0, 1, count, first * stride, count > 1 ? step * stride : 0});
    const auto offset = [&](Index at) { return source(first + at * step) * stride; };
    const Index gap = source.repeat;
    for (Index phase = 0; phase < std::min(gap, count); ++phase) {
      for (Index at = phase; at < count;) {
        Stretch some{at, gap, 1, offset(at), at + gap < count ? offset(at + gap) - offset(at) : 0};
        for (at += gap; at < count && offset(at) == some.offset + some.count * some.step; at += gap) ++some.count;
        visit(some);
      }
    }
  }

  /// Converts and normalises.
  void read(const ConvWorker& worker, const Line& line, Range channels, std::byte* to) const;
  /// Converts part of one channel's plane to float32, for a problem with no input norm. The offsets add up.
  void read_plane(const ConvWorker& worker, const Line& down, const Line& across, float* to) const {
    converter_.kernel(
        {worker.operands.data[ConvProblem::input_operand] + (down.offset + across.offset) * converter_.from_size,
         down.step, across.step, to, down.pixel_pitch, across.pixel_pitch, down.count, across.count});
  }
  /// Reads a box of the input itself as float32, with a row per position. It normalises only if that is the type.
  void read(const ConvWorker& worker, const ConvBox& box, Range channels, Sums to) const;

  /// Lists what a box of outputs reads, or only the last `slices` of that.
  void prefetch(const Operands& operands, const ConvBox& outputs, Range channels, PrefetchList& list,
                Index slices = max_elements) const;

 private:
  void normalize(const ConvWorker& worker, Range channels, Index rows, Sums values, Sums to) const;
  void convert(const ConvWorker& worker, const Line& line, Range channels, std::byte* to) const;

  const ConvProblem& problem_;
  Converter converter_;
  Index element_size_;
  FinishKernel normalize_;
};

class ConvOutput {
 public:
  ConvOutput(const ConvProblem& problem, const Kernels& kernels);

  /// The bias of some channels, in place or in `buffer`, which has room for a float each. Null if there is none.
  const float* bias(const Operands& operands, Range channels, std::byte* buffer) const;

  /// `sums` has a row per position of region.box, in row-major order, and a column per channel. It is overwritten.
  /// Statistics repeat only if the same boxes are written in every run.
  void write(const ConvWorker& worker, const ConvRegion& region, Sums sums, const float* bias) const;
  /// The same from a row per channel, whose bias has been added, for a problem that has_plain_planes().
  void write_planes(const ConvWorker& worker, const ConvRegion& region, Sums sums) const;

  /// Room for an epilogue's values, with zeros up to a whole vector after them.
  using Factors = std::array<std::array<float, most_written_channels + widest_panel>, 3>;
  Epilogue epilogue(const Operands& operands, Range channels, Factors& factors) const;

  /// Whether kernels can finish the region themselves, in pieces of `width` channels that start on multiples of that.
  [[nodiscard]] bool takes_kernels(const ConvRegion& region, Index width) const;
  /// For such a piece, from `channel` on. `epilogue` is that of the whole region.
  [[nodiscard]] Finishing finishing(const Operands& operands, const ConvRegion& region, const Epilogue& epilogue,
                                    Index channel) const;
  /// Adds the results that kernels have finished to any statistics.
  void count(const ConvWorker& worker, const ConvRegion& region) const;

  void prefetch(const Operands& operands, const ConvRegion& region, PrefetchList& list) const;

 private:
  /// In place or in `buffer`. Null if there are none.
  const float* scales(const std::byte* data, Range channels, float* buffer) const;
  void store(const ConvWorker& worker, const ConvRegion& region, Sums sums, const float* bias, bool planes) const;

  const ConvProblem& problem_;
  Scatter scatter_;
  Converter widen_bias_;
  Converter widen_addend_;
  Converter zeros_;
  MomentsKernel moments_;
};

}  // namespace tilewright::detail
