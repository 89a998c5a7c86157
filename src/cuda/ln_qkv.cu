// A block normalises and quantises 64 tokens into shared memory. Each warp then multiplies them by strips of 16 columns
// of the weight, which it reads straight into the registers of the matrix instruction.
#include <tuple>

#include "cuda/kernels/tokens.h"
#include "cuda/routine.h"
#include "tilewright/swin_ln_qkv_quant.h"

namespace tilewright::detail::gpu {
namespace {

constexpr int warps = 6;  // the columns are a multiple of three
constexpr int block_tokens = 64;
constexpr int row_tiles = block_tokens / 16;
constexpr int strip_columns = 16;
constexpr int round_columns = warps * strip_columns;
constexpr int token_lanes = 8;
/// A lane takes 16 neighbouring depths of both sides, for two instructions. The order of an integer sum is free.
constexpr int step_depth = 64;
/// Deeper tokens do not fit, and are quantised again for each round of strips.
constexpr int most_depth = 1024;

struct Token {
  Index source;  ///< its offset in x
  Index window;
  Index position;  ///< in the window
  bool padding;
  bool finite;
};

struct LnQkvKernel {
  static constexpr int threads = warps * warp_size;
  using Words = Pack<std::uint32_t, 4>;
  using Sums = std::array<std::array<std::array<int, 4>, 2>, row_tiles>;

  static TILEWRIGHT_DEVICE Token* tokens() { return reinterpret_cast<Token*>(shared_memory()); }
  static TILEWRIGHT_DEVICE std::byte* levels() { return shared_memory() + block_tokens * sizeof(Token); }

  static TILEWRIGHT_DEVICE float token_sum(float term) {
    TILEWRIGHT_UNROLL
    for (int mask = 1; mask < token_lanes; mask *= 2) term += shuffle_xor(term, mask);
    return term;
  }

  /// Fills the block's levels with the channels from `first` on. Eight lanes share a token.
  TILEWRIGHT_DEVICE void quantize(int first, int thread) const {
    const int lane = thread % token_lanes;
    // The four tokens of a warp leave this loop together, as the shuffles need.
    for (int index = thread / token_lanes; index < block_tokens; index += threads / token_lanes) {
      Token& token = tokens()[index];
      Line values = x.moved(token.source);
      if (token.padding) values.length = 0;
      float sum = 0;
      for (int c = 4 * lane; c < channels; c += 4 * token_lanes) {
        const Floats some = values.read(c);
        sum += (some.at[0] + some.at[1]) + (some.at[2] + some.at[3]);
      }
      const float mean = token_sum(sum) / static_cast<float>(channels);
      sum = 0;
      for (int c = 4 * lane; c < channels; c += 4 * token_lanes) {
        const Floats some = values.read(c);
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 4; ++i) sum += c + i < channels ? (some.at[i] - mean) * (some.at[i] - mean) : 0;
      }
      const float variance = token_sum(sum) / static_cast<float>(channels);
      const float gain = 1 / sqrtf(variance + eps);
      float probe = token.padding ? 0 : variance * gain * 0;  // 0, or NaN once anything is not finite
      for (int c = 4 * lane; c < depth; c += 4 * token_lanes) {
        const Floats some = values.read(first + c);
        const Floats gammas = gamma.read(first + c);
        const Floats betas = beta.read(first + c);
        const Floats scales = quant_scale.read(first + c);
        const Floats offsets = quant_offset.read(first + c);
        Pack<std::int8_t, 4> rounded;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 4; ++i) {
          const float normal = token.padding ? 0 : fmaf((some.at[i] - mean) * gain, gammas.at[i], betas.at[i]);
          rounded.at[i] = to_int8(fmaf(normal, scales.at[i], offsets.at[i]));
          probe += normal * 0 + scales.at[i] * 0 + offsets.at[i] * 0;
        }
        store(levels() + index * pitch + c, rounded);
      }
      probe = token_sum(probe);
      if (lane == 0 && probe != 0) token.finite = false;
    }
  }

