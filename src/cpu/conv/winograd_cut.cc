#include "cpu/conv/winograd_cut.h"

#include <numeric>

namespace tilewright::detail {

WinogradCut::WinogradCut(const ConvAxis& given, Index tile)
    : axis(given), outputs(tile), points(tile == 1 ? given.kernel : tile + 2), step(given.dilation) {
  if (outputs == 1) {
    // A tap that sees only padding, as most do on a single slice, is skipped.
    const Index last = first_input(0, axis.output - 1, 0);
    const Index begin = std::min(inside(last, {0, points}).begin, points - 1);
    const Index end = std::max(inside(-axis.padding, {0, points}).end, begin + 1);
    pieces_[piece_count_++] = {0, 0, axis.kernel, 0, {begin, end}};
    return;
  }
  const Index dilation = axis.kernel > 1 ? axis.dilation : 1;
  const Index common = std::gcd(axis.stride, dilation);
  lattice = dilation / common;
  step = lattice * axis.stride;
  tap_step = axis.stride / common;
  strands = std::min(tap_step, axis.kernel);
  const bool has_zero = points % 2 == 0;
  for (Index strand = 0; strand < strands; ++strand) {
    for (Index skipped = 0; skipped < taps_of(strand); skipped += 3) {
      const Index taps = std::min<Index>(3, taps_of(strand) - skipped);
      const Index slot = taps == 1 && has_zero ? 1 : 0;
      const Piece& piece = pieces_[piece_count_++] = {strand, skipped, taps, slot, {slot, points - (taps < 3 ? 1 : 0)}};
      halo = std::max(halo, origin(piece) + 2);
    }
  }
}

Index WinogradCut::products() const {
  Index count = 0;
  for (const Piece& piece : pieces()) count += piece.points.size();
  return count;
}

Range WinogradCut::inside(Index first, Range wanted) const {
  const auto before = [&](Index position) {
    return std::clamp(ceil_div(std::max<Index>(0, position - first), step), wanted.begin, wanted.end);
  };
  return {before(0), before(axis.input)};
}

bool suits_winograd(const ConvAxis& axis) {
  return axis.kernel <= most_mixed && axis.stride <= 4 && axis.dilation <= 64;
}

bool suits_winograd(const ConvProblem& problem) {
  return suits_winograd(problem.axes[height_axis]) && suits_winograd(problem.axes[width_axis]) &&
         problem.axes[depth_axis].kernel <= most_mixed;
}

WinogradCuts::WinogradCuts(const ConvProblem& problem, WinogradTile tile)
    : axes{WinogradCut(problem.axes[batch_axis], 1), WinogradCut(problem.axes[depth_axis], tile.depth),
           WinogradCut(problem.axes[height_axis], tile.side), WinogradCut(problem.axes[width_axis], tile.side)} {}

PerAxis<Index> WinogradCuts::box(bool small) const {
  PerAxis<Index> box{};
  const Index side = axes[width_axis].outputs;
  Index room = (small ? 64 : 128) / side;
  for (std::size_t axis = width_axis; axis > batch_axis; --axis) {
    box[axis] = even_piece(axes[axis].tiles(), axis == width_axis ? widest_winograd_box / side : room);
    room /= box[axis];
  }
  box[batch_axis] = room;
  return box;
}

}  // namespace tilewright::detail
