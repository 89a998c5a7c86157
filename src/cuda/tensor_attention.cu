// Attention on the tensor cores. A block keeps the bias of one head and a strip of queries in shared memory, and each
// of its warps takes whole windows. The order of a head's channels is free, so a lane loads eight neighbouring ones
// straight into the registers of the matrix instruction, and ends with eight neighbouring results.
#include "cuda/attention.h"
#include "cuda/routine.h"

namespace tilewright::detail::gpu {
namespace {

constexpr int warps = 4;
constexpr int tile_queries = 16;
constexpr int tile_keys = 64;
constexpr int key_groups = tile_keys / 8;
constexpr int most_head_size = 4 * chunk_size;
constexpr int most_strip = 64;
constexpr int most_tokens = 1024;
constexpr int most_bias_bytes = 64 << 10;
constexpr float log2_e = 1.44269504F;

/// What a warp knows of its window.
struct Tokens {
  std::array<Index, most_strip> targets;  ///< of the strip's queries, in the output
  std::array<bool, most_strip> padding;
  alignas(2) std::array<std::uint8_t, most_tokens> regions;
};

/// If `small`, a window is one tile, and its keys and values stay in the registers.
template <DType dtype, bool small>
struct TensorAttentionKernel : Attention {
  static constexpr int threads = warps * warp_size;
  static constexpr int resident = 3;
  /// A share is multiplied as a sum of so many 16-bit values, which together are about as exact as a float32.
  static constexpr int share_parts = dtype == DType::f16 ? 2 : 3;
  /// The largest share is 2 to this power, which keeps more of the others above float16's least value.
  static constexpr float lift = 7;

  using Chunk = Words<4>;
  using Rows = std::array<float, 2>;  // for the lane's two queries
  using Scores = std::array<std::array<float, 4>, key_groups>;
  using Results = std::array<std::array<float, 4>, 4>;

  struct Softmax {
    Rows pivot{-INFINITY, -INFINITY};
    Rows total{};  ///< of the lane's own keys
    Results results{};
  };

  /// The lane's chunk of one head's tokens. Past the last token is that one again, and past the last channel are zeros.
  struct Source {
    [[nodiscard]] TILEWRIGHT_DEVICE Chunk at(int token) const {
      return inside ? load<Chunk>(start + (token < last ? token : last) * step) : Chunk{};
    }

    const std::byte* start;
    Index step;
    int last;
    bool inside;
  };

  [[nodiscard]] TILEWRIGHT_DEVICE Source source_of(const Heads& part, Index window, Index head, int channel) const {
    return {part.line.data + 2 * (window * part.window + head * part.head + channel), 2 * part.token, tokens - 1,
            channel < part.line.length};
  }

  /// The four terms that a lane adds to its scores of 16 queries and 8 keys.
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* terms_at(int query, int key, int lane) const {
    const int place = (query / tile_queries * (padded_keys / 8) + key / 8) * warp_size + lane;
    return shared_memory() + warps * sizeof(Tokens) + place * sizeof(Floats<4>);
  }

  /// Scores are kept in base 2. Keys past the last get minus infinity.
  TILEWRIGHT_DEVICE void stage_bias(Index head, int first_query, int queries, int thread) const {
    const int lane = thread % warp_size;
    for (int query = 0; query < queries; query += tile_queries) {
      for (int first_key = 0; first_key < padded_keys; first_key += tile_keys) {
        constexpr int count = 4 * key_groups / warps;
        const auto key_of = [&](int i) {
          return first_key + (i / 4 * warps + thread / warp_size) * 8 + lane % 4 * 2 + i % 2;
        };
        std::array<Index, count> offsets;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < count; ++i) {
          offsets[i] = head * bias_strides[0] + lesser(key_of(i), tokens - 1) * bias_strides[2] +
                       lesser(first_query + query + lane / 4 + i / 2 % 2 * 8, tokens - 1) * bias_strides[1];
        }
        const Floats<count> values = bias != nullptr ? gather<count>(bias, bias_type, offsets) : Floats<count>{};
        TILEWRIGHT_UNROLL
        for (int first = 0; first < count; first += 4) {
          Floats<4> terms;
          TILEWRIGHT_UNROLL
          for (int i = 0; i < 4; ++i)
            terms.at[i] = key_of(first + i) < tokens ? values.at[first + i] * log2_e : -INFINITY;
          store(terms_at(query, key_of(first), lane), terms);
        }
      }
    }
  }

  TILEWRIGHT_DEVICE void find(Tokens& found, Index window, int first_query, int lane) const {
    const Locator::Corner corner = locator.corner(window);
    warp_barrier();
    for (int token = lane; token < padded_keys; token += warp_size) {
      const TokenRun run = locator.locate(corner, lesser(token, tokens - 1));
      found.regions[token] = static_cast<std::uint8_t>(run.region);
      if (token < first_query || token >= first_query + strip) continue;
      found.targets[token - first_query] = map.offset(run);
      found.padding[token - first_query] = run.padding || token >= tokens;
    }
    warp_barrier();
  }

