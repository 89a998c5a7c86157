#pragma once

#include <cstdint>
#include <optional>

#include "tilewright/format.h"
#include "tilewright/plan.h"

namespace tilewright {

/// Copies a tensor of 1-, 2- or 4-byte elements, bit for bit, between any two formats of the same logical rank. Padding
/// in the output is written as zero; padding in the input is never read. A blocked tensor's last extent is its C0.
struct TransDataConfig {
  TensorDesc input{};
  TensorDesc output{};  ///< of the input's type, with the shape that stored_shape() gives
  Format input_format = Format::ND;
  Format output_format = Format::ND;
  std::optional<Dims> shape{};  ///< the logical shape; needed when both formats are blocked
  std::int64_t groups = 1;      ///< for FRACTAL_Z and FRACTAL_Z_3D
  Isa isa = Isa::automatic;
};

struct TransDataArgs {
  ConstTensor input{};
  Tensor output{};
};

/// It needs no workspace.
class TransData : public Plan {
 public:
  explicit TransData(const TransDataConfig& config);

  void run(const TransDataArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const TransDataArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
