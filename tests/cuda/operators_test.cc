// The problems and judges of the CPU's tests, on a GPU or on the host that stands in for one.
#include <cerrno>
#include <cmath>
#include <cstring>
#include <map>

#include "cuda/gpu.h"
#include "support/differential.h"
#include "support/problems/attention.h"
#include "support/problems/conv3d.h"
#include "support/problems/matmul.h"
#include "support/problems/swin.h"
#include "support/problems/trans_data.h"
#include "support/refusal.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

/// Copies of tensors in the GPU's memory, gaps included, each as aligned as its original.
class Mirrors {
 public:
  Tensor add(const Tensor& tensor) {
    const TensorDesc& desc = tensor.desc();
    if (tensor.data() == nullptr || desc.element_count() == 0) return tensor;
    Range span{0, size_of(desc.dtype)};
    for (int axis = 0; axis < desc.rank(); ++axis) {
      const std::int64_t reach = (desc.shape[axis] - 1) * desc.strides[axis] * size_of(desc.dtype);
      (reach < 0 ? span.begin : span.end) += reach;
    }
    std::byte* start = static_cast<std::byte*>(tensor.data()) + span.begin;
    Mirror& mirror = mirrors_[tensor.data()];
    if (!mirror.owner) {
      const std::size_t skew = reinterpret_cast<std::uintptr_t>(start) % 256;
      mirror.owner = cuda::allocate(skew + span.size());
      mirror.device = mirror.owner.get() + skew;
      mirror.host = {start, static_cast<std::size_t>(span.size())};
      cuda::copy(mirror.device, start, span.size());
    }
    return {mirror.device - span.begin, desc};
  }

  void fetch(const TestTensor& output) {
    const Mirror& mirror = mirrors_[output.data()];
    cuda::copy(mirror.host.data(), mirror.device, mirror.host.size());
  }

 private:
  struct Mirror {
    std::shared_ptr<std::byte> owner;
    std::byte* device = nullptr;
    std::span<std::byte> host;
  };

  std::map<void*, Mirror> mirrors_;
};

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "there is no GPU";
    Problem::device = Device::cuda;
  }

  static void check(int cases, const std::function<Problem(Random&)>& draw) {
    for_each_seed(cases, [&](Random& random) {
      Problem problem = draw(random);
      const Trace trace(problem.text());
      const Planned planned = problem.plan();
      ASSERT_EQ(planned.plan.device(), Device::cuda);
      Call call = problem.call();
      Mirrors mirrors;
      // The host that stands in for a GPU can use the tensors themselves, with their guard pages.
      const bool mirrored = std::strstr(program_invocation_short_name, "host") == nullptr || random.one_in(4);
      for (Tensor& tensor : call.tensors) tensor = mirrored ? mirrors.add(tensor) : tensor;
      const std::size_t size = planned.plan.workspace().least, skew = random.integer(0, 300);
      const auto workspace = cuda::allocate(skew + size);
      if (!random.one_in(4)) call.workspace = Workspace(workspace.get() + skew, size);
      if (planned.pack && !mirrored && random.one_in(3)) call.packed = planned.pack({});
      planned.run(call);
      for (const Problem::Output& output : problem.outputs()) mirrors.fetch(output.tensor);
      ASSERT_TRUE(problem.outputs_are_right());
    });
  }

  static TensorDesc on_gpu(const Dims& shape) { return TensorDesc(DType::f32, shape).on(Device::cuda); }
};

TEST_F(Gpu, Matmul) {
  check(600,
        [](Random& random) { return matmul_problem(random, draw_matmul_spec(random, draw_small_product(random), 3)); });
}

TEST_F(Gpu, MatmulWithAnEmptyAxis) {
  check(60, [](Random& random) {
    const ProductSize size{random.pick({0, 3, 3}), random.pick({0, 0, 5}), random.pick({0, 7, 7})};
    return matmul_problem(random, draw_matmul_spec(random, size, 2));
  });
}

