#pragma once

#include "cpu/kernels/generic/copy.h"

namespace tilewright::detail {
namespace {

template <class V>
class PlanarProduct {
 public:
  static void run(const PlanarArgs& args) {
    all_tiles<V::max_rows(V::max_vectors), V::max_vectors>(args);
    if (args.streams) V::end_streams();
  }

 private:
  using F = typename V::F;
  static constexpr Index lanes = V::lanes;

  struct Source {
    const float* pixels;
    const Index* starts;
  };

  template <int vectors>
  static void stage(Source from, Index steps, Index count, float* to) {
    for (Index step = 0; step < steps; ++step) {
      const float* row = from.pixels + from.starts[step];
      TILEWRIGHT_UNROLL
      for (Index at = 0; at < vectors * lanes; at += lanes, to += lanes) {
        F value{};
        if (at + lanes <= count) {
          value = Float32<V>::load(row + at, All{});
        } else if (at < count) {
          value = Float32<V>::load(row + at, V::part(count - at));
        }
        Float32<V>::store(to, value, All{});
      }
    }
  }

  template <int most_rows, int vectors>
  static void all_tiles(const PlanarArgs& args) {
    const Index count = (args.rows + most_rows - 1) / most_rows;
    const Index low = args.rows / count;
    const Index higher = args.rows % count;
    constexpr Index width = vectors * lanes;
    alignas(cache_line) float staged[most_staged_steps * width];
    Index staged_starts[most_staged_steps];
    for (Index step = 0; args.stages && step < args.steps; ++step) staged_starts[step] = step * width;
    for (Index position = 0; position < args.positions; position += width) {
      Source source{args.pixels + position, args.starts};
      if (args.stages) {
        stage<vectors>(source, args.steps, args.positions - position, staged);
        source = {staged, staged_starts};
      }
      for (Index index = 0, row = 0; index < count; ++index) {
        const Index rows = low + (index < higher ? 1 : 0);
        with_constant<most_rows>(rows, [&](auto height) {
          if (args.positions - position > vectors / 2 * lanes)
            return tile<height(), vectors>(args, source, row, position);
          tile<height(), vectors / 2>(args, source, row, position);
        });
        row += rows;
      }
    }
  }

  template <int rows, int vectors>
  [[gnu::noinline]] static void tile(const PlanarArgs& args, Source source, Index first_row, Index position) {
    const Index pitch = args.weights_pitch;
    const float* weights = args.weights + first_row;
    const float* pixels = source.pixels;
    F sums[rows][vectors];
    TILEWRIGHT_UNROLL
    for (int at = 0; at < rows * vectors; ++at) sums[at / vectors][at % vectors] = F{};
    const Index* start = source.starts;
    const Index* const end = start + args.steps;
    do {
      const Index* const stop = start + args.lookahead->advance(end - start);
      do {
        F right[vectors];
        TILEWRIGHT_UNROLL
        for (int v = 0; v < vectors; ++v) right[v] = Float32<V>::load(pixels + *start + v * lanes, All{});
        TILEWRIGHT_UNROLL
        for (int r = 0; r < rows; ++r) {
          const F weight = V::splat(weights[r]);
          TILEWRIGHT_UNROLL
          for (int v = 0; v < vectors; ++v) sums[r][v] = V::fma(weight, right[v], sums[r][v]);
        }
        weights += pitch;
      } while (++start != stop);
    } while (start != end);

    // These come last, because each step would otherwise round at their size.
    if (args.earlier != nullptr) {
      const float* earlier = args.earlier + first_row * args.earlier_pitch + position;
      TILEWRIGHT_UNROLL
      for (int r = 0; r < rows; ++r, earlier += args.earlier_pitch) {
        TILEWRIGHT_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] += Float32<V>::load(earlier + v * lanes, All{});
      }
    } else if (args.bias != nullptr) {
      TILEWRIGHT_UNROLL
      for (int at = 0; at < rows * vectors; ++at)
        sums[at / vectors][at % vectors] += args.bias[first_row + at / vectors];
    }

    void* const to = args.to;
    const Index pitch_to = args.to_pitch;
    const Index left = args.positions - position;
    const auto put = [&]<class To>(To /*type*/, const auto& store) TILEWRIGHT_LAMBDA {
      auto* row = static_cast<typename To::Stored*>(to) + first_row * pitch_to + position;
      TILEWRIGHT_UNROLL
      for (int r = 0; r < rows; ++r, row += pitch_to) {
        TILEWRIGHT_UNROLL
        for (int v = 0; v < vectors; ++v) store(row + v * lanes, sums[r][v]);
      }
    };
    const auto put_whole = [&]<class To>(To type) TILEWRIGHT_LAMBDA {
      put(type, [](auto* at, F value) TILEWRIGHT_LAMBDA { To::store(at, value, All{}); });
    };
    if (left < vectors * lanes || args.type == DType::bf16) {
      F staged[rows][vectors];
      TILEWRIGHT_UNROLL
      for (int at = 0; at < rows * vectors; ++at) staged[at / vectors][at % vectors] = sums[at / vectors][at % vectors];
      copy_kernel<V>(DType::f32,
                     args.type)({staged, vectors * lanes, 1,
                                 static_cast<std::byte*>(to) + (first_row * pitch_to + position) * size_of(args.type),
                                 pitch_to, 1, rows, smaller(left, vectors * lanes)});
    } else if (args.type == DType::f16) {
      put_whole(Float16<V>());
    } else if (args.streams) {
      put(Float32<V>(), [](float* at, F value) TILEWRIGHT_LAMBDA { V::stream(at, as<typename V::I>(value)); });
    } else {
      put_whole(Float32<V>());
    }
  }
};

}  // namespace
}  // namespace tilewright::detail
