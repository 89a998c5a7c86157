// A block normalises and quantises 48 tokens into shared memory. Each warp then multiplies them by strips of 32 columns
// of the weight, which it reads straight into the registers of the matrix instruction.
#include <algorithm>
#include <tuple>

#include "cuda/kernels/tokens.h"
#include "cuda/routine.h"
#include "tilewright/swin_ln_qkv_quant.h"

namespace tilewright::detail::gpu {
namespace {

/// Of a block, and of a multiprocessor, whose registers hold no more.
constexpr int most_warps = 12;
constexpr int row_tiles = 3;
constexpr int block_tokens = 16 * row_tiles;
constexpr int column_tiles = 4;
constexpr int strip_columns = 8 * column_tiles;
/// The vectors of a token that a lane keeps in its registers, so that it waits for memory only once.
constexpr int held_vectors = 12;
/// A lane takes 16 neighbouring depths of both sides, for two instructions. The order of an integer sum is free.
constexpr int step_depth = 64;
/// The steps of the weight that a warp has asked for, since one takes less time to multiply than to arrive.
constexpr int steps_in_flight = 3;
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
  Divisor head_size;
  float eps;
  const std::byte* weight = nullptr;
  Index weight_column = 0;  ///< strides
  Index weight_depth = 0;
  const std::byte* bias = nullptr;
  Index bias_stride = 0;
  int depth = 0;      ///< of the levels in shared memory
  int pitch = 0;      ///< between their pairs of tokens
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
  static constexpr int chunk_words = chunk_size * float_size(dtype) / 4;
  using Held = std::array<Words<chunk_words>, chunked ? held_vectors * 4 / chunk_words : 0>;
  using Weights = std::array<Words<4>, column_tiles>;
  using Steps = std::array<Weights, steps_in_flight>;
  using Sums = std::array<std::array<std::array<int, 4>, column_tiles>, row_tiles>;

  static TILEWRIGHT_DEVICE Token* tokens() { return reinterpret_cast<Token*>(shared_memory()); }
  /// A level is the normalised value times a gain, plus an offset.
  static TILEWRIGHT_DEVICE std::byte* gains() { return shared_memory() + block_tokens * sizeof(Token); }
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* offsets() const { return gains() + depth * sizeof(float); }
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* levels() const { return offsets() + depth * sizeof(float); }

  /// The first halves of all the chunks come before the second, so that neighbouring lanes read neighbouring vectors.
  [[nodiscard]] TILEWRIGHT_DEVICE int factor_place(int c) const {
    return 2 * (c & -8) + 4 * (c & 3) + (c & 4) / 2 * depth;
  }

  [[nodiscard]] TILEWRIGHT_DEVICE Chunk factors(const std::byte* all, int c) const {
    const auto low = load<Floats<4>>(all + 2 * c);
    const auto high = load<Floats<4>>(all + 2 * (c + depth));
    return {low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]};
  }

