// A convolution as a product, whose left rows are the windows of a box of outputs. They are read from the input itself
// where that is of float32 rows, and else from a patch. Taps that see only padding are skipped.
#include <utility>

#include "cpu/conv/algorithms.h"
#include "cpu/conv/direct_panels.h"
#include "cpu/conv/zones.h"
#include "cpu/dispatch.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

constexpr Index most_positions = 256;
constexpr Index most_cached_bytes = 400 << 10;
constexpr Index plenty = 8;  // of tasks for a worker
constexpr Index least_columns = 2 * widest_panel;

/// Shorter stretches of a row are listed step by step, which spares the kernel a loop.
constexpr Index shortest_segment = 16;

/// Such an input is not worth transposing, so its patch keeps a plane per channel.
bool has_few_planar_channels(const ConvProblem& problem) {
  return problem.group_inputs <= 4 && problem.input.strides[width_axis] == 1 && !problem.input_norm &&
         problem.has_plain_sources();
}

bool pads_planes(const ConvProblem& problem) {
  return std::ranges::any_of(std::span(problem.axes).subspan(height_axis), [](const ConvAxis& along) {
    const Range reach = along.reach({0, along.output});
    return reach.begin < 0 || reach.end > along.input;
  });
}

/// Whether it is no more than twice the size of the input and the output.
bool has_light_weight(const ConvProblem& problem) {
  const auto real = [](Index value) { return static_cast<double>(value); };
  return real(problem.taps()) * real(problem.group_inputs) * real(problem.group_outputs) <=
         2 * real(problem.axes[batch_axis].output) * real(problem.positions()) *
             real(problem.group_inputs + problem.group_outputs);
}

/// They do not depend on the threads, because statistics are summed box by box.
PerAxis<Index> sides_for(const ConvProblem& problem) {
  const PerAxis<Index> extents = output_extents(problem);
  const bool are_few = volume_of(extents) < 2 * plenty * most_positions;
  return box_sides(extents, are_few && has_light_weight(problem) ? most_positions / 2 : most_positions);
}

class DirectConv final : public ConvRoutine {
 public:
  DirectConv(const ConvProblem& given, const Kernels& kernels, const Multiplier& multiplier)
      : ConvRoutine(given, kernels, multiplier.left_type),
        panels_(problem(), kernels, multiplier, BlockCuts(given, multiplier.group)),
        sides_(sides_for(given)),
        patch_(problem(), sides_, panels_.cuts().taps.sides()),
        lanes_(kernels.lanes),
        uncut_(first_axis_without_zones(given)),
        in_place_(given.can_read_in_place() && (uncut_ == sliding_axes || !pads_planes(given))),
        planar_(!in_place_ && has_few_planar_channels(given)),
        is_light_(has_light_weight(given)) {
    set_needs(buffers(panels_.width()).size, buffers(most_columns()).size);
  }

  [[nodiscard]] std::string_view name() const override { return "direct"; }
  [[nodiscard]] std::string tiles() const override { return describe_tile(sides_, most_columns()); }
  [[nodiscard]] const Packing* packing() const override { return &panels_; }

 private:
  struct Buffers {
    Index patch, row_lists, segment_lists, panels, sums, sums_pitch, totals, size;
  };

  /// The pixels that a block reads. Pitches count words.
  struct Source {
    const std::byte* data;
    Index first;  ///< of the first output's first tap, which may lie in the padding
    PerAxis<Index> outputs;
    PerAxis<Index> taps;
    Index channel;
  };

  struct Task {
    const ConvWorker& worker;
    const Buffers& map;
    Index group;
    ConvRegion region;
    Range columns;  ///< whole panels of the group
    Epilogue epilogue;
    bool finishes;  ///< whether the kernel writes the output
    Lookahead* lookahead;
  };

  [[nodiscard]] double work() const override {
    return static_cast<double>((panels_.blocks() * panels_.block_steps() + 4) *
                               panels_.padded(problem().group_outputs)) /
           static_cast<double>(lanes_ * problem().group_outputs);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(sides_); }

  /// A panel serves all the rows of a zone at once, so the panels need not fit in a cache together.
  [[nodiscard]] Index most_columns() const {
    return even_piece(problem().group_outputs, most_written_channels, panels_.width());
  }