TEST_F(Gpu, MatmulWithMoreProductsThanAGridHolds) {
  check(8, [](Random& random) { return matmul_problem(random, {{70001, 1, 1}, {70001, 1, 1}}); });
}

TEST_F(Gpu, BatchMatmul) {
  check(300, [](Random& random) {
    MatmulSpec spec = draw_matmul_spec(random, draw_small_product(random), 2);
    spec.types.bias = spec.types.scale = std::nullopt;
    return batch_matmul_problem(random, spec, random.one_in(2), random.one_in(2));
  });
}

TEST_F(Gpu, TransposeBatchMatmul) {
  check(600, [](Random& random) {
    auto spec = draw_transpose_batch_matmul_spec(random, random.integer(1, 6), draw_small_product(random));
    if (!spec.types.scale && random.one_in(2)) {
      spec.perm_y = random.permutation(3);
    } else if (!spec.types.scale) {
      spec.batch_split_factor = random.pick({std::int64_t{1}, spec.batch, spec.size.n});
    }
    return transpose_batch_matmul_problem(random, spec);
  });
}

TEST_F(Gpu, Conv3d) {
  check(120, [](Random& random) {
    Conv3dSpec spec = draw_small_conv3d(random);
    if (random.one_in(2)) {
      // What cuDNN reads and writes in place.
      spec.input_format = spec.weight_format = spec.output_format = random.pick({Format::NCDHW, Format::NDHWC});
      spec.dtype = random.float_type();
      spec.dense = true;
      if (random.one_in(4)) {
        spec.weight[0] = 8 * spec.params.groups;
        spec.weight[1] = 8;
        spec.input[1] = 8 * spec.params.groups;
      }
    }
    return conv3d_problem(random, random.one_in(2) ? draw_fusions(random, spec) : spec).problem;
  });
}

TEST_F(Gpu, PointwiseConv3d) {
  check(80, [](Random& random) {
    const std::int64_t inputs = random.pick({0, 128}) + random.integer(8, 40);
    const Shape input{random.integer(1, 5), inputs, random.extent(3), random.extent(5), random.extent(9)};
    Conv3dSpec spec = draw_conv3d_spec(random, input, {random.extent(40), inputs, 1, 1, 1}, {});
    if (random.one_in(2)) {
      spec.input_format = spec.weight_format = spec.output_format = random.pick({Format::NCDHW, Format::NDHWC});
      spec.dtype = random.float_type();
      spec.dense = true;
    }
    return conv3d_problem(random, random.one_in(2) ? draw_fusions(random, spec) : spec).problem;
  });
}

TEST_F(Gpu, Conv3dThatIsDepthwiseOrHasFewChannels) {
  std::map<std::string, int> seen;
  check(120, [&](Random& random) {
    const bool is_depthwise = random.one_in(2);
    Conv3dSpec spec = draw_small_conv3d(random);
    const std::int64_t groups = is_depthwise ? random.integer(2, 40) : 1;
    spec.params.groups = groups;
    spec.weight[0] = groups * random.integer(1, is_depthwise ? 2 : 100);
    spec.weight[1] = is_depthwise ? 1 : random.integer(1, 7);
    spec.input[1] = groups * spec.weight[1];
    spec.input_format = random.pick({Format::NCDHW, Format::NDHWC});
    spec.output_format = random.pick({Format::NCDHW, Format::NDHWC});
    if (!is_depthwise) spec.dtype = random.pick({DType::f16, DType::bf16});
    spec.activation = random.one_in(2) ? Activation() : draw_fusions(random, spec).activation;
    Problem problem = conv3d_problem(random, spec).problem;
    ++seen[std::string(problem.plan().plan.algorithm())];
    return problem;
  });
  if (seen["depthwise"] + seen["few channels"] + seen["cudnn"] >= 100) {
    EXPECT_GE(std::min(seen["depthwise"], seen["few channels"]), 20);
  }
}

