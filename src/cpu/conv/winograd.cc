// Winograd convolution in three dimensions. A task takes a box of tiles:
//
//   1. It gathers the input slices under the box and evaluates them along the depth, which leaves one *slab* of planes
//      per depth point.
//   2. For each slab it transforms the planes, multiplies each point by its weights, and transforms back into the slab.
//   3. It interpolates along the depth, a line at a time, and scatters.
//
// Only one slab's points exist at a time, so they stay in the level 2 cache. Tiles lie on a grid that starts at the
// output's origin, so any region gives the same bits.
#include <cstring>

#include "cpu/conv/winograd_weights.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

/// More output channels per task would repeat the input's transform less, but take more memory.
constexpr Index most_columns = 256;

/// In tiles.
constexpr Index widest_box = 16;

/// The input channels in a lap of the sums.
constexpr Index lap_channels = 1024;

PerAxis<Index> sides_of(WinogradTile tile) { return {1, tile.depth, tile.side, tile.side}; }

Index odd(Index count) { return count | 1; }

class WinogradConv final : public ConvRoutine {
 public:
  WinogradConv(const ConvProblem& given, const Kernels& kernels, WinogradTile tile)
      : ConvRoutine(given, kernels, DType::f32),
        name_("winograd " + std::to_string(tile.depth) + "x" + std::to_string(tile.side) + "x" +
              std::to_string(tile.side)),
        weights_(problem(), kernels, tile),
        kernels_(kernels.winograd),
        transforms_(tile.side == 2 ? kernels.winograd.side_2 : kernels.winograd.side_4),
        lanes_(kernels.lanes),
        input_blocks_(ceil_div(given.group_inputs, lanes_)),
        sum_(ceil_div(given.group_inputs, lap_channels), 1),
        tile_(sides_of(tile)),
        box_(winograd_box(given, tile)),
        columns_(even_piece(given.group_outputs, most_columns, weights_.width())) {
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
  /// Offsets are in bytes and pitches in floats. A slab holds a plane per block of channels, per tile along the batch
  /// and the depth.
  struct Buffers {
    Index line_pitch, plane_pitch, slab_pitch, block_pitch, lines_pitch;
    Index slabs, left, sums, totals, lines, bias, weights, size;
  };

  struct Task {
    const ConvWorker& worker;
    const Buffers& map;
    ConvBox tiles;
    Index group;
    ConvRegion region;
    Range columns;  ///< whole panels of the group

    [[nodiscard]] Index layers() const { return tiles[batch_axis].size() * tiles[depth_axis].size(); }
    [[nodiscard]] Index plane_tiles() const { return tiles[height_axis].size() * tiles[width_axis].size(); }
    [[nodiscard]] float* at(Index offset) const { return reinterpret_cast<float*>(worker.scratch + offset); }
    [[nodiscard]] float* plane(Index point, Index block, Index layer) const {
      return at(map.slabs) + point * map.slab_pitch + (block * layers() + layer) * map.plane_pitch;
    }
  };

  [[nodiscard]] double work() const override {
    return static_cast<double>(weights_.depth().points * weights_.plane_points() * (problem().group_inputs + 16)) /
           static_cast<double>(volume_of(tile_) * lanes_);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(box_) * volume_of(tile_); }

  [[nodiscard]] Buffers buffers(const PerAxis<Index>& box, Index columns) const {
    const Index side = tile_[width_axis];
    const Index line = (box[width_axis] * side + 2) * lanes_;
    const Index plane = round_up((box[height_axis] * side + 2) * line, 16);
    const Index slab =
        odd(std::max(input_blocks_, ceil_div(columns, lanes_)) * box[batch_axis] * box[depth_axis] * plane / 16) * 16;
    const Index block = odd(ceil_div(volume_of(box) * tile_pitch * lanes_, 16)) * 16;
    const Index lines = spread_pitch(std::min(columns, widest_panel));
    ScratchMap map;
    return {.line_pitch = line,
            .plane_pitch = plane,
            .slab_pitch = slab,
            .block_pitch = block,
            .lines_pitch = lines,
            .slabs = map.add(weights_.depth().points * slab * word_size),
            .left = map.add(input_blocks_ * block * word_size),
            .sums = map.add(weights_.width() / lanes_ * block * word_size),
            .totals = map.add(sum_.totals_size(weights_.width() / lanes_ * block)),
            .lines = map.add(tile_[depth_axis] * box[width_axis] * side * lines * word_size),
            .bias = map.add(columns * word_size),
            .weights = map.add(weights_.part_size(weights_.width())),
            .size = map.size()};
  }

  /// The outputs of some tiles, as far as they lie in `within`.
  [[nodiscard]] ConvBox outputs_of(const ConvBox& tiles, const ConvBox& within) const {
    ConvBox box;
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
      box[axis] = overlap({tiles[axis].begin * tile_[axis], tiles[axis].end * tile_[axis]}, within[axis]);
    }
    return box;
  }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const Index outputs = problem().group_outputs;
    const Range groups{region.channels.begin / outputs, ceil_div(region.channels.end, outputs)};
    ConvBox tiles;
    PerAxis<Index> sides{};
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
      tiles[axis] = {region.box[axis].begin / tile_[axis], ceil_div(region.box[axis].end, tile_[axis])};
      sides[axis] = std::min(box_[axis], tiles[axis].size());
    }
    Index columns = columns_;
    while (buffers(sides, columns).size > job.share()) columns -= weights_.width();
    const Index workers = job.scratch.workers;
    const auto count = [&] { return BoxGrid(tiles, sides).count() * groups.size(); };
    if (count() < 4 * workers) {
      columns = share_out({1, columns}, {1, outputs}, {1, weights_.width()}, count(), job.scratch.workers).columns;
    }
    // The width stays, because statistics are gathered line by line.
    for (const SlidingAxis axis : {batch_axis, depth_axis, height_axis}) {
      while (sides[axis] > 1 && count() * ceil_div(outputs, columns) < workers) sides[axis] = ceil_div(sides[axis], 2);
    }

    const BoxGrid boxes(tiles, sides);
    const Buffers map = buffers(sides, columns);
    const Index tasks = ceil_div(outputs, columns) * groups.size() * boxes.count();
    const auto task_of = [&](Index index, const ConvWorker& worker) {
      const Quotient member = divide(index, groups.size());
      const Quotient box = divide(member.whole, boxes.count());
      const Index group = groups.begin + member.rest;
      const Range wanted =
          overlap(piece_of({0, outputs}, columns, box.whole), shifted(region.channels, -group * outputs));
      const ConvBox some = boxes[box.rest];
      return Task{worker,
                  map,
                  some,
                  group,
                  {outputs_of(some, region.box), shifted(wanted, group * outputs), region.accumulate},
                  whole_panels(wanted, weights_.width(), outputs)};
    };
    job.for_each(tasks, [&](Index index, const ConvWorker& worker) {
      const Task task = task_of(index, worker);
      if (task.region.channels.size() == 0) return;
      PrefetchList coming;
      if (index + 1 < tasks) {
        const Task next = task_of(index + 1, worker);
        input().prefetch(worker.operands, next.region.box, inputs_of(next.group), coming);
      }
      output().prefetch(worker.operands, task.region, coming);
      const Index products =
          volume_of(task.tiles) * weights_.depth().points * weights_.plane_points() * problem().group_inputs;
      Lookahead* lookahead = coming.spread_over(products * ceil_div(task.columns.size(), lanes_) / (lanes_ * 3 / 2));
      gather(task);
      for (Index point = 0; point < weights_.depth().points; ++point) multiply_slab(task, point, lookahead);
      scatter(task);
    });
  }

  [[nodiscard]] Range inputs_of(Index group) const {
    return shifted({0, problem().group_inputs}, group * problem().group_inputs);
  }

  /// The slices under one tile. Those outside `points` are zero.
  struct Slices {
    Range points;
    std::array<Index, most_mixed> offsets;  ///< from points.begin on
    bool is_even;                           ///< whether they are evenly spaced
  };

  [[nodiscard]] Slices slices_of(const Task& task, Index layer) const {
    const ConvAxis& axis = problem().axes[depth_axis];
    const WinogradAxis& depth = weights_.depth();
    const Quotient at = divide(layer, task.tiles[depth_axis].size());
    const Index item = problem().input_offset(batch_axis, task.tiles[batch_axis].begin + at.whole);
    const Index first = (task.tiles[depth_axis].begin + at.rest) * depth.outputs * axis.stride - axis.padding;
    const auto before = [&](Index slice) {
      return std::min(depth.points, ceil_div(std::max<Index>(0, slice - first), axis.dilation));
    };
    Slices slices{{before(0), before(axis.input)}, {}, true};
    Index* offsets = slices.offsets.data();
    for (Index index = 0; index < slices.points.size(); ++index) {
      offsets[index] = item + problem().input_offset(depth_axis, first + (slices.points.begin + index) * axis.dilation);
      slices.is_even &= index < 2 || offsets[index] - offsets[index - 1] == offsets[1] - offsets[0];
    }
    return slices;
  }

  /// Fills `count` pixels of one line of every slab, for one block of channels.
  void evaluate_line(const Task& task, const Slices& slices, Index line, std::span<const ConvInput::Stretch> stretches,
                     Index count, Range channels, float* to) const {
    const WinogradAxis& depth = weights_.depth();
    const VolumeLayout& layout = problem().input;
    const Index pitch = task.map.slab_pitch;
    const Index* offsets = slices.offsets.data();
    const float* matrix = depth.outputs > 1 ? depth.evaluate.data() : nullptr;
    if (layout.dtype == DType::f32 && layout.channels.is_plain() && layout.channels.inner().stride == 1 &&
        slices.is_even && stretches[0].gap == 1) {
      const auto* from = reinterpret_cast<const float*>(task.worker.operands.data[ConvProblem::input_operand]) +
                         offsets[0] + line + channels.begin;
      const Epilogue norm = task.worker.input_norm.from(channels.begin);
      for (const ConvInput::Stretch& some : stretches) {
        kernels_.mix_slices({matrix, depth.points, slices.points, from + some.offset,
                             slices.points.size() > 1 ? offsets[1] - offsets[0] : 0, some.step, channels.size(),
                             static_cast<const float*>(norm.bias), norm.scale, norm.offset, norm.activation,
                             to + some.first * lanes_, pitch, some.count});
      }
      return;
    }
    for (Index point = 0; point < depth.points; ++point) {
      const bool reads = point >= slices.points.begin && point < slices.points.end;
      if (!reads || channels.size() < lanes_) clear(to + point * pitch, count);
      if (!reads) continue;
      for (const ConvInput::Stretch& some : stretches) {
        input().read(
            task.worker,
            {offsets[point - slices.points.begin] + line + some.offset, some.step, some.count, some.gap * lanes_},
            channels, reinterpret_cast<std::byte*>(to + point * pitch + some.first * lanes_));
      }
    }
    if (matrix != nullptr) kernels_.mix({matrix, depth.points, depth.points, to, pitch, to, pitch, lanes_, count});
  }

  void clear(float* from, Index pixels) const {
    std::memset(from, 0, static_cast<std::size_t>(pixels * lanes_ * word_size));
  }

  void gather(const Task& task) const {
    const PerAxis<ConvAxis>& axes = problem().axes;
    const WinogradAxis& depth = weights_.depth();
    const Buffers& map = task.map;
    const auto reach = [&](SlidingAxis axis) {
      return axes[axis].reach({task.tiles[axis].begin * tile_[axis], task.tiles[axis].end * tile_[axis]});
    };
    const Range lines = reach(height_axis);
    const Range pixels = reach(width_axis);
    const Range inside = overlap(pixels, {0, axes[width_axis].input});
    std::array<ConvInput::Stretch, widest_box * 4 + 2> stretches;
    std::size_t stretch_count = 0;
    if (inside.size() > 0) {
      input().for_each_stretch(inside.begin, 1, inside.size(),
                               [&](const ConvInput::Stretch& some) { stretches[stretch_count++] = some; });
    }

    const auto gather_line = [&](Index layer, const Slices& slices, Index block, Index line) {
      const bool has_pixels =
          slices.points.size() > 0 && inside.size() > 0 && line >= 0 && line < axes[height_axis].input;
      float* const start = task.plane(0, block, layer) + (line - lines.begin) * map.line_pitch;
      for (Index point = 0; point < depth.points; ++point) {
        float* to = start + point * map.slab_pitch;
        if (!has_pixels) {
          clear(to, pixels.size());
        } else {
          if (inside.begin > pixels.begin) clear(to, inside.begin - pixels.begin);
          if (inside.end < pixels.end) clear(to + (inside.end - pixels.begin) * lanes_, pixels.end - inside.end);
        }
      }
      if (!has_pixels) return;
      evaluate_line(task, slices, problem().input_offset(height_axis, line), {stretches.data(), stretch_count},
                    inside.size(), piece_of(inputs_of(task.group), lanes_, block),
                    start + (inside.begin - pixels.begin) * lanes_);
    };

    // The inner loop follows the input's own order.
    const bool channels_last = problem().input.channels.inner().stride == 1;
    for (Index layer = 0; layer < task.layers(); ++layer) {
      const Slices slices = slices_of(task, layer);
      for (Index index = 0; index < input_blocks_ * lines.size(); ++index) {
        const Quotient at = divide(index, channels_last ? input_blocks_ : lines.size());
        gather_line(layer, slices, channels_last ? at.rest : at.whole,
                    lines.begin + (channels_last ? at.whole : at.rest));
      }
    }
  }

  void multiply_points(const Task& task, const float* panels, Index vectors, Lookahead* lookahead) const {
    const Buffers& map = task.map;
    const Index inputs = problem().group_inputs;
    const Index tiles = volume_of(task.tiles);
    const Sums sums{task.worker.scratch + map.sums, tile_pitch * lanes_};
    for (Index lap = 0; lap * lap_channels < inputs; ++lap) {
      kernels_.multiply({task.at(map.left), panels, sums.floats(), map.block_pitch, weights_.plane_points(), tiles,
                         inputs, piece_of({0, inputs}, lap_channels, lap), vectors, lookahead});
      for (Index block = 0; block < vectors * map.block_pitch; block += map.block_pitch) {
        sum_.carry(lap, sums.at(0, block), tiles, weights_.plane_points() * lanes_,
                   task.worker.scratch + map.totals + sum_.totals_size(block));
      }
    }
  }

  void multiply_slab(const Task& task, Index point, Lookahead* lookahead) const {
    const Buffers& map = task.map;
    const auto transform = [&](void (*kernel)(const PlaneArgs&), Index block, float* points) {
      for (Index layer = 0; layer < task.layers(); ++layer) {
        kernel({task.plane(point, block, layer), map.line_pitch,
                points + layer * task.plane_tiles() * tile_pitch * lanes_, task.tiles[height_axis].size(),
                task.tiles[width_axis].size()});
      }
    };
    for (Index block = 0; block < input_blocks_; ++block)
      transform(transforms_.forward, block, task.at(map.left) + block * map.block_pitch);
    for (Index first = task.columns.begin; first < task.columns.end; first += weights_.width()) {
      const Range panel{first, std::min(first + weights_.width(), task.columns.end)};
      const Index vectors = ceil_div(panel.size(), lanes_);
      multiply_points(task, weights_.find(task.worker, task.group, point, panel, task.worker.scratch + map.weights),
                      vectors, lookahead);
      for (Index vector = 0; vector < vectors; ++vector) {
        transform(transforms_.backward, (first - task.columns.begin) / lanes_ + vector,
                  task.at(map.sums) + vector * map.block_pitch);
      }
    }
  }

  void scatter(const Task& task) const {
    const WinogradAxis& depth = weights_.depth();
    const Buffers& map = task.map;
    const ConvRegion& region = task.region;
    const Range pixels = region.box[width_axis];
    const Index origin = task.group * problem().group_outputs + task.columns.begin;
    const float* bias = output().bias(task.worker.operands, region.channels, task.worker.scratch + map.bias);
    const Sums lines{task.worker.scratch + map.lines, map.lines_pitch};
    for (Index layer = 0; layer < task.layers(); ++layer) {
      const Quotient at = divide(layer, task.tiles[depth_axis].size());
      const Index item = task.tiles[batch_axis].begin + at.whole;
      const Index first = (task.tiles[depth_axis].begin + at.rest) * depth.outputs;
      const Range slices = overlap({first, first + depth.outputs}, region.box[depth_axis]);
      for (Index line = region.box[height_axis].begin; line < region.box[height_axis].end; ++line) {
        const Index start = (line - task.tiles[height_axis].begin * tile_[height_axis]) * map.line_pitch +
                            (pixels.begin - task.tiles[width_axis].begin * tile_[width_axis]) * lanes_;
        for (Index column = 0; column < task.columns.size(); column += widest_panel) {
          const Range channels = overlap(shifted({column, column + widest_panel}, origin), region.channels);
          if (channels.size() == 0) continue;
          for (Index lane = 0; origin + column + lane < channels.end; lane += lanes_) {
            kernels_.mix({depth.interpolate.data() + (slices.begin - first) * depth.points, depth.points, slices.size(),
                          task.plane(0, (column + lane) / lanes_, layer) + start, map.slab_pitch, lines.floats() + lane,
                          pixels.size() * lines.pitch, lines.pitch, pixels.size()});
          }
          output().write(task.worker,
                         {{Range{item, item + 1}, slices, Range{line, line + 1}, pixels}, channels, region.accumulate},
                         lines.at(0, channels.begin - origin - column),
                         bias != nullptr ? bias + (channels.begin - region.channels.begin) : nullptr);
        }
      }
    }
  }

  std::string name_;
  WinogradWeights weights_;
  const WinogradKernels& kernels_;
  PlaneTransforms transforms_;
  Index lanes_;
  Index input_blocks_;
  LongSum sum_;
  PerAxis<Index> tile_;
  PerAxis<Index> box_;
  Index columns_;
};

}  // namespace

PerAxis<Index> winograd_box(const ConvProblem& problem, WinogradTile tile) {
  const Index most_tiles = tile.side == 2 ? 64 : 32;
  const PerAxis<Index> sides = sides_of(tile);
  PerAxis<Index> box{};
  Index room = most_tiles;
  for (std::size_t axis = width_axis; axis > batch_axis; --axis) {
    box[axis] = even_piece(ceil_div(problem.axes[axis].output, sides[axis]), axis == width_axis ? widest_box : room);
    room /= box[axis];
  }
  box[batch_axis] = room;
  return box;
}

std::unique_ptr<ConvRoutine> plan_winograd_conv(const ConvProblem& problem, const Kernels& kernels, WinogradTile tile) {
  return std::make_unique<WinogradConv>(problem, kernels, tile);
}

}  // namespace tilewright::detail
