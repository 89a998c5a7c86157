// A product on the GPU, captured in a CUDA graph.
#include <cuda_runtime_api.h>
#include <tilewright/tilewright.h>

#include "example.h"

namespace tw = tilewright;

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::shared_ptr<std::byte> upload(const std::vector<float>& values) {
  auto bytes = tw::cuda::allocate(values.size() * sizeof(float));
  tw::cuda::copy(bytes.get(), values.data(), values.size() * sizeof(float));
  return bytes;
}

int multiply() {
  constexpr std::int64_t m = 48, k = 64, n = 80;
  const auto on_gpu = [](const tw::Dims& shape) { return tw::TensorDesc(tw::DType::f32, shape).on(tw::Device::cuda); };
  const tw::MatmulConfig config{
      .a = on_gpu({m, k}), .b = on_gpu({n, k}).permuted({1, 0}), .bias = on_gpu({n}), .output = on_gpu({m, n})};
  const tw::Matmul plan(config);

  const std::vector<float> a = example::noise(m * k), b = example::noise(n * k), bias = example::noise(n);
  std::vector<float> y(m * n);
  const auto gpu_a = upload(a), gpu_b = upload(b), gpu_bias = upload(bias), gpu_y = upload(y);
  const std::size_t size = plan.workspace().most;
  const auto workspace = tw::cuda::allocate(size);

  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  plan.run({.a = {gpu_a.get(), config.a},
            .b = {gpu_b.get(), config.b},
            .bias = {gpu_bias.get(), *config.bias},
            .output = {gpu_y.get(), config.output}},
           {workspace.get(), size}, tw::Stream{stream});
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&replay, graph));
  check(cudaGraphLaunch(replay, stream));
  tw::cuda::copy(y.data(), gpu_y.get(), y.size() * sizeof(float), tw::Stream{stream});
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));

  std::vector<double> expected(m * n);
  for (std::int64_t i = 0; i < m * n; ++i) {
    expected[i] = bias[i % n];
    for (std::int64_t j = 0; j < k; ++j) expected[i] += double{a[i / n * k + j]} * b[i % n * k + j];
  }
  return example::check("cuda", y, expected);
}

}  // namespace

int main() {
  try {
    return multiply();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
