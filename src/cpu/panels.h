// The right side of a product, in the order that the multiply kernels read.
//
// Each matrix is cut along the summed axis into *blocks*, and each block across its columns into panels. The cuts
// follow from the problem and the instruction set alone, so they fix the order of every sum.
#pragma once

#include <optional>

#include "core/routine.h"
#include "cpu/gather.h"
#include "cpu/long_sum.h"
#include "cpu/prefetch.h"

namespace tilewright::detail {

/// Longer blocks would pass over the sums less often, but push a tile's left rows out of the level 1 cache.
inline constexpr Index most_block_steps = 512;

/// The steps in each block of a matrix but the last.
constexpr Index block_steps_for(Index steps) {
  return std::min(steps, even_piece(steps, most_block_steps, cache_line / word_size));
}

/// Where a run finds the panels.
struct PanelSource {
  const std::byte* packed;  ///< all of them, or null ...
  std::byte* weight;        ///< ... in which case they are made from this as they are needed ...
  std::byte* buffer;        ///< ... here, in block_size() bytes
  Index weight_pitch = 0;   ///< if not 0, MatrixPanels::pitch_in_place(): panels of whole vectors are read in place
};

class Panels : public Packing {
 public:
  [[nodiscard]] Index size() const final { return checked_mul(matrices_, checked_mul(blocks_, block_size(columns_))); }
  void pack(std::byte* weight, std::byte* to, const Threads& threads) const final;

  [[nodiscard]] const Multiplier& multiplier() const { return multiplier_; }
  [[nodiscard]] Index blocks() const { return blocks_; }
  /// Its parts are the blocks. Integers are exact, and so need no laps.
  [[nodiscard]] LongSum long_sum() const { return LongSum(blocks_, is_float(source_) ? LongSum::usual_lap : blocks_); }
  /// The most steps in a block.
  [[nodiscard]] Index block_steps() const { return block_steps_; }
  /// The columns in each panel but the last.
  [[nodiscard]] Index width() const { return width_; }
  [[nodiscard]] Index lanes() const { return lanes_; }
  [[nodiscard]] Index padded(Index columns) const { return (columns + lanes_ - 1) & -lanes_; }
  /// The bytes that any one block needs for these columns.
  [[nodiscard]] Index block_size(Index columns) const { return padded(columns) * column_size(block_steps_); }
  /// The most columns, in whole panels, for which a block stays in the level 2 cache beside the other operands.
  [[nodiscard]] Index cached_columns() const;
  [[nodiscard]] Index column_size(Index steps) const {
    return (steps + (multiplier_.write_header != nullptr ? 1 : 0)) * entry_size_;
  }
  /// The bytes of one step of one column.
  [[nodiscard]] Index entry_size() const { return entry_size_; }
  [[nodiscard]] virtual Index steps(Index block) const = 0;

  struct Panel {
    const std::byte* data;
    Index pitch;  ///< columns from step to step
  };
  /// The panel of one block that starts at `column`. One that is not packed yet is made only if `first_use`, in the
  /// buffer, which holds the panels of `columns`.
  Panel find(const PanelSource& source, Index matrix, Index block, Index steps, Range columns, Index column,
             bool first_use) const;

  /// Lists the share `part` of `parts` of what find() will read.
  void prefetch(const PanelSource& source, Index matrix, Index block, Range columns, Index part, Index parts,
                PrefetchList& list) const;

 protected:
  struct Cuts {
    Index matrices;
    Index columns;
    Index blocks;
    Index block_steps;
  };
  Panels(const Kernels& kernels, const Multiplier& multiplier, DType source, const Cuts& cuts);

  [[nodiscard]] Index element_size() const { return widen_.from_size; }
  /// What keys have in common.
  [[nodiscard]] std::string describe_cuts() const;
  /// One block's part of the weight, if that is a single Block.
  [[nodiscard]] virtual std::optional<Block> source_of(std::byte* /*weight*/, Index /*matrix*/, Index /*block*/,
                                                       Range /*columns*/) const {
    return {};
  }
  /// Writes the steps of one panel with pack_steps().
  virtual void pack_panel(std::byte* weight, Index matrix, Index block, Range columns, std::byte* to) const = 0;
  /// Packs the rows of `from` into whole steps, at least one, padded with zeros. Returns the end of what it wrote.
  std::byte* pack_steps(const Block& from, std::byte* to) const;

 private:
  void pack_with_header(std::byte* weight, Index matrix, Index block, Range columns, std::byte* to) const;
  bool pack_as_words(const Block& from, std::byte* to) const;

  const Multiplier& multiplier_;
  Isa isa_;
  DType source_;
  Index lanes_;
  Index matrices_;
  Index columns_;
  Index blocks_;
  Index block_steps_;
  Index width_;
  Index entry_size_;
  Converter widen_;  // or only copy, if panels hold 16 bits or fewer of each
  CopyKernel copy_words_;
};

/// Plain matrices of `depth` rows.
class MatrixPanels final : public Panels {
 public:
  struct Matrices {
    DType dtype;
    Axis batch;
    Axis depth;
    Axis columns;
  };
  MatrixPanels(const Kernels& kernels, const Multiplier& multiplier, const Matrices& matrices);

  [[nodiscard]] std::string key() const override;
  [[nodiscard]] Index steps(Index block) const override;
  /// The elements of the summed axis that a block takes.
  [[nodiscard]] Range depth_of(Index block) const {
    return piece_of({0, matrices_.depth.extent()}, block_steps() * multiplier().group, block);
  }

  /// The distance between rows if the kernel can read the weight as it lies, and otherwise 0.
  [[nodiscard]] Index pitch_in_place() const;

 private:
  [[nodiscard]] std::optional<Block> source_of(std::byte* weight, Index matrix, Index block,
                                               Range columns) const override;
  static Cuts cut(const Multiplier& multiplier, const Matrices& matrices);
  void pack_panel(std::byte* weight, Index matrix, Index block, Range columns, std::byte* to) const override;

  Matrices matrices_;
};

}  // namespace tilewright::detail
