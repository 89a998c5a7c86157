// Attention for any types, strides and sizes. A thread takes one query and 32 channels of its result. Keys and values
// pass through shared memory a tile at a time, and the softmax is rescaled as it goes.
#include "cuda/attention.h"
#include "cuda/routine.h"
#include "problem/attention.h"

namespace tilewright::detail::gpu {
namespace {

constexpr int block_queries = 64;
constexpr int tile_keys = 32;
constexpr int tile_channels = 32;
constexpr int tile_packs = tile_channels / 4;

using Channels = std::array<Floats<4>, tile_packs>;

struct Tiles {
  std::array<Channels, tile_keys> keys;
  std::array<Channels, tile_keys> values;
  std::array<std::array<float, tile_keys + 1>, block_queries> bias;  // the odd pitch spreads a column over the banks
  std::array<int, tile_keys> regions;
};

struct AttentionKernel : Attention {
  static constexpr int threads = block_queries;

  struct Place {
    Index window;
    Index head;
    int first_query;
  };

  static TILEWRIGHT_DEVICE Line line_at(const Heads& part, const Place& place, int token) {
    return part.line.moved(place.window * part.window + place.head * part.head + token * part.token);
  }

  static TILEWRIGHT_DEVICE void stage(const Heads& part, const Place& place, int first_key, int keys,
                                      Index first_channel, std::array<Channels, tile_keys>& to, int thread) {
    for (int index = thread; index < keys * tile_packs; index += threads) {
      const int key = index / tile_packs;
      const int pack = index % tile_packs;
      to[key][pack] = line_at(part, place, first_key + key).read<4>(first_channel + 4 * pack);
    }
  }

  TILEWRIGHT_DEVICE void stage_bias(const Place& place, int first_key, int keys, Tiles& tiles, int thread) const {
    const int key = thread % tile_keys;
    if (key >= keys) return;
    if (thread < tile_keys) tiles.regions[key] = locator.locate(locator.corner(place.window), first_key + key).region;
    const Index column = place.head * bias_strides[0] + (first_key + key) * bias_strides[2];
    for (int row = thread / tile_keys; row < block_queries && place.first_query + row < tokens;
         row += threads / tile_keys) {
      const Index offset = column + (place.first_query + row) * bias_strides[1];
      tiles.bias[row][key] = bias != nullptr ? load_float(bias, bias_type, offset) : 0;
    }
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    Tiles& tiles = *reinterpret_cast<Tiles*>(shared_memory());
    const Quotient slice = divide(block, slices);
    const Quotient query_tile = divide(slice.whole, query_tiles);
    const Quotient head = divide(query_tile.whole, heads);
    const Place place{head.whole, head.rest, static_cast<int>(query_tile.rest) * block_queries};
    // Threads past the last query repeat it, and write nothing.
    const int query = static_cast<int>(lesser(place.first_query + thread, tokens - 1));
    const TokenRun run = locator.locate(locator.corner(place.window), query);
    const Index head_size = q.line.length;

    Channels result{};
    float largest = -INFINITY;
    float total = 0;
    for (int first_key = 0; first_key < tokens; first_key += tile_keys) {
      const auto keys = static_cast<int>(lesser(tile_keys, tokens - first_key));
      std::array<float, tile_keys> scores{};
      for (Index first = 0; first < head_size; first += tile_channels) {
        barrier();
        stage(k, place, first_key, keys, first, tiles.keys, thread);
        if (first == 0) {
          stage(v, place, first_key, keys, slice.rest * tile_channels, tiles.values, thread);
          stage_bias(place, first_key, keys, tiles, thread);
        }
        Channels own;
        TILEWRIGHT_UNROLL
        for (int pack = 0; pack < tile_packs; ++pack) own[pack] = line_at(q, place, query).read<4>(first + 4 * pack);
        barrier();
        TILEWRIGHT_UNROLL
        for (int key = 0; key < tile_keys; ++key) {
          if (key < keys) scores[key] += dot(own, tiles.keys[key]);
        }
      }

      const float before = largest;
      TILEWRIGHT_UNROLL
      for (int key = 0; key < tile_keys; ++key) {
        if (key >= keys) continue;
        const float mask = tiles.regions[key] == run.region ? 0 : masked;
        scores[key] = fmaf(scores[key], scale, tiles.bias[query - place.first_query][key] + mask);
        largest = fmaxf(largest, scores[key]);
      }
      // While every score is minus infinity, every share is 0.
      const float pivot = largest == -INFINITY ? 0 : largest;
      const float shrink = expf(before - pivot);
      total *= shrink;
      multiply(result, shrink);
      TILEWRIGHT_UNROLL
      for (int key = 0; key < tile_keys; ++key) {
        if (key >= keys) continue;
        const float share = expf(scores[key] - pivot);
        total += share;
        accumulate(result, share, tiles.values[key]);
      }
    }

    if (run.padding || place.first_query + thread >= tokens) return;
    multiply(result, 1 / total);
    Line line = output.moved(map.offset(run) + place.head * head_size * output.stride);
    line.length = head_size;
    TILEWRIGHT_UNROLL
    for (int pack = 0; pack < tile_packs; ++pack) line.write(slice.rest * tile_channels + 4 * pack, result[pack]);
  }

