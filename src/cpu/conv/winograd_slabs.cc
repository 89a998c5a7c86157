#include "cpu/conv/winograd_slabs.h"

#include <cstring>

namespace tilewright::detail {

Slabs::Slabs(const WinogradCuts& cuts, const PerAxis<Index>& box, Index blocks, Index lanes)
    : layers(box[batch_axis] * box[depth_axis]),
      line_pitch((box[width_axis] * cuts[width_axis].outputs + cuts[width_axis].halo) * lanes),
      plane_pitch(round_up((box[height_axis] * cuts[height_axis].outputs + cuts[height_axis].halo) * line_pitch, 16)),
      slab_pitch(blocks * layers * plane_pitch | 16) {}

SlabGather::SlabGather(const ConvProblem& problem, const ConvInput& input, const WinogradCuts& cuts,
                       const float* evaluate, const Kernels& kernels)
    : problem_(problem),
      input_(input),
      cuts_(cuts),
      matrix_(cuts[depth_axis].outputs > 1 ? evaluate : nullptr),
      kernel_(kernels.winograd.mix_slices),
      lanes_(kernels.lanes),
      blocks_(ceil_div(problem.group_inputs, lanes_)) {}

SlabGather::Slices SlabGather::slices_of(const WinogradBox& box, Index layer, const WinogradCut::Piece& piece) const {
  const WinogradCut& cut = cuts_[depth_axis];
  const Quotient at = divide(layer, box.tiles[depth_axis].size());
  const Index item = problem_.input_offset(batch_axis, box.tiles[batch_axis].begin + at.whole);
  const Index phase = box.phase[depth_axis];
  const Index tile = box.tiles[depth_axis].begin + at.rest;
  const Index first = cut.first_input(phase, tile, piece.strand) + (piece.skipped - piece.slot) * cut.step;
  const Range read = shifted({0, cut.outputs_in(phase, {tile, tile + 1}) + piece.taps - 1}, piece.slot);
  Slices slices{cut.inside(first, read), {}, true};
  Index* offsets = slices.offsets.data();
  for (Index index = 0; index < slices.points.size(); ++index) {
    offsets[index] = item + problem_.input_offset(depth_axis, first + (slices.points.begin + index) * cut.step);
    slices.is_even &= index < 2 || offsets[index] - offsets[index - 1] == offsets[1] - offsets[0];
  }
  return slices;
}

SlabGather::Strand SlabGather::strand_of(const WinogradBox& box, SlidingAxis axis, Index strand) const {
  const WinogradCut& cut = cuts_[axis];
  const Index outputs = cut.outputs_in(box.phase[axis], box.tiles[axis]);
  const Index first = cut.first_input(box.phase[axis], box.tiles[axis].begin, strand);
  const Range inside = cut.inside(first, {0, outputs + cut.taps_of(strand) - 1});
  return {box.tiles[axis].size() * cut.outputs + cut.halo, shifted(inside, cut.lead(strand)),
          first + inside.begin * cut.step};
}

void SlabGather::clear(float* line, Range pixels, Index pitch) const {
  for (Index point = 0; pixels.size() > 0 && point < cuts_[depth_axis].points; ++point) {
    std::memset(line + point * pitch + pixels.begin * lanes_, 0,
                static_cast<std::size_t>(pixels.size() * lanes_ * word_size));
  }
}

void SlabGather::evaluate_line(const ConvWorker& worker, const Slices& slices, Index offset, const Line& line,
                               Range channels, float* to, Index pitch) const {
  const Range inside = line.pixels.inside;
  clear(to, {0, inside.begin}, pitch);
  clear(to, {inside.end, line.pixels.extent}, pitch);
  const std::span stretches(line.stretches.data(), line.count);
  const VolumeLayout& layout = problem_.input;
  const Index points = cuts_[depth_axis].points;
  const Index* offsets = slices.offsets.data();
  if (layout.dtype == DType::f32 && layout.channels.is_plain() && layout.channels.inner().stride == 1 &&
      slices.is_even && stretches[0].gap == 1) {
    const auto* from = reinterpret_cast<const float*>(worker.operands.data[ConvProblem::input_operand]) + offsets[0] +
                       offset + channels.begin;
    const Epilogue norm = worker.input_norm.from(channels.begin);
    for (const ConvInput::Stretch& some : stretches) {
      kernel_({matrix_, points, slices.points, from + some.offset,
               slices.points.size() > 1 ? offsets[1] - offsets[0] : 0, some.step, channels.size(),
               static_cast<const float*>(norm.bias), norm.scale, norm.offset, norm.activation,
               to + (inside.begin + some.first) * lanes_, pitch, some.count});
    }
    return;
  }
  to += inside.begin * lanes_;
  float* first = to + slices.points.begin * pitch;
  for (Index index = 0; index < slices.points.size(); ++index) {
    for (const ConvInput::Stretch& some : stretches) {
      input_.read(worker, {offsets[index] + offset + some.offset, some.step, some.count, some.gap * lanes_}, channels,
                  reinterpret_cast<std::byte*>(first + index * pitch + some.first * lanes_));
    }
  }
  if (matrix_ == nullptr && slices.points.size() == points && channels.size() == lanes_) return;
  kernel_({matrix_, points, slices.points, first, pitch, lanes_, channels.size(), nullptr, nullptr, nullptr,
           Activation(), to, pitch, inside.size()});
}

void SlabGather::operator()(const ConvWorker& worker, const WinogradBox& box, Range channels,
                            const Slabs& slabs) const {
  // The inner loop follows the input's own order.
  const bool channels_last = problem_.input.channels.inner().stride == 1;
  const auto fill_planes = [&](const Slices& slices, const Strand& lines, const Line& line, Index block, Index layer) {
    const Range inside = slices.points.size() > 0 && line.count > 0 ? lines.inside : Range{};
    for (Index index = 0; index < blocks_ * lines.extent; ++index) {
      const Quotient at = divide(index, channels_last ? blocks_ : lines.extent);
      const Index some = channels_last ? at.rest : at.whole;
      const Index row = channels_last ? at.whole : at.rest;
      float* to = slabs.plane(0, block + some, layer) + row * slabs.line_pitch;
      if (row < inside.begin || row >= inside.end) {
        clear(to, {0, line.pixels.extent}, slabs.slab_pitch);
        continue;
      }
      const Index position = lines.first + (row - inside.begin) * cuts_[height_axis].step;
      evaluate_line(worker, slices, problem_.input_offset(height_axis, position), line,
                    piece_of(channels, lanes_, some), to, slabs.slab_pitch);
    }
  };
  for (Index across = 0; across < cuts_[width_axis].strands; ++across) {
    Line line;
    line.pixels = strand_of(box, width_axis, across);
    line.count = 0;
    if (line.pixels.inside.size() > 0) {
      input_.for_each_stretch(line.pixels.first, cuts_[width_axis].step, line.pixels.inside.size(),
                              [&](const ConvInput::Stretch& some) { line.stretches[line.count++] = some; });
    }
    for (Index layer = 0; layer < box.layers(); ++layer) {
      for (std::size_t piece = 0; piece < cuts_[depth_axis].pieces().size(); ++piece) {
        const Slices slices = slices_of(box, layer, cuts_[depth_axis].pieces()[piece]);
        for (Index down = 0; down < cuts_[height_axis].strands; ++down)
          fill_planes(slices, strand_of(box, height_axis, down), line, first_block(piece, down, across), layer);
      }
    }
  }
}

}  // namespace tilewright::detail
