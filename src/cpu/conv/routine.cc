#include "cpu/conv/routine.h"

#include <memory>
#include <utility>

#include "core/check.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

/// A larger weight that is not packed is packed by each task instead.
constexpr Index most_shared_bytes = 128 << 20;

// The pass that finds an input's statistics reads boxes of this size.
constexpr Index counted_positions = 256;
constexpr Index counted_channels = 64;
constexpr Index counted_pitch = spread_pitch(counted_channels);

ConvBox whole_of(const PerAxis<Index>& extents) {
  return {Range{0, extents[0]}, Range{0, extents[1]}, Range{0, extents[2]}, Range{0, extents[3]}};
}

}  // namespace

PerAxis<Index> output_extents(const ConvProblem& problem) {
  return {problem.axes[0].output, problem.axes[1].output, problem.axes[2].output, problem.axes[3].output};
}

PerAxis<Index> box_sides(const PerAxis<Index>& extents, Index positions) {
  const Index lines = std::max<Index>(1, extents[depth_axis] * extents[height_axis]);
  PerAxis<Index> sides{};
  sides[width_axis] = even_piece(extents[width_axis], std::max(positions / 4, positions / lines));
  sides[height_axis] = even_piece(extents[height_axis], positions / sides[width_axis]);
  sides[depth_axis] = even_piece(extents[depth_axis], positions / (sides[height_axis] * sides[width_axis]));
  sides[batch_axis] = positions / (sides[depth_axis] * sides[height_axis] * sides[width_axis]);
  return sides;
}

ConvRoutine::ConvRoutine(ConvProblem problem, const Kernels& kernels, DType type)
    : problem_(std::move(problem)),
      input_(problem_, kernels, type),
      output_(problem_, kernels),
      moments_(kernels.moments) {
  if (problem_.input_norm) norm_.emplace(*problem_.input_norm, problem_.inputs(), kernels);
}

void ConvRoutine::set_needs(Index least, Index most) {
  const bool counts_input = norm_ && !problem_.input_norm->statistics;
  const Index channels = std::max(problem_.statistics ? problem_.outputs() : 0, counts_input ? problem_.inputs() : 0);
  const Index counting = counts_input ? counted_positions * counted_pitch * word_size : 0;
  const Index packed = packing() != nullptr ? round_up(packing()->size(), cache_line) : 0;
  sums_size_ = round_up(channels * Index{sizeof(ChannelSums)}, cache_line);
  needs_ = {.least_per_worker = sums_size_ + std::max(least, counting),
            .most_per_worker = sums_size_ + std::max(most, counting),
            .shared = packed <= most_shared_bytes ? packed : 0,
            .common = norm_ ? round_up((norm_->buffer_size() + 3 * problem_.inputs()) * word_size, cache_line) : 0};
}

std::string ConvRoutine::describe_tile(PerAxis<Index> sides, Index channels) const {
  for (std::size_t axis = 0; axis < sliding_axes; ++axis)
    sides[axis] = std::min(sides[axis], problem_.axes[axis].output);
  return join(sides[batch_axis] > 1 ? join(sides[batch_axis], " items x ") : "", sides[depth_axis], "x",
              sides[height_axis], "x", sides[width_axis], " voxels x ", std::min(channels, problem_.outputs()),
              " channels");
}

void ConvRoutine::run(const Operands& operands, Workspace workspace, const Threads& threads) const {
  run_region(operands, {whole_of(output_extents(problem_)), {0, problem_.outputs()}}, workspace, threads);
}

void ConvRoutine::run_tile(const Operands& operands, const Conv3dTile& tile, Workspace workspace) const {
  if (tile.channels.size() == 0 || tile.depth.size() == 0) return;
  const Index width = problem_.axes[width_axis].output;
  const Threads alone(1);
  // A stretch of the flattened plane is the end of a row, whole rows, and the start of a row.
  for (Index at = tile.plane.begin; at < tile.plane.end;) {
    const auto [row, column] = divide(at, width);
    const Index left = tile.plane.end - at;
    const Range rows{row, row + (column == 0 && left >= width ? left / width : 1)};
    const Range columns{column, std::min(width, column + left)};
    run_region(operands,
               {{Range{tile.batch, tile.batch + 1}, tile.depth, rows, columns}, tile.channels, tile.accumulate},
               workspace, alone);
    at += rows.size() * columns.size();
  }
}

