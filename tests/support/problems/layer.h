// Problems of the operators that take Layers.
#pragma once

#include <memory>
#include <vector>

#include "reference/swin.h"
#include "support/expected.h"
#include "support/problem.h"
#include "tilewright/layer.h"

namespace tilewright::test {

/// A layer's tensors, with any strides and types, and what they hold.
struct TestLayer {
  /// Outputs are about as large as inputs. Some quantised values saturate.
  TestLayer(Random& random, DType weight_type, std::int64_t inputs, std::int64_t outputs, bool normalised);

  [[nodiscard]] Layer pack(Isa isa = Isa::automatic) const;

  reference::LayerValues values;
  LayerTensors tensors;
  std::shared_ptr<std::vector<TestTensor>> storage = std::make_shared<std::vector<TestTensor>>();
};

/// Often int8.
DType draw_weight_type(Random& random);

/// The judge of one layer's result.
Expected expected_of(const reference::Approximation& result, const reference::LayerValues& layer);

struct LinearSpec {
  Shape rows{};  ///< the leading axes
  std::int64_t inputs = 1;
  std::int64_t hidden = 0;  ///< if not 0, the operator is Mlp
  std::int64_t outputs = 1;
  DType weight_type = DType::f32;
  Data data = Data::reals;
};
LinearSpec draw_linear_spec(Random& random, bool hidden);
Problem linear_problem(Random& random, const LinearSpec& spec, bool in_place = true);

struct BlockSpec {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t head_size = 1;
  std::int64_t hidden = 1;
  reference::Windows windows{};
  std::array<DType, 4> weight_types{};
  Data data = Data::reals;
};
BlockSpec draw_block_spec(Random& random);
std::vector<TestLayer> draw_block_layers(Random& random, const BlockSpec& spec);
Problem swin_block_problem(Random& random, const BlockSpec& spec, bool in_place = true);

}  // namespace tilewright::test