  static TILEWRIGHT_DEVICE float dot(const Channels& a, const Channels& b) {
    Floats<4> sums{};
    TILEWRIGHT_UNROLL
    for (int c = 0; c < tile_channels; ++c)
      sums.at[c % 4] = fmaf(a[c / 4].at[c % 4], b[c / 4].at[c % 4], sums.at[c % 4]);
    return (sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]);
  }

  static TILEWRIGHT_DEVICE void multiply(Channels& sums, float factor) {
    TILEWRIGHT_UNROLL
    for (int c = 0; c < tile_channels; ++c) sums[c / 4].at[c % 4] *= factor;
  }

  static TILEWRIGHT_DEVICE void accumulate(Channels& sums, float factor, const Channels& terms) {
    TILEWRIGHT_UNROLL
    for (int c = 0; c < tile_channels; ++c)
      sums[c / 4].at[c % 4] = fmaf(factor, terms[c / 4].at[c % 4], sums[c / 4].at[c % 4]);
  }

  Index query_tiles;
  Index slices;  ///< of a head's channels
};

class GpuAttention final : public GpuRoutine {
 public:
  GpuAttention(const AttentionProblem& problem, const std::array<TensorDesc, 3>& qkv, const MapLayout& output)
      : attention_{Locator(problem.windows),
                   output,
                   line_of(output),
                   Heads(qkv[0]),
                   Heads(qkv[1]),
                   Heads(qkv[2]),
                   qkv[0].shape[0],
                   problem.heads,
                   static_cast<int>(problem.windows.tokens()),
                   problem.scale,
                   problem.mask} {
    if (!problem.bias) return;
    attention_.bias_type = problem.bias->dtype;
    std::ranges::copy(problem.bias->strides, attention_.bias_strides.begin());
  }

  [[nodiscard]] std::string_view name() const override { return "fused"; }

 private:
  void queue(const Operands& operands, std::byte* /*workspace*/, Stream stream) const override {
    Attention a = attention_;
    a.q.line.data = operands.data[0];
    a.k.line.data = operands.data[1];
    a.v.line.data = operands.data[2];
    a.bias = operands.data[3];
    a.output.data = operands.data[4];
    if (suits_tensor_cores(a)) return attend_on_tensor_cores(a, multiprocessors_, stream);
    const AttentionKernel kernel{a, ceil_div(a.tokens, block_queries), ceil_div(a.q.line.length, tile_channels)};
    launch(kernel, a.windows * a.heads * kernel.query_tiles * kernel.slices, stream, sizeof(Tiles));
  }

  Attention attention_;
  int multiprocessors_ = multiprocessors();
};

}  // namespace

std::unique_ptr<Routine> plan_window_attention(const AttentionProblem& problem, const std::array<TensorDesc, 3>& qkv,
                                               const MapLayout& output) {
  return std::make_unique<GpuAttention>(problem, qkv, output);
}

}  // namespace tilewright::detail::gpu
