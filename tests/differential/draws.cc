#include "differential/draws.h"

#include <algorithm>
#include <cmath>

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
#include "support/problems/windows.h"

namespace tilewright::test {
namespace {

using std::int64_t;

double volume(const Shape& shape) {
  double product = 1;
  for (const int64_t extent : shape) product *= static_cast<double>(std::max<int64_t>(extent, 1));
  return product;
}

/// Roughly the nanoseconds that it takes to make and judge a problem.
double cost(double elements, double multiplies) { return 100 * elements + 2 * multiplies; }

/// The elements that store a tensor, with room for padded blocks.
double stored_volume(Format format, const Shape& logical) { return volume(reference::stored_shape({format}, logical)); }

double padded_tokens(const reference::Windows& windows) {
  Shape padded = windows.size;
  for (std::size_t axis = 0; axis < padded.size(); ++axis) {
    padded[axis] += (windows.window[axis] - padded[axis] % windows.window[axis]) % windows.window[axis];
  }
  return volume(padded);
}

/// Negative on an axis that the kernel does not fit.
Shape output_shape(const Conv3dSpec& spec) {
  Shape shape{spec.input[0], spec.weight[0]};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t room = spec.params.pad_before[axis] + spec.input[2 + axis] + spec.params.pad_after[axis] -
                         spec.params.dilation[axis] * (spec.weight[2 + axis] - 1) - 1;
    shape.push_back(room < 0 ? -1 : room / spec.params.stride[axis] + 1);
  }
  return shape;
}

double cost_of(const ProductSize& size, double batch) {
  return batch * cost(volume({size.m, size.k}) + volume({size.k, size.n}) + volume({size.m, size.n}),
                      volume({size.m, size.k, size.n}));
}

double cost_of(const MatmulSpec& spec) {
  const auto batch_of = [](const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); };
  return cost_of({spec.a.end()[-2], spec.a.back(), spec.b.back()},
                 volume(reference::broadcast_shapes(batch_of(spec.a), batch_of(spec.b))));
}

double cost_of(const TransposeBatchMatmulSpec& spec) { return cost_of(spec.size, volume({spec.batch})); }

double cost_of(const TransDataSpec& spec) {
  return cost(volume(reference::stored_shape(spec.from, spec.logical)) / 4 +
                  volume(reference::stored_shape(spec.to, spec.logical)) / 4 + volume(spec.logical),
              0);
}

double cost_of(const Conv3dSpec& spec) {
  const Shape output = output_shape(spec);
  if (std::ranges::count(output, -1) > 0) return HUGE_VAL;
  const double taps = volume({spec.weight.begin() + 2, spec.weight.end()});
  return cost(stored_volume(spec.input_format, spec.input) + stored_volume(spec.weight_format, spec.weight) / 2 +
                  2 * stored_volume(spec.output_format, output),
              volume(output) * taps * (8 + volume({spec.weight[1]})));
}

double cost_of(const ConvTranspose3dSpec& spec) {
  Shape output{spec.input[0], spec.weight[1] * spec.params.groups};
  for (int axis = 0; axis < 3; ++axis) {
    output.push_back(spec.input[2 + axis] * spec.params.stride[axis] +
                     (spec.weight[2 + axis] - 1) * spec.params.dilation[axis]);
  }
  return cost(
      stored_volume(spec.input_format, spec.input) + volume(spec.weight) + stored_volume(spec.output_format, output),
      4 * volume(spec.input) * volume({spec.weight.begin() + 1, spec.weight.end()}));
}

double cost_of(const GroupNormSpec& spec) {
  return cost(2 * stored_volume(spec.input_format, spec.shape) + 3 * stored_volume(spec.output_format, spec.shape), 0);
}

double cost_of(const SwinShape& shape) {
  const double channels = volume({shape.heads, shape.head_size}),
               rows = volume({shape.batch}) * padded_tokens(shape.windows);
  return cost(channels * (6 * rows + 3 * channels), 6 * rows * channels * channels);
}

double cost_of(const AttentionSpec& spec) {
  const double rows = volume({spec.batch, spec.heads}) * padded_tokens(spec.windows),
               tokens = volume(spec.windows.window);
  return cost(4 * rows * volume({spec.head_size}) + volume({spec.heads}) * tokens * tokens,
              rows * tokens * (20 + 4 * volume({spec.head_size})));
}

