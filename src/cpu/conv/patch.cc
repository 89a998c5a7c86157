#include "cpu/conv/patch.h"

#include <cstring>

namespace tilewright::detail {

BoxGrid tap_boxes(const ConvProblem& problem, Index most) {
  ConvBox kernel;
  PerAxis<Index> sides{};
  for (std::size_t axis = sliding_axes; axis-- > 0;) {
    kernel[axis] = {0, problem.axes[axis].kernel};
    sides[axis] = even_piece(kernel[axis].end, most);
    most /= sides[axis];
  }
  return {kernel, sides};
}

Patch::Patch(const ConvProblem& problem, const PerAxis<Index>& outputs, const PerAxis<Index>& taps)
    : problem_(problem) {
  for (std::size_t axis = sliding_axes; axis-- > 0;) {
    const ConvAxis& along = problem.axes[axis];
    const Index hull = (outputs[axis] - 1) * along.stride + (taps[axis] - 1) * along.dilation + 1;
    dense_[axis] = hull <= outputs[axis] * taps[axis];
    pitches_[axis] = pixels_;
    output_pitches_[axis] = pixels_ * (outputs[axis] == 1 ? 0 : (dense_[axis] ? along.stride : taps[axis]));
    tap_pitches_[axis] = pixels_ * (dense_[axis] && taps[axis] > 1 ? along.dilation : 1);
    pixels_ *= std::min(hull, outputs[axis] * taps[axis]);
  }
}

Patch::Span Patch::span(std::size_t axis, Range outputs, Range taps, Index index) const {
  const ConvAxis& along = problem_.axes[axis];
  const Index first = outputs.begin * along.stride + (taps.begin + index) * along.dilation - along.padding;
  const Index step = dense_[axis] ? 1 : along.stride;
  const Index count =
      dense_[axis] ? (outputs.size() - 1) * along.stride + (taps.size() - 1) * along.dilation + 1 : outputs.size();
  const Index pixel_step = dense_[axis] ? pitches_[axis] : output_pitches_[axis];
  const auto before = [&](Index position) {
    return position <= first ? 0 : std::min(count, step == 1 ? position - first : ceil_div(position - first, step));
  };
  const Index begin = before(0);
  const Index inside = before(along.input) - begin;
  if (inside == 0) return {0, 0, 0, 0, 0, true};
  return {inside,     first + begin * step, inside > 1 ? step : 0, index * pitches_[axis] + begin * pixel_step,
          pixel_step, inside < count};
}

void Patch::gather(const ConvInput& input, const ConvWorker& worker, const ConvBox& outputs, const ConvBox& taps,
                   const Channels& channels, std::byte* to) const {
  bool has_zeros = channels.padded > channels.range.size();
  for (std::size_t axis = channels.first_padded; axis < sliding_axes; ++axis) {
    has_zeros |= span(axis, outputs[axis], taps[axis], 0).clipped ||
                 span(axis, outputs[axis], taps[axis], spans(axis, taps[axis]) - 1).clipped;
  }
  const Index pixel_size = channels.planar ? 1 : channels.padded;
  if (has_zeros) {
    const Index used = channels.planar ? pixels_ : outputs[batch_axis].size() * pitches_[batch_axis];
    std::memset(to, 0, static_cast<std::size_t>(used * channels.padded * input.element_size()));
  }

  const auto for_each_span = [&](std::size_t axis, const auto& visit) {
    for (Index index = 0; index < spans(axis, taps[axis]); ++index) visit(span(axis, outputs[axis], taps[axis], index));
  };
  const auto for_each_position = [&](std::size_t axis, const auto& visit) {
    for_each_span(axis, [&](const Span& some) {
      for (Index at = 0; at < some.count; ++at)
        visit(problem_.input_offset(axis, some.first + at * some.step), some.pixel + at * some.pixel_step);
    });
  };
  const auto for_each_stretch = [&](const auto& visit) {
    for_each_span(width_axis, [&](const Span& row) {
      if (row.count == 0) return;
      input.for_each_stretch(row.first, row.step, row.count, [&](const ConvInput::Stretch& some) {
        visit(ConvInput::Line{some.offset, some.step, some.count, some.gap * row.pixel_step * pixel_size},
              row.pixel + some.first * row.pixel_step);
      });
    });
  };
  const Index line_stride = problem_.input.strides[height_axis];
  for_each_stretch([&](const ConvInput::Line& row, Index row_pixel) {
    for_each_position(batch_axis, [&](Index item, Index item_pixel) {
      for_each_position(depth_axis, [&](Index slice, Index slice_pixel) {
        const Index pixel = item_pixel + slice_pixel + row_pixel;
        const ConvInput::Line across{item + slice + row.offset, row.step, row.count, row.pixel_pitch};
        if (channels.planar) {
          for_each_span(height_axis, [&](const Span& lines) {
            for (Index channel = 0; lines.count > 0 && channel < channels.range.size(); ++channel) {
              const Index plane = problem_.input.channels.offset(channels.range.begin + channel);
              const ConvInput::Line down{plane + lines.first * line_stride, lines.step * line_stride, lines.count,
                                         lines.pixel_step};
              input.read_plane(worker, down, across,
                               reinterpret_cast<float*>(to) + channel * pixels_ + pixel + lines.pixel);
            }
          });
          return;
        }
        for_each_position(height_axis, [&](Index line, Index line_pixel) {
          input.read(worker, {across.offset + line, across.step, across.count, across.pixel_pitch}, channels.range,
                     to + (pixel + line_pixel) * pixel_size * input.element_size());
        });
      });
    });
  });
}

}  // namespace tilewright::detail
