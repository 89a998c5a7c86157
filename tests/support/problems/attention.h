#pragma once

#include "reference/windows.h"
#include "support/expected.h"
#include "support/problem.h"

namespace tilewright::test {

struct AttentionSpec {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t head_size = 1;
  reference::Windows windows{};
  double spread = 1;                  ///< of q and k. With a large one, masked tokens can win
  bool non_finite = false;            ///< a NaN in q or k, and minus infinities in the bias
  std::optional<DType> dense_type{};  ///< of q, k, v and the output, which are then dense
};

AttentionSpec draw_attention_spec(Random& random);
Problem window_attention_problem(Random& random, const AttentionSpec& spec);

}  // namespace tilewright::test
