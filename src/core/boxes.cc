#include "core/boxes.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace tilewright::detail {
namespace {

/// The same `count` indices of a logical axis, from `first` on.
struct Stretch {
  const Axis& axis;
  Index first;

  [[nodiscard]] Run run_at(Index index) const { return axis.run_at(first + index); }
  [[nodiscard]] Index period() const { return axis.is_plain() ? 1 : axis.inner().extent; }
};

/// The boxes that copy one axis, of at most two levels on each side. Its runs repeat, so one period describes them.
std::vector<Box> axis_boxes(const Stretch& from, const Stretch& to, Index count) {
  std::vector<Box> boxes;
  const auto add_runs = [&](Range range, CopyAxis repeat) {
    for (Index index = range.begin; index < range.end;) {
      const Run source = from.run_at(index);
      const Run target = to.run_at(index);
      const Index length = std::min({source.length, target.length, range.end - index});
      boxes.push_back({source.offset, target.offset, {{length, source.stride, target.stride}, repeat}});
      index += length;
    }
  };
  const Index period = std::lcm(from.period(), to.period());
  const Index repeats = period > 1 && count / period > 1 ? count / period : 0;
  if (repeats > 0) {
    add_runs({0, period}, {repeats, from.run_at(period).offset - from.run_at(0).offset,
                           to.run_at(period).offset - to.run_at(0).offset});
  }
  add_runs({repeats * period, count}, {1, 0, 0});
  return boxes;
}

/// Every box of `boxes` extended by every box of `more`.
std::vector<Box> crossed(const std::vector<Box>& boxes, const std::vector<Box>& more) {
  std::vector<Box> result;
  result.reserve(boxes.size() * more.size());
  for (const Box& box : boxes) {
    for (const Box& other : more) {
      Box& both = result.emplace_back(Box{box.from + other.from, box.to + other.to, box.axes});
      both.axes.insert(both.axes.end(), other.axes.begin(), other.axes.end());
    }
  }
  return result;
}

void append(const std::vector<Box>& boxes, std::vector<Box>& to) { to.insert(to.end(), boxes.begin(), boxes.end()); }

void add_values(const TransDataProblem& problem, Boxes& all) {
  // Where a group lies within its set repeats on both sides after this many groups.
  Index period = 1;
  for (const FormatLayout* side : {&problem.input, &problem.output}) {
    if (side->group_inputs > 0) period = std::min(problem.groups, std::lcm(period, side->groups_per_set));
  }
  const auto start_of = [](const FormatLayout& side, Index group) {
    const FormatLayout::Origin origin = side.origin(group);
    return origin.offset + side.axes[0].offset(origin.outputs) + side.axes[1].offset(origin.inputs);
  };
  for (Index group = 0; group < period; ++group) {
    const FormatLayout::Origin from = problem.input.origin(group);
    const FormatLayout::Origin to = problem.output.origin(group);
    std::vector<Box> boxes{{from.offset, to.offset}};
    if (group + period < problem.groups) {
      boxes[0].axes.push_back({ceil_div(problem.groups - group, period),
                               start_of(problem.input, group + period) - start_of(problem.input, group),
                               start_of(problem.output, group + period) - start_of(problem.output, group)});
    }
    for (int axis = 0; axis < problem.shape.size(); ++axis) {
      const auto stretch = [axis](const FormatLayout& side, const FormatLayout::Origin& origin) {
        return Stretch{side.axes[static_cast<std::size_t>(axis)], axis == 0   ? origin.outputs
                                                                  : axis == 1 ? origin.inputs
                                                                              : 0};
      };
      boxes = crossed(boxes, axis_boxes(stretch(problem.input, from), stretch(problem.output, to),
                                        problem.shape[axis] / (axis == 0 ? problem.groups : 1)));
    }
    append(boxes, all.values);
  }
}

void add_padding(const TransDataProblem& problem, Boxes& all) {
  const Layout& axes = problem.output.axes;
  const auto zeros = [&](std::size_t axis, Range range) {
    const Axis repeated(range.size(), 0);
    return axis_boxes({repeated, 0}, {axes[axis], range.begin}, range.size());
  };
  if (problem.output.group_inputs > 0) {
    // Most of a block-diagonal weight is padding, so all of it is cleared first.
    const Index sets = ceil_div(problem.groups, problem.output.groups_per_set);
    std::vector<Box> boxes{{0, 0, {{sets, 0, problem.output.set_stride}}}};
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      boxes = crossed(boxes, zeros(axis, {0, axes[axis].extent()}));
    return append(boxes, all.cleared);
  }
  // Each padding element belongs to the first axis on which it lies past the logical extent.
  for (std::size_t padded = 0; padded < axes.size(); ++padded) {
    if (problem.shape[static_cast<int>(padded)] == axes[padded].extent()) continue;
    std::vector<Box> boxes(1);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const Index logical = problem.shape[static_cast<int>(axis)];
      boxes =
          crossed(boxes, zeros(axis, {axis == padded ? logical : 0, axis < padded ? logical : axes[axis].extent()}));
    }
    append(boxes, all.padding);
  }
}

}  // namespace

Boxes boxes_of(TransDataProblem problem) {
  Boxes boxes;
  if (std::ranges::count(problem.shape, 0) > 0) return boxes;
  // A vector stored as FRACTAL_NZ has a second axis, of padding.
  const std::size_t rank = std::max(problem.input.axes.size(), problem.output.axes.size());
  problem.input.axes.resize(rank);
  problem.output.axes.resize(rank);
  while (problem.shape.size() < static_cast<int>(rank)) problem.shape.push_back(1);
  add_values(problem, boxes);
  add_padding(problem, boxes);
  return boxes;
}

std::vector<CopyAxis> joined(std::vector<CopyAxis> axes) {
  std::erase_if(axes, [](const CopyAxis& axis) { return axis.extent == 1; });
  std::ranges::sort(axes, {}, [](const CopyAxis& axis) { return std::abs(axis.to); });
  std::vector<CopyAxis> result;
  for (const CopyAxis& axis : axes) {
    if (!result.empty() && axis.from == result.back().from * result.back().extent &&
        axis.to == result.back().to * result.back().extent) {
      result.back().extent *= axis.extent;
    } else {
      result.push_back(axis);
    }
  }
  while (result.size() < 2) result.push_back({1, 0, 0});
  return result;
}

}  // namespace tilewright::detail
