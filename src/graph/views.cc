// The nodes that only say where to look.
#include <algorithm>

#include "core/tensor_checks.h"
#include "graph/draft.h"

namespace tilewright {
namespace detail {

node::Select::Select(int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    order.push_back(axis);
    starts.push_back(0);
    steps.push_back(1);
  }
}

TensorDesc node::Select::of(const TensorDesc& operand, const Dims& shape) const {
  TensorDesc desc(operand.dtype, shape);
  for (int axis = 0; axis < shape.size(); ++axis)
    desc.strides[axis] = operand.strides[static_cast<int>(order[axis])] * (shape[axis] > 1 ? steps[axis] : 1);
  return desc;
}

Index node::Select::offset_in(const TensorDesc& operand) const {
  Index offset = 0;
  for (int axis = 0; axis < order.size(); ++axis)
    offset += operand.strides[static_cast<int>(order[axis])] * starts[axis];
  return offset;
}

std::optional<TensorDesc> reshaped(const TensorDesc& desc, const Dims& shape) {
  TensorDesc result(desc.dtype, shape);
  if (desc.element_count() == 0) return result;
  // From the innermost axis on, `left` elements at `stride` have been taken from the old axes and not yet given out.
  Index left = 1;
  Index stride = 1;
  int old = desc.rank();
  for (int axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      if (desc.shape[--old] == 1) continue;
      if (left == 1) stride = desc.strides[old];
      if (desc.strides[old] != stride * left) return {};
      left *= desc.shape[old];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

}  // namespace detail

namespace {

using namespace detail;

/// A selection from a selection is one. `change` takes it and the shape.
template <class Change>
Value select(Draft& draft, std::string_view kind, Value x, const Change& change) {
  return draft.add(kind, [&] {
    const NodeId id = draft.id_of(x);
    const Node& source = draft.nodes.all[id];
    const auto* earlier = source.as<node::Select>();
    node::Select how = earlier != nullptr ? *earlier : node::Select(source.value.rank());
    Dims shape = source.value.shape;
    change(how, shape);
    const TensorDesc value(source.value.dtype, shape);
    check_desc("its result", value);
    return Node{how, {earlier != nullptr ? source.operands[0] : id}, value};
  });
}

}  // namespace

Value Graph::slice(Value x, int axis, Range range, std::int64_t step) {
  return select(*draft_, "slice", x, [&](node::Select& how, Dims& shape) {
    const int along = checked_axis(shape, axis);
    require(0 <= range.begin && range.begin <= range.end && range.end <= shape[along] && step > 0,
            "the range must lie within the ", shape[along], " indices of axis ", axis,
            " and the step must be positive, got ", range.begin, " to ", range.end, " by ", step);
    shape[along] = range.size() > 0 ? (range.size() - 1) / step + 1 : 0;
    if (shape[along] > 0) how.starts[along] += range.begin * how.steps[along];
    if (shape[along] > 1) how.steps[along] *= step;
  });
}

Value Graph::permute(Value x, const Dims& order) {
  return select(*draft_, "permute", x, [&](node::Select& how, Dims& shape) {
    require(std::ranges::is_permutation(order, node::Select(shape.size()).order), "order must name each of the ",
            shape.size(), " axes once, got ", order);
    for (Dims* each : {&how.order, &how.starts, &how.steps, &shape}) {
      const Dims before = *each;
      for (int axis = 0; axis < order.size(); ++axis) (*each)[axis] = before[static_cast<int>(order[axis])];
    }
  });
}

Value Graph::expand(Value x, const Dims& shape) {
  return select(*draft_, "expand", x, [&](node::Select& how, Dims& own) {
    const auto fits = [](Index from, Index to) { return from == to || from == 1; };
    require(std::ranges::equal(own, shape, fits), "a value of shape ", own, " cannot be expanded to ", shape);
    for (int axis = 0; axis < shape.size(); ++axis) how.steps[axis] *= own[axis] == shape[axis] ? 1 : 0;
    own = shape;
  });
}

Value Graph::reshape(Value x, const Dims& shape) {
  return draft_->add("reshape", [&] {
    const NodeId id = draft_->id_of(x);
    const Node& source = draft_->nodes.all[id];
    const TensorDesc value(source.value.dtype, shape);
    check_desc("its result", value);
    require(value.element_count() == source.value.element_count(), "a value of shape ", source.value.shape,
            " cannot be reshaped to ", shape);
    return Node{node::Reshape{}, {source.as<node::Reshape>() != nullptr ? source.operands[0] : id}, value};
  });
}

}  // namespace tilewright
