// A block normalises and quantises 48 tokens into shared memory. Each warp then multiplies them by strips of 32 columns
// of the weight, which it reads straight into the registers of the matrix instruction.
#include <algorithm>
#include <tuple>

#include "cuda/kernels/tokens.h"
#include "cuda/routine.h"
#include "tilewright/swin_ln_qkv_quant.h"

namespace tilewright::detail::gpu {
namespace {

constexpr int most_warps = 12;
constexpr int row_tiles = 3;
constexpr int block_tokens = 16 * row_tiles;
constexpr int column_tiles = 4;
constexpr int strip_columns = 8 * column_tiles;
/// The chunks of a token that a lane loads before it uses the first.
constexpr int chunks_in_flight = 3;
/// A lane takes 16 neighbouring depths of both sides, for two instructions. The order of an integer sum is free.
constexpr int step_depth = 64;
/// Deeper tokens do not fit, and are quantised again for each round of strips.
constexpr int most_depth = 1536;

struct Token {
  Index source;                  ///< its offset in x
  std::array<Index, 3> targets;  ///< and in q, k and v
  float poison;                  ///< what its results gain: nothing, or NaN
  bool padding;
};

struct LnQkv {
  Locator locator;
  MapLayout map;
  Line x;
  Line gamma;
  Line beta;
  Line quant_scale;
  Line quant_offset;
  Line dequant_scale;
  std::array<Heads, 3> qkv;
  Index token_count;
  Divisor window_tokens;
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
  int lane_bits = 0;  ///< the base 2 logarithm of the lanes that share a token
  int warps = 0;
  int share_columns = 0;  ///< that one block computes
  Index shares = 0;
};

/// If `chunked`, then x, q, k and v are whole chunks of `dtype`, and the weight's columns are whole vectors.
template <bool chunked, DType dtype = DType::f32>
struct LnQkvKernel : LnQkv {
  static constexpr int threads = most_warps * warp_size;
  using Chunk = Floats<chunk_size>;
  using Weights = std::array<Words<4>, column_tiles>;
  using Sums = std::array<std::array<std::array<int, 4>, column_tiles>, row_tiles>;

  static TILEWRIGHT_DEVICE Token* tokens() { return reinterpret_cast<Token*>(shared_memory()); }
  /// A level is the normalised value times a gain, plus an offset.
  static TILEWRIGHT_DEVICE std::byte* gains() { return shared_memory() + block_tokens * sizeof(Token); }
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* offsets() const { return gains() + depth * sizeof(float); }
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* levels() const { return offsets() + depth * sizeof(float); }

  TILEWRIGHT_DEVICE void stage_tokens(Index first, int thread) const {
    for (int index = thread; index < block_tokens; index += warps * warp_size) {
      const Quotient place = window_tokens.divide(lesser(first + index, token_count - 1));
      const TokenRun run = locator.locate(locator.corner(place.whole), place.rest);
      Token token{map.offset(run), {}, -0.0F, run.padding};
      TILEWRIGHT_UNROLL
      for (int part = 0; part < 3; ++part)
        token.targets[part] = place.whole * qkv[part].window + place.rest * qkv[part].token;
      tokens()[index] = token;
    }
  }

  TILEWRIGHT_DEVICE void stage_factors(int first, int thread) const {
    for (int index = thread; index < depth; index += warps * warp_size) {
      const Index c = lesser(first + index, channels - 1);
      const float scale = quant_scale.at(c);
      store(gains() + index * sizeof(float), gamma.at(c) * scale);
      store(offsets() + index * sizeof(float), fmaf(beta.at(c), scale, quant_offset.at(c)));
    }
  }

  [[nodiscard]] TILEWRIGHT_DEVICE float token_sum(float term) const {
    for (int bit = 0; bit < lane_bits; ++bit) term += shuffle_xor(term, 1 << bit);
    return term;
  }

