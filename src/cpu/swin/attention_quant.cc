// A task packs one head's keys and values, then takes a strip of queries at a time through both products.
#include "cpu/swin/attention_quant.h"

#include <algorithm>
#include <limits>

#include "cpu/linear/layer.h"

namespace tilewright::detail {
namespace {

enum Operand {
  q_operand,
  k_operand,
  v_operand,
  score_bias_operand,
  score_scale_operand,
  mask_operand,
  quant_scale_operand,
  quant_offset_operand,
  output_bias_operand,
  output_scale_operand,
  output_operand
};

constexpr Index most_strip = 64;
/// A task converts the vectors once for this many heads.
constexpr Index most_matrices = 16;

/// A tensor whose last two axes are a matrix.
struct Matrix {
  explicit Matrix(const TensorDesc& desc)
      : rows(axis_of(desc, desc.rank() - 2)), columns(axis_of(desc, desc.rank() - 1)) {}

  [[nodiscard]] Block part(std::byte* data, Range some_rows) const {
    return {data, rows, columns, some_rows, {0, columns.extent()}};
  }

  Axis rows;
  Axis columns;
};

std::byte* matrix_at(std::byte* data, const TensorDesc& desc, Index window, Index head) {
  return data + (window * desc.strides[0] + head * desc.strides[1]) * size_of(desc.dtype);
}

/// Multiplies one strip by all of a packed matrix.
void multiply(const MatrixPanels& panels, const std::byte* packed, Index columns, LayerInput left, Index rows,
              Sums sums) {
  run_product(
      {.panels = panels,
       .source = {packed, nullptr, nullptr},
       .matrix = 0,
       .columns = {0, columns},
       .rows = rows,
       .strip = rows,
       .sums = sums,
       .sums_hold_all_rows = true,
       .totals = nullptr},
      [&](Range, Index block) {
        return LeftRows{.data = left.data + block * panels.block_steps() * word_size,
                        .pitch = left.pitch,
                        .steps = panels.steps(block)};
      },
      [](Range, Sums) {});
}

class AttentionQuant final : public Routine {
 public:
  AttentionQuant(const SwinAttentionQuantConfig& problem, const Kernels& kernels)
      : problem_(problem),
        kernels_(kernels),
        tokens_(problem.q.shape[2]),
        head_size_(problem.q.shape[3]),
        strip_(even_piece(tokens_, most_strip)),
        pitch_(spread_pitch(std::max(tokens_, head_size_))),
        left_pitch_(spread_pitch(ceil_div(std::max(tokens_, head_size_), kernels.i8.group))),
        q_(problem.q),
        mask_(problem.mask.value_or(problem.output)),
        output_(problem.output),
        keys_(kernels, kernels.i8, {DType::i8, {}, axis_of(problem.k, 3), axis_of(problem.k, 2)}),
        values_(kernels, kernels.i8, {DType::i8, {}, axis_of(problem.v, 2), axis_of(problem.v, 3)}),
        to_left_(kernels, DType::i8, kernels.i8.left_type),
        widen_mask_(kernels, problem.mask.value_or(problem.output).dtype, DType::f32),
        narrow_(kernels, DType::f32, problem.output.dtype),
        finish_scores_(kernels, DType::i32, DType::f32),
        scatter_(kernels, DType::i32, problem.output.dtype),
        score_bias_(reader_of(problem.score_bias)),
        score_scale_(reader_of(problem.score_scale)),
        quant_scale_(reader_of(problem.quant_scale)),
        quant_offset_(reader_of(problem.quant_offset)),
        output_bias_(reader_of(problem.output_bias)),
        output_scale_(reader_of(problem.output_scale)) {
    ScratchMap map;
    at_ = {.vectors = map.add(6 * pitch_ * word_size),
           .keys = map.add(keys_.size()),
           .values = map.add(values_.size()),
           .left = map.add(strip_ * left_pitch_ * word_size),
           .sums = map.add(strip_ * pitch_ * word_size)};
    needs_ = {map.size(), map.size()};
  }

  [[nodiscard]] std::string_view name() const override { return "fused"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    check_scales(operands);
    const Index matrices = problem_.q.shape[0] * problem_.q.shape[1];
    const double work = static_cast<double>(matrices * tokens_) *
                        static_cast<double>(ceil_div(tokens_, kernels_.lanes) * (head_size_ + 24));
    const Scratch scratch(workspace, needs_, workers_for(work, threads), false);
    // Splitting the queries repeats the packing, so it is only for workers that would have no head.
    const Index rows = even_piece(tokens_, ceil_div(tokens_, ceil_div(scratch.workers, matrices)), strip_);
    const Index down = ceil_div(tokens_, rows);
    const Index each = share_out({1, most_matrices}, {down, matrices}, {1, 1}, 1, scratch.workers).columns;
    for_each_task(threads, scratch.workers, down * ceil_div(matrices, each), [&](Index task, int worker) {
      const Quotient at = divide(task, down);
      const Vectors vectors = read_vectors(operands, scratch.of(worker));
      const Range own = piece_of({0, matrices}, each, at.whole);
      for (Index matrix = own.begin; matrix < own.end; ++matrix) {
        const Quotient window = divide(matrix, problem_.q.shape[1]);
        attend(operands, vectors, window.whole, window.rest, piece_of({0, tokens_}, rows, at.rest), scratch.of(worker));
      }
    });
  }