  TILEWRIGHT_DEVICE void mask(Scores& scores, const Tokens& found, int query, int first_key, int lane) const {
    const std::array<int, 2> own{found.regions[query + lane / 4], found.regions[query + lane / 4 + 8]};
    TILEWRIGHT_UNROLL
    for (int group = 0; group < key_groups; ++group) {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (found.regions[first_key + 8 * group + lane % 4 * 2 + i % 2] != own[i / 2])
          scores[group][i] += masked * log2_e;
      }
    }
  }

  /// Turns scores into shares, and rescales what has been summed so far.
  static TILEWRIGHT_DEVICE void exponentiate(Scores& scores, Softmax& softmax) {
    TILEWRIGHT_UNROLL
    for (int row = 0; row < 2; ++row) {
      float largest = -INFINITY;
      TILEWRIGHT_UNROLL
      for (const auto& some : scores) largest = fmaxf(largest, fmaxf(some[2 * row], some[2 * row + 1]));
      largest = fmaxf(largest, shuffle_xor(largest, 1));
      largest = fmaxf(largest, shuffle_xor(largest, 2));
      const float before = softmax.pivot[row];
      softmax.pivot[row] = fmaxf(before, largest - lift);
      // While every score is minus infinity, every share is 0.
      const float pivot = softmax.pivot[row] == -INFINITY ? 0 : softmax.pivot[row];
      if (!small) {
        const float shrink = power_of_two(before - pivot);
        softmax.total[row] *= shrink;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 8; ++i) softmax.results[i / 2][2 * row + i % 2] *= shrink;
      }
      TILEWRIGHT_UNROLL
      for (int i = 0; i < 2 * key_groups; ++i) {
        float& share = scores[i / 2][2 * row + i % 2];
        share = power_of_two(share - pivot);
        softmax.total[row] += share;
      }
    }
  }

  static TILEWRIGHT_DEVICE void mix(Scores& shares, const std::array<Chunk, key_groups>& values, Results& results) {
    TILEWRIGHT_UNROLL
    for (int group = 0; group < key_groups; group += 2) {
      TILEWRIGHT_UNROLL
      for (int part = 0; part < share_parts; ++part) {
        std::array<std::uint32_t, 4> left;
        TILEWRIGHT_UNROLL
        for (int i = 0; i < 4; ++i) {
          float& first = shares[group + i / 2][i % 2 * 2];
          float& second = shares[group + i / 2][i % 2 * 2 + 1];
          left[i] = narrow(dtype, first, second);
          first -= widen(dtype, left[i], 0);
          second -= widen(dtype, left[i], 1);
        }
        TILEWRIGHT_UNROLL
        for (int word = 0; word < 4; ++word)
          multiply_halves<dtype>(results[word], left, {values[group].at[word], values[group + 1].at[word]});
      }
    }
  }

  TILEWRIGHT_DEVICE void write(const Softmax& softmax, const Tokens& found, Index head, int query, int lane) const {
    const int channel = lane % 4 * chunk_size;
    TILEWRIGHT_UNROLL
    for (int row = 0; row < 2; ++row) {
      float total = softmax.total[row] + shuffle_xor(softmax.total[row], 1);
      total += shuffle_xor(total, 2);
      const int own = query + lane / 4 + 8 * row;
      if (found.padding[own] || channel >= q.line.length) continue;
      const float factor = 1 / total;
      Floats<chunk_size> values;
      TILEWRIGHT_UNROLL
      for (int i = 0; i < chunk_size; ++i) values.at[i] = softmax.results[i / 2][2 * row + i % 2] * factor;
      store_floats(output.data + 2 * (found.targets[own] + head * q.line.length + channel), dtype, values);
    }
  }

  TILEWRIGHT_DEVICE void attend(Tokens& found, Index window, Index head, int first_query, int queries, int lane) const {
    const int channel = lane % 4 * chunk_size;
    const Source all_queries = source_of(q, window, head, channel);
    std::array<Chunk, key_groups> keys;
    std::array<Chunk, key_groups> values;
    const auto fetch = [&](int first_key) {
      TILEWRIGHT_UNROLL
      for (int group = 0; group < key_groups; ++group) {
        keys[group] = source_of(k, window, head, channel).at(first_key + 8 * group + lane / 4);
        values[group] = source_of(v, window, head, channel).at(first_key + 8 * group + lane / 4);
      }
    };
    const auto queries_at = [&](int query) {
      return std::array{all_queries.at(first_query + query + lane / 4),
                        all_queries.at(first_query + query + lane / 4 + 8)};
    };
    const auto turn_values = [&] {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < 4 * key_groups; ++i) values[i / 4].at[i % 4] = transpose_pairs(values[i / 4].at[i % 4]);
    };
    std::array next = queries_at(0);
    if (small) fetch(0);
    find(found, window, first_query, lane);
    if (small) turn_values();
    // Along each axis, the places that have wrapped come last.
    const bool masks = found.regions[0] != found.regions[tokens - 1];

    for (int query = 0; query < queries; query += tile_queries) {
      const std::array own = next;
      next = queries_at(query + tile_queries);
      Softmax softmax;
      for (int first_key = 0; first_key < (small ? 1 : tokens); first_key += tile_keys) {
        if (!small) fetch(first_key);
        Scores scores{};
        TILEWRIGHT_UNROLL
        for (int word = 0; word < 4; word += 2) {
          TILEWRIGHT_UNROLL
          for (int group = 0; group < key_groups; ++group) {
            multiply_halves<dtype>(scores[group],
                                   {own[0].at[word], own[1].at[word], own[0].at[word + 1], own[1].at[word + 1]},
                                   {keys[group].at[word], keys[group].at[word + 1]});
          }
        }
        TILEWRIGHT_UNROLL
        for (int group = 0; group < key_groups; ++group) {
          const auto terms = load<Floats<4>>(terms_at(query, first_key, lane) + group * warp_size * sizeof(Floats<4>));
          TILEWRIGHT_UNROLL
          for (int i = 0; i < 4; ++i) scores[group][i] = fmaf(scores[group][i], scale * log2_e, terms.at[i]);
        }
        if (masks) mask(scores, found, first_query + query, first_key, lane);
        exponentiate(scores, softmax);
        if (!small) turn_values();
        mix(scores, values, softmax.results);
      }
      write(softmax, found, head, query, lane);
    }
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient head = divide(block, heads);
    const Quotient place = divide(head.whole, strips);
    const int first_query = static_cast<int>(place.rest) * strip;
    const auto queries = static_cast<int>(lesser(strip, tokens - first_query));
    stage_bias(head.rest, first_query, queries, thread);
    barrier();
    Tokens& found = reinterpret_cast<Tokens*>(shared_memory())[thread / warp_size];
    const Index end = lesser((place.whole + 1) * block_windows, windows);
    for (Index window = place.whole * block_windows + thread / warp_size; window < end; window += warps)
      attend(found, window, head.rest, first_query, queries, thread % warp_size);
  }

  int padded_keys = 0;
  int strip = 0;  ///< the queries of a block
  Index strips = 0;
  Index block_windows = 0;
};

