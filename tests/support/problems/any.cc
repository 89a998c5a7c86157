#include "support/problems/any.h"

#include "support/differential.h"
#include "support/problems/conv3d.h"
#include "support/problems/matmul.h"
#include "support/problems/swin.h"
#include "support/problems/trans_data.h"

namespace tilewright::test {

void for_each_operator(int cases, const std::function<void(Problem&)>& body) {
  for_each_seed(cases, [&](Random& random) {
    const auto visit = [&](Problem problem) {
      const Trace trace(problem.text());
      body(problem);
    };
    const ProductSize size{90, 130, 110};
    visit(matmul_problem(random, draw_matmul_spec(random, size, 1)));
    visit(batch_matmul_problem(random, {{2, size.m, size.k}, {size.k, size.n}}, false, true));
    visit(transpose_batch_matmul_problem(random, draw_transpose_batch_matmul_spec(random, 2, size)));
    visit(trans_data_problem(random, draw_trans_data_spec(random, {2, 40, 30, 50}, Format::NCHW, Format::NC1HWC0)));
    visit(conv3d_problem(random, draw_conv3d_spec(random, {2, 16, 5, 9, 12}, {20, 16, 3, 3, 3}, {})).problem);
    visit(swin_problem(random, draw_swin_inputs(random, {1, 2, 32, {2, 2}, {7, 7}})));
  });
}

}  // namespace tilewright::test
