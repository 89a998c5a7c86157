// What the operators on volumes share: the optional batch axis, the layout of a new result, and the fused layers.
#pragma once

#include <cstdint>
#include <optional>

#include "call.h"
#include "tilewright/conv3d.h"

namespace tilewright::python {

inline constexpr int volume_rank = 5;

/// Whether the channels of an [N,C,...] tensor lie closer together than its voxels. As in PyTorch, the stride of a
/// single channel counts too.
bool has_channels_last(const TensorDesc& desc);

Size3 read_size3(Call& call, const char* name, nb::handle value);
ConvAlgorithm read_algorithm(Call& call, nb::handle value);

/// An array as a plan takes it, and as Python gets it back.
struct BatchedOutput {
  Output output;
  Tensor tensor;
};

/// The argument `x` and the layouts of one call. Where `x` has no batch axis, no array of the call has one, and each
/// gets one of extent 1 on its way to the plan.
class Volumes {
 public:
  Volumes(Call& call, nb::handle x, nb::handle layout, nb::handle out_layout, nb::handle c0);

  [[nodiscard]] const ConstTensor& input() const { return input_; }
  [[nodiscard]] Format input_format() const { return input_format_; }
  [[nodiscard]] Format output_format() const { return output_format_; }

  /// Another array with one item per item of `x`.
  OptionalInput optional_input(const char* name, nb::handle value);
  /// The result of that logical shape. A new one follows the layout of `x`, unless `out_layout` was given.
  BatchedOutput output(const Dims& logical, nb::handle out, nb::handle out_dtype);
  /// `value` is the array to fill, or True for a new one. Nothing is returned for False.
  std::optional<BatchedOutput> statistics(const Dims& logical, nb::handle value);

 private:
  [[nodiscard]] TensorDesc batched(const TensorDesc& desc) const;
  [[nodiscard]] TensorDesc fresh_output(const Dims& logical) const;
  BatchedOutput batched_output(const char* name, nb::handle value, const TensorDesc& fresh, nb::handle dtype);

  Call& call_;
  ConstTensor input_;
  Format input_format_;
  Format output_format_;
  bool follows_input_;
  bool unbatched_;
  std::optional<std::int64_t> c0_;
};

/// The Python arguments that describe a norm.
struct NormValues {
  Argument groups, weight, bias, eps, statistics, activation;
};

struct NormInput {
  Norm norm;
  NormArgs args;
};

NormInput read_norm(Call& call, Volumes& volumes, const NormValues& values);

}  // namespace tilewright::python
