#include "cpu/conv/volumes.h"

#include <utility>

#include "cpu/dispatch.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

std::byte* start_of(const VolumeLayout& layout, std::byte* data, const ConvBox& box) {
  return data + (layout.first + layout.offset(box)) * size_of(layout.dtype);
}

void list_box(const VolumeLayout& layout, std::byte* data, const ConvBox& box, Range channels, PrefetchList& list) {
  const Index size = size_of(layout.dtype);
  layout.channels.for_each_run(channels, [&](Index, const Run& run) {
    std::array<Level, sliding_axes + 1> levels{};
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) levels[axis] = {box[axis].size(), layout.strides[axis]};
    levels.back() = {run.length, run.stride};
    list.add(start_of(layout, data, box) + run.offset * size, size, levels);
  });
}

/// A small volume is probably in the cache already.
bool is_worth_prefetching(Index positions, const VolumeLayout& layout) {
  return positions * layout.channels.extent() * size_of(layout.dtype) > level2_cache_size();
}

}  // namespace

ConvInput::ConvInput(const ConvProblem& problem, const Kernels& kernels, DType type)
    : problem_(problem),
      converter_(kernels, problem.input.dtype, problem.input_norm ? DType::f32 : type),
      element_size_(size_of(type)),
      normalize_(kernels.finish(problem.input_norm ? type : DType::f32)) {}

void ConvInput::normalize(const ConvWorker& worker, Range channels, Index rows, Sums values, Sums to) const {
  if (worker.input_norm.is_empty()) return;
  normalize_({values.data, values.pitch, false, worker.input_norm.from(channels.begin), nullptr, 0, to.data, to.pitch,
              rows, channels.size()});
}

void ConvInput::convert(const ConvWorker& worker, const Line& line, Range channels, std::byte* to) const {
  const std::byte* from = worker.operands.data[input_operand] + line.offset * converter_.from_size;
  problem_.input.channels.for_each_run(channels, [&](Index channel, const Run& run) {
    converter_.kernel({from + run.offset * converter_.from_size, line.step, run.stride,
                       to + channel * converter_.to_size, line.pixel_pitch, 1, line.count, run.length});
  });
}

void ConvInput::read(const ConvWorker& worker, const Line& line, Range channels, std::byte* to) const {
  const Sums target{to, line.pixel_pitch};
  if (!worker.input_norm.is_empty() && problem_.input.has_float_rows()) {
    const Sums source{worker.operands.data[input_operand] + (line.offset + channels.begin) * word_size, line.step};
    return normalize(worker, channels, line.count, source, target);
  }
  if (element_size_ == converter_.to_size) {
    convert(worker, line, channels, to);
    return normalize(worker, channels, line.count, target, target);
  }
  // The norm works in float32, and its result is rounded to the multiplier's type.
  constexpr Index side = 32;
  alignas(cache_line) std::array<std::byte, side * side * word_size> wide;
  for (Index pixel = 0; pixel < line.count; pixel += side) {
    const Line some{line.offset + pixel * line.step, line.step, std::min(side, line.count - pixel), side};
    for (Index done = 0; done < channels.size(); done += side) {
      const Range few = piece_of(channels, side, done / side);
      convert(worker, some, few, wide.data());
      normalize(worker, few, some.count, {wide.data(), side},
                {to + (pixel * line.pixel_pitch + done) * element_size_, line.pixel_pitch});
    }
  }
}

void ConvInput::read(const ConvWorker& worker, const ConvBox& box, Range channels, Sums to) const {
  const VolumeLayout& layout = problem_.input;
  const Axis positions = layout.positions(box);
  converter_.gather({start_of(layout, worker.operands.data[input_operand], box),
                     positions,
                     layout.channels,
                     {0, positions.extent()},
                     channels},
                    to.data, to.pitch);
  normalize(worker, channels, positions.extent(), to, to);
}