template <class Work>
void ConvRoutine::count(ConvJob job, Index channels, Index positions, const Statistics& statistics,
                        const Work& work) const {
  const auto sums_of = [&](int worker) { return reinterpret_cast<ChannelSums*>(job.scratch.of(worker)); };
  for (int worker = 0; worker < job.scratch.workers; ++worker)
    std::uninitialized_fill_n(sums_of(worker), channels, ChannelSums());
  job.counts = true;
  work(job);
  for (Index channel = 0; channel < channels; ++channel) {
    ChannelSums& total = sums_of(0)[channel];
    for (int worker = 1; worker < job.scratch.workers; ++worker) {
      total.values.add(sums_of(worker)[channel].values);
      total.squares.add(sums_of(worker)[channel].squares);
    }
    const double mean = total.values.value() / static_cast<double>(positions);
    const double variance = total.squares.value() / static_cast<double>(positions) - mean * mean;
    statistics.mean(channel) = static_cast<float>(mean);
    statistics.variance(channel) = static_cast<float>(variance < 0 ? 0 : variance);
    if (statistics.mean_rests != nullptr)
      statistics.mean_rests[channel] = static_cast<float>(mean - statistics.mean(channel));
  }
}

Epilogue ConvRoutine::input_norm_of(const ConvJob& job, Index item) const {
  auto* buffer = reinterpret_cast<float*>(job.scratch.common);
  if (const std::optional<TensorDesc>& given = problem_.input_norm->statistics) {
    return norm_->epilogue(job.operands.data[gamma_operand], job.operands.data[beta_operand],
                           Statistics::of_item(*given, job.operands.data[input_statistics_operand], item), buffer);
  }
  const PerAxis<Index> extents{1, problem_.stored_extent(1), problem_.stored_extent(2), problem_.stored_extent(3)};
  ConvBox whole = whole_of(extents);
  whole[batch_axis] = {item, item + 1};
  const BoxGrid boxes(whole, box_sides(extents, counted_positions));
  const Index chunks = ceil_div(problem_.inputs(), counted_channels);
  float* moments = buffer + norm_->buffer_size();
  const Statistics found{moments, 2, 1, moments + 2 * problem_.inputs()};
  count(job, problem_.inputs(), volume_of(extents), found, [&](const ConvJob& counting) {
    counting.for_each(boxes.count() * chunks, [&](Index task, const ConvWorker& worker) {
      const Quotient at = divide(task, chunks);
      const ConvBox box = boxes[at.whole];
      const Range channels = piece_of({0, problem_.inputs()}, counted_channels, at.rest);
      const Sums values{worker.scratch, counted_pitch};
      input_.read(worker, box, channels, values);
      add_moments(moments_, values.floats(), values.pitch, volume_of(box), channels.size(),
                  worker.sums + channels.begin);
    });
  });
  return norm_->epilogue(job.operands.data[gamma_operand], job.operands.data[beta_operand], found, buffer);
}

void ConvRoutine::run_region(const Operands& operands, const ConvRegion& region, Workspace workspace,
                             const Threads& threads) const {
  const Index positions = volume_of(region.box);
  const int wanted = workers_for(work() * static_cast<double>(positions * region.channels.size()), threads);
  const bool repacks = operands.packed == nullptr && packing() != nullptr &&
                       ceil_div(positions, positions_per_task()) * region.channels.size() > problem_.outputs();
  const Scratch scratch(workspace, needs_, wanted, repacks);
  const std::byte* packed = packing() != nullptr
                                ? packed_for_run(*packing(), operands, operands.data[weight_operand], scratch, threads)
                                : nullptr;
  const ConvJob whole{operands, threads, scratch, sums_size_, packed};
  if (!norm_ && !problem_.statistics) return compute(whole, region);

  // Norms belong to one batch item, so the items take turns in the workspace.
  for (Index item = region.box[batch_axis].begin; item < region.box[batch_axis].end; ++item) {
    ConvRegion part = region;
    part.box[batch_axis] = {item, item + 1};
    ConvJob job = whole;
    if (norm_) job.input_norm = input_norm_of(whole, item);
    if (!problem_.statistics) {
      compute(job, part);
      continue;
    }
    count(job, problem_.outputs(), problem_.positions(),
          Statistics::of_item(*problem_.statistics, operands.data[statistics_operand], item),
          [&](const ConvJob& counting) { compute(counting, part); });
  }
}

}  // namespace tilewright::detail
