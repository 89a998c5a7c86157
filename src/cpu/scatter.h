// Finishing sums and putting them wherever the output lies.
#pragma once

#include "cpu/gather.h"

namespace tilewright::detail {

/// Row-major float32 or int32 sums.
struct Sums {
  [[nodiscard]] Sums at(Index row, Index column) const { return {data + (row * pitch + column) * word_size, pitch}; }
  [[nodiscard]] float* floats() const { return reinterpret_cast<float*>(data); }

  std::byte* data;
  Index pitch;
};

/// A block that is added to the results.
struct Addend {
  Block block;
  const Converter& widen;
};

class Scatter {
 public:
  Scatter(const Kernels& kernels, DType sums, DType output);

  /// Rounds once. The sums are overwritten, and may be the output itself.
  void operator()(Sums sums, const Epilogue& epilogue, const Block& output) const;

  /// The same in two steps, between which the results are 32 bits wide and can be read. `addend` may be null.
  void finish(Sums sums, const Epilogue& epilogue, Index rows, Index columns, const Addend* addend = nullptr) const;
  /// Gives results the values that store() will leave in a float output.
  void round(Sums results, Index rows, Index columns) const;
  void store(Sums results, const Block& output) const { narrow_.scatter(results.data, results.pitch, output); }

 private:
  [[nodiscard]] FinishArgs in_place(Sums sums, const Epilogue& epilogue, Index rows, Index columns) const;

  bool integer_;
  bool sums_are_results_;  // unless there is an epilogue
  FinishKernel finish_;
  FinishKernel finish_wide_;
  Converter narrow_;
  CopyKernel widen_;  // null unless the output is a 16-bit float
};

}  // namespace tilewright::detail