  /// Calls visit(first channel, values) for the lane's chunks of a token.
  template <class Visit>
  TILEWRIGHT_DEVICE void for_each_chunk(const Token& token, int begin, int end, int lane, const Visit& visit) const {
    constexpr int count = chunked ? chunks_in_flight : 1;
    const int step = chunk_size << lane_bits;
    for (int first = begin + lane * chunk_size; first < end; first += count * step) {
      std::array<Chunk, count> chunks;
      TILEWRIGHT_UNROLL
      for (int i = 0; i < count; ++i) {
        const int c = first + i * step < end ? first + i * step : first;
        chunks[i] = chunked ? load_floats<chunk_size>(x.data + (token.source + c) * float_size(dtype), dtype)
                            : x.moved(token.source).template read<chunk_size>(c);
      }
      TILEWRIGHT_UNROLL
      for (int i = 0; i < count; ++i) {
        if (first + i * step < end) visit(first + i * step, chunks[i]);
      }
    }
  }

  /// Fills the block's levels with the channels from `first` on.
  TILEWRIGHT_DEVICE void quantize(int first, int thread) const {
    const int lane = thread & ((1 << lane_bits) - 1);
    // The tokens of a warp leave this loop together, as the shuffles need.
    for (int index = thread >> lane_bits; index < block_tokens; index += warps * warp_size >> lane_bits) {
      Token& token = tokens()[index];
      float sum = 0;
      for_each_chunk(token, 0, channels, lane, [&](int /*c*/, const Chunk& values) {
        const auto& v = values.at;
        sum += ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
      });
      const float mean = token_sum(sum) / static_cast<float>(channels);
      sum = 0;
      for_each_chunk(token, 0, channels, lane, [&](int c, const Chunk& values) {
        float squares = 0;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < chunk_size; ++i) {
          if (chunked || c + i < channels) squares = fmaf(values.at[i] - mean, values.at[i] - mean, squares);
        }
        sum += squares;
      });
      const float variance = token_sum(sum) / static_cast<float>(channels);
      const float gain = 1 / sqrtf(variance + eps);
      const bool padding = token.padding;
      float probe = padding ? 0 : variance * 0;  // 0, or NaN once anything is not finite
      for_each_chunk(token, first, static_cast<int>(lesser(first + depth, channels)), lane, [&](int c, Chunk values) {
        const auto times = load<Chunk>(gains() + (c - first) * sizeof(float));
        const auto plus = load<Chunk>(offsets() + (c - first) * sizeof(float));
        auto& v = values.at;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < chunk_size; ++i) v[i] = fmaf((v[i] - mean) * gain, times.at[i], plus.at[i]);
        if (padding) values = quant_offset.template read<chunk_size>(c);
        TILEWRIGHT_UNROLL
        for (int i = 0; i < chunk_size; ++i) probe = fmaf(v[i], 0, probe);
        store(levels() + index * pitch + (c - first),
              Words<2>{to_int8_quad(v[0], v[1], v[2], v[3]), to_int8_quad(v[4], v[5], v[6], v[7])});
      });
      if (token_sum(probe) != 0 && lane == 0) token.poison = NAN;
    }
  }

  /// Sixteen weights of a column. Those past its end are 0.
  [[nodiscard]] TILEWRIGHT_DEVICE Words<4> weights(const std::byte* column, int first) const {
    Words<4> words{};
    if (first >= channels) return words;
    if (chunked) return load<Words<4>>(column + first);
    const std::byte* start = column + first * weight_depth;
    if (weight_depth == 1 && first + 16 <= channels && is_aligned(start, vector_bytes)) return load<Words<4>>(start);
    TILEWRIGHT_UNROLL
    for (int word = 0; word < 4; ++word) {
      for (int i = 0; i < 4 && first + 4 * word + i < channels; ++i)
        words.at[word] |= static_cast<std::uint32_t>(start[(4 * word + i) * weight_depth]) << 8 * i;
    }
    return words;
  }

