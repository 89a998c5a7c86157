// A *cell* is the outputs that are made from the same inputs, its *corners*. Linear interpolation is a convex mix, so a
// class that wins at every corner wins throughout the cell, and a class that another beats at every corner wins nowhere
// in it. Only the few classes that remain, in the few cells that remain, are interpolated.
#include <cstring>
#include <limits>

#include "core/parallel.h"
#include "cpu/gather.h"
#include "cpu/scan/routines.h"

namespace tilewright::detail {
namespace {

/// Rows of cells in a task. The first reads an input line that the task before has read too.
constexpr Index task_rows = 32;

/// A cell along one axis. Its corners are one input or two.
struct Stretch {
  Range outputs;
  Range inputs;
};

std::vector<Stretch> stretches_of(const ZoomAxis& axis) {
  std::vector<Stretch> all;
  for (Index output = 0; const Range taps : axis.taps) {
    if (all.empty() || all.back().inputs.begin != taps.begin || all.back().inputs.end != taps.end)
      all.push_back({{output, output}, taps});
    all.back().outputs.end = ++output;
  }
  return all;
}

/// The scores along the width, and the winner at each voxel.
struct Line {
  FloatRows scores{};
  std::int32_t* winners = nullptr;
  Index row = -1;
};

/// A row of cells. Where an axis has one corner, both of its lines are the same.
struct CellRow {
  const Stretch& depth;
  const Stretch& height;
  std::array<const Line*, 4> lines;  ///< the height varies fastest
};

class LabelsRoutine final : public Routine {
 public:
  LabelsRoutine(ZoomProblem problem, const std::vector<std::int32_t>& labels, bool regions, const Kernels& kernels)
      : problem_(std::move(problem)),
        stretches_{stretches_of(problem_.axes[0]), stretches_of(problem_.axes[1]), stretches_of(problem_.axes[2])},
        labels_(labels),
        regions_(regions),
        widen_(kernels, problem_.input.dtype, DType::f32),
        winners_(kernels.winners),
        contenders_(kernels.contenders),
        classes_(problem_.input.shape[0]),
        width_(problem_.input.shape[3]) {
    labels_.insert(labels_.begin(), 0);
    for (Index& offset : scores_) offset = map_.add(width_ * classes_ * word_size);
    for (Index& offset : winners_at_) offset = map_.add(width_ * word_size);
    list_ = map_.add(round_up(classes_, 16) * word_size);
    ends_ = map_.add(2 * classes_ * word_size);
  }

  [[nodiscard]] std::string_view name() const override { return "cells"; }
  [[nodiscard]] ScratchNeeds needs() const override { return {map_.size(), map_.size()}; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const auto work =
        static_cast<double>(problem_.input.element_count()) / 4 + static_cast<double>(problem_.output.element_count());
    const Scratch scratch(workspace, needs(), workers_for(work, threads), false);
    const Range all_rows{0, std::ssize(stretches_[1])};
    const Index slices = std::ssize(stretches_[0]);
    const int size = size_of(problem_.output.dtype);
    const auto label =
        size == 1
            ? &LabelsRoutine::label_cells<std::uint8_t>
            : (size == 2 ? &LabelsRoutine::label_cells<std::uint16_t> : &LabelsRoutine::label_cells<std::uint32_t>);
    for_each_task(threads, scratch.workers, slices * ceil_div(all_rows.end, task_rows), [&](Index task, int worker) {
      const Quotient at = divide(task, slices);
      const Stretch& depth = stretches_[0][at.rest];
      const Range rows = piece_of(all_rows, task_rows, at.whole);
      std::array<Line, 4> held{};
      for (Index row = rows.begin; row < rows.end; ++row) {
        CellRow cells{depth, stretches_[1][row], {}};
        for (Index corner = 0; corner < 4; ++corner) {
          const Index slice = corner < 2 ? depth.inputs.begin : depth.inputs.end - 1;
          const Index line = corner % 2 == 0 ? cells.height.inputs.begin : cells.height.inputs.end - 1;
          const Index slot = slice % 2 * 2 + line % 2;
          if (held[slot].row != line) held[slot] = read_line(operands.data[0], slice, line, scratch.of(worker), slot);
          cells.lines[corner] = &held[slot];
        }
        (this->*label)(cells, operands.data[1], scratch.of(worker));
      }
    });
  }

 private:
  Line read_line(std::byte* data, Index slice, Index row, std::byte* scratch, Index slot) const {
    const TensorDesc& input = problem_.input;
    std::byte* start = data + (slice * input.strides[1] + row * input.strides[2]) * widen_.from_size;
    const Line line{widen_.floats({start, axis_of(input, 3), axis_of(input, 0), {0, width_}, {0, classes_}},
                                  scratch + scores_[slot], classes_),
                    reinterpret_cast<std::int32_t*>(scratch + winners_at_[slot]), row};
    winners_({line.scores.data, line.scores.pitch, width_, classes_, regions_, line.winners});
    return line;
  }

