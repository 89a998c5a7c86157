// Adds random nodes to a graph, and computes each beside it in float64.
#pragma once

#include <deque>

#include "support/problem.h"
#include "tilewright/graph.h"

namespace tilewright::test {

struct DrawnGraph {
  Graph graph;
  std::deque<TestTensor> weights;
};

struct DrawnValue {
  Value value;
  DType dtype;
  Array exact;
  Array disturbed;  ///< by an error of the size of a rounding at each node
};

class NodeDraws {
 public:
  static constexpr std::size_t most_inputs = 4;

  NodeDraws(Random& random, Problem& problem, DrawnGraph& drawn, DType dtype)
      : random_(random), problem_(problem), drawn_(drawn), graph_(drawn.graph), dtype_(dtype) {}

  std::size_t add_input(const Shape& shape);
  /// It mostly reads the last value, so that there are chains to fuse.
  void add_node();

  [[nodiscard]] const std::vector<DrawnValue>& values() const { return values_; }

 private:
  /// From the values of the operands.
  using Compute = std::function<Array(const std::vector<Array>&)>;

  struct Parameter {
    ConstTensor tensor{};
    std::optional<Array> values{};
  };

  Parameter parameter(const Shape& shape, double lowest, double highest, bool optional = false);
  /// A value that is there already, or a new one.
  std::size_t value_of_shape(const Shape& shape, std::size_t like);
  void add(const std::string& text, Value value, const std::vector<std::size_t>& operands, const Compute& compute);
  [[nodiscard]] Shape shape_of(std::size_t x) const { return values_[x].exact.shape; }

  void conv(std::size_t x);
  void conv_transpose(std::size_t x);
  void linear(std::size_t x);
  void norm(std::size_t x);
  void channel_norm(std::size_t x);
  void softmax(std::size_t x);
  void activate(std::size_t x);
  void prelu(std::size_t x);
  void sum(std::size_t x);
  void combine(std::size_t x);
  void pool(std::size_t x);
  void resize(std::size_t x);
  void pad(std::size_t x);
  void concatenate(std::size_t x);
  void join(const std::vector<std::size_t>& parts, int axis);

  // These are in graph_views.cc. Each leaves its result as the last value.
  void view(std::size_t x);
  void slice(std::size_t x, int axis, Range range, std::int64_t step = 1);
  void permute(std::size_t x, const Shape& order);
  void reshape_to(std::size_t x, const Shape& shape);
  void expand(std::size_t x, int axis, std::int64_t extent);
  void shuffle(std::size_t x);
  void repeat_edges(std::size_t x);
  void scaled_norm(std::size_t x);
  void gate(std::size_t x);
  void matmul(std::size_t x);
  [[nodiscard]] std::size_t last() const { return values_.size() - 1; }

  Random& random_;
  Problem& problem_;
  DrawnGraph& drawn_;
  Graph& graph_;
  DType dtype_;
  std::size_t inputs_ = 0;
  std::vector<DrawnValue> values_;
};

}  // namespace tilewright::test
