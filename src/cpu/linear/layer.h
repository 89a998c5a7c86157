// A linear layer, applied to a group of rows that lie in scratch memory.
#pragma once

#include <vector>

#include "cpu/engine.h"
#include "cpu/linear/crew.h"
#include "tilewright/layer.h"

namespace tilewright::detail {

/// A layer's input as its multiply kernel reads it.
struct LayerInput {
  [[nodiscard]] LayerInput from(Index row) const {
    return {data + row * pitch * word_size, pitch, finite == nullptr ? nullptr : finite + row};
  }

  std::byte* data;
  Index pitch;   ///< in words
  bool* finite;  ///< per row, since int8 cannot carry a NaN; null for floats
};

/// The kernels that multiply by a weight of that type.
const Multiplier& multiplier_for(const Kernels& kernels, DType weight);

/// Whether an int8 matrix keeps within largest_pair_sum along that axis.
bool has_bounded_pairs(const ConstTensor& weight, int depth_axis);

/// Throws if a vector of scales or offsets is not finite, or if scales are all zero.
void check_calibrated(std::string_view name, Index size, const ColumnReader& reader, const std::byte* data,
                      bool scales);

/// The vectors of a normalize kernel. An absent one is null.
struct Preparation {
  /// `to.finite` is written if it is not null.
  void operator()(FloatRows from, Index rows, LayerInput to) const;
  void operator()(const float* const* from, Index rows, LayerInput to) const;
  /// Rows that are zero after the LayerNorm. `zeros` is one such row.
  void pad(float* zeros, Index rows, LayerInput to) const;

  NormalizeKernel kernel;
  int group;
  NormalizeArgs args;
};

class PackedLayer {
 public:
  /// The tensors are valid.
  PackedLayer(const Kernels& kernels, const LayerTensors& tensors, const Threads& threads);
  PackedLayer(const PackedLayer&) = delete;
  PackedLayer& operator=(const PackedLayer&) = delete;

  [[nodiscard]] const Kernels& kernels() const { return kernels_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] bool is_int8() const { return dtype_ == DType::i8; }
  [[nodiscard]] bool has_norm() const { return !gamma_.empty(); }
  [[nodiscard]] Index inputs() const { return inputs_; }
  [[nodiscard]] Index outputs() const { return outputs_; }
  [[nodiscard]] Index size() const { return panels_.size(); }
  /// Of a LayerInput.
  [[nodiscard]] Index pitch() const { return spread_pitch(ceil_div(inputs_, prepare_.group)); }
  /// Vector operations per row.
  [[nodiscard]] double work() const;
  /// The bytes of a Piece's sums.
  [[nodiscard]] static Index sums_size(Index rows) { return rows * widest_panel * word_size; }
  /// The bytes that multiply() needs at the start of each worker's scratch.
  [[nodiscard]] Index scratch_size(Index rows) const {
    return sums_size(rows) + panels_.long_sum().totals_size(rows * widest_panel);
  }

  [[nodiscard]] const Preparation& preparation() const { return prepare_; }
  /// Normalises and converts rows into `buffer`, unless the kernel can read them as they are.
  [[nodiscard]] LayerInput prepare(const Crew& crew, FloatRows from, Index rows, LayerInput buffer) const;
  [[nodiscard]] ConstTensor view(LayerInput input, Index rows) const;

  /// Sums for some rows and columns.
  struct Piece {
    Range rows;
    Range columns;
    Sums sums;
    const bool* finite;  ///< of the input, from rows.begin; may be null
    std::byte* own;      ///< the worker's scratch
  };

  /// What will be read after the weight.
  struct Next {
    const PackedLayer* layer = nullptr;
    PrefetchList* list = nullptr;  ///< only for a crew of one
  };

  /// Calls take(piece) for pieces that make up the product, from any of the crew's workers.
  template <class Take>
  void multiply(const Crew& crew, LayerInput input, Index rows, Next next, const Take& take) const {
    multiply_pieces(crew, input, rows, next, nullptr, std::cref(take));
  }

  /// to = activation(the piece's results + addend). Both point at the piece's corner; the addend may be null or `to`.
  void finish(const Piece& piece, const Activation& activation, FloatRows addend, FloatRows to) const;

  /// Writes the results, or adds them to what is there.
  void multiply_into(const Crew& crew, LayerInput input, Index rows, Next next, FloatRows to, bool adds) const;

  /// Writes activation(results) as the input of `second`, which has no LayerNorm, and returns that input.
  [[nodiscard]] LayerInput feed(const Crew& crew, LayerInput input, Index rows, const Activation& activation,
                                const PackedLayer& second, std::byte* buffer, PrefetchList* list) const;

 private:
  /// Where the kernel puts its results, if it can_finish(). The pieces then have no sums.
  struct Destination {
    FloatRows rows;
    bool adds;
    Activation activation{};  ///< only for floats
  };

  [[nodiscard]] bool can_finish() const { return outputs_ % kernels_.lanes == 0 && !panels_.long_sum().has_laps(); }

  void multiply_pieces(const Crew& crew, LayerInput input, Index rows, Next next, const Destination* destination,
                       const std::function<void(const Piece&)>& take) const;
  [[nodiscard]] Epilogue epilogue(Index column, const Activation& activation) const;
  [[nodiscard]] FinishArgs finish_args(const Piece& piece, const Activation& activation) const;
  void prefetch(Index block, Index panel, PrefetchList& list) const;

  const Kernels& kernels_;
  DType dtype_;
  Index inputs_;
  Index outputs_;
  MatrixPanels panels_;
  std::vector<float> bias_;  // the bits of int32 for int8
  std::vector<float> gamma_;
  std::vector<float> beta_;
  std::vector<float> quant_scale_;
  std::vector<float> quant_offset_;
  std::vector<float> dequant_scale_;
  Preparation prepare_;
  FinishKernel finish_;
  FinishKernel finish_as_input_;
  AlignedBytes packed_;
};

/// The rows of a tensor [...,channels].
inline Axis rows_of(const TensorDesc& desc) {
  Axis rows;
  for (int axis = desc.rank() - 2; axis >= 0; --axis) rows.nest_in(level_at(desc, axis));
  return rows;
}

/// A vector as float32, or as the bits of int32. It is empty for a tensor that is left out.
std::vector<float> read_vector(const Kernels& kernels, const ConstTensor& vector);

}  // namespace tilewright::detail