double cost_of(const LinearSpec& spec) {
  const auto rows = static_cast<int64_t>(volume(spec.rows));
  if (spec.hidden == 0) return cost_of({rows, spec.inputs, spec.outputs}, 1.5);
  return cost_of({rows, spec.inputs, spec.hidden}, 2) + cost_of({rows, spec.hidden, spec.outputs}, 2);
}

double cost_of(const BlockSpec& spec) {
  const int64_t channels = spec.heads * spec.head_size, rows = spec.batch * reference::element_count(spec.windows.size);
  return 2 * cost_of(SwinShape{spec.batch, spec.heads, spec.head_size, spec.windows}) +
         cost_of(AttentionSpec{spec.batch, spec.heads, spec.head_size, spec.windows}) +
         cost_of(LinearSpec{{rows}, channels, spec.hidden, channels});
}

struct AttentionQuantShape {
  Shape extents;  ///< windows, heads, tokens and channels
};

double cost_of(const AttentionQuantShape& shape) {
  const Shape& n = shape.extents;
  return cost_of({n[2], n[3], n[2]}, 2 * volume({n[0], n[1]}));
}

/// The draws of one problem. They share a budget, which leaves room for a few long axes among short ones.
class Draws {
 public:
  explicit Draws(Random& random) : random_(random), budget_(random.one_in(400) ? 1e8 : random.one_in(12) ? 6e6 : 8e5) {}

  Problem matmul() {
    MatmulSpec spec = affordable([&] { return matmul_spec(); });
    if (random_.one_in(12)) spec.a = {spec.a.back()};
    if (random_.one_in(12)) spec.b = {spec.a.back()};
    return matmul_problem(random_, spec);
  }

  Problem graph() { return graph_problem(random_, draw_graph_spec(random_)); }

  Problem batch_matmul() {
    MatmulSpec spec = affordable([&] { return matmul_spec(); });
    spec.types.bias = spec.types.scale = std::nullopt;
    const bool adj_x = random_.one_in(2);
    return batch_matmul_problem(random_, spec, adj_x, random_.one_in(2));
  }

  Problem transpose_batch_matmul() {
    TransposeBatchMatmulSpec spec = affordable([&] {
      const int64_t batch = or_none(extent(100));
      return draw_transpose_batch_matmul_spec(random_, batch, product_size());
    });
    spec.types.data = or_extremes(spec.types.data);
    if (!spec.types.scale && random_.one_in(2)) {
      spec.perm_y = random_.permutation(3);
    } else if (!spec.types.scale && spec.batch * spec.size.n > 0) {
      spec.batch_split_factor = divisor_of(spec.batch * spec.size.n);
    }
    return transpose_batch_matmul_problem(random_, spec);
  }

  Problem trans_data() {
    return trans_data_problem(random_, affordable([&] { return trans_data_spec(); }));
  }

  Problem conv3d() {
    const auto draw = random_.pick({draw_small_conv3d, draw_depthwise_conv3d, draw_few_channel_conv3d,
                                    draw_planar_conv3d, draw_winograd_conv3d, draw_few_output_conv3d});
    Conv3dSpec spec = affordable([&] { return stretched(draw(random_)); });
    if (random_.one_in(3)) spec = draw_fusions(random_, spec);
    if (spec.algorithm == ConvAlgorithm::direct && !spec.statistics) {
      if (random_.one_in(5)) spec.data = Data::non_finite;
      if (!spec.input_norm) spec.data = or_extremes(spec.data);
    }
    spec.input[0] = or_none(spec.input[0]);
    return conv3d_problem(random_, spec).problem;
  }

  Problem conv_transpose3d() {
    ConvTranspose3dSpec spec = affordable([&] {
      ConvTranspose3dSpec drawn = draw_small_conv_transpose3d(random_);
      if (random_.one_in(3)) drawn.input[random_.pick({0, 2, 3, 4})] += extent(300);
      if (random_.one_in(6)) drawn.input[1] = drawn.weight[0] = drawn.params.groups * extent(600);
      if (random_.one_in(6)) drawn.weight[1] = extent(300);
      return drawn;
    });
    if (spec.algorithm == ConvAlgorithm::direct)
      spec.data = random_.one_in(5) ? Data::non_finite : or_extremes(spec.data);
    spec.input[0] = or_none(spec.input[0]);
    return conv_transpose3d_problem(random_, spec);
  }

