// Finishing sums and putting them wherever the output lies.
#pragma once

#include "cpu/gather.h"

namespace tilewright::detail {

/// Row-major float32 or int32 sums.
struct Sums {
  [[nodiscard]] Sums at(Index row, Index column) const { return {data + (row * pitch + column) * word_size, pitch}; }

  std::byte* data;
  Index pitch;
};

/// result = (sums + bias) * scale, plus what the output holds if `accumulate`. Pointers are per column and may be null.
struct Epilogue {
  [[nodiscard]] Epilogue from(Index column) const {
    return {bias == nullptr ? nullptr : static_cast<const std::byte*>(bias) + column * word_size,
            scale == nullptr ? nullptr : scale + column, accumulate};
  }

  const void* bias = nullptr;
  const float* scale = nullptr;
  bool accumulate = false;
};

class Scatter {
 public:
  Scatter(const Kernels& kernels, DType sums, DType output);

  /// Rounds once. The sums are overwritten, and may be the output itself.
  void operator()(Sums sums, const Epilogue& epilogue, const Block& output) const;

 private:
  [[nodiscard]] FinishArgs in_place(Sums sums, const Epilogue& epilogue, Index rows, Index columns) const;
  void accumulate(Sums sums, const Epilogue& epilogue, const Block& output) const;

  bool integer_;
  bool sums_are_results_;  // unless there is a bias or a scale
  FinishKernel finish_;
  FinishKernel finish_wide_;  // to 32 bits, for outputs that are then transposed
  Converter narrow_;
  Converter widen_;
};

}  // namespace tilewright::detail