  /// Calls visit(slice, row, the start of that row) for each output row of the cells.
  template <class T, class Visit>
  void for_each_row(const CellRow& cells, std::byte* output, const Visit& visit) const {
    const Dims& strides = problem_.output.strides;
    for (Index slice = cells.depth.outputs.begin; slice < cells.depth.outputs.end; ++slice) {
      for (Index row = cells.height.outputs.begin; row < cells.height.outputs.end; ++row)
        visit(slice, row, reinterpret_cast<T*>(output) + slice * strides[1] + row * strides[2]);
    }
  }

  template <class T>
  void label_cells(const CellRow& cells, std::byte* output, std::byte* scratch) const {
    const Index step = problem_.output.strides[3];
    // A run of cells with one winner is filled at once.
    Range run{};
    std::int32_t winner = 0;
    const auto fill = [&] {
      if (run.size() == 0) return;
      for_each_row<T>(cells, output, [run, step, label = static_cast<T>(labels_[winner + 1])](Index, Index, T* to) {
        for (Index column = run.begin; column < run.end; ++column) to[column * step] = label;
      });
      run.begin = run.end;
    };
    for (const Stretch& width : stretches_[2]) {
      const std::int32_t first = cells.lines[0]->winners[width.inputs.begin];
      std::int32_t differences = 0;
      for (const Line* line : cells.lines)
        differences |= (line->winners[width.inputs.begin] ^ first) | (line->winners[width.inputs.end - 1] ^ first);
      if (differences != 0 || first != winner) fill();
      winner = first;
      run.end = width.outputs.end;
      if (differences == 0) continue;
      label_mixed_cell<T>(cells, width, output, scratch);
      run.begin = run.end;
    }
    fill();
  }

  /// The second weight of an output with one tap is zero, and must not meet an infinite score.
  static float mix(float a, float b, const float* weights, Range inputs) {
    return inputs.size() == 1 ? a : a * weights[0] + b * weights[1];
  }

  template <class T>
  void label_mixed_cell(const CellRow& cells, const Stretch& width, std::byte* output, std::byte* scratch) const {
    ContendersArgs corners{{}, {}, classes_, regions_, reinterpret_cast<std::int32_t*>(scratch + list_)};
    for (Index corner = 0; corner < cell_corners; ++corner) {
      const Line& line = *cells.lines[corner % 4];
      const Index column = corner < 4 ? width.inputs.begin : width.inputs.end - 1;
      corners.scores[corner] = line.scores.data + column * line.scores.pitch;
      corners.winners[corner] = line.winners[column];
    }
    const Index count = contenders_(corners);
    const std::int32_t* list = corners.list;
    auto* ends = reinterpret_cast<float*>(scratch + ends_);
    const Index step = problem_.output.strides[3];
    for_each_row<T>(cells, output, [&](Index slice, Index row, T* to) {
      const float* deep = problem_.axes[0].weights_of(slice);
      const float* high = problem_.axes[1].weights_of(row);
      for (Index end = 0; end < 2 * count; ++end) {
        const float* const* face = corners.scores + end % 2 * 4;
        const std::int32_t each = list[end / 2];
        ends[end] = mix(mix(face[0][each], face[1][each], high, cells.height.inputs),
                        mix(face[2][each], face[3][each], high, cells.height.inputs), deep, cells.depth.inputs);
      }
      for (Index column = width.outputs.begin; column < width.outputs.end; ++column) {
        const float* wide = problem_.axes[2].weights_of(column);
        float best = regions_ ? 0 : -std::numeric_limits<float>::infinity();
        std::int32_t winner = regions_ ? -1 : 0;
        for (Index each = 0; each < count; ++each) {
          const float score = mix(ends[2 * each], ends[2 * each + 1], wide, width.inputs);
          winner += (list[each] - winner) & -static_cast<std::int32_t>(score > best);  // a branch would often miss
          if (!regions_) best = std::max(best, score);
        }
        to[column * step] = static_cast<T>(labels_[winner + 1]);
      }
    });
  }

  ZoomProblem problem_;
  std::array<std::vector<Stretch>, 3> stretches_;
  std::vector<std::int32_t> labels_;  // of no class, and then of each
  bool regions_;
  Converter widen_;
  WinnersKernel winners_;
  ContendersKernel contenders_;
  Index classes_;
  Index width_;
  ScratchMap map_;
  std::array<Index, 4> scores_{};
  std::array<Index, 4> winners_at_{};
  Index list_ = 0;
  Index ends_ = 0;  // each contender's scores at the two ends of a row of the cell
};

}  // namespace

std::unique_ptr<Routine> plan_zoom_labels(ZoomProblem problem, const std::vector<std::int32_t>& labels, bool regions,
                                          const Kernels& kernels) {
  return std::make_unique<LabelsRoutine>(std::move(problem), labels, regions, kernels);
}

}  // namespace tilewright::detail