  Problem group_norm() {
    GroupNormSpec spec = affordable([&] {
      return draw_group_norm_spec(random_, {or_none(extent(4)), extent(300), extent(20), extent(40), extent(600)});
    });
    if (random_.one_in(8)) spec.data = Data::non_finite;
    return group_norm_problem(random_, spec);
  }

  Problem swin_ln_qkv_quant() {
    reference::SwinInputs inputs = draw_swin_inputs(random_, affordable([&] { return swin_shape(); }));
    if (inputs.x.size() > 0 && random_.one_in(8)) {
      const int64_t spoiled = random_.integer(0, inputs.x.size() - 1);
      inputs.x[spoiled] = random_.pick({NAN, INFINITY, -INFINITY});
    }
    return swin_problem(random_, inputs);
  }

  Problem swin_ln_qkv() {
    return swin_ln_qkv_problem(random_, affordable([&] { return swin_shape(); }));
  }

  Problem window_attention() {
    return window_attention_problem(random_, affordable([&] { return with_any_map(draw_attention_spec(random_)); }));
  }

  Problem swin_attention_quant() {
    return attention_quant_problem(
        random_, affordable([&] {
                   return AttentionQuantShape{{or_none(extent(12)), extent(4), extent(600), extent(600)}};
                 }).extents);
  }

  Problem linear() { return layers(false); }
  Problem mlp() { return layers(true); }

  Problem swin_block() {
    return swin_block_problem(random_, affordable([&] {
                                BlockSpec spec = with_any_map(draw_block_spec(random_));
                                spec.hidden = extent(1700);
                                return spec;
                              }));
  }

 private:
  /// The dearest of a few draws that the budget covers.
  template <class Draw>
  std::invoke_result_t<Draw> affordable(const Draw& draw) {
    std::optional<std::invoke_result_t<Draw>> best;
    for (int wanted = budget_ > 1e6 ? 4 : 1; wanted > 0;) {
      const auto spec = draw();
      if (cost_of(spec) > budget_) continue;
      if (!best || cost_of(spec) > cost_of(*best)) best = spec;
      --wanted;
    }
    return *best;
  }

  /// Spread evenly over the orders of magnitude, and leaning to 1 and to the neighbours of multiples of 16.
  int64_t extent(int64_t highest) {
    if (random_.one_in(8)) return 1;
    const auto drawn = static_cast<int64_t>(std::pow(static_cast<double>(highest + 1), random_.real(0, 1)));
    return drawn >= 16 && random_.one_in(3) ? drawn / 16 * 16 + random_.integer(-1, 1) : drawn;
  }

  int64_t or_none(int64_t extent) { return random_.one_in(100) ? 0 : extent; }
  Data or_extremes(Data data) { return random_.one_in(6) ? Data::extremes : data; }

  int64_t divisor_of(int64_t number) {
    int64_t divisor = random_.integer(1, number);
    while (number % divisor != 0) --divisor;
    return divisor;
  }

  ProductSize product_size() {
    if (random_.one_in(2)) return draw_small_product(random_);
    return {or_none(extent(1500)), or_none(extent(5000)), or_none(extent(2000))};
  }

  MatmulSpec matmul_spec() {
    MatmulSpec spec = draw_matmul_spec(random_, product_size(), 3);
    spec.types.data = or_extremes(spec.types.data);
    if (random_.one_in(10)) {
      spec.a.insert(spec.a.begin(), 6 - spec.a.size(), 1);
      spec.a[0] = extent(200);
    }
    return spec;
  }