  /// Sixteen weights of a column. Those past either end are 0.
  [[nodiscard]] TILEWRIGHT_DEVICE Words weights(int column, int first) const {
    Words words{};
    if (column >= 3 * channels || first >= channels) return words;
    const std::byte* start = weight + column * weight_column + first * weight_depth;
    if (weight_depth == 1 && first + 16 <= channels && is_aligned(start, 16)) return load<Words>(start);
    TILEWRIGHT_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (first + i < channels) words.at[i / 4] |= static_cast<std::uint32_t>(start[i * weight_depth]) << (i % 4 * 8);
    }
    return words;
  }

  /// The strip's columns are dealt to its two tiles in pairs, so that a lane ends with four neighbouring sums.
  TILEWRIGHT_DEVICE void multiply(Sums& sums, int strip, int first, int lane) const {
    const int group = lane / 4;
    const int column = strip + group / 2 * 4 + group % 2;
    for (int c = lane % 4 * 16; c < depth; c += step_depth) {
      const std::array right{weights(column, first + c), weights(column + 2, first + c)};
      TILEWRIGHT_UNROLL
      for (int tile = 0; tile < row_tiles; ++tile) {
        const auto upper = load<Words>(levels() + (16 * tile + group) * pitch + c);
        const auto lower = load<Words>(levels() + (16 * tile + group + 8) * pitch + c);
        TILEWRIGHT_UNROLL
        for (int turn = 0; turn < 4; ++turn) {
          const int side = turn % 2;
          const int word = turn / 2 * 2;
          multiply_int8(sums[tile][side], {upper.at[word], lower.at[word], upper.at[word + 1], lower.at[word + 1]},
                        {right[side].at[word], right[side].at[word + 1]});
        }
      }
    }
  }

  /// Writes `count` columns of one head, which are the lane's own from `skipped` on, for each of its tokens.
  template <int count, int skipped>
  TILEWRIGHT_DEVICE void write(const Sums& sums, int column, int lane, int present) const {
    if (column >= 3 * channels) return;
    const Heads& part = qkv[column / channels];
    Line line = part.line.moved(column % channels / head_size * part.head + column % head_size * part.line.stride);
    line.length = count;
    std::array<int, count> biases;
    std::array<float, count> scales;
    TILEWRIGHT_UNROLL
    for (int i = 0; i < count; ++i) {
      biases[i] = bias != nullptr ? load<int>(bias + 4 * bias_stride * (column + i)) : 0;
      scales[i] = load_scale(dequant_scale.data, dequant_scale.dtype, dequant_scale.stride * (column + i));
    }
    TILEWRIGHT_UNROLL
    for (int half = 0; half < 2 * row_tiles; ++half) {
      if (8 * half + lane / 4 >= present) continue;
      const Token& token = tokens()[8 * half + lane / 4];
      Floats values{};
      TILEWRIGHT_UNROLL
      for (int i = 0; i < count; ++i) {
        const int sum = add_integers(sums[half / 2][(skipped + i) / 2][half % 2 * 2 + (skipped + i) % 2], biases[i]);
        values.at[i] = token.finite ? static_cast<float>(sum) * scales[i] : NAN;
      }
      line.moved(token.window * part.window + token.position * part.token).write(0, values);
    }
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient place = divide(block, shares);
    const Index first_token = place.whole * block_tokens;
    const auto present = static_cast<int>(lesser(block_tokens, token_count - first_token));
    if (thread < block_tokens) {
      Token token{0, 0, 0, true, true};
      if (thread < present) {
        const TokenRun run = locate(windows, first_token + thread);
        const Quotient in_window = divide(first_token + thread, windows.tokens());
        token = {map.offset(run), in_window.whole, in_window.rest, run.padding, true};
      }
      tokens()[thread] = token;
    }
    const int lane = thread % warp_size;
    const int begin = static_cast<int>(place.rest) * share_columns;
    for (int round = begin; round < begin + share_columns && round < 3 * channels; round += round_columns) {
      const int strip = round + thread / warp_size * strip_columns;
      Sums sums{};
      for (int first = 0; first < channels; first += depth) {
        if (round == begin || depth < channels) {
          barrier();
          quantize(first, thread);
          barrier();
        }
        if (strip < 3 * channels) multiply(sums, strip, first, lane);
      }
      const int column = strip + lane % 4 * 4;
      if (head_size % 4 == 0) {
        write<4, 0>(sums, column, lane, present);
      } else {
        write<1, 0>(sums, column, lane, present);
        write<1, 1>(sums, column + 1, lane, present);
        write<1, 2>(sums, column + 2, lane, present);
        write<1, 3>(sums, column + 3, lane, present);
      }
    }
  }

  Windows windows;
  MapLayout map;
  Line x;
  Line gamma;
  Line beta;
  Line quant_scale;
  Line quant_offset;
  Line dequant_scale;
  std::array<Heads, 3> qkv;
  Index token_count;
  int channels;
  int head_size;
  float eps;
  const std::byte* weight = nullptr;
  Index weight_column = 0;  ///< strides
  Index weight_depth = 0;
  const std::byte* bias = nullptr;
  Index bias_stride = 0;
  int depth = 0;  ///< of the levels in shared memory
  int pitch = 0;
  int share_columns = 0;  ///< that one block computes
  Index shares = 0;
};

