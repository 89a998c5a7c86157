#include "cpu/swin_ln_qkv_quant.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

enum Operand {
  x_operand,
  gamma_operand,
  beta_operand,
  weight_operand,
  bias_operand,
  quant_scale_operand,
  quant_offset_operand,
  dequant_scale_operand,
  q_operand
};

constexpr Index strip = 24;
constexpr Index most_rows = 4 * strip;
constexpr Index most_shared_bytes = 16 << 20;

/// One of q, k and v, as a matrix of tokens in window order by channels.
struct HeadMatrix {
  explicit HeadMatrix(const TensorDesc& desc) : tokens(axis_of(desc, 2)), channels(axis_of(desc, 3)) {
    tokens.nest_in(level_at(desc, 0));
    channels.nest_in(level_at(desc, 1));
  }

  Axis tokens;
  Axis channels;
};

class FusedLnQkv final : public Routine {
 public:
  FusedLnQkv(const SwinLnQkvQuantConfig& config, const Kernels& kernels)
      : config_(config),
        channels_(config.x.shape.back()),
        tokens_(config.x.shape[0] * config.size[0] * config.size[1]),
        panels_(kernels, kernels.i8, weight_of(config.weight)),
        outputs_{HeadMatrix(config.q), HeadMatrix(config.k), HeadMatrix(config.v)},
        widen_(kernels, config.x.dtype, DType::f32),
        narrow_(kernels, DType::f32, config.q.dtype),
        normalize_(kernels.normalize(kernels.i8.left_type)),
        scatter_(kernels, DType::i32, config.q.dtype),
        gamma_(kernels, config.gamma),
        beta_(kernels, config.beta),
        quant_scale_(kernels, config.quant_scale),
        quant_offset_(kernels, config.quant_offset),
        dequant_scale_(kernels, config.dequant_scale),
        bias_(config.bias ? ColumnReader(kernels, *config.bias) : ColumnReader()),
        row_pitch_(spread_pitch(channels_)),
        left_pitch_(spread_pitch(ceil_div(channels_, kernels.i8.group))),
        work_per_token_(static_cast<double>(left_pitch_ + 8) * 3 * static_cast<double>(channels_) / kernels.lanes),
        needs_{buffers(panels_.width()).size, buffers(panels_.cached_columns()).size,
               panels_.size() <= most_shared_bytes ? round_up(panels_.size(), cache_line) : 0} {}

  [[nodiscard]] std::string_view name() const override { return "fused"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &panels_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    check_calibrated("quant_scale", config_.quant_scale, quant_scale_, operands.data[quant_scale_operand]);
    check_calibrated("dequant_scale", config_.dequant_scale, dequant_scale_, operands.data[dequant_scale_operand]);
    const Scratch scratch(workspace, needs_, workers_for(work_per_token_ * static_cast<double>(tokens_), threads),
                          operands.packed == nullptr && tokens_ > most_rows);
    const std::byte* packed = packed_for_run(panels_, operands, operands.data[weight_operand], scratch, threads);
    Index most_columns = panels_.cached_columns();
    while (buffers(most_columns).size > scratch.share) most_columns -= panels_.width();
    // Splitting the columns repeats the LayerNorm, and splitting the rows repeats the reading of the weight.
    const Index least_rows = tokens_ > most_rows ? strip : most_rows;
    const TaskShape shape = share_out({most_rows, most_columns}, {tokens_, 3 * channels_},
                                      {least_rows, panels_.width()}, 1, scratch.workers);
    const Buffers map = buffers(shape.columns);
    const Index down = ceil_div(tokens_, shape.rows);
    for_each_task(threads, scratch.workers, down * ceil_div(3 * channels_, shape.columns), [&](Index task, int worker) {
      const Quotient at = divide(task, down);
      compute(operands, packed, piece_of({0, tokens_}, shape.rows, at.rest),
              piece_of({0, 3 * channels_}, shape.columns, at.whole), scratch.of(worker), map);
    });
  }

 private:
  struct Buffers {
    Index rows, vectors, left, panels, sums, sums_pitch, bias, scale, size;
  };

