// The names that a sample of the manual may use without declaring them.
#pragma once

#include <tilewright/tilewright.h>

#include <cstddef>
#include <vector>

#if __has_include(<kernel_operator.h>)
#include <kernel_operator.h>
#endif

/// Zeros that last as long as the program.
inline tilewright::Tensor zeros(const tilewright::Dims& shape) {
  static std::vector<std::vector<float>> buffers;
  const tilewright::TensorDesc desc(tilewright::DType::f32, shape);
  return {buffers.emplace_back(static_cast<std::size_t>(desc.element_count())).data(), desc};
}

// A 3x3x3 convolution with a padding of 1.
inline const tilewright::Tensor x = zeros({1, 4, 8, 8, 8});
inline const tilewright::Tensor w = zeros({6, 4, 3, 3, 3});
inline const tilewright::Tensor y = zeros({1, 6, 8, 8, 8});

// An Ascend C launch.
inline constexpr int blocks = 2;
inline void kernel(const tilewright::Tensor& /*input*/, const tilewright::Tensor& /*output*/) {}