class GpuLnQkv final : public GpuRoutine {
 public:
  GpuLnQkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x)
      : kernel_{windows,
                x,
                line_of(x),
                line_of(config.gamma),
                line_of(config.beta),
                line_of(config.quant_scale),
                line_of(config.quant_offset),
                line_of(config.dequant_scale),
                {Heads(config.q), Heads(config.k), Heads(config.v)},
                config.q.shape[0] * windows.tokens(),
                static_cast<int>(x.channels),
                static_cast<int>(config.q.shape[3]),
                static_cast<float>(config.eps)} {
    const int column_axis = config.weight.shape[0] == 3 * x.channels ? 0 : 1;
    kernel_.weight_column = step_of(config.weight, column_axis);
    kernel_.weight_depth = step_of(config.weight, 1 - column_axis);
    if (config.bias) kernel_.bias_stride = step_of(*config.bias, 0);
    kernel_.depth = static_cast<int>(even_piece(x.channels, most_depth, step_depth));
    // Two neighbouring rows then cover all the banks.
    kernel_.pitch = kernel_.depth | step_depth;
    // Where there are few tokens, blocks divide the columns too, so that the GPU is full.
    constexpr Index enough_blocks = 256;
    const Index wanted = ceil_div(enough_blocks, std::max<Index>(token_blocks(), 1));
    kernel_.share_columns = static_cast<int>(round_up(ceil_div(3 * x.channels, wanted), round_columns));
    kernel_.shares = ceil_div(3 * x.channels, kernel_.share_columns);
  }

  [[nodiscard]] std::string_view name() const override { return "fused"; }

 private:
  [[nodiscard]] Index token_blocks() const { return ceil_div(kernel_.token_count, block_tokens); }

  void queue(const Operands& operands, std::byte* /*workspace*/, Stream stream) const override {
    LnQkvKernel k = kernel_;
    const auto& data = operands.data;
    std::tie(k.x.data, k.gamma.data, k.beta.data, k.weight, k.bias) =
        std::tie(data[0], data[1], data[2], data[3], data[4]);
    std::tie(k.quant_scale.data, k.quant_offset.data, k.dequant_scale.data) = std::tie(data[5], data[6], data[7]);
    for (std::size_t part = 0; part < 3; ++part) k.qkv[part].line.data = data[8 + part];
    launch(k, token_blocks() * k.shares, stream, block_tokens * (static_cast<int>(sizeof(Token)) + k.pitch));
  }

  LnQkvKernel kernel_;
};

}  // namespace

std::unique_ptr<Routine> plan_ln_qkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x) {
  return std::make_unique<GpuLnQkv>(config, windows, x);
}

}  // namespace tilewright::detail::gpu
