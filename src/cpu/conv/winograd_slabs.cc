#include "cpu/conv/winograd_slabs.h"

#include <cstring>

namespace tilewright::detail {

Slabs::Slabs(const WinogradCuts& cuts, const PerAxis<Index>& box, Index blocks, Index lanes)
    : layers(box[batch_axis] * box[depth_axis]),
      line_pitch((box[width_axis] * cuts[width_axis].outputs + cuts[width_axis].halo) * lanes),
      plane_pitch(round_up((box[height_axis] * cuts[height_axis].outputs + cuts[height_axis].halo) * line_pitch, 16) |
                  16),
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
  const Range needed{0, box.tiles[axis].size() * cut.outputs + cut.taps_of(strand) - 1};
  return {shifted(needed, cut.lead(strand)), shifted(inside, cut.lead(strand)), first + inside.begin * cut.step};
}

void SlabGather::clear(float* line, Range pixels, Index pitch) const {
  for (Index point = 0; pixels.size() > 0 && point < cuts_[depth_axis].points; ++point) {
    std::memset(line + point * pitch + pixels.begin * lanes_, 0,
                static_cast<std::size_t>(pixels.size() * lanes_ * word_size));
  }
}

bool SlabGather::reads_in_place(const Slices& slices, const Line& line) const {
  return problem_.input.has_float_rows() && slices.is_even && line.stretches[0].gap == 1;
}

void SlabGather::evaluate_line(const ConvWorker& worker, const Slices& slices, Index offset, const Line& line,
                               Range channels, float* to, const Slabs& slabs) const {
  const Range inside = line.pixels.inside;
  const Index pitch = slabs.slab_pitch;
  const std::span stretches(line.stretches.data(), line.count);
  const Index points = cuts_[depth_axis].points;
  const Index* offsets = slices.offsets.data();
  if (reads_in_place(slices, line)) {
    const auto* from = reinterpret_cast<const float*>(worker.operands.data[ConvProblem::input_operand]) + offsets[0] +
                       offset + channels.begin;
    const Epilogue norm = worker.input_norm.from(channels.begin);
    for (const ConvInput::Stretch& some : stretches) {
      kernel_({matrix_, points, slices.points, from + some.offset,
               slices.points.size() > 1 ? offsets[1] - offsets[0] : 0, some.step, channels.size(),
               static_cast<const float*>(norm.bias), norm.scale, norm.offset, norm.activation,
               to + (inside.begin + some.first) * lanes_, pitch, slabs.layers * slabs.plane_pitch, some.count});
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
           Activation(), to, pitch, 0, inside.size()});
}

void SlabGather::operator()(const ConvWorker& worker, const WinogradBox& box, Range channels,
                            const Slabs& slabs) const {
  const Index most_blocks = 32 / lanes_;  // more would write to too many places at once
  // The inner loop follows the input's own order.
  const bool channels_last = problem_.input.channels.inner().stride == 1;
  const auto fill_planes = [&](const Slices& slices, const Strand& lines, const Line& line, Index block, Index layer) {
    const Range inside = slices.points.size() > 0 && line.count > 0 ? lines.inside : Range{};
    const Index together = inside.size() > 0 && reads_in_place(slices, line) ? std::min(blocks_, most_blocks) : 1;
    const Range pixels = line.pixels.needed;
    const Index parts = ceil_div(blocks_, together);
    for (Index index = 0; index < parts * lines.needed.size(); ++index) {
      const Quotient at = divide(index, channels_last ? parts : lines.needed.size());
      const Range some = piece_of({0, blocks_}, together, channels_last ? at.rest : at.whole);
      const Index row = lines.needed.begin + (channels_last ? at.whole : at.rest);
      const auto line_of = [&](Index own) { return slabs.plane(0, block + own, layer) + row * slabs.line_pitch; };
      const Range read = row >= inside.begin && row < inside.end ? line.pixels.inside : Range{pixels.end, pixels.end};
      for (Index own = some.begin; own < some.end; ++own) {
        clear(line_of(own), {pixels.begin, read.begin}, slabs.slab_pitch);
        clear(line_of(own), {read.end, pixels.end}, slabs.slab_pitch);
      }
      if (read.size() == 0) continue;
      const Index position = lines.first + (row - inside.begin) * cuts_[height_axis].step;
      evaluate_line(worker, slices, problem_.input_offset(height_axis, position), line,
                    piece_of(channels, together * lanes_, some.begin / together), line_of(some.begin), slabs);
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