  static MatrixPanels::Matrices weight_of(const TensorDesc& weight) {
    const int depth = weight.shape[0] < weight.shape[1] ? 0 : 1;
    return {DType::i8, {}, axis_of(weight, depth), axis_of(weight, 1 - depth)};
  }

  static void check_calibrated(std::string_view name, const TensorDesc& desc, const ColumnReader& reader,
                               const std::byte* data) {
    if (!is_float(desc.dtype)) return;
    constexpr Index chunk = 256;
    std::array<float, chunk> buffer;
    // As integers, magnitudes order as floats do, with infinity and NaN on top.
    std::int32_t largest = 0;
    for (Index first = 0; first < desc.shape[0]; first += chunk) {
      const Index count = std::min(chunk, desc.shape[0] - first);
      const float* values = reader.read_floats(data, {first, first + count}, buffer.data());
#pragma omp simd reduction(max : largest)
      for (Index at = 0; at < count; ++at) {
        const std::int32_t magnitude = std::bit_cast<std::int32_t>(values[at]) & 0x7FFFFFFF;
        largest = magnitude > largest ? magnitude : largest;
      }
    }
    require(largest < std::bit_cast<std::int32_t>(std::numeric_limits<float>::infinity()), name,
            " must be finite, but holds a NaN or an infinity; is the model calibrated?");
    require(largest > 0, name, " must not be all zero; is the model calibrated?");
  }

  [[nodiscard]] Buffers buffers(Index columns) const {
    ScratchMap map;
    const Index pitch = spread_pitch(columns);
    return {.rows = map.add(max_normalize_rows * row_pitch_ * word_size),
            .vectors = map.add(4 * row_pitch_ * word_size),
            .left = map.add(most_rows * left_pitch_ * word_size),
            .panels = map.add(panels_.block_size(columns)),
            .sums = map.add((panels_.blocks() > 1 ? most_rows : strip) * pitch * word_size),
            .sums_pitch = pitch,
            .bias = map.add(columns * word_size),
            .scale = map.add(columns * word_size),
            .size = map.size()};
  }

  /// Copies tokens, which are numbered in window order, from where the shift takes them.
  void gather_tokens(const std::byte* x, Range tokens, float* to) const {
    const auto& [height, width] = static_cast<const std::array<Index, 2>&>(config_.size);
    const Size2& window = config_.window;
    const Dims& strides = config_.x.strides;
    const Index column_stride = height * width > 1 ? strides[config_.x.rank() - 2] : 0;
    const Index row_stride = config_.x.rank() == 4 ? strides[1] : width * column_stride;
    for (Index token = tokens.begin; token < tokens.end;) {
      const Quotient across = divide(token, window[1]);
      const Quotient down = divide(across.whole, window[0]);
      const Quotient window_column = divide(down.whole, width / window[1]);
      const Quotient window_row = divide(window_column.whole, height / window[0]);
      const Index row = divide(window_row.rest * window[0] + down.rest + config_.shift[0], height).rest;
      const Index column = divide(window_column.rest * window[1] + across.rest + config_.shift[1], width).rest;
      const Index count = std::min({window[1] - across.rest, width - column, tokens.end - token});
      const Index offset = window_row.whole * strides[0] + row * row_stride + column * column_stride;
      widen_.kernel({x + offset * widen_.from_size, column_stride, strides.back(),
                     to + (token - tokens.begin) * row_pitch_, row_pitch_, 1, count, channels_});
      token += count;
    }
  }

