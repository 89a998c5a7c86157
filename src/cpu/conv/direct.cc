#include "cpu/conv/direct.h"

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/conv/output.h"
#include "cpu/conv/patch.h"
#include "cpu/dispatch.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

constexpr Index most_block_steps = 1024;
constexpr Index most_pixel_words = 384;
constexpr Index most_positions = 256;
constexpr Index most_shared_bytes = 16 << 20;

/// One block of the summed axis is a box of taps times a range of channels, with the channels innermost.
struct BlockCuts {
  BlockCuts(const ConvProblem& problem, Index group) {
    ConvBox kernel;
    PerAxis<Index> sides;
    Index room = most_block_steps;
    for (std::size_t axis = sliding_axes; axis-- > 0;) {
      kernel[axis] = {0, problem.axes[axis].kernel};
      sides[axis] = even_piece(kernel[axis].end, room);
      room /= sides[axis];
    }
    taps = {kernel, sides};
    const Index line = cache_line / word_size;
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
      const Index offset =
          origin.offset + axes[2].offset(tap[1].begin) + axes[3].offset(tap[2].begin) + axes[4].offset(tap[3].begin);
      to = pack_steps({weight + offset * element_size(), axes[1], axes[0], shifted(some.channels, origin.inputs),
                       shifted(columns, origin.outputs)},
                      to);
    }
  }

  const ConvProblem& problem_;
  BlockCuts cuts_;
};

/// The largest box of outputs that a task takes. It does not depend on the batch, so neither does the workspace.
PerAxis<Index> box_sides(const ConvProblem& problem) {
  const PerAxis<ConvAxis>& axes = problem.axes;
  const Index lines = axes[depth_axis].output * axes[height_axis].output;
  PerAxis<Index> sides{};
  sides[width_axis] = even_piece(axes[width_axis].output, std::max<Index>(64, most_positions / lines));
  sides[height_axis] = even_piece(axes[height_axis].output, most_positions / sides[width_axis]);
  sides[depth_axis] = even_piece(axes[depth_axis].output, most_positions / (sides[height_axis] * sides[width_axis]));
  sides[batch_axis] = most_positions / (sides[depth_axis] * sides[height_axis] * sides[width_axis]);
  return sides;
}

class DirectConv final : public ConvRoutine {
 public:
  DirectConv(const ConvProblem& given, const Kernels& kernels, const Multiplier& multiplier)
      : ConvRoutine(given),
        panels_(problem(), kernels, multiplier, BlockCuts(given, multiplier.group)),
        sides_(box_sides(given)),
        patch_(problem(), sides_, panels_.cuts().taps.sides()),
        input_(kernels, given.input_type, multiplier.left_type),
        output_(problem(), kernels),
        lanes_(kernels.lanes),
        needs_{buffers(panels_.width()).size, buffers(panels_.cached_columns()).size,
               panels_.size() <= most_shared_bytes ? round_up(panels_.size(), cache_line) : 0} {}

  [[nodiscard]] std::string_view name() const override { return "direct"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &panels_; }

 private:
  struct Buffers {
    Index patch, row_starts, segment_starts, panels, sums, sums_pitch, bias, size;
  };

  [[nodiscard]] Buffers buffers(Index columns) const {
    ScratchMap map;
    const Index pitch = spread_pitch(columns);
    return {.patch = map.add(patch_.pixels() * panels_.cuts().pixel_words * word_size),
            .row_starts = map.add(volume_of(sides_) * Index{sizeof(Index)}),
            .segment_starts = map.add(volume_of(panels_.cuts().taps.sides()) * Index{sizeof(Index)}),
            .panels = map.add(panels_.block_size(columns)),
            .sums = map.add(volume_of(sides_) * pitch * word_size),
            .sums_pitch = pitch,
            .bias = map.add(columns * word_size),
            .size = map.size()};
  }

