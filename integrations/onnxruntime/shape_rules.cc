// Arithmetic on shapes, which models with free axes are full of. It is done while planning, on scalars and vectors.
#include "translation.h"

namespace tilewright::onnx {
namespace {

Known vector_of(Integers values) { return {{std::ssize(values)}, std::move(values)}; }

void shape(Translation& t, const Node& node) {
  const Integers all = t.shape_of(t.value(node, 0));
  const Range axes = sliced(node.integer("start", 0), node.integer("end", max_rank), std::ssize(all));
  t.give(node, vector_of({all.begin() + axes.begin, all.begin() + axes.end}));
}

void same(Translation& t, const Node& node) { t.give(node, t.known_of(node.inputs[0])); }

void gather(Translation& t, const Node& node) {
  const Integers values = t.integers(node, 0);
  Known picked = t.known_of(node.inputs[1]);
  for (std::int64_t& index : picked.values) index = values[axis_of(index, values.size())];
  t.give(node, picked);
}

void slice(Translation& t, const Node& node) {
  const Integers values = t.integers(node, 0);
  const Range range = sliced(t.integers(node, 1).at(0), t.integers(node, 2).at(0), std::ssize(values));
  const std::int64_t step = node.has(4) ? t.integers(node, 4).at(0) : 1;
  Integers picked;
  for (std::int64_t at = range.begin; at < range.end; at += std::min(step, range.size()))
    picked.push_back(values[static_cast<std::size_t>(at)]);
  t.give(node, vector_of(picked));
}

void concat(Translation& t, const Node& node) {
  Integers all;
  for (const ValueId input : node.inputs) std::ranges::copy(t.known_of(input).values, std::back_inserter(all));
  t.give(node, vector_of(all));
}

void check_vector(const Model& model, const Node& node) {
  const std::optional<Integers>& result = model.values[node.outputs[0]].shape;
  require(result && result->size() == 1, "it gives no vector");
}

void as_vector(Translation& t, const Node& node) { t.give(node, vector_of(t.integers(node, 0))); }

void squeeze(Translation& t, const Node& node) {
  const Integers values = t.integers(node, 0);
  t.give(node, values.size() == 1 ? Known{{}, values} : vector_of(values));
}

template <char op>
void combine(Translation& t, const Node& node) {
  const Known a = t.known_of(node.inputs[0]);
  const Known b = t.known_of(node.inputs[1]);
  Known result = a.shape.empty() || (a.values.size() == 1 && !b.shape.empty()) ? b : a;
  require(b.values.size() == 1 || b.values.size() == result.values.size(), "its inputs do not broadcast");
  for (std::size_t at = 0; at < result.values.size(); ++at) {
    const std::int64_t x = a.values[a.values.size() == 1 ? 0 : at];
    const std::int64_t y = b.values[b.values.size() == 1 ? 0 : at];
    std::int64_t& z = result.values[at];
    if (op == '+') __builtin_add_overflow(x, y, &z);
    if (op == '-') __builtin_sub_overflow(x, y, &z);
    if (op == '*' || (op == '/' && y == -1)) __builtin_mul_overflow(x, y, &z);
    require(op != '/' || y != 0, "it divides by zero");
    if (op == '/' && y != -1) z = x / y;
  }
  t.give(node, result);
}

constexpr Rule rules[] = {
    {"Shape", 1, "f", shape},
    {"Identity", 1, "s", same},
    {"Cast", 6, "s", same},
    {"Gather", 1, "s", gather},
    {"Slice", 10, "ssssI", slice, check_steps},
    {"Concat", 4, "s", concat},
    {"Unsqueeze", 1, "s", as_vector, check_vector},
    {"Reshape", 5, "s", as_vector, check_vector},
    {"Squeeze", 1, "s", squeeze},
    {"Add", 7, "s", combine<'+'>},
    {"Sub", 7, "s", combine<'-'>},
    {"Mul", 7, "s", combine<'*'>},
    {"Div", 7, "s", combine<'/'>},
};

}  // namespace

std::span<const Rule> shape_rules() { return rules; }

}  // namespace tilewright::onnx
