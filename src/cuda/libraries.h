// The work that cuBLASLt and cuDNN do. Both sum in float32, or int32, and round once.
#pragma once

#include <array>
#include <limits>
#include <memory>

#include "core/integers.h"
#include "tilewright/threads.h"

namespace tilewright::detail::gpu {

/// The libraries count in 32 bits.
inline constexpr Index library_limit = std::numeric_limits<int>::max();
/// A batch of products is an axis of cuBLASLt's grid.
inline constexpr Index most_gemm_batch = 65535;

struct CallTensors {
  const std::byte* left;
  const std::byte* right;
  const std::byte* bias;  ///< if the call has one. It is dense, and its address is a multiple of 16
  std::byte* result;
};

/// One call of a library, with its algorithm chosen. It may be queued from many threads at once.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;
  [[nodiscard]] virtual Index workspace_bytes() const = 0;
  virtual void queue(const CallTensors& tensors, std::byte* workspace, Stream stream) const = 0;
};

struct GemmMatrix {
  bool row_major = true;
  Index pitch = 0;  ///< between rows, or between columns; they do not overlap
  Index batch_stride = 0;
};

/// result = left @ right. No extent is 0 or above library_limit, and no stride is negative. For int8, `left` is
/// row-major and the others are as cuBLASLt needs them: `right` is column-major, `result` is row-major, and the depth,
/// the columns, the pitches and the addresses are multiples of 16.
struct Gemm {
  DType factors;
  DType sums;  ///< the same, float32, or int32 for int8
  Index batch;
  Index rows;
  Index depth;
  Index columns;
  GemmMatrix left;
  GemmMatrix right;
  GemmMatrix result;
  bool tf32;
};

std::unique_ptr<LibraryCall> plan_gemm(const Gemm& gemm);

/// result = convolution(left, right) + bias. All are dense, of one type and in one order, and have
/// from 1 to library_limit elements. Their addresses are multiples of 16. TF32 may round the bias too.
struct Convolution {
  using Shape = std::array<int, 5>;
  using Steps = std::array<int, 3>;

  DType dtype;
  bool channels_last;
  Shape input;  ///< logical
  Shape weight;
  Shape output;
  Steps padding;  ///< on both sides
  Steps stride;
  Steps dilation;
  int groups;
  bool bias;
  bool tf32;
};

std::unique_ptr<LibraryCall> plan_convolution(const Convolution& convolution);

/// Of the cuDNN that is loaded, which need not be the one that was built against. 9.10.2 is 91002.
int cudnn_version();

}  // namespace tilewright::detail::gpu
