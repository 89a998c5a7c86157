#include <cudnn.h>

#include <span>

#include "core/check.h"
#include "cuda/libraries.h"
#include "cuda/nvidia/owned.h"
#include "cuda/nvidia/status.h"

namespace tilewright::detail::gpu {
namespace {

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS) throw cuda::Failure(join(call, " failed: ", cudnnGetErrorString(status)));
}

/// A handle holds a stream, so it serves one thread at a time.
struct Library {
  Library() { TILEWRIGHT_CHECKED(cudnnCreate, &handle); }

  cudnnHandle_t handle = nullptr;
  std::mutex mutex;
};

cudnnDataType_t type_of(DType dtype) {
  if (dtype == DType::f16) return CUDNN_DATA_HALF;
  return dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

class DnnConvolution final : public LibraryCall {
 public:
  explicit DnnConvolution(const Convolution& c) : beta_(c.accumulate ? 1 : 0) {
    const cudnnTensorFormat_t format = c.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    const cudnnDataType_t type = type_of(c.dtype);
    TILEWRIGHT_CHECKED(cudnnCreateTensorDescriptor, &input_.handle);
    TILEWRIGHT_CHECKED(cudnnSetTensorNdDescriptorEx, input_.handle, format, type, 5, c.input.data());
    TILEWRIGHT_CHECKED(cudnnCreateTensorDescriptor, &output_.handle);
    TILEWRIGHT_CHECKED(cudnnSetTensorNdDescriptorEx, output_.handle, format, type, 5, c.output.data());
    TILEWRIGHT_CHECKED(cudnnCreateFilterDescriptor, &weight_.handle);
    TILEWRIGHT_CHECKED(cudnnSetFilterNdDescriptor, weight_.handle, type, format, 5, c.weight.data());
    TILEWRIGHT_CHECKED(cudnnCreateConvolutionDescriptor, &operation_.handle);
    TILEWRIGHT_CHECKED(cudnnSetConvolutionNdDescriptor, operation_.handle, 3, c.padding.data(), c.stride.data(),
                       c.dilation.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    TILEWRIGHT_CHECKED(cudnnSetConvolutionGroupCount, operation_.handle, c.groups);
    // cuDNN's default would round float32 to TF32.
    const bool tensor_cores = c.dtype != DType::f32 || c.tf32;
    TILEWRIGHT_CHECKED(cudnnSetConvolutionMathType, operation_.handle,
                       tensor_cores ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH);
    choose();
  }

  [[nodiscard]] Index workspace_bytes() const override { return static_cast<Index>(workspace_bytes_); }

  void queue(const std::byte* left, const std::byte* right, std::byte* result, std::byte* workspace,
             Stream stream) const override {
    const float alpha = 1;
    const std::lock_guard lock(library_.mutex);
    TILEWRIGHT_CHECKED(cudnnSetStream, library_.handle, native(stream));
    TILEWRIGHT_CHECKED(cudnnConvolutionForward, library_.handle, &alpha, input_.handle, left, weight_.handle, right,
                       operation_.handle, algorithm_, workspace, workspace_bytes_, &beta_, output_.handle, result);
  }

 private:
  /// The best ranked of those that sum the products themselves. FFT and Winograd are less exact, and spread a NaN.
  void choose() {
    std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
    int found = 0;
    const std::lock_guard lock(library_.mutex);
    TILEWRIGHT_CHECKED(cudnnGetConvolutionForwardAlgorithm_v7, library_.handle, input_.handle, weight_.handle,
                       operation_.handle, output_.handle, static_cast<int>(ranked.size()), &found, ranked.data());
    for (const auto& candidate : std::span(ranked).first(static_cast<std::size_t>(found))) {
      algorithm_ = candidate.algo;
      const bool implicit = algorithm_ == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
                            algorithm_ == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
      if (candidate.status != CUDNN_STATUS_SUCCESS || !implicit) continue;
      // A candidate may have been ranked under another math type, so the size is asked for again.
      const cudnnStatus_t status =
          cudnnGetConvolutionForwardWorkspaceSize(library_.handle, input_.handle, weight_.handle, operation_.handle,
                                                  output_.handle, algorithm_, &workspace_bytes_);
      if (status == CUDNN_STATUS_SUCCESS) return;
    }
    check(CUDNN_STATUS_NOT_SUPPORTED, "cuDNN's search for an algorithm");
  }

  Library& library_ = per_device<Library>();
  float beta_;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> input_;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> output_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> weight_;
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> operation_;
  cudnnConvolutionFwdAlgo_t algorithm_{};
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<LibraryCall> plan_convolution(const Convolution& convolution) {
  return std::make_unique<DnnConvolution>(convolution);
}

int cudnn_version() { return static_cast<int>(cudnnGetVersion()); }

}  // namespace tilewright::detail::gpu
