#include "support/problems/any.h"

#include "support/differential.h"
#include "support/problems/attention.h"
#include "support/problems/attention_quant.h"
#include "support/problems/conv3d.h"
#include "support/problems/conv_transpose3d.h"
#include "support/problems/graph.h"
#include "support/problems/group_norm.h"
#include "support/problems/layer.h"
#include "support/problems/matmul.h"
#include "support/problems/scan.h"
#include "support/problems/swin.h"
#include "support/problems/trans_data.h"

namespace tilewright::test {
namespace {

// Tests alias tensors to see them refused, so no input here may be a view that can serve in place.

Problem fused_conv3d(Random& random, const Shape& weight, std::int64_t groups, ConvAlgorithm algorithm) {
  Conv3dSpec spec = draw_conv3d_spec(random, {2, weight[1] * groups, 5, 9, 12}, weight, {.groups = groups});
  spec.data = Data::reals;
  spec.algorithm = algorithm;
  spec.dtype = random.pick({DType::f32, DType::bf16});
  spec.residual = Residual::separate;
  spec.residual_type = DType::f16;
  spec.activation = draw_activation(random);
  spec.statistics = true;
  spec.input_norm = draw_norm_spec(random, spec.input[1]);
  return conv3d_problem(random, spec).problem;
}

Problem group_norm(Random& random) {
  return group_norm_problem(random, {.shape = {2, 24, 5, 20, 30},
                                     .norm = draw_norm_spec(random, 24),
                                     .input_format = random.pick({Format::NCDHW, Format::NDC1HWC0}),
                                     .output_format = Format::NDHWC,
                                     .residual = Residual::separate,
                                     .dtype = random.pick({DType::f32, DType::bf16}),
                                     .residual_type = DType::f16});
}

}  // namespace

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
    visit(fused_conv3d(random, {20, 16, 3, 3, 3}, 1, ConvAlgorithm::winograd));
    visit(fused_conv3d(random, {40, 1, 3, 3, 3}, 40, ConvAlgorithm::automatic));
    visit(
        conv3d_problem(
            random,
            {.input = {2, 2, 5, 9, 66}, .weight = {12, 2, 3, 3, 3}, .algorithm = ConvAlgorithm::direct, .dense = true})
            .problem);
    visit(conv_transpose3d_problem(
        random, draw_conv_transpose3d_spec(random, {2, 16, 3, 5, 9}, {16, 20, 1, 2, 3}, {.stride = {2, 2, 2}})));
    visit(group_norm(random));
    visit(graph_problem(random, {{2, 6, 4, 5, 9}, 6, DType::f32, true}));
    for (const auto draw : {zoom_problem, zoom_labels_problem}) visit(draw(random, 100));
    const reference::Windows windows{{12, 14}, {7, 7}, {3, 3}};
    visit(swin_problem(random, draw_swin_inputs(random, {1, 2, 32, windows})));
    visit(swin_ln_qkv_problem(random, {1, 2, 16, windows}));
    visit(window_attention_problem(random, {1, 2, 32, windows}));
    visit(attention_quant_problem(random, {4, 2, 49, 32}));
    visit(linear_problem(random, {{size.m}, size.k, 0, size.n, draw_weight_type(random)}, false));
    visit(linear_problem(random, {{size.m}, 40, size.k, 50, draw_weight_type(random)}, false));
    visit(swin_block_problem(random, {1, 2, 16, 64, windows, {DType::i8, DType::f32, DType::i8, DType::i8}}, false));
  });
}

}  // namespace tilewright::test