void ConvInput::prefetch(const Operands& operands, const ConvBox& outputs, Range channels, PrefetchList& list,
                         Index slices) const {
  ConvBox box;
  Index positions = 1;
  for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
    const ConvAxis& along = problem_.axes[axis];
    box[axis] = overlap(along.reach(outputs[axis]), {0, along.input});
    positions *= along.input;
    // Windows that lie far apart read little of the box.
    if (box[axis].size() == 0 || box[axis].size() > 2 * outputs[axis].size() * along.kernel) return;
    if (const AxisSource& source = problem_.sources[axis]; !source.is_plain()) {
      const Range inside = overlap(shifted(box[axis], -source.before), {0, source.stored * source.repeat});
      if (inside.size() == 0) return;
      box[axis] = {inside.begin / source.repeat, ceil_div(inside.end, source.repeat)};
    }
  }
  box[depth_axis].begin = std::max(box[depth_axis].begin, box[depth_axis].end - slices);
  if (is_worth_prefetching(positions, problem_.input)) {
    list_box(problem_.input, operands.data[input_operand], box, channels, list);
  }
}

ConvOutput::ConvOutput(const ConvProblem& problem, const Kernels& kernels)
    : problem_(problem),
      scatter_(kernels, DType::f32, problem.output.dtype),
      widen_bias_(kernels, problem.bias ? problem.bias->dtype : DType::f32, DType::f32),
      widen_addend_(kernels, problem.residual.value_or(problem.output).dtype, DType::f32),
      zeros_(kernels, problem.output.dtype, problem.output.dtype),
      moments_(kernels.moments) {}

const float* ConvOutput::bias(const Operands& operands, Range channels, std::byte* buffer) const {
  if (!problem_.bias) return nullptr;
  static const Axis one_row;
  widen_bias_.gather({operands.data[bias_operand], one_row, problem_.bias->channels, {0, 1}, channels}, buffer, 0);
  return reinterpret_cast<const float*>(buffer);
}

const float* ConvOutput::scales(const std::byte* data, Range channels, float* buffer) const {
  if (problem_.scales == 0) return nullptr;
  const auto* values = reinterpret_cast<const float*>(data);
  if (channels.end <= problem_.scales) return values + channels.begin;
  for (Index done = 0; done < channels.size();) {
    const Index first = (channels.begin + done) % problem_.scales;
    const Index count = std::min(problem_.scales - first, channels.size() - done);
    std::copy_n(values + first, count, buffer + std::exchange(done, done + count));
  }
  return buffer;
}

Epilogue ConvOutput::epilogue(const Operands& operands, Range channels, Factors& factors) const {
  const auto padded = [&](const float* values, float* buffer) -> const float* {
    if (values == nullptr) return nullptr;
    if (values != buffer) std::copy_n(values, channels.size(), buffer);
    std::fill_n(buffer + channels.size(), cache_line / word_size, 0.0F);
    return buffer;
  };
  float *biases = factors[0].data(), *gains = factors[1].data(), *shifts = factors[2].data();
  return {padded(bias(operands, channels, reinterpret_cast<std::byte*>(biases)), biases),
          padded(scales(operands.data[scale_operand], channels, gains), gains),
          padded(scales(operands.data[shift_operand], channels, shifts), shifts), problem_.activation};
}

bool ConvOutput::takes_kernels(const ConvRegion& region, Index width) const {
  const VolumeLayout& layout = problem_.output;
  const Level inner = layout.channels.inner();
  const bool has_runs = layout.dtype == DType::f32 && inner.stride == 1 && inner.extent % width == 0 &&
                        problem_.groups == 1 && !problem_.statistics;
  return !region.accumulate && (layout.has_float_rows() || has_runs) &&
         layout.channels.extent() == problem_.outputs() && (!problem_.residual || problem_.residual->has_float_rows());
}

Finishing ConvOutput::finishing(const Operands& operands, const ConvRegion& region, const Epilogue& epilogue,
                                Index channel) const {
  const auto corner = [&](const VolumeLayout& layout, ConvProblem::Operand operand) {
    return reinterpret_cast<float*>(start_of(layout, operands.data[operand], region.box)) +
           layout.channels.offset(channel);
  };
  return {epilogue.from(channel - region.channels.begin),
          problem_.residual ? corner(*problem_.residual, residual_operand) : nullptr,
          corner(problem_.output, output_operand)};
}