  /// Where the word of a token's levels from depth `c` on lies. Tokens that are eight apart take turns, in the order of
  /// the matrix instruction's registers, so that one load fills those.
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* level_word(int token, int c) const {
    return levels() + ((token >> 4) * 8 + (token & 7)) * pitch + (token & 8) / 2 +
           (2 * (c & -step_depth) + 8 * (c & 8) + (c & 48) + 2 * (c & 4));
  }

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
    // The last warps start on these, while the first find the tokens.
    for (int index = warps * warp_size - 1 - thread; index < depth; index += warps * warp_size) {
      const Index c = lesser(first + index, channels - 1);
      const std::array bits{quant_scale.bits_at(c), gamma.bits_at(c), beta.bits_at(c), quant_offset.bits_at(c)};
      const float scale = quant_scale.value_of(bits[0]);
      store(gains() + factor_place(index), gamma.value_of(bits[1]) * scale);
      store(offsets() + factor_place(index), fmaf(beta.value_of(bits[2]), scale, quant_offset.value_of(bits[3])));
    }
  }

  [[nodiscard]] TILEWRIGHT_DEVICE float token_sum(float term) const {
    TILEWRIGHT_UNROLL
    for (int bit = 0; bit < 5; ++bit) {
      if (bit == lane_bits) break;
      term += shuffle_xor(term, 1 << bit);
    }
    return term;
  }

  /// The lane's chunks of a token, as they are stored.
  [[nodiscard]] TILEWRIGHT_DEVICE Held hold(const Token& token, int lane) const {
    Held held{};
    if constexpr (chunked) {
      const std::byte* start = x.data + token.source * float_size(dtype);
      TILEWRIGHT_UNROLL
      for (int i = 0; i < static_cast<int>(held.size()); ++i) {
        const int c = (lane + (i << lane_bits)) * chunk_size;
        if (c < channels) held[i] = load<Words<chunk_words>>(start + c * float_size(dtype));
      }
    }
    return held;
  }

  /// Calls visit(first channel, values) for the lane's chunks of a token. If `chunked`, they are all of them.
  template <class Visit>
  TILEWRIGHT_DEVICE void for_each_chunk(const Token& token, const Held& held, int begin, int end, int lane,
                                        const Visit& visit) const {
    if constexpr (chunked) {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < static_cast<int>(held.size()); ++i) {
        const int c = (lane + (i << lane_bits)) * chunk_size;
        if (c >= channels) break;
        Chunk values;
        TILEWRIGHT_UNROLL
        for (int j = 0; j < chunk_size; ++j)
          values.at[j] =
              dtype == DType::f32 ? from_bits(held[i].at[j % chunk_words]) : widen(dtype, held[i].at[j / 2], j % 2);
        visit(c, values);
      }
    } else {
      for (int c = begin + lane * chunk_size; c < end; c += chunk_size << lane_bits)
        visit(c, x.moved(token.source).template read<chunk_size>(c));
    }
  }

  /// Fills the block's levels with the channels from `first` on.
  TILEWRIGHT_DEVICE void quantize(int first, int thread) const {
    const int lane = thread & ((1 << lane_bits) - 1);
    // The tokens of a warp leave this loop together, as the shuffles need.
    for (int index = thread >> lane_bits; index < block_tokens; index += warps * warp_size >> lane_bits) {
      Token& token = tokens()[index];
      const Held held = hold(token, lane);
      float sum = 0;
      for_each_chunk(token, held, 0, channels, lane, [&](int /*c*/, const Chunk& values) {
        const auto& v = values.at;
        sum += ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
      });
      const float mean = token_sum(sum) / static_cast<float>(channels);
      sum = 0;
      for_each_chunk(token, held, 0, channels, lane, [&](int c, const Chunk& values) {
        float squares = 0;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < chunk_size; ++i) {
          if (chunked || c + i < channels) squares = fmaf(values.at[i] - mean, values.at[i] - mean, squares);
        }
        sum += squares;
      });
      const float variance = token_sum(sum) / static_cast<float>(channels);
      const float gain = 1 / sqrtf(variance + eps);
      const auto end = static_cast<int>(lesser(first + depth, channels));
      float probe = 0;  // or NaN, once anything is not finite
      const auto put = [&](int c, const Chunk& values) {
        const auto& v = values.at;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < chunk_size; ++i) probe = fmaf(v[i], 0, probe);
        store(level_word(index, c - first), to_int8_quad(v[0], v[1], v[2], v[3]));
        store(level_word(index, c - first + 4), to_int8_quad(v[4], v[5], v[6], v[7]));
      };
      if (token.padding) {
        for (int c = first + lane * chunk_size; c < end; c += chunk_size << lane_bits)
          put(c, quant_offset.template read<chunk_size>(c));
      } else {
        probe = variance * 0;
        for_each_chunk(token, held, first, end, lane, [&](int c, Chunk values) {
          const Chunk times = factors(gains(), c - first);
          const Chunk plus = factors(offsets(), c - first);
          TILEWRIGHT_UNROLL
          for (int i = 0; i < chunk_size; ++i)
            values.at[i] = fmaf((values.at[i] - mean) * gain, times.at[i], plus.at[i]);
          put(c, values);
        });
      }
      for (int c = channels + 4 * lane; chunked && c < depth; c += 4 << lane_bits) store(level_word(index, c), 0U);
      if (token_sum(probe) != 0 && lane == 0) token.poison = NAN;
    }
  }

  /// Sixteen weights of a column. Those past its end are 0.
  [[nodiscard]] TILEWRIGHT_DEVICE Words<4> weights(const std::byte* column, int first) const {
    Words<4> words{};
    if (first >= channels) return words;
    const std::byte* start = column + first * weight_depth;
    if (weight_depth == 1 && first + 16 <= channels && is_aligned(start, vector_bytes)) return load<Words<4>>(start);
    TILEWRIGHT_UNROLL
    for (int word = 0; word < 4; ++word) {
      for (int i = 0; i < 4 && first + 4 * word + i < channels; ++i)
        words.at[word] |= static_cast<std::uint32_t>(start[(4 * word + i) * weight_depth]) << 8 * i;
    }
    return words;
  }

  /// `left` is the lane's first word of the step.
  TILEWRIGHT_DEVICE void multiply_step(Sums& sums, const std::byte* left, const Weights& right) const {
    TILEWRIGHT_UNROLL
    for (int turn = 0; turn < 2 * row_tiles; ++turn) {
      const int row = turn % row_tiles;
      const int word = turn / row_tiles * 2;
      const auto words = load<Words<4>>(left + 8 * row * pitch + word * step_depth / 2);
      TILEWRIGHT_UNROLL
      for (int tile = 0; tile < column_tiles; ++tile) {
        multiply_int8(sums[row][tile], {words.at[0], words.at[1], words.at[2], words.at[3]},
                      {right[tile].at[word], right[tile].at[word + 1]});
      }
    }
  }

  /// The lane's column of a strip's first tile. The columns are dealt to the tiles in pairs, so that a lane ends with
  /// eight neighbouring sums.
  [[nodiscard]] TILEWRIGHT_DEVICE int column_of(int strip, int lane) const {
    const int chunk = strip + lane / 8 * chunk_size;
    return (chunk < 3 * channels ? chunk : 0) + lane / 4 % 2;
  }

  /// Whole vectors of channels make whole chunks of columns. Past the last channel the levels are 0, so the weights
  /// that are there already will do.
  TILEWRIGHT_DEVICE void fetch(Weights& right, int strip, int c, int lane) const {
    const std::byte* column = weight + column_of(strip, lane) * weight_column + lane % 4 * 16;
    TILEWRIGHT_UNROLL
    for (int tile = 0; tile < column_tiles; ++tile) {
      if (c + lane % 4 * 16 < channels) right[tile] = load<Words<4>>(column + 2 * tile * weight_column + c);
    }
  }

  TILEWRIGHT_DEVICE void fetch_first(Steps& steps, int strip, int lane) const {
    TILEWRIGHT_UNROLL
    for (int step = 0; step < steps_in_flight; ++step) fetch(steps[step], strip, step * step_depth, lane);
  }

  /// If `chunked`, `steps` has had fetch_first().
  TILEWRIGHT_DEVICE void multiply(Sums& sums, Steps& steps, int strip, int first, int lane) const {
    const std::byte* left = level_word(lane / 4, lane % 4 * 16);
    if constexpr (chunked) {
      for (int round = 0; round < depth; round += steps_in_flight * step_depth) {
        TILEWRIGHT_UNROLL
        for (int step = 0; step < steps_in_flight; ++step) {
          const int c = round + step * step_depth;
          if (c >= depth) break;
          multiply_step(sums, left + 2 * c, steps[step]);
          fetch(steps[step], strip, c + steps_in_flight * step_depth, lane);
        }
      }
    } else {
      for (int c = 0; c < depth; c += step_depth) {
        Weights right;
        TILEWRIGHT_UNROLL
        for (int tile = 0; tile < column_tiles; ++tile) {
          const Index column = lesser(column_of(strip, lane) + 2 * tile, 3 * channels - 1);
          right[tile] = weights(weight + column * weight_column, first + c + lane % 4 * 16);
        }
        multiply_step(sums, left + 2 * c, right);
      }
    }
  }

  /// Where a column's results go: to which of q, k and v, and how far from a token's first.
  [[nodiscard]] TILEWRIGHT_DEVICE Quotient place_of(int column) const {
    const int part = column >= 2 * channels ? 2 : column >= channels ? 1 : 0;
    const Quotient head = head_size.divide(column - part * channels);
    return {part, head.whole * qkv[part].head + head.rest * qkv[part].line.stride};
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
    // A strip's first weights arrive while the block normalises, or while the warp writes the strip before.
    Steps steps{};
    if (chunked) fetch_first(steps, begin + thread / warp_size * strip_columns, lane);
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
        if (strip < end) multiply(sums, steps, strip, first, lane);
      }
      if (const int next = strip + warps * strip_columns; chunked && next < end) fetch_first(steps, next, lane);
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
              Divisor(config.q.shape[3]),
              static_cast<float>(config.eps)} {
    const int column_axis = config.weight.shape[0] == 3 * x.channels ? 0 : 1;
    call_.weight_column = step_of(config.weight, column_axis);
    call_.weight_depth = step_of(config.weight, 1 - column_axis);
    if (config.bias) call_.bias_stride = step_of(*config.bias, 0);
    call_.depth = static_cast<int>(even_piece(x.channels, most_depth, step_depth));
    // Two neighbouring pairs then cover all the banks.
    call_.pitch = 2 * call_.depth + step_depth;

    // Where there are few tokens, blocks divide the columns too, and are large. Otherwise they are small, so that some
    // load while others multiply.
    const Index blocks = std::max<Index>(token_blocks(), 1);
    const Index strips = ceil_div(3 * x.channels, strip_columns);
    const Index share = ceil_div(strips, std::max<Index>(multiprocessors() / blocks, 1));
    call_.share_columns = static_cast<int>(share) * strip_columns;
    call_.shares = ceil_div(strips, share);
    const Index most = std::max<Index>(most_warps / ceil_div(blocks, multiprocessors()), 3);
    call_.warps = static_cast<int>(std::min(share, most));
    // A token takes the lanes that the block can spare, and more if their registers would not hold it.
    const Index lane_bytes = held_vectors * vector_bytes;
    call_.lane_bits = 1;
    while (call_.lane_bits < 5 && (2 * block_tokens << call_.lane_bits <= call_.warps * warp_size ||
                                   lane_bytes << call_.lane_bits < x.channels * size_of(x.dtype))) {
      ++call_.lane_bits;
    }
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
    const int shared_bytes = block_tokens * static_cast<int>(sizeof(Token)) + block_tokens / 2 * c.pitch + 8 * c.depth;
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
