#include "cpu/swin/attention.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tilewright::detail {
namespace {

/// A product over more steps is summed in parts.
constexpr Index most_steps = 512;

LongSum sum_over(Index steps) { return LongSum(ceil_div(steps, most_steps)); }

template <class T>
T* buffer_at(std::byte* scratch, Index offset) {
  return reinterpret_cast<T*>(scratch + offset);
}

}  // namespace

Attention::Attention(const Kernels& kernels, const AttentionProblem& problem)
    : kernels_(kernels),
      problem_(problem),
      tokens_(problem.windows.tokens()),
      pitch_(spread_pitch(tokens_)),
      strip_(tokens_ <= 64 ? tokens_ : 48),
      copy_(kernels.copy(DType::f32, DType::f32)),
      widen_bias_(kernels, problem.bias ? problem.bias->dtype : DType::f32, DType::f32) {
  ScratchMap map;
  keys_ = map.add(checked_mul(problem.head_size, pitch_ * word_size));
  scores_ = map.add(strip_ * pitch_ * word_size);
  totals_ = map.add(sum_over(std::max(tokens_, problem.head_size)).totals_size(strip_ * widest_panel));
  bias_rows_ = map.add(strip_ * pitch_ * word_size);
  row_numbers_ = map.add(strip_ * word_size);
  masks_ = map.add(mask_regions * pitch_ * word_size);
  query_tokens_ = map.add(tokens_ * word_size);
  query_regions_ = map.add(tokens_ * word_size);
  size_ = map.size();
}

double Attention::work() const {
  return static_cast<double>(tokens_ * ceil_div(tokens_, kernels_.lanes)) *
         static_cast<double>(2 * problem_.head_size + 16);
}

Index Attention::heads_per_task(Index windows, Index most, int workers) const {
  return share_out({1, most}, {windows, problem_.heads}, {1, 1}, 1, workers).columns;
}

Attention::Window Attention::open(Index window, bool skips_padding, std::byte* scratch) const {
  const Windows& windows = problem_.windows;
  const Range tokens = windows.tokens_of({window, window + 1});
  auto* query_tokens = buffer_at<std::int32_t>(scratch, query_tokens_);
  auto* query_regions = buffer_at<std::int32_t>(scratch, query_regions_);
  Index queries = 0;
  unsigned regions = 0;
  windows.for_each_run(tokens, [&](const TokenRun& run) {
    regions |= 1U << run.region;
    if (run.padding && skips_padding) return;
    std::iota(query_tokens + queries, query_tokens + queries + run.count, static_cast<std::int32_t>(run.token));
    std::fill_n(query_regions + queries, run.count, run.region);
    queries += run.count;
  });

  const bool masked = !std::has_single_bit(regions);
  if (masked) {
    const FloatRows masks{buffer_at<float>(scratch, masks_), pitch_};
    for (int region = 0; region < mask_regions; ++region) {
      if ((regions >> region & 1) != 0) std::fill_n(masks.at(region).data, pitch_, problem_.mask);
    }
    windows.for_each_run(tokens,
                         [&](const TokenRun& run) { std::fill_n(masks.at(run.region, run.token).data, run.count, 0); });
  }
  // Whatever the workspace held past the last key could be slow to multiply.
  const float zero = 0;
  const Index spare = round_up(tokens_, kernels_.lanes) - tokens_;
  if (spare > 0) copy_({&zero, 0, 0, buffer_at<float>(scratch, keys_) + tokens_, pitch_, 1, problem_.head_size, spare});
  return {queries, masked, scratch};
}

void Attention::multiply(FloatRows left, Index rows, Index steps, FloatRows right, Index columns, FloatRows to,
                         std::byte* scratch, Lookahead* lookahead) const {
  const LongSum sum = sum_over(steps);
  const Index width = even_piece(columns, kernels_.f32.max_columns, kernels_.lanes);
  for (Index column = 0; column < columns; column += width) {
    const Sums sums{reinterpret_cast<std::byte*>(to.data + column), to.pitch};
    const Index some = std::min(width, columns - column);
    for (Index part = 0, first = 0; first < steps; ++part, first += most_steps) {
      kernels_.f32.multiply(
          {.left = {.data = left.data + first, .pitch = left.pitch, .steps = std::min(most_steps, steps - first)},
           .panel = right.at(first, column).data,
           .panel_pitch = right.pitch,
           .sums = sums.data,
           .sums_pitch = sums.pitch,
           .rows = rows,
           .columns = some,
           .accumulate = sum.accumulates(part),
           .distant_sums = false,
           .lookahead = lookahead});
      sum.carry(part, sums, rows, some, scratch + totals_);
    }
  }
}

// On entry, args.bias_rows are the queries' tokens.
void Attention::point_at_bias(const std::byte* bias, Index head, std::byte* scratch, SoftmaxArgs& args) const {
  const Dims& strides = problem_.bias->strides;
  const std::byte* matrix = bias + head * strides[0] * widen_bias_.from_size;
  if (problem_.bias->dtype == DType::f32 && strides[2] == 1) {
    args.bias = reinterpret_cast<const float*>(matrix);
    args.bias_pitch = strides[1];
    return;
  }
  auto* rows = buffer_at<float>(scratch, bias_rows_);
  for (Index row = 0, count = 0; row < args.rows; row += count) {
    const std::int32_t* tokens = args.bias_rows + row;
    for (count = 1; row + count < args.rows && tokens[count] == tokens[0] + count;) ++count;
    widen_bias_.kernel({matrix + tokens[0] * strides[1] * widen_bias_.from_size, strides[1], strides[2],
                        rows + row * pitch_, pitch_, 1, count, tokens_});
  }
  auto* numbers = buffer_at<std::int32_t>(scratch, row_numbers_);
  std::iota(numbers, numbers + args.rows, 0);
  args.bias = rows;
  args.bias_pitch = pitch_;
  args.bias_rows = numbers;
}

void Attention::attend(const Window& window, const std::byte* bias, Index head, FloatRows q, FloatRows k, FloatRows v,
                       FloatRows to, Lookahead* lookahead) const {
  const Index head_size = problem_.head_size;
  const FloatRows keys{buffer_at<float>(window.scratch, keys_), pitch_};
  const FloatRows scores{buffer_at<float>(window.scratch, scores_), pitch_};
  copy_({k.data, 1, k.pitch, keys.data, pitch_, 1, head_size, tokens_});
  for (Index row = 0; row < window.queries; row += strip_) {
    const Index rows = std::min(strip_, window.queries - row);
    multiply(q.at(row), rows, head_size, keys, round_up(tokens_, kernels_.lanes), scores, window.scratch, lookahead);
    SoftmaxArgs args{.scores = scores.data,
                     .pitch = pitch_,
                     .rows = rows,
                     .columns = tokens_,
                     .scale = problem_.scale,
                     .bias_rows = buffer_at<std::int32_t>(window.scratch, query_tokens_) + row,
                     .masks = window.masked ? buffer_at<float>(window.scratch, masks_) : nullptr,
                     .mask_rows = buffer_at<std::int32_t>(window.scratch, query_regions_) + row};
    if (bias != nullptr) point_at_bias(bias, head, window.scratch, args);
    kernels_.softmax(args);
    multiply(scores, rows, tokens_, v, head_size, to.at(row), window.scratch, lookahead);
  }
}

}  // namespace tilewright::detail