  [[nodiscard]] Buffers buffers(Index columns) const {
    ScratchMap map;
    const Index pitch = spread_pitch(columns);
    return {.patch = map.add(in_place_ ? 0 : patch_.pixels() * panels_.cuts().pixel_words * word_size),
            .row_lists = map.add(4 * volume_of(sides_) * Index{sizeof(Index)}),
            .segment_lists = map.add(2 * panels_.block_steps() * Index{sizeof(Index)}),
            .panels = map.add(panels_.block_size(columns)),
            .sums = map.add(volume_of(sides_) * pitch * word_size),
            .sums_pitch = pitch,
            .totals = map.add(panels_.long_sum().totals_size(volume_of(sides_) * columns)),
            .size = map.size()};
  }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const Index outputs = problem().group_outputs;
    const Index inputs = problem().group_inputs;
    const Range groups{region.channels.begin / outputs, ceil_div(region.channels.end, outputs)};
    const BoxGrid boxes(region.box, sides_);
    // Cores often differ in speed, so each gets several tasks where that costs no more gathering.
    const Index wanted_boxes = job.scratch.workers > 1 ? ceil_div(plenty * job.scratch.workers, groups.size()) : 1;
    Index columns = most_columns();
    while (buffers(columns).size > job.share()) columns -= panels_.width();
    if (in_place_ && problem().taps() == 1)
      columns = std::min(columns, std::max(least_columns, outputs * boxes.count() / wanted_boxes));
    columns =
        share_out({1, columns}, {1, outputs}, {1, panels_.width()}, boxes.count() * groups.size(), job.scratch.workers)
            .columns;
    const Buffers map = buffers(columns);
    const Index across = ceil_div(outputs, columns);
    const Index tasks = across * boxes.count() * groups.size();
    // Groups share the input's cache lines. With a light weight a worker keeps to its boxes, where it finds what it
    // wrote for the layer before. With another it keeps to its panels.
    const Index tasks_per_box = groups.size() * (is_light_ ? across : 1);
    const auto part_of = [&](Index task) {
      const Quotient member = divide(task, groups.size());
      const Quotient place = divide(member.whole, is_light_ ? across : boxes.count());
      const Index box = is_light_ ? place.whole : place.rest;
      const Index piece = is_light_ ? place.rest : place.whole;
      const Index group = groups.begin + member.rest;
      const Range channels = overlap(shifted(piece_of({0, outputs}, columns, piece), group * outputs), region.channels);
      return std::pair{group, ConvRegion{boxes[box], channels, region.accumulate}};
    };
    job.for_each(tasks, [&](Index task, const ConvWorker& worker) {
      const auto [group, part] = part_of(task);
      if (part.channels.size() == 0) return;
      const Range wanted = shifted(part.channels, -group * outputs);
      const Range whole = whole_panels(wanted, panels_.width(), outputs);
      const bool finishes = whole.size() == wanted.size() && !panels_.long_sum().has_laps() &&
                            output().takes_kernels(part, panels_.width());
      PrefetchList coming;
      if (!finishes) output().prefetch(worker.operands, part, coming);
      // The first of the tasks that share a box prefetches the next.
      if (const Index ahead = task + tasks_per_box; task % tasks_per_box == 0 && ahead < tasks && boxes.count() > 1) {
        input().prefetch(worker.operands, part_of(ahead).second.box, {groups.begin * inputs, groups.end * inputs},
                         coming);
      }
      const Index products = volume_of(part.box) * panels_.blocks() * panels_.block_steps();
      ConvOutput::Factors factors;
      compute_box({worker, map, group, part, whole, output().epilogue(worker.operands, part.channels, factors),
                   finishes, coming.spread_over(products * ceil_div(part.channels.size(), lanes_) / (lanes_ * 3 / 2))});
    });
  }

  [[nodiscard]] Source gather(const Task& task, const ConvPanels::Part& part) const {
    const ConvBox& box = task.region.box;
    const Range channels = shifted(part.channels, task.group * problem().group_inputs);
    if (in_place_) {
      Source source{task.worker.operands.data[input_operand], channels.begin, {}, {}, 1};
      for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
        const ConvAxis& along = problem().axes[axis];
        // Where nothing moves by a pitch, it could overflow.
        const Index stride = along.input > 1 ? problem().input.strides[axis] : 0;
        source.outputs[axis] = along.stride < along.input ? along.stride * stride : 0;
        source.taps[axis] = along.dilation < along.input ? along.dilation * stride : 0;
      }
      return source;
    }
    std::byte* patch = task.worker.scratch + task.map.patch;
    patch_.gather(input(), task.worker, box, part.taps,
                  {channels, part.pixel_words * panels_.multiplier().group, planar_, uncut_}, patch);
    const Index pixel = planar_ ? 1 : part.pixel_words;
    return {patch, 0, scaled(patch_.output_pitches(), pixel), scaled(patch_.tap_pitches(), pixel),
            planar_ ? patch_.pixels() : 1};
  }

  /// The offset of the first tap of a zone's first output.
  [[nodiscard]] Index corner_of(const Task& task, const ConvPanels::Part& part, const Source& source,
                                const Zone& zone) const {
    Index offset = source.first;
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
      const ConvAxis& along = problem().axes[axis];
      const Index output = zone.outputs[axis].begin, tap = zone.taps[axis].begin;
      offset += in_place_
                    ? (output * along.stride + tap * along.dilation - along.padding) * problem().input.strides[axis]
                    : (output - task.region.box[axis].begin) * source.outputs[axis] +
                          (tap - part.taps[axis].begin) * source.taps[axis];
    }
    return offset;
  }

  /// The left side for a zone, and the step of the panels at which it begins.
  [[nodiscard]] std::pair<LeftRows, Index> rows_of(const Task& task, const ConvPanels::Part& part, const Source& source,
                                                   const Zone& zone) const {
    auto* row_starts = reinterpret_cast<Index*>(task.worker.scratch + task.map.row_lists);
    auto* starts = reinterpret_cast<Index*>(task.worker.scratch + task.map.segment_lists);
    const Index words = part.pixel_words;
    PerAxis<Index> sides = sides_of(zone.taps);
    LeftRows rows{
        .data = source.data, .row_starts = row_starts, .steps = words, .segments = 0, .segment_starts = starts};
    const bool reads = volume_of(sides) > 0;
    list_offsets(sides_of(zone.outputs), reads ? source.outputs : PerAxis<Index>{}, row_starts,
                 reads ? corner_of(task, part, source, zone) : 0);
    if (!reads) return {rows, 0};

    const PerAxis<Index> steps = scaled(pitches_of(sides_of(part.taps)), words);
    const PerAxis<Index>& taps = source.taps;
    // Taps that lie next to each other are one segment.
    const Index joined = taps[width_axis] == words && source.channel == 1 ? sides[width_axis] : 1;
    if (uncut_ < sliding_axes && (planar_ || joined * words < shortest_segment)) {
      rows.steps = 1;
      rows.segments = volume_of(sides) * words;
      list_offsets({sides[1], sides[2], sides[3], words}, {taps[1], taps[2], taps[3], source.channel}, starts);
    } else {
      sides[width_axis] /= joined;
      rows.steps *= joined;
      rows.segments = volume_of(sides);
      list_offsets(sides, taps, starts);
      rows.segment_steps = starts + panels_.block_steps();
      list_offsets(sides, steps, starts + panels_.block_steps());
    }
    return {rows, offset_within(part.taps, zone.taps, steps)};
  }

  /// Lists the places of a zone's rows, from the corner of the task's box.
  [[nodiscard]] const Index* list_rows(const Task& task, Index list, const Zone& zone,
                                       const PerAxis<Index>& pitches) const {
    Index* starts = reinterpret_cast<Index*>(task.worker.scratch + task.map.row_lists) + list * volume_of(sides_);
    list_offsets(sides_of(zone.outputs), pitches, starts, offset_within(task.region.box, zone.outputs, pitches));
    return starts;
  }

  /// After its last, that is the first of the task with the following columns.
  void list_next_panel(const Task& task, const PanelSource& weights, Index block, Index column,
                       PrefetchList& list) const {
    column += panels_.width();
    if (column >= task.columns.end) {
      block = (block + 1) % panels_.blocks();
      if (block > 0) column = task.columns.begin;
    }
    const Range panel = overlap({column, column + panels_.width()}, {0, problem().group_outputs});
    if (panel.size() > 0) panels_.prefetch(weights, task.group, block, panel, 0, 1, list);
  }

  void multiply_block(const Task& task, Index block, Sums sums) const {
    const ConvPanels::Part part = panels_.part(block);
    const Source source = gather(task, part);
    const PanelSource weights{task.worker.packed, task.worker.operands.data[weight_operand],
                              task.worker.scratch + task.map.panels};
    const Index steps = panels_.steps(block);
    const bool finishes = task.finishes && block + 1 == panels_.blocks();
    const bool accumulates = panels_.long_sum().accumulates(block);
    bool is_first = true;
    for_each_zone(problem(), {task.region.box, part.taps}, uncut_, [&](const Zone& zone) {
      if (volume_of(zone.taps) == 0 && accumulates && !finishes) return;
      const auto [left, first_step] = rows_of(task, part, source, zone);
      MultiplyArgs args{left, nullptr, 0, nullptr, 0, volume_of(zone.outputs), 0, accumulates, false, task.lookahead};
      if (accumulates || !finishes)
        args.sums_starts = list_rows(task, 1, zone, scaled(pitches_of(sides_of(task.region.box)), sums.pitch));
      if (finishes) args.to_starts = list_rows(task, 2, zone, problem().output.strides);
      if (finishes && problem().residual) args.addend_starts = list_rows(task, 3, zone, problem().residual->strides);
      for (Index column = task.columns.begin; column < task.columns.end; column += panels_.width()) {
        const Panels::Panel panel = panels_.find(weights, task.group, block, steps, task.columns, column, is_first);
        args.panel = panel.data + first_step * panel.pitch * panels_.entry_size();
        args.panel_pitch = panel.pitch;
        args.sums = sums.at(0, column - task.columns.begin).data;
        args.columns = std::min(panels_.width(), task.columns.end - column);
        Finishing finishing{};
        if (finishes) {
          finishing = output().finishing(task.worker.operands, task.region, task.epilogue,
                                         task.group * problem().group_outputs + column);
          args.finishing = &finishing;
        }
        // A large weight comes from memory, so the next panel is fetched while this one is in use. A few rows
        // leave no time for that.
        PrefetchList coming;
        if (weights.packed != nullptr && panels_.size() > most_cached_bytes && args.rows > most_half_panel_rows &&
            args.rows * 2 >= volume_of(task.region.box)) {
          list_next_panel(task, weights, block, column, coming);
          args.lookahead =
              coming.spread_over(args.rows * left.segments * left.steps * panel.pitch / (lanes_ * lanes_ * 3 / 2));
        }
        panels_.multiplier().multiply(args);
      }
      is_first = false;
    });
  }

  void compute_box(const Task& task) const {
    const Sums sums{task.worker.scratch + task.map.sums, task.map.sums_pitch};
    for (Index block = 0; block < panels_.blocks(); ++block) {
      multiply_block(task, block, sums);
      panels_.long_sum().carry(block, sums, volume_of(task.region.box), task.columns.size(),
                               task.worker.scratch + task.map.totals);
    }
    if (task.finishes) return output().count(task.worker, task.region);
    const Index skipped = task.region.channels.begin - task.group * problem().group_outputs - task.columns.begin;
    output().write(task.worker, task.region, sums.at(0, skipped), static_cast<const float*>(task.epilogue.bias));
  }

  ConvPanels panels_;
  PerAxis<Index> sides_;
  Patch patch_;
  Index lanes_;
  std::size_t uncut_;
  bool in_place_;
  bool planar_;
  bool is_light_;
};

}  // namespace

std::size_t first_axis_without_zones(const ConvProblem& problem) {
  // With fewer channels, listing a zone takes longer than multiplying the zeros at the edge of a plane.
  return problem.group_inputs >= 8 ? sliding_axes : height_axis;
}

const Multiplier& direct_multiplier(const ConvProblem& problem, const Kernels& kernels) {
  if (problem.packs_for_size && problem.weight_type == DType::f16 && kernels.half_panels.multiply != nullptr &&
      problem.positions() <= most_half_panel_rows / std::max<Index>(1, problem.axes[batch_axis].output)) {
    return kernels.half_panels;
  }
  // A norm's results are rounded to the multiplier's type, which would show in an output of any other.
  if (has_few_planar_channels(problem) || (problem.input_norm && problem.output.dtype != DType::bf16))
    return kernels.f32;
  return multiplier_for(kernels, problem.input.dtype, problem.weight_type);
}

std::unique_ptr<ConvRoutine> plan_direct_conv(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<DirectConv>(problem, kernels, direct_multiplier(problem, kernels));
}

}  // namespace tilewright::detail