TEST_F(Gpu, DepthwiseConv3dWithLongKernelsAndLines) {
  check(40, [](Random& random) {
    const std::int64_t channels = random.integer(2, 5), step = random.pick({1, 1, 2});
    const Shape kernel{channels, 1, random.integer(1, 2), random.integer(1, 9), random.integer(1, 9)};
    const std::array padding{kernel[2] / 2, kernel[3] / 2 * step, kernel[4] / 2 * step};
    const Shape input{random.integer(1, 2), channels, 2, random.integer(1, 20), random.integer(1, 20)};
    Conv3dSpec spec =
        draw_conv3d_spec(random, input, kernel, {{1, step, step}, padding, padding, {1, step, step}, channels});
    spec.input_format = spec.output_format = random.pick({Format::NCDHW, Format::NDHWC});
    return conv3d_problem(random, spec).problem;
  });
}

TEST_F(Gpu, TransData) {
  check(300, [](Random& random) {
    using enum Format;
    const std::vector<std::vector<Format>> families{
        {NCDHW, NDHWC, NDC1HWC0, FRACTAL_Z_3D}, {NCHW, NHWC, NC1HWC0, FRACTAL_Z}, {ND, FRACTAL_NZ}};
    const std::int64_t family = random.integer(0, 2);
    const auto format = [&] { return families[family][random.integer(0, std::ssize(families[family]) - 1)]; };
    const Format from = format(), to = format();
    const bool weights = family < 2 && (from == families[family].back() || to == families[family].back());
    const std::int64_t groups = weights ? random.integer(1, 3) : 1;
    Shape shape{groups * random.extent(weights ? 20 : 3), random.extent(weights ? 20 : 150),
                random.extent(weights ? 3 : 150)};
    while (std::ssize(shape) < 5 - family) shape.push_back(random.integer(1, 3));
    return trans_data_problem(random, draw_trans_data_spec(random, shape, from, to, groups));
  });
}

TEST_F(Gpu, TransDataInWholeVectors) {
  check(100, [](Random& random) {
    const auto format = [&] { return random.pick({Format::NCDHW, Format::NDHWC, Format::NDC1HWC0}); };
    const Shape shape{random.integer(1, 2), 16 * random.integer(1, 10), random.integer(1, 2), 4 * random.integer(1, 5),
                      4 * random.integer(1, 3)};
    const Format from = format(), to = format();
    return trans_data_problem(random, draw_trans_data_spec(random, shape, from, to, 1));
  });
}

TEST_F(Gpu, TransDataInSeveralTiles) {
  check(40, [](Random& random) {
    const std::int64_t channels = random.pick<std::int64_t>({2, 3, 63, 129, random.integer(100, 400)});
    const Shape shape{1, channels, 1, 1, random.integer(20000, 70000) / channels};
    const bool to_planes = random.one_in(2);
    return trans_data_problem(random, draw_trans_data_spec(random, shape, to_planes ? Format::NDHWC : Format::NCDHW,
                                                           to_planes ? Format::NCDHW : Format::NDHWC, 1));
  });
}

TEST_F(Gpu, LnQkvQuant) {
  check(80, [](Random& random) { return swin_problem(random, draw_swin_inputs(random, draw_small_swin(random))); });
}

TEST_F(Gpu, LnQkvQuantAtModelWidthsAndDeeperThanSharedMemory) {
  for (const std::int64_t heads : {3, 24, 49}) {
    check(heads == 3 ? 6 : 1, [&](Random& random) {
      const std::int64_t side = heads == 3 ? 9 : 3;
      return swin_problem(random, draw_swin_inputs(random, {1, heads, 32, {{side, side}, {4, 4}, {2, 1}}}));
    });
  }
}

TEST_F(Gpu, LnQkvQuantInWholeChunks) {
  check(40, [](Random& random) {
    SwinShape shape = draw_small_swin(random);
    shape.heads = random.pick({2, 2, 4, 6});
    shape.head_size = random.pick({8, 8, 24, 32});
    if (random.one_in(8)) shape = {1, random.pick({13, 32}), 32, {{3, 3}, {4, 4}, {2, 1}}};
    auto inputs = draw_swin_inputs(random, shape);
    if (inputs.weight.shape[0] < inputs.weight.shape[1]) inputs.weight = reference::transpose(inputs.weight, {1, 0});
    if (random.one_in(4)) inputs.x[random.integer(0, inputs.x.size() - 1)] = random.pick<double>({NAN, HUGE_VAL});
    return swin_problem(random, inputs, random.float_type());
  });
}