void ConvOutput::count(const ConvWorker& worker, const ConvRegion& region) const {
  if (worker.sums == nullptr) return;
  const float* first = finishing(worker.operands, region, {}, region.channels.begin).to;
  const Axis positions = problem_.output.positions(region.box);
  positions.for_each_run({0, positions.extent()}, [&](Index, const Run& run) {
    add_moments(moments_, first + run.offset, run.stride, run.length, region.channels.size(),
                worker.sums + region.channels.begin);
  });
}

void ConvOutput::store(const ConvWorker& worker, const ConvRegion& region, Sums sums, const float* bias,
                       bool planes) const {
  const auto block_of = [&](const VolumeLayout& layout, ConvProblem::Operand operand, const Axis& positions) {
    std::byte* data = start_of(layout, worker.operands.data[operand], region.box);
    const Range all{0, positions.extent()};
    return planes ? Block{data, layout.channels, positions, region.channels, all}
                  : Block{data, positions, layout.channels, all, region.channels};
  };
  const Axis positions = problem_.output.positions(region.box);
  const Block output = block_of(problem_.output, output_operand, positions);
  std::array<std::array<float, most_written_channels>, 2> repeated;
  const Epilogue epilogue{bias, scales(worker.operands.data[scale_operand], region.channels, repeated[0].data()),
                          scales(worker.operands.data[shift_operand], region.channels, repeated[1].data()),
                          problem_.activation};
  const auto finish_and_store = [&](const Addend* addend) {
    scatter_.finish(sums, epilogue, output.rows.size(), output.columns.size(), addend);
    if (worker.sums != nullptr) {
      // A norm divides by the spread, so it would magnify any gap between its statistics and the values that it reads.
      scatter_.round(sums, output.rows.size(), output.columns.size());
      add_moments(moments_, sums.floats(), sums.pitch, output.rows.size(), output.columns.size(),
                  worker.sums + region.channels.begin);
    }
    scatter_.store(sums, output);
  };
  if (problem_.residual) {
    const Axis other_positions = problem_.residual->positions(region.box);
    const Addend residual{block_of(*problem_.residual, residual_operand, other_positions), widen_addend_};
    finish_and_store(&residual);
  } else if (region.accumulate) {
    const Addend held{output, widen_addend_};
    finish_and_store(&held);
  } else if (worker.sums != nullptr) {
    finish_and_store(nullptr);
  } else {
    scatter_(sums, epilogue, output);
  }
}

void ConvOutput::write_planes(const ConvWorker& worker, const ConvRegion& region, Sums sums) const {
  store(worker, region, sums, nullptr, true);
}

void ConvOutput::write(const ConvWorker& worker, const ConvRegion& region, Sums sums, const float* bias) const {
  store(worker, region, sums, bias, false);
  const VolumeLayout& layout = problem_.output;
  if (region.channels.end < problem_.outputs() || region.channels.end == layout.channels.extent()) return;
  const Axis positions = layout.positions(region.box);
  const Block padding{start_of(layout, worker.operands.data[output_operand], region.box),
                      positions,
                      layout.channels,
                      {0, positions.extent()},
                      {region.channels.end, layout.channels.extent()}};
  padding.for_each_piece([&](Index, Index, const Run& down, const Run& across) {
    const std::uint32_t zero = 0;
    zeros_.kernel({&zero, 0, 0, padding.data + (down.offset + across.offset) * zeros_.to_size, down.stride,
                   across.stride, down.length, across.length});
  });
}

void ConvOutput::prefetch(const Operands& operands, const ConvRegion& region, PrefetchList& list) const {
  if (!is_worth_prefetching(problem_.axes[batch_axis].output * problem_.positions(), problem_.output)) return;
  list_box(problem_.output, operands.data[output_operand], region.box, region.channels, list);
  if (problem_.residual)
    list_box(*problem_.residual, operands.data[residual_operand], region.box, region.channels, list);
}

}  // namespace tilewright::detail
