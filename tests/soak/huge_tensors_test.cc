// More than 2^31 elements, and so more than 2^32 bytes, into and out of each family of operators.
#include <sys/mman.h>

#include "reference/attention_quant.h"
#include "reference/conv3d.h"
#include "reference/conv_transpose3d.h"
#include "reference/formats.h"
#include "reference/matmul.h"
#include "reference/norm.h"
#include "reference/numbers.h"
#include "soak/huge_tensor.h"
#include "support/compare.h"
#include "support/problems/layer.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

constexpr int64_t least_elements = (int64_t{1} << 31) + (1 << 24);

/// All tests share two buffers, because touching fresh pages takes longer than most of them.
std::span<std::byte> memory(int which) {
  constexpr std::size_t size = 2 * least_elements + (1 << 22);
  static const std::array buffers{GuardedBuffer(size), GuardedBuffer(size)};
  const std::span bytes = buffers.at(which).bytes();
  madvise(bytes.data(), bytes.size(), MADV_HUGEPAGE);
  return bytes;
}

/// A model, and the axis along which it repeats.
struct Model {
  Array values;
  int axis = 0;
};

/// `run` must turn the huge form of `input` into that of `output`.
void check(const Model& input, const Model& output, double bound,
           const std::function<void(const Tensor& x, const Tensor& y)>& run) {
  const int64_t periods = least_elements / (std::max(input.values.size(), output.values.size()) / 3) + 1;
  HugeTensor x(input.values.shape, input.axis, periods, memory(0));
  const HugeTensor y(output.values.shape, output.axis, periods, memory(1));
  x.fill(input.values);
  run(x.view(), y.view());
  EXPECT_TRUE(y.matches(output.values, bound));
}

class Huge : public testing::Test {
 protected:
  Model draw(const Shape& period, int axis = 0) { return {model_of(random.reals(period), axis), axis}; }
  TestTensor weight(const Shape& shape) { return {f16, random.reals(shape)}; }

  void check_product(const Model& a, const Shape& b, std::string_view algorithm) {
    const TestTensor w = weight(b);
    check(a, {reference::matmul(a.values, w.read())}, bound, [&](const Tensor& x, const Tensor& y) {
      const Matmul plan({.a = x.desc(), .b = w.desc(), .output = y.desc()});
      EXPECT_EQ(plan.algorithm(), algorithm);
      plan.run({.a = x, .b = w.view(), .output = y});
    });
  }

  /// One volume that is long in depth. The period is a multiple of every Winograd tile's depth.
  void check_convolution(Format format, const Shape& w_shape, int64_t groups, std::string_view algorithm) {
    const TestTensor w = weight(w_shape);
    const Array volume = draw({1, w_shape[1] * groups, 60, 4, 64}, 2).values;
    const std::array padding{w_shape[2] / 2, w_shape[3] / 2, w_shape[4] / 2};
    const Array result = reference::conv3d(volume, w.read(), {}, {{1, 1, 1}, padding, padding, {1, 1, 1}, groups});
    const auto stored = [&](const Array& logical) {
      return Model{reference::pack({format}, logical), format == Format::NCDHW ? 2 : 1};
    };
    check(stored(volume), stored(result), bound, [&](const Tensor& x, const Tensor& y) {
      const Conv3d plan({.input = x.desc(),
                         .weight = w.desc(),
                         .output = y.desc(),
                         .padding = {padding[0], padding[1], padding[2]},
                         .groups = groups,
                         .input_format = format,
                         .output_format = format,
                         .algorithm = algorithm == "winograd" ? ConvAlgorithm::winograd : ConvAlgorithm::direct});
      EXPECT_TRUE(plan.algorithm().starts_with(algorithm)) << plan.algorithm();
      plan.run({.input = x, .weight = w.view(), .output = y});
    });
  }

  const double bound = tolerance(f16);
  const reference::Windows windows{{8, 12}, {4, 4}, {2, 2}};
  Random random{0};
};

TEST_F(Huge, TransData) {
  const Model planes = draw({1, 32, 7, 5, 64}, 2);
  check(planes, {reference::pack({Format::NDC1HWC0}, planes.values), 1}, 0, [](const Tensor& x, const Tensor& y) {
    TransData({x.desc(), y.desc(), Format::NCDHW, Format::NDC1HWC0}).run({x, y});
  });
}

TEST_F(Huge, MatmulOfManyRows) { check_product(draw({7, 112}), {112, 112}, "blocked"); }

TEST_F(Huge, MatmulByAVector) { check_product(draw({7, 512}), {512, 1}, "thin"); }

TEST_F(Huge, MatmulOfManySmallMatrices) {
  const Model a = draw({7, 16, 16});
  check(a, {reference::matmul(a.values, a.values)}, bound, [](const Tensor& x, const Tensor& y) {
    const Matmul plan({.a = x.desc(), .b = x.desc(), .output = y.desc()});
    EXPECT_EQ(plan.algorithm(), "small");
    plan.run({.a = x, .b = x, .output = y});
  });
}

TEST_F(Huge, MatmulOfManyColumns) {
  const TestTensor a = weight({40, 40});
  const Model b = draw({40, 7 * 64}, 1);
  check(b, {reference::matmul(a.read(), b.values), 1}, bound, [&](const Tensor& x, const Tensor& y) {
    Matmul({.a = a.desc(), .b = x.desc(), .output = y.desc()}).run({.a = a.view(), .b = x, .output = y});
  });
}

TEST_F(Huge, DirectConvolution) { check_convolution(Format::NDHWC, {16, 16, 3, 1, 1}, 1, "direct"); }

TEST_F(Huge, PlanarConvolution) { check_convolution(Format::NCDHW, {2, 2, 3, 1, 3}, 1, "planar"); }