template <DType dtype, bool small>
void queue(const Attention& attention, int multiprocessors, Stream stream) {
  TensorAttentionKernel<dtype, small> kernel{attention};
  kernel.padded_keys = static_cast<int>(round_up(attention.tokens, tile_keys));
  const int query_bytes = kernel.padded_keys * static_cast<int>(sizeof(float));
  const int fitting = std::min(most_strip, most_bias_bytes / query_bytes);
  kernel.strip = static_cast<int>(even_piece(attention.tokens, fitting, tile_queries));
  kernel.strips = ceil_div(attention.tokens, kernel.strip);
  // The bias is staged once for as many windows as leave the GPU full, up to a point where that has paid off.
  constexpr Index most_turns = 8;
  const Index columns = attention.heads * kernel.strips;
  const Index turns = ceil_div(attention.windows * columns, Index{multiprocessors} * kernel.resident * warps);
  kernel.block_windows = warps * even_piece(turns, most_turns);
  launch(kernel, ceil_div(attention.windows, kernel.block_windows) * columns, stream,
         warps * static_cast<int>(sizeof(Tokens)) + kernel.strip * query_bytes);
}

}  // namespace

bool suits_tensor_cores(const Attention& a) {
  const DType dtype = a.q.line.dtype;
  return dtype != DType::f32 && a.q.line.length <= most_head_size && a.tokens <= most_tokens && a.q.is_chunked(dtype) &&
         a.k.is_chunked(dtype) && a.v.is_chunked(dtype) && is_chunked(a.output, dtype, a.map.strides);
}

void attend_on_tensor_cores(const Attention& attention, int multiprocessors, Stream stream) {
  const bool small = attention.tokens <= tile_keys;
  const auto in_f16 = small ? queue<DType::f16, true> : queue<DType::f16, false>;
  const auto in_bf16 = small ? queue<DType::bf16, true> : queue<DType::bf16, false>;
  (attention.q.line.dtype == DType::f16 ? in_f16 : in_bf16)(attention, multiprocessors, stream);
}

}  // namespace tilewright::detail::gpu
