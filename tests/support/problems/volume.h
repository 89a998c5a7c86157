// The parts that problems on volumes share: stored tensors, residuals, activations and norms.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "reference/formats.h"
#include "support/expected.h"
#include "support/problem.h"
#include "tilewright/conv3d.h"

namespace tilewright::test {

using Triple = std::array<std::int64_t, 3>;

inline Size3 to_size3(const Triple& values) { return {values[0], values[1], values[2]}; }
inline Shape to_shape(const Triple& values) { return {values.begin(), values.end()}; }

inline Format draw_volume_format(Random& random) {
  return random.pick({Format::NCDHW, Format::NDHWC, Format::NDC1HWC0});
}

/// Any kind, `none` included.
Activation draw_activation(Random& random);
std::string describe(const Activation& activation);

/// Draws the tensors of one problem. They mostly share a type.
class TensorDraws {
 public:
  /// With `dtype`, they all have that one.
  TensorDraws(Random& random, Problem& problem, std::optional<DType> dtype = {});

  [[nodiscard]] Random& random() const { return random_; }
  [[nodiscard]] Problem& problem() const { return problem_; }
  DType type();

  /// Adds a stored input whose padding is NaN if it can be, and returns it with its logical values.
  Operand add(const std::string& name, DType dtype, const reference::Storage& storage, const Array& logical);
  /// The same with the type, C0 and values drawn.
  Operand add(const std::string& name, Format format, const Shape& shape, Data data, std::int64_t groups = 1);
  /// A vector that is sometimes left out.
  Operand add_optional(const std::string& name, std::int64_t size, Data data);

 private:
  Random& random_;
  Problem& problem_;
  DType usual_;
  bool fixed_;
};

enum class Residual { none, separate, in_place };

/// An output, and the inputs that are stored as it is.
class VolumeOutput {
 public:
  VolumeOutput(TensorDraws& draws, Format format);

  [[nodiscard]] const reference::Storage& storage() const { return storage_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// Adds an input that is the very same view as the output, so its desc is the one that add() returns.
  Operand add_in_place(const std::string& name, const Array& logical);
  Operand add_residual(Residual residual, const Shape& shape, Data data, std::optional<DType> dtype);
  /// The judge of the stored tensor.
  [[nodiscard]] Expected stored(Expected logical) const;
  /// Comes after all other tensors.
  TensorDesc add(const Expected& stored);

 private:
  TensorDraws& draws_;
  DType dtype_;
  reference::Storage storage_;
  std::optional<Problem::InPlace> in_place_;
};

struct NormSpec {
  std::int64_t groups = 0;
  bool has_statistics = false;
  Activation activation{};
};

NormSpec draw_norm_spec(Random& random, std::int64_t channels);

struct AddedNorm {
  Norm norm;
  Expected values;  ///< before the activation
};

/// Adds statistics, gamma and beta, or gaps for them. The statistics are not those of x, so that ignoring them shows.
AddedNorm add_norm(TensorDraws& draws, const NormSpec& spec, const Array& x);

}  // namespace tilewright::test
