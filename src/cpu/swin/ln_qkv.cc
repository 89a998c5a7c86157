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

/// Whether each vector of the three outputs' channels lies in one piece, and a token is equally far from each's first.
bool take_whole_vectors(const SwinLnQkvQuantConfig& config, Index lanes) {
  const TensorDesc& q = config.q;
  const auto is_like_q = [&](const TensorDesc* desc) {
    return desc->strides[0] == q.strides[0] && desc->strides[2] == q.strides[2] && desc->strides[3] == 1;
  };
  return q.shape[3] % lanes == 0 && std::ranges::all_of(std::array{&q, &config.k, &config.v}, is_like_q);
}

int depth_axis(const TensorDesc& weight) { return weight.shape[0] < weight.shape[1] ? 0 : 1; }

class FusedLnQkv final : public Routine {
 public:
  FusedLnQkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x, const Kernels& kernels,
             const Multiplier& multiplier)
      : config_(config),
        windows_(windows),
        x_(x),
        quantized_(config.weight.dtype == DType::i8),
        dequantizes_(quantized_ && config.q.dtype != DType::bf16 && take_whole_vectors(config, kernels.lanes)),
        reads_in_place_(x.dtype == DType::f32 && x.channel_stride == 1),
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
    const Buffers map = buffers(most_columns);
    const TaskShape shape = task_shape(scratch.workers, packed != nullptr);
    const Index down = ceil_div(tokens_, shape.rows);
    for_each_task(threads, scratch.workers, down * ceil_div(3 * channels_, shape.columns), [&](Index task, int worker) {
      const Quotient at = divide(task, down);
      compute({operands, packed, piece_of({0, tokens_}, shape.rows, at.rest), scratch.of(worker), map},
              piece_of({0, 3 * channels_}, shape.columns, at.whole), most_columns);
    });
  }

 private:
  struct Buffers {
    Index rows, vectors, left, panels, sums, sums_pitch, totals, bias, scale, places, size;
  };

  struct Task {
    const Operands& operands;
    const std::byte* packed;
    Range tokens;  ///< numbered in window order
    std::byte* scratch;
    const Buffers& map;
  };

  /// Splitting the columns repeats the LayerNorm, and splitting the rows repeats the reading of the weight.
  [[nodiscard]] TaskShape task_shape(int workers, bool is_packed) const {
    constexpr Index tile_rows = 6;
    const Index least = ceil_div(tokens_, most_rows);
    const Index down = std::min(round_up(least, workers), std::max(least, is_packed ? tokens_ / strip : 1));
    const Index rows = round_up(ceil_div(tokens_, down), down > tile_rows * workers ? tile_rows : 1);
    const Index columns = 3 * channels_;
    return share_out({rows, round_up(columns, panels_.width())}, {tokens_, columns}, {rows, panels_.width()}, 1,
                     workers);
  }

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
            .places = map.add(ceil_div(columns, panels_.lanes()) * Index{sizeof(std::byte*)}),
            .size = map.size()};
  }

  void prepare(const Task& task, LayerInput to) const {
    const auto vector = [&](const ColumnReader& reader, Operand operand, Index slot) {
      return reader.read_floats(task.operands.data[operand], {0, channels_},
                                task.scratch + task.map.vectors + slot * row_pitch_ * word_size);
    };
    std::array<const float*, most_rows> sources;
    const Preparation preparation{normalize_,
                                  panels_.multiplier().group,
                                  {.gamma = vector(gamma_, gamma_operand, 0),
                                   .beta = vector(beta_, beta_operand, 1),
                                   .quant_scale = vector(quant_scale_, quant_scale_operand, 2),
                                   .quant_offset = vector(quant_offset_, quant_offset_operand, 3),
                                   .eps = static_cast<float>(config_.eps),
                                   .columns = channels_}};
    const std::byte* x = task.operands.data[x_operand];
    const FloatRows rows{reinterpret_cast<float*>(task.scratch + task.map.rows), row_pitch_};
    const Index together = reads_in_place_ ? most_rows : band;
    for (Index done = 0; done < task.tokens.size(); done += together) {
      const Range part = piece_of(task.tokens, together, done / together);
      float* zeros = nullptr;
      windows_.for_each_run(part, [&](const TokenRun& run) {
        float* buffer = rows.at(reads_in_place_ ? 0 : run.token).data;
        const float* first = buffer;
        Index pitch = row_pitch_;
        if (run.padding) {
          if (zeros == nullptr) std::fill_n(zeros = buffer, channels_, 0);
          first = zeros;
          pitch = 0;
        } else if (reads_in_place_) {
          first = reinterpret_cast<const float*>(x) + x_.offset(run);
          pitch = x_.strides[3];
        } else {
          gather_tokens(x_, widen_, x, run, buffer, pitch);
        }
        for (Index at = 0; at < run.count; ++at) sources[static_cast<std::size_t>(run.token + at)] = first + at * pitch;
      });
      preparation(sources.data(), part.size(), to.from(done));
      if (zeros == nullptr) continue;
      windows_.for_each_run(part, [&](const TokenRun& run) {
        if (run.padding) preparation.pad(zeros, run.count, to.from(done + run.token));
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

  /// While these columns are multiplied: where the next task will write them, and with the first, what it will read.
  Lookahead* list_coming(const Task& task, Range columns, bool is_first, PrefetchList& list) const {
    if (tokens_ * channels_ * 3 * narrow_.to_size <= least_prefetched_bytes) return nullptr;
    const Range next = overlap(shifted(task.tokens, task.tokens.size()), {0, tokens_});
    list.clear();
    if (is_first) {
      windows_.for_each_run(
          next, [&](const TokenRun& run) { prefetch_tokens(x_, task.operands.data[x_operand], run, list); });
    }
    for_each_output(task.operands, next, columns, [&](Index, const Block& block) { list.add(block, narrow_.to_size); });
    return list.spread_over(ceil_div(task.tokens.size(), 6) * ceil_div(columns.size(), panels_.width()) *
                            panels_.blocks() * panels_.block_steps());
  }

  /// `row_starts` receives one for each token.
  Dequantizing dequantizing(const Task& task, Range columns, const Epilogue& epilogue, Index* row_starts) const {
    outputs_[0].tokens.for_each_run(task.tokens, [&](Index first, const Run& run) {
      for (Index at = 0; at < run.length; ++at)
        row_starts[first + at] = (run.offset + at * run.stride) * narrow_.to_size;
    });
    auto** places = reinterpret_cast<std::byte**>(task.scratch + task.map.places);
    std::byte** next = places;
    for_each_output(task.operands, task.tokens, columns, [&](Index, const Block& block) {
      for (Index column = block.columns.begin; column < block.columns.end; column += panels_.lanes())
        *next++ = block.data + block.column_axis.offset(column) * narrow_.to_size;
    });
    return {epilogue, config_.q.dtype, false, places, row_starts};
  }

  void multiply(const Task& task, Range columns, Lookahead* lookahead) const {
    const Buffers& map = task.map;
    std::byte* scratch = task.scratch;
    const Epilogue epilogue{
        bias_.read(task.operands.data[bias_operand], columns, scratch + map.bias),
        dequant_scale_.read_floats(task.operands.data[dequant_scale_operand], columns, scratch + map.scale)};
    std::array<Index, most_rows> row_starts;
    const Dequantizing direct =
        dequantizes_ ? dequantizing(task, columns, epilogue, row_starts.data()) : Dequantizing{};
    run_product(
        {.panels = panels_,
         .source = {task.packed, task.operands.data[weight_operand], scratch + map.panels},
         .matrix = 0,
         .columns = columns,
         .rows = task.tokens.size(),
         .strip = dequantizes_ ? most_rows : even_piece(task.tokens.size(), strip, 6),
         .sums = {scratch + map.sums, map.sums_pitch},
         .sums_hold_all_rows = panels_.blocks() > 1,
         .totals = scratch + map.totals,
         .lookahead = lookahead,
         .dequantizing = dequantizes_ ? &direct : nullptr},
        [&](Range rows, Index block) {
          return LeftRows{
              .data = scratch + map.left + (rows.begin * left_pitch_ + block * panels_.block_steps()) * word_size,
              .pitch = left_pitch_,
              .steps = panels_.steps(block)};
        },
        [&](Range rows, Sums sums) {
          for_each_output(
              task.operands, shifted(rows, task.tokens.begin), columns,
              [&](Index column, const Block& block) { scatter_(sums.at(0, column), epilogue.from(column), block); });
        });
  }

  void compute(const Task& task, Range columns, Index most_columns) const {
    std::array<bool, most_rows> finite{};
    prepare(task, {task.scratch + task.map.left, left_pitch_, quantized_ ? finite.data() : nullptr});
    PrefetchList coming;
    for (Index index = 0; index * most_columns < columns.size(); ++index) {
      const Range some = piece_of(columns, most_columns, index);
      multiply(task, some, list_coming(task, some, index == 0, coming));
    }

    // int8 cannot carry a NaN through the product.
    for (Index row = 0; quantized_ && row < task.tokens.size(); ++row) {
      if (finite[static_cast<std::size_t>(row)]) continue;
      auto* nans = reinterpret_cast<float*>(task.scratch + task.map.rows);
      std::fill_n(nans, channels_, std::numeric_limits<float>::quiet_NaN());
      for_each_output(task.operands, shifted({row, row + 1}, task.tokens.begin), columns,
                      [&](Index, const Block& block) { narrow_.scatter(nans, 0, block); });
    }
  }

  SwinLnQkvQuantConfig config_;
  Windows windows_;
  MapLayout x_;
  bool quantized_;
  bool dequantizes_;  // in the multiply kernel
  bool reads_in_place_;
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
