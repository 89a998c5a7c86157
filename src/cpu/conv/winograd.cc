// Winograd convolution in three dimensions. A task takes a box of tiles:
//
//   1. It gathers the input slices under the box and evaluates them along the depth, which leaves one slab of planes
//      for each depth point.
//   2. For each slab it makes a pass for each piece of the kernel, which transforms planes and multiplies each point by
//      its weights. The passes' sum is transformed back into the slab.
//   3. It interpolates along the depth, a line at a time, and scatters.
//
// Only one pass's points exist at a time, so they stay in the level 2 cache. Tiles lie on a grid that starts at the
// output's origin, so any region gives the same bits.
#include <cstring>

#include "core/check.h"
#include "cpu/conv/algorithms.h"
#include "cpu/conv/winograd_slabs.h"
#include "cpu/conv/winograd_weights.h"
#include "cpu/dispatch.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

constexpr Index small_cache_bytes = 512 << 10;

/// The chunks of input channels in a lap of the sums.
constexpr Index lap_chunks = 16;

/// Its outputs are those of the first phase. Another's are the same from other pointers.
ConvProblem on_lattice(ConvProblem problem, const WinogradCuts& cuts) {
  for (std::size_t axis = depth_axis; axis < sliding_axes; ++axis) {
    const Index factor = cuts[axis].lattice < problem.axes[axis].output ? cuts[axis].lattice : 1;
    problem.output.strides[axis] *= factor;
    if (problem.residual) problem.residual->strides[axis] *= factor;
  }
  return problem;
}