TEST_F(Huge, DepthwiseConvolution) { check_convolution(Format::NDHWC, {16, 1, 3, 3, 1}, 16, "depthwise"); }

TEST_F(Huge, WinogradConvolution) { check_convolution(Format::NDC1HWC0, {16, 16, 3, 3, 3}, 1, "winograd"); }

TEST_F(Huge, TransposedConvolution) {
  const TestTensor w = weight({32, 16, 4, 1, 1});
  const Model volume = draw({1, 32, 7, 4, 64}, 2);
  const Array result = reference::conv_transpose3d(volume.values, w.read(), {}, {{2, 1, 1}, {1, 0, 0}});
  check(volume, {result, 2}, bound, [&](const Tensor& x, const Tensor& y) {
    ConvTranspose3d(
        {.input = x.desc(), .weight = w.desc(), .output = y.desc(), .stride = {2, 1, 1}, .padding = {1, 0, 0}})
        .run({.input = x, .weight = w.view(), .output = y});
  });
}

TEST_F(Huge, GroupNorm) {
  const Model volume = draw({1, 16, 7, 4, 64}, 2);
  const Array result = reference::normalize(volume.values, reference::statistics(volume.values, 1), 1e-5);
  check(volume, {result, 2}, bound, [](const Tensor& x, const Tensor& y) {
    GroupNorm({.input = x.desc(), .norm = {.groups = 1}, .output = y.desc()}).run({.input = x, .output = y});
  });
}

TEST_F(Huge, Mlp) {
  const TestLayer first(random, f32, 48, 16, true), second(random, f32, 16, 48, false);
  const Model rows = draw({7, 48});
  check(rows, {reference::mlp(rows.values, first.values, second.values, Activation::Kind::gelu)}, bound,
        [&](const Tensor& x, const Tensor& y) {
          Mlp({x.desc(), first.pack(), second.pack(), {}, y.desc()}).run({.x = x, .output = y});
        });
}

TEST_F(Huge, SwinLnQkvQuant) {
  TestLayer layer(random, i8, 32, 96, true);
  layer.values.bias.reset();
  const LayerTensors& in = layer.tensors;
  const Model maps = draw({3, 96, 32});
  const reference::SwinOutputs parts = reference::swin_ln_qkv(maps.values, layer.values, 1, windows);
  check(maps, {parts.qkv[2]}, bound, [&](const Tensor& x, const Tensor& v) {
    const std::size_t size = v.desc().element_count() * size_of(f16);
    const Drain q(size), k(size);
    SwinLnQkvQuant({x.desc(),
                    in.norm.gamma.desc(),
                    in.norm.beta.desc(),
                    in.weight.desc(),
                    {},
                    in.quant_scale.desc(),
                    in.quant_offset.desc(),
                    in.dequant_scale.desc(),
                    v.desc(),
                    v.desc(),
                    v.desc(),
                    1,
                    {8, 12},
                    4,
                    2,
                    in.norm.eps})
        .run({x,
              in.norm.gamma,
              in.norm.beta,
              in.weight,
              {},
              in.quant_scale,
              in.quant_offset,
              in.dequant_scale,
              {q.data(), v.desc()},
              {k.data(), v.desc()},
              v});
  });
}

TEST_F(Huge, WindowAttention) {
  const Model parts = draw({6, 1, 16, 64});
  const Array result =
      reference::window_attention({parts.values, parts.values, parts.values}, {}, 0.125, windows).values;
  check(parts, {result}, bound, [](const Tensor& x, const Tensor& y) {
    WindowAttention({x.desc(), x.desc(), x.desc(), {}, y.desc(), {8, 12}, 4, 2}).run({x, x, x, {}, y});
  });
}

TEST_F(Huge, SwinAttentionQuant) {
  // q, k and v are the low bytes of the float16 input.
  const Model halves = draw({3, 1, 16, 64});
  Array levels = halves.values;
  const Bits bits = TestTensor(f16, halves.values).bits();
  std::ranges::transform(bits, levels.values.begin(),
                         [](std::uint32_t half) { return static_cast<std::int8_t>(half); });
  const TestTensor score(f32, Array({16}, 0x1p-14)), quant(f32, Array({16}, 127)), scale(f32, Array({64}, 0x1p-7));
  const Array result = reference::swin_attention_quant(
                           {levels, levels, levels, {}, score.read(), {}, quant.read(), {}, {}, scale.read()})
                           .values;
  check(halves, {result}, bound, [&](const Tensor& x, const Tensor& y) {
    const TensorDesc bytes(i8, x.desc().shape, {2048, 2048, 128, 2});
    const Tensor part(x.data(), bytes);
    SwinAttentionQuant({bytes, bytes, bytes, {}, score.desc(), {}, quant.desc(), {}, {}, scale.desc(), y.desc()})
        .run({part, part, part, {}, score.view(), {}, quant.view(), {}, {}, scale.view(), y});
  });
}

TEST_F(Huge, SwinBlock) {
  const std::vector<TestLayer> layers = draw_block_layers(random, {1, 1, 32, 16, windows, {f32, f32, f32, f32}});
  const Model maps = draw({1, 96, 32});
  const Array result = reference::swin_block(
      maps.values, {{layers[0].values, layers[1].values, layers[2].values, layers[3].values}, {}, 1, 0.25, windows});
  check(maps, {result}, bound, [&](const Tensor& x, const Tensor& y) {
    SwinBlock({x.desc(),
               layers[0].pack(),
               layers[1].pack(),
               layers[2].pack(),
               layers[3].pack(),
               {},
               y.desc(),
               1,
               {8, 12},
               4,
               2,
               0.25})
        .run({.x = x, .output = y});
  });
}

}  // namespace
}  // namespace tilewright::test