  /// The strip's columns are dealt to its tiles in pairs, so that a lane ends with eight neighbouring sums.
  TILEWRIGHT_DEVICE void multiply(Sums& sums, int strip, int first, int lane) const {
    const int group = lane / 4;
    const int chunk = strip + group / 2 * chunk_size;
    const int column = (chunk < 3 * channels ? chunk : 0) + group % 2;
    const auto fetch = [&](int c) {
      Weights fetched;
      TILEWRIGHT_UNROLL
      for (int tile = 0; tile < column_tiles; ++tile) {
        // Whole vectors of channels make whole chunks of columns.
        const Index own = chunked ? column + 2 * tile : lesser(column + 2 * tile, 3 * channels - 1);
        fetched[tile] = weights(weight + own * weight_column, first + c);
      }
      return fetched;
    };
    Weights next = chunked ? fetch(lane % 4 * 16) : Weights();
    for (int c = lane % 4 * 16; c < depth; c += step_depth) {
      const Weights right = chunked ? next : fetch(c);
      if (chunked) next = fetch(c + step_depth);
      TILEWRIGHT_UNROLL
      for (int row = 0; row < row_tiles; ++row) {
        const auto upper = load<Words<4>>(levels() + (16 * row + group) * pitch + c);
        const auto lower = load<Words<4>>(levels() + (16 * row + group + 8) * pitch + c);
        TILEWRIGHT_UNROLL
        for (int turn = 0; turn < 2 * column_tiles; ++turn) {
          const int tile = turn % column_tiles;
          const int word = turn / column_tiles * 2;
          multiply_int8(sums[row][tile], {upper.at[word], lower.at[word], upper.at[word + 1], lower.at[word + 1]},
                        {right[tile].at[word], right[tile].at[word + 1]});
        }
      }
    }
  }

  /// Where a column's results go: to which of q, k and v, and how far from a token's first.
  [[nodiscard]] TILEWRIGHT_DEVICE Quotient place_of(int column) const {
    const int part = column >= 2 * channels ? 2 : column >= channels ? 1 : 0;
    const auto channel = static_cast<unsigned>(column - part * channels);
    const auto size = static_cast<unsigned>(head_size);
    return {part, channel / size * qkv[part].head + channel % size * qkv[part].line.stride};
  }

  /// Each lane brings the bias and the scale of one of the strip's columns.
  TILEWRIGHT_DEVICE void write(const Sums& sums, int strip, int own_bias, float own_scale, int present,
                               int lane) const {
    const int first = lane % 4 * chunk_size;
    std::array<int, chunk_size> biases;
    Chunk scales;
    TILEWRIGHT_UNROLL
    for (int i = 0; i < chunk_size; ++i) {
      biases[i] = static_cast<int>(shuffle(static_cast<std::uint32_t>(own_bias), first + i));
      scales.at[i] = from_bits(shuffle(to_bits(own_scale), first + i));
    }
    const auto result = [&](int half, int i) {
      const int sum = add_integers(sums[half / 2][i / 2][half % 2 * 2 + i % 2], biases[i]);
      return fmaf(static_cast<float>(sum), scales.at[i], tokens()[8 * half + lane / 4].poison);
    };
    constexpr int count = chunked ? chunk_size : 1;
    TILEWRIGHT_UNROLL
    for (int skipped = 0; skipped < chunk_size; skipped += count) {
      if (strip + first + skipped >= 3 * channels) return;
      const Quotient place = place_of(strip + first + skipped);
      const Line& line = qkv[place.whole].line;
      TILEWRIGHT_UNROLL
      for (int half = 0; half < 2 * row_tiles; ++half) {
        if (8 * half + lane / 4 >= present) continue;
        const Index offset = tokens()[8 * half + lane / 4].targets[place.whole] + place.rest;
        Floats<count> values;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < count; ++i) values.at[i] = result(half, skipped + i);
        if constexpr (chunked) {
          store_floats(line.data + offset * float_size(dtype), dtype, values);
        } else {
          store_float(line.data, line.dtype, offset, values.at[0]);
        }
      }
    }
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient place = divide(block, shares);
    const auto present = static_cast<int>(lesser(block_tokens, token_count - place.whole * block_tokens));
    const int lane = thread % warp_size;
    const int begin = static_cast<int>(place.rest) * share_columns;
    const auto end = static_cast<int>(lesser(begin + share_columns, 3 * channels));
    const auto stage = [&](int first) {
      stage_factors(first, thread);
      barrier();
      quantize(first, thread);
      barrier();
    };
    stage_tokens(place.whole * block_tokens, thread);
    if (chunked) stage(0);
    for (int round = begin; round < end; round += warps * strip_columns) {
      const int strip = round + thread / warp_size * strip_columns;
      const Index column = lesser(strip + lane, end - 1);
      const int own_bias = bias != nullptr ? load<int>(bias + 4 * bias_stride * column) : 0;
      const float own_scale = load_scale(dequant_scale.data, dequant_scale.dtype, dequant_scale.stride * column);
      Sums sums{};
      for (int first = 0; first < (chunked ? 1 : channels); first += depth) {
        if (!chunked && (round == begin || depth < channels)) stage(first);
        if (strip < end) multiply(sums, strip, first, lane);
      }
      if (strip < end) write(sums, strip, own_bias, own_scale, present, lane);
    }
  }
};