class WinogradConv final : public ConvRoutine {
 public:
  WinogradConv(const ConvProblem& given, const Kernels& kernels, WinogradTile tile, bool holds_points)
      : ConvRoutine(given, kernels, DType::f32),
        name_(join("winograd ", tile.depth, "x", tile.side, "x", tile.side)),
        cuts_(given, tile),
        lattice_(on_lattice(given, cuts_)),
        lattice_output_(lattice_, kernels),
        weights_(problem(), kernels, cuts_, holds_points),
        gather_(problem(), input(), cuts_, weights_.depth().evaluate.data(), kernels),
        kernels_(kernels.winograd),
        transforms_(tile.side == 2 ? kernels.winograd.side_2 : kernels.winograd.side_4),
        lanes_(kernels.lanes),
        chunks_(ceil_div(given.group_inputs, winograd_chunk)),
        tile_(cuts_.tile()),
        box_(cuts_.box(level2_cache_size() <= small_cache_bytes && is_light(given, holds_points))),
        columns_(even_piece(given.group_outputs, most_winograd_columns, weights_.width())) {
    set_needs(buffers(box_, weights_.width()).size, buffers(box_, columns_).size);
  }

  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] std::string tiles() const override {
    PerAxis<Index> sides = box_;
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) sides[axis] *= tile_[axis];
    return describe_tile(sides, columns_);
  }
  [[nodiscard]] const Packing* packing() const override { return &weights_; }

 private:
  /// Offsets are in bytes and pitches in floats.
  struct Buffers {
    Slabs shape;
    Index left_pitch, sums_pitch, lines_pitch;
    Index slabs, left, sums, totals, lines, bias, weights, size;
  };

  struct Task {
    [[nodiscard]] float* at(Index offset) const { return reinterpret_cast<float*>(worker.scratch + offset); }

    const ConvWorker& worker;
    const Buffers& map;
    Slabs slabs;
    WinogradBox box;
    Index group;
    ConvRegion region;  ///< on the lattice
    Range columns;      ///< whole panels of the group
  };

  [[nodiscard]] double work() const override {
    return static_cast<double>(cuts_.products() * (problem().group_inputs + 16)) /
           static_cast<double>(volume_of(tile_) * lanes_);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(box_) * volume_of(tile_); }

  [[nodiscard]] Buffers buffers(const PerAxis<Index>& box, Index columns) const {
    const Slabs slabs(cuts_, box, std::max(cuts_.planes() * gather_.blocks(), ceil_div(columns, lanes_)), lanes_);
    // An odd number of cache lines keeps the points in different sets of the cache.
    const auto pitch_of = [&](Index channels) {
      return round_up(volume_of(box) * round_up(channels, lanes_), 16) | 16;
    };
    const Index left_pitch = pitch_of(std::min(winograd_chunk, problem().group_inputs));
    const Index sums_pitch = pitch_of(weights_.width());
    // Several passes add to the sums of all columns. One finishes each panel before the next.
    const Index sums =
        (cuts_.pieces() > 1 ? ceil_div(columns, weights_.width()) : 1) * cuts_.plane_points() * sums_pitch;
    const Index lines = spread_pitch(std::min(columns, widest_panel));
    ScratchMap map;
    return {.shape = slabs,
            .left_pitch = left_pitch,
            .sums_pitch = sums_pitch,
            .lines_pitch = lines,
            .slabs = map.add(cuts_[depth_axis].points * slabs.slab_pitch * word_size),
            .left = map.add(chunks_ * cuts_.plane_points() * left_pitch * word_size),
            .sums = map.add(sums * word_size),
            .totals = map.add(LongSum(chunks_, lap_chunks).totals_size(sums)),
            .lines = map.add(tile_[depth_axis] * box[width_axis] * tile_[width_axis] * lines * word_size),
            .bias = map.add(columns * word_size),
            .weights = map.add(weights_.buffer_size()),
            .size = map.size()};
  }

  /// The outputs of a box on its lattice, as far as they lie in `within`.
  [[nodiscard]] ConvBox outputs_of(const WinogradBox& box, const ConvBox& within) const {
    ConvBox outputs;
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
      const auto before = [&](Index position) {
        return ceil_div(std::max<Index>(0, position - box.phase[axis]), cuts_[axis].lattice);
      };
      outputs[axis] = overlap({box.tiles[axis].begin * tile_[axis], box.tiles[axis].end * tile_[axis]},
                              {before(within[axis].begin), before(within[axis].end)});
    }
    return outputs;
  }

  [[nodiscard]] PerAxis<Index> phase_at(Index index) const {
    PerAxis<Index> phase{};
    for (std::size_t axis = width_axis; index > 0; --axis) {
      const Quotient digit = divide(index, cuts_[axis].phases());
      phase[axis] = digit.rest;
      index = digit.whole;
    }
    return phase;
  }

  [[nodiscard]] Operands in_phase(Operands operands, const PerAxis<Index>& phase) const {
    const ConvBox first{Range{}, Range{phase[1], phase[1]}, Range{phase[2], phase[2]}, Range{phase[3], phase[3]}};
    const auto move = [&](ConvProblem::Operand operand, const VolumeLayout& layout) {
      operands.data[operand] += layout.offset(first) * size_of(layout.dtype);
    };
    move(ConvProblem::output_operand, problem().output);
    if (const auto& residual = problem().residual) move(ConvProblem::residual_operand, *residual);
    return operands;
  }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const Index outputs = problem().group_outputs;
    const Range groups{region.channels.begin / outputs, ceil_div(region.channels.end, outputs)};
    ConvBox tiles;
    PerAxis<Index> sides{};
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
      const Index span = tile_[axis] * cuts_[axis].lattice;
      tiles[axis] = {region.box[axis].begin / span, ceil_div(region.box[axis].end, span)};
      sides[axis] = std::min(box_[axis], tiles[axis].size());
    }
    Index columns = columns_;
    while (buffers(sides, columns).size > job.share()) columns -= weights_.width();
    const Index workers = job.scratch.workers;
    const auto count = [&] { return BoxGrid(tiles, sides).count() * cuts_.phases() * groups.size(); };
    if (count() < 4 * workers) {
      columns = share_out({1, columns}, {1, outputs}, {1, weights_.width()}, count(), job.scratch.workers).columns;
    }
    // The width stays, because statistics are gathered line by line.
    for (const SlidingAxis axis : {batch_axis, depth_axis, height_axis}) {
      while (sides[axis] > 1 && count() * ceil_div(outputs, columns) < workers) sides[axis] = ceil_div(sides[axis], 2);
    }

    const BoxGrid boxes(tiles, sides);
    const Buffers map = buffers(sides, columns);
    const Index tasks = ceil_div(outputs, columns) * count();
    const auto task_of = [&](Index index, const ConvWorker& worker) {
      const Quotient member = divide(index, groups.size());
      const Quotient phase = divide(member.whole, cuts_.phases());
      const Quotient place = divide(phase.whole, boxes.count());
      const Index group = groups.begin + member.rest;
      const Range wanted =
          overlap(piece_of({0, outputs}, columns, place.whole), shifted(region.channels, -group * outputs));
      const WinogradBox box{boxes[place.rest], phase_at(phase.rest)};
      Slabs slabs = map.shape;
      slabs.data = reinterpret_cast<float*>(worker.scratch + map.slabs);
      return Task{worker,
                  map,
                  slabs,
                  box,
                  group,
                  {outputs_of(box, region.box), shifted(wanted, group * outputs), region.accumulate},
                  whole_panels(wanted, weights_.width(), outputs)};
    };
    job.for_each(tasks, [&](Index index, const ConvWorker& worker) {
      const Task task = task_of(index, worker);
      if (task.region.channels.size() == 0 || volume_of(task.region.box) == 0) return;
      const Operands operands = in_phase(worker.operands, task.box.phase);
      PrefetchList coming;
      // A lattice's pixels are too many to list.
      if (index + 1 < tasks && cuts_.phases() == 1) {
        const Task next = task_of(index + 1, worker);
        input().prefetch(worker.operands, next.region.box, inputs_of(next.group), coming);
      }
      if (cuts_[width_axis].lattice == 1) lattice_output_.prefetch(operands, task.region, coming);
      const Index products = volume_of(task.box.tiles) * cuts_.products() * problem().group_inputs;
      Lookahead* lookahead = coming.spread_over(products * ceil_div(task.columns.size(), lanes_) / (lanes_ * 3 / 2));
      gather_(worker, task.box, inputs_of(task.group), task.slabs);
      for (Index point = 0; point < cuts_[depth_axis].points; ++point) multiply_slab(task, point, lookahead);
      scatter(task, {operands, worker.packed, worker.input_norm, worker.sums, worker.scratch});
    });
  }

  [[nodiscard]] Range inputs_of(Index group) const {
    return shifted({0, problem().group_inputs}, group * problem().group_inputs);
  }

  /// Between the planes of one block of a slab, from `offset` on, and their points.
  void transform(const Task& task, void (*kernel)(const PlaneArgs&), const WinogradPass& pass, Index block,
                 Index offset, float* points, Index pitch) const {
    for (Index layer = 0; layer < task.box.layers(); ++layer) {
      kernel({task.slabs.plane(pass.point, block, layer) + offset, task.slabs.line_pitch,
              points + layer * task.box.plane_tiles() * lanes_, pitch, task.box.tiles[height_axis].size(),
              task.box.tiles[width_axis].size(), pass.live});
    }
  }

  [[nodiscard]] float* left_of(const Task& task, Index chunk) const {
    return task.at(task.map.left) + chunk * cuts_.plane_points() * task.map.left_pitch;
  }

  void evaluate_planes(const Task& task, const WinogradPass& pass) const {
    const WinogradCut::Piece& down = cuts_[height_axis].pieces()[pass.pieces[height_axis]];
    const WinogradCut::Piece& across = cuts_[width_axis].pieces()[pass.pieces[width_axis]];
    const Index first_block = gather_.first_block(pass.pieces[depth_axis], down.strand, across.strand);
    const Index offset =
        cuts_[height_axis].origin(down) * task.slabs.line_pitch + cuts_[width_axis].origin(across) * lanes_;
    for (Index block = 0; block < gather_.blocks(); ++block) {
      const Quotient at = divide(block * lanes_, winograd_chunk);
      transform(task, transforms_.forward, pass, first_block + block, offset,
                left_of(task, at.whole) + at.rest * volume_of(task.box.tiles), task.map.left_pitch);
    }
  }

  /// `sums` is the offset of the panel's among the task's.
  void multiply_panel(const Task& task, const WinogradPass& pass, std::span<const WinogradPass> passes, Range panel,
                      Index sums, Lookahead* lookahead) const {
    const Buffers& map = task.map;
    const Index parts = chunks_ * std::ssize(passes);
    const LongSum sum(parts, chunks_ > lap_chunks ? lap_chunks : parts);
    PointProductArgs args{};
    args.left_pitch = map.left_pitch;
    args.sums = task.at(map.sums) + sums;
    args.sums_pitch = map.sums_pitch;
    args.span = cuts_[width_axis].points;
    args.live = pass.live;
    args.rows = volume_of(task.box.tiles);
    args.vectors = ceil_div(panel.size(), lanes_);
    args.lookahead = lookahead;
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      const Index part = (&pass - passes.data()) * chunks_ + chunk;
      const Range inputs = piece_of({0, problem().group_inputs}, winograd_chunk, chunk);
      weights_.find(task.worker, {task.group, pass, panel, inputs}, task.worker.scratch + map.weights, args);
      args.left = left_of(task, chunk);
      args.depth = inputs.size();
      args.accumulate = sum.accumulates(part);
      kernels_.multiply(args);
      sum.carry(part, Sums{task.worker.scratch + map.sums, map.sums_pitch}.at(0, sums), cuts_.plane_points(),
                args.vectors * args.rows * lanes_, task.worker.scratch + map.totals + sum.totals_size(sums));
    }
  }

  void multiply_slab(const Task& task, Index point, Lookahead* lookahead) const {
    const Buffers& map = task.map;
    const std::span<const WinogradPass> passes = weights_.passes_at(point);
    if (passes.empty()) {
      const Index floats = ceil_div(task.columns.size(), lanes_) * task.slabs.layers * task.slabs.plane_pitch;
      std::memset(task.slabs.plane(point, 0, 0), 0, static_cast<std::size_t>(floats * word_size));
    }
    for (const WinogradPass& pass : passes) {
      evaluate_planes(task, pass);
      for (Index index = 0; index * weights_.width() < task.columns.size(); ++index) {
        const Range panel = piece_of(task.columns, weights_.width(), index);
        const Index sums = cuts_.pieces() > 1 ? index * cuts_.plane_points() * map.sums_pitch : 0;
        multiply_panel(task, pass, passes, panel, sums, lookahead);
        for (Index lane = 0; &pass == &passes.back() && lane < panel.size(); lane += lanes_) {
          transform(task, transforms_.backward, pass, (index * weights_.width() + lane) / lanes_, 0,
                    task.at(map.sums) + sums + lane * volume_of(task.box.tiles), map.sums_pitch);
        }
      }
    }
  }

  /// `writer` has the operands of the task's phase.
  void scatter(const Task& task, const ConvWorker& writer) const {
    const WinogradCut& depth = cuts_[depth_axis];
    const ConvBox& tiles = task.box.tiles;
    const ConvRegion& region = task.region;
    const Range pixels = region.box[width_axis];
    const Index origin = task.group * problem().group_outputs + task.columns.begin;
    const float* bias = output().bias(writer.operands, region.channels, writer.scratch + task.map.bias);
    const Sums lines{writer.scratch + task.map.lines, task.map.lines_pitch};
    const auto interpolate = depth.outputs > 1 ? kernels_.interpolate : kernels_.mix;
    for (Index layer = 0; layer < task.box.layers(); ++layer) {
      const Quotient at = divide(layer, tiles[depth_axis].size());
      const Index item = tiles[batch_axis].begin + at.whole;
      const Index first = (tiles[depth_axis].begin + at.rest) * depth.outputs;
      const Range slices = overlap({first, first + depth.outputs}, region.box[depth_axis]);
      for (Index line = region.box[height_axis].begin; slices.size() > 0 && line < region.box[height_axis].end;
           ++line) {
        const Index start = (line - tiles[height_axis].begin * tile_[height_axis]) * task.slabs.line_pitch +
                            (pixels.begin - tiles[width_axis].begin * tile_[width_axis]) * lanes_;
        for (Index column = 0; column < task.columns.size(); column += widest_panel) {
          const Range channels = overlap(shifted({column, column + widest_panel}, origin), region.channels);
          if (channels.size() == 0) continue;
          for (Index lane = 0; origin + column + lane < channels.end; lane += lanes_) {
            interpolate({weights_.depth().interpolate.data(), depth.points, depth.outputs,
                         task.slabs.plane(0, (column + lane) / lanes_, layer) + start, task.slabs.slab_pitch,
                         lines.floats() + lane, pixels.size() * lines.pitch, lines.pitch, pixels.size()});
          }
          lattice_output_.write(
              writer, {{Range{item, item + 1}, slices, Range{line, line + 1}, pixels}, channels, region.accumulate},
              lines.at((slices.begin - first) * pixels.size(), channels.begin - origin - column),
              bias != nullptr ? bias + (channels.begin - region.channels.begin) : nullptr);
        }
      }
    }
  }

  std::string name_;
  WinogradCuts cuts_;
  ConvProblem lattice_;
  ConvOutput lattice_output_;
  WinogradWeights weights_;
  SlabGather gather_;
  const WinogradKernels& kernels_;
  PlaneTransforms transforms_;
  Index lanes_;
  Index chunks_;
  PerAxis<Index> tile_;
  PerAxis<Index> box_;
  Index columns_;
};

}  // namespace

std::unique_ptr<ConvRoutine> plan_winograd_conv(const ConvProblem& problem, const Kernels& kernels, WinogradTile tile,
                                                bool holds_points) {
  return std::make_unique<WinogradConv>(problem, kernels, tile, holds_points);
}

}  // namespace tilewright::detail