TEST_F(Gpu, LnQkvQuantGivesEachBlockSeveralRoundsWhenThereAreManyTokens) {
  check(1, [](Random& random) {
    return swin_problem(random, draw_swin_inputs(random, {1, 9, 4, {{128, 128}, {8, 8}, {4, 4}}}));
  });
}

TEST_F(Gpu, LnQkvQuantTurnsANonFiniteTokenIntoNaN) {
  check(10, [](Random& random) {
    auto inputs = draw_swin_inputs(random, draw_small_swin(random));
    inputs.x[random.integer(0, inputs.x.size() - 1)] = random.pick<double>({NAN, HUGE_VAL, -HUGE_VAL});
    return swin_problem(random, inputs);
  });
}

TEST_F(Gpu, WindowAttention) {
  check(100, [](Random& random) { return window_attention_problem(random, draw_attention_spec(random)); });
}

TEST_F(Gpu, WindowAttentionInWindowsOfSeveralTiles) {
  check(6, [](Random& random) {
    const reference::Windows flat{{13, 14}, {7, 7}, {3, 3}}, deep{{5, 6, 7}, {4, 6, 6}, {2, 0, 3}};
    return window_attention_problem(random, {1, 2, 32, random.one_in(2) ? flat : deep, 2, random.one_in(3)});
  });
}

TEST_F(Gpu, WindowAttentionOnTheTensorCores) {
  check(60, [](Random& random) {
    AttentionSpec spec = draw_attention_spec(random);
    spec.head_size = random.pick({8, 16, 24, 32, 32});
    spec.dense_type = random.pick({DType::f16, DType::bf16});
    if (random.one_in(3)) {
      const reference::Windows flat{{20, 21}, {7, 7}, {3, 3}}, wide{{13, 12}, {12, 12}, {6, 0}};
      const reference::Windows deep{{7, 7, 8}, {7, 7, 7}, {0, 0, 3}};
      spec.windows = random.pick({flat, flat, wide, deep});
      spec.batch = 1;
      spec.heads = 2;
    }
    return window_attention_problem(random, spec);
  });
}

TEST_F(Gpu, RefusesTensorsOnTwoDevices) {
  const TensorDesc gpu = on_gpu({2, 2}), cpu = gpu.on(Device::cpu);
  EXPECT_TRUE(refuses_plan<Matmul>(MatmulConfig{.a = gpu, .b = cpu, .output = gpu}, {"a and b must be on one device"}));
  const Matmul plan({.a = gpu, .b = gpu, .output = gpu});
  std::array<float, 4> a{}, y{};
  EXPECT_TRUE(refuses(
      [&] {
        plan.run({.a = {a.data(), cpu}, .b = {a.data(), gpu}, .output = {y.data(), gpu}});
      },
      {"a must be as planned", "on the GPU"}));
}

TEST_F(Gpu, RefusesWhatOnlyTheCpuDoes) {
  const TensorDesc volume = on_gpu({1, 1, 1, 1, 1});
  EXPECT_TRUE(refuses_plan<GroupNorm>(GroupNormConfig{.input = volume, .output = volume}, {"does not run on a GPU"}));
  const Conv3d conv({.input = volume, .weight = volume, .output = volume});
  EXPECT_TRUE(refuses([&] { conv.run_tile({}, {}); }, {"cannot run a tile"}));
}

TEST_F(Gpu, WorkspaceDoesNotGrowWithTheBatch) {
  const auto bytes = [](std::int64_t batch) {
    const TensorDesc square = on_gpu({batch, 32, 32});
    return Matmul({.a = square, .b = square, .bias = on_gpu({32}), .output = square}).workspace().most;
  };
  EXPECT_EQ(bytes(1 << 20), bytes(1 << 24));
}

}  // namespace
}  // namespace tilewright::test
