#pragma once

#include "cpu/kernels/generic/elements.h"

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

  template <int most_rows, int vectors>
  static void all_tiles(const PlanarArgs& args) {
    const Index count = (args.rows + most_rows - 1) / most_rows;
    const Index low = args.rows / count;
    const Index higher = args.rows % count;
    for (Index position = 0; position < args.positions; position += vectors * lanes) {
      for (Index index = 0, row = 0; index < count; ++index) {
        const Index rows = low + (index < higher ? 1 : 0);
        with_constant<most_rows>(rows, [&](auto height) {
          if (args.positions - position > vectors / 2 * lanes) return tile<height(), vectors>(args, row, position);
          tile<height(), vectors / 2>(args, row, position);
        });
        row += rows;
      }
    }
  }

  template <int rows, int vectors>
  [[gnu::noinline]] static void tile(const PlanarArgs& args, Index first_row, Index position) {
    const Index pitch = args.weights_pitch;
    const float* weights = args.weights + first_row;
    const float* pixels = args.pixels + position;
    F sums[rows][vectors];
    TILEWRIGHT_UNROLL
    for (int r = 0; r < rows; ++r) {
      TILEWRIGHT_UNROLL
      for (int v = 0; v < vectors; ++v) sums[r][v] = V::splat(args.bias != nullptr ? args.bias[first_row + r] : 0.0F);
    }
    const Index* start = args.starts;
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

    float* const to = args.to + first_row * args.to_pitch + position;
    const Index to_pitch = args.to_pitch;
    const Index left = args.positions - position;
    const auto put = [&](const auto& store) TILEWRIGHT_LAMBDA {
      TILEWRIGHT_UNROLL
      for (int r = 0; r < rows; ++r) {
        TILEWRIGHT_UNROLL
        for (int v = 0; v < vectors; ++v) store(to + r * to_pitch + v * lanes, sums[r][v], left - v * lanes);
      }
    };
    if (left < vectors * lanes) {
      put([](float* at, F value, Index count) TILEWRIGHT_LAMBDA {
        if (count > 0) Float32<V>::store(at, value, V::part(smaller(count, lanes)));
      });
    } else if (args.streams) {
      put([](float* at, F value, Index) TILEWRIGHT_LAMBDA { V::stream(at, as<typename V::I>(value)); });
    } else {
      put([](float* at, F value, Index) TILEWRIGHT_LAMBDA { Float32<V>::store(at, value, All{}); });
    }
  }
};

}  // namespace
}  // namespace tilewright::detail