  void quantize(const Operands& operands, Range tokens, bool* finite, std::byte* scratch, const Buffers& map) const {
    const auto vector = [&](const ColumnReader& reader, Operand operand, Index slot) {
      return reader.read_floats(operands.data[operand], {0, channels_},
                                scratch + map.vectors + slot * row_pitch_ * word_size);
    };
    const Index group = panels_.multiplier().group;
    auto* rows = reinterpret_cast<float*>(scratch + map.rows);
    NormalizeArgs args{.from = rows,
                       .from_pitch = row_pitch_,
                       .gamma = vector(gamma_, gamma_operand, 0),
                       .beta = vector(beta_, beta_operand, 1),
                       .quant_scale = vector(quant_scale_, quant_scale_operand, 2),
                       .quant_offset = vector(quant_offset_, quant_offset_operand, 3),
                       .eps = static_cast<float>(config_.eps),
                       .to = nullptr,
                       .to_pitch = left_pitch_ * group,
                       .finite = nullptr,
                       .rows = 0,
                       .columns = channels_};
    if (channels_ % group != 0) std::memset(scratch + map.left, 0, static_cast<std::size_t>(map.panels - map.left));
    for (Index done = 0; done < tokens.size(); done += args.rows) {
      args.rows = std::min(max_normalize_rows, tokens.size() - done);
      args.to = scratch + map.left + done * left_pitch_ * word_size;
      args.finite = finite + done;
      gather_tokens(operands.data[x_operand], shifted({done, done + args.rows}, tokens.begin), rows);
      normalize_(args);
    }
  }

  /// Calls visit(position within `columns`, block) for the part of each of q, k and v.
  template <class Visit>
  void for_each_output(const Operands& operands, Range tokens, Range columns, const Visit& visit) const {
    for (std::size_t which = 0; which < outputs_.size(); ++which) {
      const Index first = static_cast<Index>(which) * channels_;
      const Range part = overlap(columns, {first, first + channels_});
      if (part.size() == 0) continue;
      visit(part.begin - columns.begin, Block{operands.data[q_operand + which], outputs_[which].tokens,
                                              outputs_[which].channels, tokens, shifted(part, -first)});
    }
  }

  void compute(const Operands& operands, const std::byte* packed, Range tokens, Range columns, std::byte* scratch,
               const Buffers& map) const {
    std::array<bool, most_rows> finite{};
    quantize(operands, tokens, finite.data(), scratch, map);
    const Epilogue epilogue{
        bias_.read(operands.data[bias_operand], columns, scratch + map.bias),
        dequant_scale_.read_floats(operands.data[dequant_scale_operand], columns, scratch + map.scale)};
    run_product(
        {.panels = panels_,
         .source = {packed, operands.data[weight_operand], scratch + map.panels},
         .matrix = 0,
         .columns = columns,
         .rows = tokens.size(),
         .strip = strip,
         .sums = {scratch + map.sums, map.sums_pitch},
         .sums_hold_all_rows = panels_.blocks() > 1},
        [&](Range rows, Index block) {
          return LeftRows{
              .data = scratch + map.left + (rows.begin * left_pitch_ + block * panels_.block_steps()) * word_size,
              .pitch = left_pitch_,
              .steps = panels_.steps(block)};
        },
        [&](Range rows, Sums sums) {
          for_each_output(operands, shifted(rows, tokens.begin), columns, [&](Index column, const Block& block) {
            scatter_(sums.at(0, column), epilogue.from(column), block);
          });
        });

    // int8 cannot carry a NaN through the product.
    for (Index row = 0; row < tokens.size(); ++row) {
      if (finite[static_cast<std::size_t>(row)]) continue;
      auto* nans = reinterpret_cast<float*>(scratch + map.rows);
      std::fill_n(nans, channels_, std::numeric_limits<float>::quiet_NaN());
      for_each_output(operands, shifted({row, row + 1}, tokens.begin), columns,
                      [&](Index, const Block& block) { narrow_.scatter(nans, 0, block); });
    }
  }

  SwinLnQkvQuantConfig config_;
  Index channels_;
  Index tokens_;
  MatrixPanels panels_;
  std::array<HeadMatrix, 3> outputs_;
  Converter widen_;
  Converter narrow_;
  NormalizeKernel normalize_;
  Scatter scatter_;
  ColumnReader gamma_;
  ColumnReader beta_;
  ColumnReader quant_scale_;
  ColumnReader quant_offset_;
  ColumnReader dequant_scale_;
  ColumnReader bias_;
  Index row_pitch_;
  Index left_pitch_;
  double work_per_token_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_swin_ln_qkv_quant(const SwinLnQkvQuantConfig& config, const Kernels& kernels) {
  return std::make_unique<FusedLnQkv>(config, kernels);
}

}  // namespace tilewright::detail