  void compute(const Operands& operands, const ConvRegion& region, Workspace workspace,
               const Threads& threads) const override {
    const Index outputs = problem().group_outputs;
    const Range groups{region.channels.begin / outputs, ceil_div(region.channels.end, outputs)};
    const double work = static_cast<double>(volume_of(region.box)) *
                        static_cast<double>(panels_.blocks() * panels_.block_steps() + 4) *
                        static_cast<double>(groups.size() * ceil_div(outputs, lanes_));
    const int wanted = workers_for(work, threads);
    const BoxGrid boxes(region.box, sides_);
    const bool repacks =
        operands.packed == nullptr && boxes.count() > 1 && boxes.count() * region.channels.size() > problem().outputs();
    const Scratch scratch(workspace, needs_, wanted, repacks);
    const std::byte* packed = packed_for_run(panels_, operands, operands.data[weight_operand], scratch, threads);

    Index columns = panels_.cached_columns();
    while (buffers(columns).size > scratch.share) columns -= panels_.width();
    columns =
        share_out({1, columns}, {1, outputs}, {1, panels_.width()}, boxes.count() * groups.size(), scratch.workers)
            .columns;
    const Buffers map = buffers(columns);
    const Index across = ceil_div(outputs, columns);
    for_each_task(threads, scratch.workers, across * boxes.count() * groups.size(), [&](Index task, int worker) {
      // Groups share the input's cache lines, and boxes share the panels.
      const Quotient member = divide(task, groups.size());
      const Quotient box = divide(member.whole, boxes.count());
      const Index group = groups.begin + member.rest;
      const Range channels =
          overlap(shifted(piece_of({0, outputs}, columns, box.whole), group * outputs), region.channels);
      if (channels.size() == 0) return;
      compute_box(operands, packed, group, {boxes[box.rest], channels, region.accumulate}, scratch.of(worker), map);
    });
  }

  LeftRows gather(const Operands& operands, Index group, const ConvBox& box, Index block, std::byte* scratch,
                  const Buffers& map) const {
    const ConvPanels::Part part = panels_.part(block);
    patch_.gather(input_, operands.data[input_operand], box, part.taps,
                  shifted(part.channels, group * problem().group_inputs), part.pixel_words * panels_.multiplier().group,
                  scratch + map.patch);
    const auto in_words = [&](PerAxis<Index> pitches) {
      for (Index& pitch : pitches) pitch *= part.pixel_words;
      return pitches;
    };
    // Taps that are next to each other in the patch are one segment.
    PerAxis<Index> segments = sides_of(part.taps);
    const Index joined = patch_.tap_pitches()[width_axis] == 1 ? std::exchange(segments[width_axis], 1) : 1;
    auto* row_starts = reinterpret_cast<Index*>(scratch + map.row_starts);
    auto* segment_starts = reinterpret_cast<Index*>(scratch + map.segment_starts);
    list_offsets(sides_of(box), in_words(patch_.output_pitches()), row_starts);
    list_offsets(segments, in_words(patch_.tap_pitches()), segment_starts);
    return {.data = scratch + map.patch,
            .row_starts = row_starts,
            .steps = joined * part.pixel_words,
            .segments = volume_of(segments),
            .segment_starts = segment_starts};
  }

  void compute_box(const Operands& operands, const std::byte* packed, Index group, const ConvRegion& region,
                   std::byte* scratch, const Buffers& map) const {
    const Index outputs = problem().group_outputs;
    const Range wanted = shifted(region.channels, -group * outputs);
    const Range columns{round_down(wanted.begin, panels_.width()),
                        std::min(round_up(wanted.end, panels_.width()), outputs)};
    const Index rows = volume_of(region.box);
    run_product(
        {.panels = panels_,
         .source = {packed, operands.data[weight_operand], scratch + map.panels},
         .matrix = group,
         .columns = columns,
         .rows = rows,
         .strip = rows,
         .sums = {scratch + map.sums, map.sums_pitch},
         .sums_hold_all_rows = true},
        [&](Range, Index block) { return gather(operands, group, region.box, block, scratch, map); },
        [&](Range, Sums sums) {
          output_.write(operands, region, sums.at(0, wanted.begin - columns.begin), scratch + map.bias);
        });
  }

  ConvPanels panels_;
  PerAxis<Index> sides_;
  Patch patch_;
  Converter input_;
  ConvOutput output_;
  Index lanes_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<ConvRoutine> plan_direct_conv(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<DirectConv>(problem, kernels,
                                      multiplier_for(kernels, problem.input_type, problem.weight_type));
}

}  // namespace tilewright::detail