class GpuLnQkv final : public GpuRoutine {
 public:
  GpuLnQkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x)
      : call_{Locator(windows),
              x,
              line_of(x),
              line_of(config.gamma),
              line_of(config.beta),
              line_of(config.quant_scale),
              line_of(config.quant_offset),
              line_of(config.dequant_scale),
              {Heads(config.q), Heads(config.k), Heads(config.v)},
              config.q.shape[0] * windows.tokens(),
              Divisor(windows.tokens()),
              static_cast<int>(x.channels),
              static_cast<int>(config.q.shape[3]),
              static_cast<float>(config.eps)} {
    const int column_axis = config.weight.shape[0] == 3 * x.channels ? 0 : 1;
    call_.weight_column = step_of(config.weight, column_axis);
    call_.weight_depth = step_of(config.weight, 1 - column_axis);
    if (config.bias) call_.bias_stride = step_of(*config.bias, 0);
    call_.depth = static_cast<int>(even_piece(x.channels, most_depth, step_depth));
    // Two neighbouring rows then cover all the banks.
    call_.pitch = call_.depth | step_depth;

    // Where there are few tokens, blocks divide the columns too, and are large. Otherwise they are small, so that some
    // load while others multiply.
    const Index blocks = std::max<Index>(token_blocks(), 1);
    const Index strips = ceil_div(3 * x.channels, strip_columns);
    const Index share = ceil_div(strips, std::max<Index>(multiprocessors() / blocks, 1));
    call_.share_columns = static_cast<int>(share) * strip_columns;
    call_.shares = ceil_div(strips, share);
    const Index most = std::clamp<Index>(16 / ceil_div(blocks, multiprocessors()), 4, most_warps);
    call_.warps = static_cast<int>(std::min(share, most));
    // All of a block's tokens are normalised at once, if it has the lanes.
    call_.lane_bits = call_.warps * warp_size >= 8 * block_tokens ? 3 : 2;
  }

  [[nodiscard]] std::string_view name() const override { return "fused"; }

 private:
  [[nodiscard]] Index token_blocks() const { return ceil_div(call_.token_count, block_tokens); }

  static bool is_chunked(const LnQkv& c) {
    return gpu::is_chunked(c.x, c.x.dtype, c.map.strides) && c.depth >= c.channels && c.weight_depth == 1 &&
           (c.channels | c.weight_column) % vector_bytes == 0 && is_aligned(c.weight, vector_bytes) &&
           std::ranges::all_of(c.qkv, [&](const Heads& part) { return part.is_chunked(c.x.dtype); });
  }

  void queue(const Operands& operands, std::byte* /*workspace*/, Stream stream) const override {
    LnQkv c = call_;
    const auto& data = operands.data;
    std::tie(c.x.data, c.gamma.data, c.beta.data, c.weight, c.bias) =
        std::tie(data[0], data[1], data[2], data[3], data[4]);
    std::tie(c.quant_scale.data, c.quant_offset.data, c.dequant_scale.data) = std::tie(data[5], data[6], data[7]);
    for (std::size_t part = 0; part < 3; ++part) c.qkv[part].line.data = data[8 + part];
    const int shared_bytes = block_tokens * (static_cast<int>(sizeof(Token)) + c.pitch) + 8 * c.depth;
    const auto start = [&](const auto& kernel) {
      launch(kernel, token_blocks() * c.shares, stream, shared_bytes, c.warps * warp_size);
    };
    if (!is_chunked(c)) return start(LnQkvKernel<false>{c});
    if (c.x.dtype == DType::f16) return start(LnQkvKernel<true, DType::f16>{c});
    if (c.x.dtype == DType::bf16) return start(LnQkvKernel<true, DType::bf16>{c});
    start(LnQkvKernel<true, DType::f32>{c});
  }

  LnQkv call_;
};

}  // namespace

std::unique_ptr<Routine> plan_ln_qkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x) {
  return std::make_unique<GpuLnQkv>(config, windows, x);
}

}  // namespace tilewright::detail::gpu
