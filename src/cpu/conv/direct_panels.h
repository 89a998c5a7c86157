// The weight of a direct convolution, as the right side of a product.
#pragma once

#include "core/check.h"
#include "cpu/conv/patch.h"
#include "cpu/panels.h"

namespace tilewright::detail {

/// One block of the summed axis is a box of taps times a range of channels, with the channels innermost.
struct BlockCuts {
  static constexpr Index most_block_steps = 1024;
  static constexpr Index most_pixel_words = 384;
  /// A block takes this much of each pixel if it can, so that segments are long.
  static constexpr Index line = cache_line / word_size;

  BlockCuts(const ConvProblem& problem, Index group)
      : taps(tap_boxes(problem, most_block_steps / std::min(line, ceil_div(problem.group_inputs, group)))) {
    const Index room = most_block_steps / volume_of(taps.sides());
    const Index words = ceil_div(problem.group_inputs, group);
    pixel_words = std::min(words, even_piece(words, std::min(room, most_pixel_words), room >= line ? line : 1));
    chunks = ceil_div(words, pixel_words);
  }

  BoxGrid taps;
  Index pixel_words;
  Index chunks;
};

class ConvPanels final : public Panels {
 public:
  struct Part {
    ConvBox taps;
    Range channels;
    Index pixel_words;
  };

  ConvPanels(const ConvProblem& problem, const Kernels& kernels, const Multiplier& multiplier, const BlockCuts& cuts)
      : Panels(kernels, multiplier, problem.weight_type,
               {problem.groups, problem.group_outputs, cuts.taps.count() * cuts.chunks,
                volume_of(cuts.taps.sides()) * cuts.pixel_words}),
        problem_(problem),
        cuts_(cuts) {}

  [[nodiscard]] const BlockCuts& cuts() const { return cuts_; }

  [[nodiscard]] Part part(Index block) const {
    const Quotient chunk = divide(block, cuts_.chunks);
    const Index group = multiplier().group;
    const Range channels = piece_of({0, problem_.group_inputs}, cuts_.pixel_words * group, chunk.rest);
    return {cuts_.taps[chunk.whole], channels, ceil_div(channels.size(), group)};
  }

  [[nodiscard]] Index steps(Index block) const override {
    const Part some = part(block);
    return volume_of(some.taps) * some.pixel_words;
  }

  [[nodiscard]] std::string key() const override {
    const PerAxis<ConvAxis>& axes = problem_.axes;
    return join("taps ", Dims{problem_.group_inputs, axes[1].kernel, axes[2].kernel, axes[3].kernel}, ", ",
                describe_cuts());
  }

 private:
  void pack_panel(std::byte* weight, Index group, Index block, Range columns, std::byte* to) const override {
    const Layout& axes = problem_.weight.axes;
    const FormatLayout::Origin origin = problem_.weight.origin(group);
    const Part some = part(block);
    const BoxGrid each(some.taps, {1, 1, 1, 1});
    for (Index index = 0; index < each.count(); ++index) {
      const ConvBox tap = each[index];
      const Index offset = problem_.first_weight + origin.offset + axes[2].offset(tap[1].begin) +
                           axes[3].offset(tap[2].begin) + axes[4].offset(tap[3].begin);
      to = pack_steps({weight + offset * element_size(), axes[1], axes[0], shifted(some.channels, origin.inputs),
                       shifted(columns, origin.outputs)},
                      to);
    }
  }

  const ConvProblem& problem_;
  BlockCuts cuts_;
};

}  // namespace tilewright::detail