 private:
  struct Offsets {
    Index vectors, keys, values, left, sums;
  };

  struct Vectors {
    Epilogue scores;
    Preparation quantize;
    Epilogue output;
  };

  [[nodiscard]] ColumnReader reader_of(const std::optional<TensorDesc>& vector) const {
    return vector ? ColumnReader(kernels_, *vector) : ColumnReader();
  }

  /// Scale words cannot be refused, because the vendor's examples give ones that decode to zero.
  void check_scales(const Operands& operands) const {
    if (is_float(problem_.score_scale.dtype)) {
      check_calibrated("score_scale", tokens_, score_scale_, operands.data[score_scale_operand], true);
    }
    check_calibrated("quant_scale", tokens_, quant_scale_, operands.data[quant_scale_operand], true);
    if (problem_.quant_offset) {
      check_calibrated("quant_offset", tokens_, quant_offset_, operands.data[quant_offset_operand], false);
    }
    if (is_float(problem_.output_scale.dtype)) {
      check_calibrated("output_scale", head_size_, output_scale_, operands.data[output_scale_operand], true);
    }
  }

  Vectors read_vectors(const Operands& operands, std::byte* scratch) const {
    const FloatRows slots{reinterpret_cast<float*>(scratch + at_.vectors), pitch_};
    const auto read = [&](const ColumnReader& reader, Operand operand, Index size, Index slot) {
      return reader.read_floats(operands.data[operand], {0, size}, slots.at(slot).data);
    };
    if (!problem_.quant_offset) std::fill_n(slots.data, tokens_, 0);
    return {
        {read(score_bias_, score_bias_operand, tokens_, 1), read(score_scale_, score_scale_operand, tokens_, 2)},
        {kernels_.normalize(kernels_.i8.left_type),
         kernels_.i8.group,
         {.quant_scale = read(quant_scale_, quant_scale_operand, tokens_, 3),
          .quant_offset = problem_.quant_offset ? read(quant_offset_, quant_offset_operand, tokens_, 0) : slots.data,
          .columns = tokens_}},
        {read(output_bias_, output_bias_operand, head_size_, 4),
         read(output_scale_, output_scale_operand, head_size_, 5)}};
  }

  void attend(const Operands& operands, const Vectors& vectors, Index window, Index head, Range queries,
              std::byte* scratch) const {
    const Threads alone(1);
    keys_.pack(matrix_at(operands.data[k_operand], problem_.k, window, head), scratch + at_.keys, alone);
    values_.pack(matrix_at(operands.data[v_operand], problem_.v, window, head), scratch + at_.values, alone);
    std::byte* const q = matrix_at(operands.data[q_operand], problem_.q, window, head);
    std::byte* const output = matrix_at(operands.data[output_operand], problem_.output, window, head);
    std::byte* const mask = problem_.mask
                                ? operands.data[mask_operand] + head * problem_.mask->strides[0] * widen_mask_.from_size
                                : nullptr;
    std::array<bool, most_strip> finite{};
    const LayerInput left{scratch + at_.left, left_pitch_, finite.data()};
    const Sums sums{scratch + at_.sums, pitch_};

    for (Index top = queries.begin; top < queries.end; top += strip_) {
      const Range strip{top, std::min(top + strip_, queries.end)};
      const Index rows = strip.size();
      to_left_.gather(q_.part(q, strip), left.data, left.pitch * kernels_.i8.group);
      multiply(keys_, scratch + at_.keys, tokens_, left, rows, sums);
      const Addend addend{mask_.part(mask, strip), widen_mask_};
      finish_scores_.finish(sums, vectors.scores, rows, tokens_, mask != nullptr ? &addend : nullptr);
      kernels_.softmax({.scores = sums.floats(), .pitch = pitch_, .rows = rows, .columns = tokens_});
      vectors.quantize({sums.floats(), pitch_}, rows, left);
      multiply(values_, scratch + at_.values, head_size_, left, rows, sums);
      scatter_(sums, vectors.output, output_.part(output, strip));

      // int8 cannot carry a NaN through the product.
      for (Index row = top; row < strip.end; ++row) {
        if (left.finite[row - top]) continue;
        std::fill_n(sums.floats(), head_size_, std::numeric_limits<float>::quiet_NaN());
        narrow_.scatter(sums.data, 0, output_.part(output, {row, row + 1}));
      }
    }
  }

  SwinAttentionQuantConfig problem_;
  const Kernels& kernels_;
  Index tokens_;
  Index head_size_;
  Index strip_;
  Index pitch_;  // of the sums of both products, and of the vectors
  Index left_pitch_;
  Matrix q_;
  Matrix mask_;
  Matrix output_;
  MatrixPanels keys_;
  MatrixPanels values_;
  Converter to_left_;
  Converter widen_mask_;
  Converter narrow_;
  Scatter finish_scores_;
  Scatter scatter_;
  ColumnReader score_bias_;
  ColumnReader score_scale_;
  ColumnReader quant_scale_;
  ColumnReader quant_offset_;
  ColumnReader output_bias_;
  ColumnReader output_scale_;
  Offsets at_{};
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_attention_quant(const SwinAttentionQuantConfig& problem, const Kernels& kernels) {
  return std::make_unique<AttentionQuant>(problem, kernels);
}

}  // namespace tilewright::detail
