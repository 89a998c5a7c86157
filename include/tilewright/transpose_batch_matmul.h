#pragma once

#include <cstdint>
#include <optional>

#include "tilewright/plan.h"

namespace tilewright {

/// Y = (transpose(x1, perm_x1) @ transpose(x2, perm_x2) + bias) * scale, where the transposed operands are [B,M,K] and
/// [B,K,N] and permutations act as in numpy.transpose. Types are as for Matmul. The output is:
///
///   plain                       transpose(Y, perm_y)
///   with a scale                [M,1,B*N], out[m,0,b*N+n] = Y[b,m,n]
///   batch_split_factor f > 1    [f,M,L] with L = B*N/f, out[p/L,m,p%L] = Y[b,m,n] where p = b*N+n
///
/// The last two need perm_y = (1,0,2) and exclude each other. f must divide B*N.
struct TransposeBatchMatmulConfig {
  TensorDesc x1{};
  TensorDesc x2{};
  std::optional<TensorDesc> bias{};   ///< [N] or [B*N]
  std::optional<TensorDesc> scale{};  ///< [N] or [B*N]; floats, or scale words as i64 or u64
  TensorDesc output{};
  Dims perm_x1{0, 1, 2};
  Dims perm_x2{0, 1, 2};
  Dims perm_y{1, 0, 2};
  std::int64_t batch_split_factor = 1;
  Isa isa = Isa::automatic;
  bool tf32 = false;  ///< a GPU may round float32 factors to 11 bits, to use its tensor cores
};

struct TransposeBatchMatmulArgs {
  ConstTensor x1{};
  Weight x2{};
  ConstTensor bias{};
  ConstTensor scale{};
  Tensor output{};
};

class TransposeBatchMatmul : public WeightedPlan {
 public:
  explicit TransposeBatchMatmul(const TransposeBatchMatmulConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const TransposeBatchMatmulConfig& config);

  void run(const TransposeBatchMatmulArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const TransposeBatchMatmulArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