  TransDataSpec trans_data_spec() {
    using enum Format;
    if (random_.one_in(3)) {
      const bool splits = random_.one_in(2);
      return draw_trans_data_spec(random_, {extent(6), 7 + extent(100), extent(600)}, splits ? ND : FRACTAL_NZ,
                                  splits ? FRACTAL_NZ : ND);
    }
    Shape logical(random_.pick({1, 2, 2, 3, 4, 4, 4, 5, 5, 5, 6}));
    for (int64_t& size : logical) size = or_none(extent(random_.one_in(2) ? 6 : 600));
    const auto format = [&] {
      if (logical.size() == 4) return random_.pick({ND, FRACTAL_NZ, NCHW, NHWC, NC1HWC0, FRACTAL_Z});
      if (logical.size() == 5) return random_.pick({ND, FRACTAL_NZ, NCDHW, NDHWC, NDC1HWC0, FRACTAL_Z_3D});
      return random_.pick({ND, FRACTAL_NZ});
    };
    const Format from = format(), to = format();
    const int64_t groups = std::ranges::min(logical) > 0 && random_.one_in(2) ? divisor_of(logical[0]) : 1;
    return draw_trans_data_spec(random_, logical, from, to, groups);
  }

  /// Gives some axes and channel counts a size from a much wider range.
  Conv3dSpec stretched(Conv3dSpec spec) {
    const bool depthwise = spec.weight[0] == spec.params.groups && spec.weight[1] == 1;
    int64_t inputs = spec.weight[1], outputs = spec.weight[0] / spec.params.groups;
    if (depthwise && random_.one_in(4)) spec.params.groups = extent(300);
    if (!depthwise && random_.one_in(3)) inputs = extent(1100);
    if (!depthwise && random_.one_in(3)) outputs = extent(300);
    spec.weight[0] = spec.params.groups * outputs;
    spec.weight[1] = inputs;
    spec.input[1] = spec.params.groups * inputs;
    if (random_.one_in(8)) spec.input[0] = extent(30);
    for (int axis = 2; axis < 5; ++axis) {
      if (random_.one_in(4)) spec.input[axis] = extent(axis == 4 ? 2200 : 70);
      if (spec.algorithm != ConvAlgorithm::winograd && random_.one_in(20)) spec.weight[axis] = extent(40);
    }
    return spec;
  }

  template <class Spec>
  Spec with_any_map(Spec spec) {
    spec.batch = or_none(spec.batch);
    if (random_.one_in(3)) spec.head_size = extent(140);
    if (random_.one_in(8)) spec.heads = extent(24);
    if (random_.one_in(4)) {
      const auto axis = static_cast<std::size_t>(random_.integer(0, std::ssize(spec.windows.size) - 1));
      spec.windows.window[axis] = extent(40);
      spec.windows.size[axis] = extent(100);
      spec.windows.shift[axis] = random_.integer(0, spec.windows.window[axis] - 1);
    }
    return spec;
  }

  SwinShape swin_shape() { return with_any_map(draw_small_swin(random_)); }

  Problem layers(bool hidden) {
    return linear_problem(random_, affordable([&] {
                            LinearSpec spec = draw_linear_spec(random_, hidden);
                            if (random_.one_in(4)) spec.rows = {or_none(extent(1500))};
                            if (random_.one_in(4)) spec.inputs = extent(1700);
                            if (random_.one_in(4)) spec.outputs = extent(1700);
                            if (hidden && random_.one_in(2)) spec.hidden = extent(1700);
                            return spec;
                          }));
  }

  Random& random_;
  double budget_;
};

}  // namespace

Problem draw_any_problem(Random& random) {
  if (random.one_in(12)) return random.pick({zoom_problem, zoom_labels_problem, accumulate_problem})(random, 40);
  // An operator with many routes has several entries.
  const auto draw = random.pick({&Draws::matmul,
                                 &Draws::matmul,
                                 &Draws::matmul,
                                 &Draws::batch_matmul,
                                 &Draws::transpose_batch_matmul,
                                 &Draws::trans_data,
                                 &Draws::trans_data,
                                 &Draws::conv3d,
                                 &Draws::conv3d,
                                 &Draws::conv3d,
                                 &Draws::conv3d,
                                 &Draws::conv3d,
                                 &Draws::conv3d,
                                 &Draws::conv_transpose3d,
                                 &Draws::conv_transpose3d,
                                 &Draws::group_norm,
                                 &Draws::graph,
                                 &Draws::graph,
                                 &Draws::swin_ln_qkv_quant,
                                 &Draws::swin_ln_qkv,
                                 &Draws::window_attention,
                                 &Draws::swin_attention_quant,
                                 &Draws::linear,
                                 &Draws::mlp,
                                 &Draws::swin_block});
  Draws draws(random);
  return (draws.*draw)();
}

}  // namespace tilewright::test
