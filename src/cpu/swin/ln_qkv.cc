#include <algorithm>
#include <limits>

#include "cpu/swin/routines.h"
#include "cpu/swin/tokens.h"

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

constexpr Index band = 16;  // of rows that are normalised together
constexpr Index strip = 48;
constexpr Index most_rows = 2 * strip;
constexpr Index most_shared_bytes = 16 << 20;
/// Smaller results are likely to be in a cache already, and then prefetching only costs.
constexpr Index least_prefetched_bytes = 4 << 20;

/// One of q, k and v, as a matrix of tokens in window order by channels.
struct HeadMatrix {
  explicit HeadMatrix(const TensorDesc& desc) : tokens(axis_of(desc, 2)), channels(axis_of(desc, 3)) {
    tokens.nest_in(level_at(desc, 0));
    channels.nest_in(level_at(desc, 1));
  }

  Axis tokens;
  Axis channels;
};

int depth_axis(const TensorDesc& weight) { return weight.shape[0] < weight.shape[1] ? 0 : 1; }

class FusedLnQkv final : public Routine {
 public:
  FusedLnQkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x, const Kernels& kernels,
             const Multiplier& multiplier)
      : config_(config),
        windows_(windows),
        x_(x),
        quantized_(config.weight.dtype == DType::i8),
        channels_(config.x.shape.back()),
        tokens_(x.batch * windows.per_map() * windows.tokens()),
        panels_(kernels, multiplier, weight_of(config.weight)),
        outputs_{HeadMatrix(config.q), HeadMatrix(config.k), HeadMatrix(config.v)},
        widen_(kernels, config.x.dtype, DType::f32),
        narrow_(kernels, DType::f32, config.q.dtype),
        normalize_(kernels.normalize(panels_.multiplier().left_type)),
        scatter_(kernels, quantized_ ? DType::i32 : DType::f32, config.q.dtype),
        gamma_(kernels, config.gamma),
        beta_(kernels, config.beta),
        quant_scale_(quantized_ ? ColumnReader(kernels, config.quant_scale) : ColumnReader()),
        quant_offset_(quantized_ ? ColumnReader(kernels, config.quant_offset) : ColumnReader()),
        dequant_scale_(quantized_ ? ColumnReader(kernels, config.dequant_scale) : ColumnReader()),
        bias_(config.bias ? ColumnReader(kernels, *config.bias) : ColumnReader()),
        row_pitch_(spread_pitch(channels_)),
        left_pitch_(spread_pitch(ceil_div(channels_, panels_.multiplier().group))),
        work_per_token_(static_cast<double>(left_pitch_ + 8) * 3 * static_cast<double>(channels_) / kernels.lanes),
        needs_{buffers(panels_.width()).size, buffers(panels_.cached_columns()).size,
               panels_.size() <= most_shared_bytes ? round_up(panels_.size(), cache_line) : 0} {}

  [[nodiscard]] std::string_view name() const override { return "fused"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &panels_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    if (quantized_) {
      check_calibrated("quant_scale", channels_, quant_scale_, operands.data[quant_scale_operand], true);
      check_calibrated("quant_offset", channels_, quant_offset_, operands.data[quant_offset_operand], false);
      // The vendor's own example gives scale words that decode to zero.
      if (is_float(config_.dequant_scale.dtype)) {
        check_calibrated("dequant_scale", 3 * channels_, dequant_scale_, operands.data[dequant_scale_operand], true);
      }
    }
    const Scratch scratch(workspace, needs_, workers_for(work_per_token_ * static_cast<double>(tokens_), threads),
                          operands.packed == nullptr && tokens_ > most_rows);
    const std::byte* packed = packed_for_run(panels_, operands, operands.data[weight_operand], scratch, threads);
    Index most_columns = panels_.cached_columns();
    while (buffers(most_columns).size > scratch.share) most_columns -= panels_.width();
    // Splitting the columns repeats the LayerNorm, and splitting the rows repeats the reading of the weight.
    const Index least_rows = tokens_ > most_rows ? strip / 2 : most_rows;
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
    Index rows, vectors, left, panels, sums, sums_pitch, totals, bias, scale, size;
  };

  static MatrixPanels::Matrices weight_of(const TensorDesc& weight) {
    const int depth = depth_axis(weight);
    return {weight.dtype, {}, axis_of(weight, depth), axis_of(weight, 1 - depth)};
  }

  [[nodiscard]] Buffers buffers(Index columns) const {
    ScratchMap map;
    const Index pitch = spread_pitch(columns);
    return {.rows = map.add(band * row_pitch_ * word_size),
            .vectors = map.add(4 * row_pitch_ * word_size),
            .left = map.add(most_rows * left_pitch_ * word_size),
            .panels = map.add(panels_.block_size(columns)),
            .sums = map.add((panels_.blocks() > 1 ? most_rows : strip) * pitch * word_size),
            .sums_pitch = pitch,
            .totals = map.add(panels_.long_sum().totals_size(most_rows * columns)),
            .bias = map.add(columns * word_size),
            .scale = map.add(columns * word_size),
            .size = map.size()};
  }

  /// Tokens are numbered in window order.
  void prepare(const Operands& operands, Range tokens, LayerInput to, std::byte* scratch, const Buffers& map) const {
    const auto vector = [&](const ColumnReader& reader, Operand operand, Index slot) {
      return reader.read_floats(operands.data[operand], {0, channels_},
                                scratch + map.vectors + slot * row_pitch_ * word_size);
    };
    const Preparation preparation{normalize_,
                                  panels_.multiplier().group,
                                  {.gamma = vector(gamma_, gamma_operand, 0),
                                   .beta = vector(beta_, beta_operand, 1),
                                   .quant_scale = vector(quant_scale_, quant_scale_operand, 2),
                                   .quant_offset = vector(quant_offset_, quant_offset_operand, 3),
                                   .eps = static_cast<float>(config_.eps),
                                   .columns = channels_}};
    const FloatRows rows{reinterpret_cast<float*>(scratch + map.rows), row_pitch_};
    for (Index done = 0; done < tokens.size(); done += band) {
      const Range part = piece_of(tokens, band, done / band);
      bool padded = false;
      windows_.for_each_run(part, [&](const TokenRun& run) {
        padded |= run.padding;
        if (run.padding) return void(std::fill_n(rows.at(run.token).data, run.count * row_pitch_, 0));
        gather_tokens(x_, widen_, operands.data[x_operand], run, rows.at(run.token).data, row_pitch_);
      });
      preparation(rows, part.size(), to.from(done));
      if (!padded) continue;
      windows_.for_each_run(part, [&](const TokenRun& run) {
        if (run.padding) preparation.pad(rows.at(run.token).data, run.count, to.from(done + run.token));
      });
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

  /// While a strip is multiplied: where it will be written, and the same strip of the next task's tokens.
  void list_coming(const Operands& operands, Range rows, Range next_rows, Range columns, PrefetchList& list) const {
    list.clear();
    for_each_output(operands, rows, columns, [&](Index, const Block& block) { list.add(block, narrow_.to_size); });
    windows_.for_each_run(overlap(next_rows, {0, tokens_}),
                          [&](const TokenRun& run) { prefetch_tokens(x_, operands.data[x_operand], run, list); });
    list.spread_over(ceil_div(rows.size(), 6) * ceil_div(columns.size(), panels_.width()) * panels_.block_steps());
  }

  void compute(const Operands& operands, const std::byte* packed, Range tokens, Range columns, std::byte* scratch,
               const Buffers& map) const {
    std::array<bool, most_rows> finite{};
    prepare(operands, tokens, {scratch + map.left, left_pitch_, quantized_ ? finite.data() : nullptr}, scratch, map);
    const Epilogue epilogue{
        bias_.read(operands.data[bias_operand], columns, scratch + map.bias),
        dequant_scale_.read_floats(operands.data[dequant_scale_operand], columns, scratch + map.scale)};
    PrefetchList coming;
    const bool prefetches = tokens_ * channels_ * 3 * narrow_.to_size > least_prefetched_bytes;
    run_product(
        {.panels = panels_,
         .source = {packed, operands.data[weight_operand], scratch + map.panels},
         .matrix = 0,
         .columns = columns,
         .rows = tokens.size(),
         .strip = strip,
         .sums = {scratch + map.sums, map.sums_pitch},
         .sums_hold_all_rows = panels_.blocks() > 1,
         .totals = scratch + map.totals,
         .lookahead = prefetches ? coming.spread_over(0) : nullptr},
        [&](Range rows, Index block) {
          if (prefetches && block + 1 == panels_.blocks()) {
            list_coming(operands, shifted(rows, tokens.begin), shifted(rows, tokens.end), columns, coming);
          }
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
    for (Index row = 0; quantized_ && row < tokens.size(); ++row) {
      if (finite[static_cast<std::size_t>(row)]) continue;
      auto* nans = reinterpret_cast<float*>(scratch + map.rows);
      std::fill_n(nans, channels_, std::numeric_limits<float>::quiet_NaN());
      for_each_output(operands, shifted({row, row + 1}, tokens.begin), columns,
                      [&](Index, const Block& block) { narrow_.scatter(nans, 0, block); });
    }
  }

  SwinLnQkvQuantConfig config_;
  Windows windows_;
  MapLayout x_;
  bool quantized_;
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

/// A weight that keeps within largest_pair_sum is packed for the faster kernel. A first cache line says so.
class EitherLnQkv final : public Routine, public Packing {
 public:
  EitherLnQkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x, const Kernels& kernels)
      : weight_(config.weight),
        any_(config, windows, x, kernels, kernels.i8),
        bounded_(config, windows, x, kernels, kernels.bounded_i8) {}

  [[nodiscard]] std::string_view name() const override { return any_.name(); }
  [[nodiscard]] ScratchNeeds needs() const override { return larger(any_.needs(), bounded_.needs()); }
  [[nodiscard]] const Packing* packing() const override { return this; }

  [[nodiscard]] std::string key() const override { return "flagged " + any_.packing()->key(); }
  [[nodiscard]] Index size() const override {
    return cache_line + std::max(any_.packing()->size(), bounded_.packing()->size());
  }
  void pack(std::byte* weight, std::byte* to, const Threads& threads) const override {
    const bool is_bounded = has_bounded_pairs({weight, weight_}, depth_axis(weight_));
    *to = static_cast<std::byte>(is_bounded);
    (is_bounded ? bounded_ : any_).packing()->pack(weight, to + cache_line, threads);
  }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    needs().check(workspace);
    if (operands.packed == nullptr) return any_.run(operands, workspace, threads);
    (*operands.packed != std::byte{} ? bounded_ : any_)
        .run({operands.data, operands.packed + cache_line}, workspace, threads);
  }

 private:
  TensorDesc weight_;
  FusedLnQkv any_;
  FusedLnQkv bounded_;
};

}  // namespace

std::unique_ptr<Routine> plan_ln_qkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x,
                                     const Kernels& kernels) {
  if (config.weight.dtype == DType::i8 && kernels.bounded_i8.multiply != nullptr)
    return std::make_unique<EitherLnQkv>(config, windows, x, kernels);
  return std::make_unique<FusedLnQkv>(config, windows, x, kernels, multiplier_for(kernels, config.weight.dtype));
}

}  // namespace tilewright::detail
