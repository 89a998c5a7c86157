// A *patch* is the part of the input that a box of outputs reads, with its zero padding.
#pragma once

#include "cpu/conv/volumes.h"

namespace tilewright::detail {

/// The kernel, cut into boxes of at most `most` taps.
BoxGrid tap_boxes(const ConvProblem& problem, Index most);

class Patch {
 public:
  /// For boxes of up to `outputs` positions and `taps` taps on each axis.
  Patch(const ConvProblem& problem, const PerAxis<Index>& outputs, const PerAxis<Index>& taps);

  /// The most pixels in a patch.
  [[nodiscard]] Index pixels() const { return pixels_; }
  /// The distance in pixels from one output's window to the next one's, and from one tap to the next.
  [[nodiscard]] const PerAxis<Index>& output_pitches() const { return output_pitches_; }
  [[nodiscard]] const PerAxis<Index>& tap_pitches() const { return tap_pitches_; }

  struct Channels {
    Range range;
    Index padded;  ///< the count, with zeros after the last
    bool planar;   ///< each channel is a block of pixels(), which needs plain sources; otherwise channels are last
    std::size_t first_padded = depth_axis;  ///< the padding of earlier axes is not read, and need not be zero
  };
  void gather(const ConvInput& input, const ConvWorker& worker, const ConvBox& outputs, const ConvBox& taps,
              const Channels& channels, std::byte* to) const;

 private:
  /// Evenly spaced positions of one axis that lie inside the input.
  struct Span {
    Index count;
    Index first;
    Index step;
    Index pixel;
    Index pixel_step;
    bool clipped;
  };

  [[nodiscard]] Index spans(std::size_t axis, Range taps) const { return dense_[axis] ? 1 : taps.size(); }
  [[nodiscard]] Span span(std::size_t axis, Range outputs, Range taps, Index index) const;

  const ConvProblem& problem_;
  // An axis holds either every input position that the windows span, or each window's taps side by side, whichever
  // is shorter. So a large stride or dilation costs no memory.
  PerAxis<bool> dense_{};
  PerAxis<Index> pitches_{};
  PerAxis<Index> output_pitches_{};
  PerAxis<Index> tap_pitches_{};
  Index pixels_ = 1;
};

}  // namespace tilewright::detail
