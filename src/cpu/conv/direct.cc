#include <utility>

#include "core/check.h"
#include "cpu/conv/algorithms.h"
#include "cpu/conv/patch.h"
#include "cpu/dispatch.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

constexpr Index most_block_steps = 1024;
constexpr Index most_pixel_words = 384;
constexpr Index most_positions = 256;

/// Shorter stretches of a row are listed step by step, which spares the kernel a loop.
constexpr Index shortest_segment = 16;

/// Such an input is not worth transposing, so its patch keeps a plane per channel.
bool has_few_planar_channels(const ConvProblem& problem) {
  return problem.group_inputs <= 4 && problem.input.strides[width_axis] == 1 && !problem.input_norm &&
         problem.has_plain_sources();
}

/// One block of the summed axis is a box of taps times a range of channels, with the channels innermost.
struct BlockCuts {
  BlockCuts(const ConvProblem& problem, Index group) : taps(tap_boxes(problem, most_block_steps)) {
    const Index room = most_block_steps / volume_of(taps.sides());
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

class DirectConv final : public ConvRoutine {
 public:
  DirectConv(const ConvProblem& given, const Kernels& kernels, const Multiplier& multiplier)
      : ConvRoutine(given, kernels, multiplier.left_type),
        panels_(problem(), kernels, multiplier, BlockCuts(given, multiplier.group)),
        sides_(box_sides(output_extents(given), most_positions)),
        patch_(problem(), sides_, panels_.cuts().taps.sides()),
        lanes_(kernels.lanes),
        planar_(has_few_planar_channels(given)) {
    set_needs(buffers(panels_.width()).size, buffers(most_columns()).size);
  }

  [[nodiscard]] std::string_view name() const override { return "direct"; }
  [[nodiscard]] std::string tiles() const override { return describe_tile(sides_, most_columns()); }
  [[nodiscard]] const Packing* packing() const override { return &panels_; }

 private:
  struct Buffers {
    Index patch, row_starts, segment_starts, panels, sums, sums_pitch, totals, bias, size;
  };

  [[nodiscard]] double work() const override {
    return static_cast<double>((panels_.blocks() * panels_.block_steps() + 4) *
                               panels_.padded(problem().group_outputs)) /
           static_cast<double>(lanes_ * problem().group_outputs);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(sides_); }

  /// A panel serves all of a task's rows at once, so the panels need not fit in a cache together.
  [[nodiscard]] Index most_columns() const {
    return even_piece(problem().group_outputs, most_written_channels, panels_.width());
  }

  [[nodiscard]] Buffers buffers(Index columns) const {
    ScratchMap map;
    const Index pitch = spread_pitch(columns);
    return {.patch = map.add(patch_.pixels() * panels_.cuts().pixel_words * word_size),
            .row_starts = map.add(volume_of(sides_) * Index{sizeof(Index)}),
            .segment_starts = map.add(panels_.block_steps() * Index{sizeof(Index)}),
            .panels = map.add(panels_.block_size(columns)),
            .sums = map.add(volume_of(sides_) * pitch * word_size),
            .sums_pitch = pitch,
            .totals = map.add(panels_.long_sum().totals_size(volume_of(sides_) * columns)),
            .bias = map.add(columns * word_size),
            .size = map.size()};
  }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const Index outputs = problem().group_outputs;
    const Index inputs = problem().group_inputs;
    const Range groups{region.channels.begin / outputs, ceil_div(region.channels.end, outputs)};
    const BoxGrid boxes(region.box, sides_);
    Index columns = most_columns();
    while (buffers(columns).size > job.share()) columns -= panels_.width();
    columns =
        share_out({1, columns}, {1, outputs}, {1, panels_.width()}, boxes.count() * groups.size(), job.scratch.workers)
            .columns;
    const Buffers map = buffers(columns);
    const Index tasks = ceil_div(outputs, columns) * boxes.count() * groups.size();
    // Groups share the input's cache lines, and boxes share the panels.
    const auto part_of = [&](Index task) {
      const Quotient member = divide(task, groups.size());
      const Quotient box = divide(member.whole, boxes.count());
      const Index group = groups.begin + member.rest;
      const Range channels =
          overlap(shifted(piece_of({0, outputs}, columns, box.whole), group * outputs), region.channels);
      return std::pair{group, ConvRegion{boxes[box.rest], channels, region.accumulate}};
    };
    job.for_each(tasks, [&](Index task, const ConvWorker& worker) {
      const auto [group, part] = part_of(task);
      if (part.channels.size() == 0) return;
      PrefetchList coming;
      output().prefetch(worker.operands, part, coming);
      if (task + 1 < tasks) {
        const auto [next_group, next] = part_of(task + 1);
        input().prefetch(worker.operands, next.box, shifted({0, inputs}, next_group * inputs), coming);
      }
      const Index products = volume_of(part.box) * panels_.blocks() * panels_.block_steps();
      compute_box(worker, group, part, map,
                  coming.spread_over(products * ceil_div(part.channels.size(), lanes_) / (lanes_ * 3 / 2)));
    });
  }

  [[nodiscard]] LeftRows gather(const ConvWorker& worker, Index group, const ConvBox& box, Index block,
                                const Buffers& map) const {
    const ConvPanels::Part part = panels_.part(block);
    const Index words = part.pixel_words;
    patch_.gather(input(), worker, box, part.taps,
                  {shifted(part.channels, group * problem().group_inputs), words * panels_.multiplier().group, planar_},
                  worker.scratch + map.patch);
    const Index pixel = planar_ ? 1 : words;
    auto* row_starts = reinterpret_cast<Index*>(worker.scratch + map.row_starts);
    auto* starts = reinterpret_cast<Index*>(worker.scratch + map.segment_starts);
    list_offsets(sides_of(box), scaled(patch_.output_pitches(), pixel), row_starts);
    LeftRows rows{
        .data = worker.scratch + map.patch, .row_starts = row_starts, .steps = words, .segment_starts = starts};

    PerAxis<Index> sides = sides_of(part.taps);
    const PerAxis<Index> taps = scaled(patch_.tap_pitches(), pixel);
    const Index joined = patch_.tap_pitches()[width_axis] == 1 ? sides[width_axis] : 1;
    if (planar_ || joined * words < shortest_segment) {
      rows.steps = 1;
      rows.segments = volume_of(sides) * words;
      list_offsets({sides[1], sides[2], sides[3], words}, {taps[1], taps[2], taps[3], planar_ ? patch_.pixels() : 1},
                   starts);
    } else {
      // Taps that are next to each other in the patch are one segment.
      sides[width_axis] /= joined;
      rows.steps *= joined;
      rows.segments = volume_of(sides);
      list_offsets(sides, taps, starts);
    }
    return rows;
  }

  void compute_box(const ConvWorker& worker, Index group, const ConvRegion& region, const Buffers& map,
                   Lookahead* lookahead) const {
    const Index outputs = problem().group_outputs;
    const Range wanted = shifted(region.channels, -group * outputs);
    const Range columns = whole_panels(wanted, panels_.width(), outputs);
    const Index rows = volume_of(region.box);
    run_product(
        {.panels = panels_,
         .source = {worker.packed, worker.operands.data[weight_operand], worker.scratch + map.panels},
         .matrix = group,
         .columns = columns,
         .rows = rows,
         .strip = rows,
         .sums = {worker.scratch + map.sums, map.sums_pitch},
         .sums_hold_all_rows = true,
         .totals = worker.scratch + map.totals,
         .lookahead = lookahead},
        [&](Range, Index block) { return gather(worker, group, region.box, block, map); },
        [&](Range, Sums sums) {
          output().write(worker, region, sums.at(0, wanted.begin - columns.begin),
                         output().bias(worker.operands, region.channels, worker.scratch + map.bias));
        });
  }

  ConvPanels panels_;
  PerAxis<Index> sides_;
  Patch patch_;
  Index lanes_;
  bool planar_;
};

}  // namespace

const Multiplier& direct_multiplier(const ConvProblem& problem, const Kernels& kernels) {
  if (problem.input_norm || has_few_planar_channels(problem)) return kernels.f32;
  return multiplier_for(kernels, problem.input.dtype, problem.weight_type);
}

std::unique_ptr<ConvRoutine> plan_direct_conv(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<DirectConv>(problem, kernels, direct_multiplier(problem, kernels));
}

}  // namespace tilewright::detail
