#pragma once

#include <optional>

#include "tilewright/plan.h"

namespace tilewright {

/// output = (a @ b + bias) * scale, by numpy.matmul's rules: batch axes broadcast, and a vector is a row (a) or a
/// column (b).
///
/// Float inputs may be of any float types. They sum in float32, take a float bias, and give any float type or int8.
/// int8 inputs sum in int32 (so K is at most 131071) and take an int32 bias. They give int32 without a scale, and any
/// float type or int8 with or without one. An int8 output is rounded to nearest even and saturated; NaN becomes 0.
struct MatmulConfig {
  TensorDesc a{};                     ///< [...,M,K]
  TensorDesc b{};                     ///< [...,K,N]
  std::optional<TensorDesc> bias{};   ///< one value per column: [N], or any shape that broadcasts to [...,1,N]
  std::optional<TensorDesc> scale{};  ///< shaped like bias; floats, or scale words as i64 or u64
  TensorDesc output{};                ///< [...,M,N]
  Isa isa = Isa::automatic;
  bool tf32 = false;  ///< a GPU may round float32 factors to 11 bits, to use its tensor cores
  /// Lets the CPU use Strassen's method on float32 products whose sides are all 2048 or more. It mixes rows and
  /// columns: the error follows the largest of them, and a NaN or an infinity reaches others.
  bool strassen = false;
};

struct MatmulArgs {
  ConstTensor a{};
  Weight b{};
  ConstTensor bias{};
  ConstTensor scale{};
  Tensor output{};
};

class Matmul : public WeightedPlan {
 public:
  explicit Matmul(const MatmulConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const MatmulConfig& config);

  void run(const MatmulArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const MatmulArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
