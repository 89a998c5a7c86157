// Takes the place of the portable kernels, with the shape of AVX-512's: sixteen lanes, masks, its register tiles, and a
// bfloat16 multiply. So any machine can run the paths of the generic kernels, and of the routines, that only those
// take.
#include "cpu/kernels/generic/table.h"

namespace tilewright::detail {
namespace {

/// Nothing is inlined, which keeps the build short.
struct Wide {
  using F [[gnu::vector_size(64)]] = float;
  using I [[gnu::vector_size(64)]] = std::int32_t;
  using U [[gnu::vector_size(64)]] = std::uint32_t;
  struct Part {
    Index count;
  };

  static constexpr int lanes = 16;
  static constexpr bool has_masks = true;
  static constexpr int max_vectors = 4;
  static constexpr int max_rows(int vectors) { return vectors == 4 ? 6 : (vectors == 3 ? 8 : 10); }
  static constexpr int prefetched_steps = 4;
  static constexpr int unrolled_steps = 1;

  static Part part(Index count) { return {count}; }
  static Index count_of(All /*which*/) { return lanes; }
  static Index count_of(Part which) { return which.count; }

  template <class T>
  static T each_lane(const auto& value_at) {
    T result{};
    for (int lane = 0; lane < lanes; ++lane) result[lane] = value_at(lane);
    return result;
  }

  template <int bytes>
  [[gnu::noinline]] static I load(const void* from, auto which) {
    return each_lane<I>([&](Index lane) {
      std::int32_t word = 0;
      if (lane < count_of(which)) std::memcpy(&word, static_cast<const std::byte*>(from) + lane * bytes, bytes);
      return word;
    });
  }

  template <int bytes>
  [[gnu::noinline]] static void store(void* to, I value, auto which) {
    for (Index lane = 0; lane < count_of(which); ++lane) {
      const std::int32_t word = value[lane];
      std::memcpy(static_cast<std::byte*>(to) + lane * bytes, &word, bytes);
    }
  }

  static void end_streams() {}
  static void stream(void* to, I value) { store<4>(to, value, All{}); }

  [[gnu::noinline]] static F load_f16(const void* from, auto which) {
    const I bits = load<2>(from, which);
    return each_lane<F>([&](int lane) { return f16_to_float(static_cast<std::uint16_t>(bits[lane])); });
  }
  [[gnu::noinline]] static void store_f16(void* to, F value, auto which) {
    store<2>(to, each_lane<I>([&](int lane) { return float_to_f16(value[lane]); }), which);
  }

  [[gnu::noinline]] static F splat(float value) {
    return each_lane<F>([&](int) { return value; });
  }
  [[gnu::noinline]] static F fma(F a, F b, F c) { return a * b + c; }
  [[gnu::noinline]] static F min(F a, F b) { return a < b ? a : b; }
  [[gnu::noinline]] static F max(F a, F b) { return a > b ? a : b; }
  [[gnu::noinline]] static F sqrt(F value) {
    return each_lane<F>([&](int lane) { return __builtin_sqrtf(value[lane]); });
  }
  [[gnu::noinline]] static float sum(F value) {
    for (int half = lanes / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane) value[lane] += value[lane + half];
    }
    return value[0];
  }

  [[gnu::noinline]] static U dot_i16(U sums, I a, I b) {
    const auto low = [](I pairs) { return as<I>(as<U>(pairs) << 16) >> 16; };
    return sums + as<U>(low(a) * low(b) + (a >> 16) * (b >> 16));
  }

  static void hide(auto& /*value*/) {}

  [[gnu::noinline]] static void transpose(I (&rows)[lanes]) {
    I given[lanes];
    std::memcpy(given, rows, sizeof(given));
    for (int row = 0; row < lanes; ++row) rows[row] = each_lane<I>([&](int lane) { return given[lane][row]; });
  }
};

struct PairDot {
  using Sums = Wide::F;
  static constexpr DType left_type = DType::bf16;
  static constexpr DType right_type = DType::bf16;
  static constexpr DType rounded_type = DType::bf16;
  using Rounded = BFloat16<Wide>;

  [[gnu::noinline]] static Sums step(Sums sums, Wide::I a, Wide::I b) {
    const auto high = [](Wide::I pairs) { return as<Sums>(as<Wide::U>(pairs) & 0xFFFF0000U); };
    const auto low = [](Wide::I pairs) { return as<Sums>(as<Wide::U>(pairs) << 16); };
    return sums + high(a) * high(b) + low(a) * low(b);
  }
};

}  // namespace

Kernels portable_kernels() {
  Kernels kernels = kernels_over<Wide>(Isa::portable);
  kernels.bf16 = Product<Wide, PairDot>::multiplier();
  kernels.half_panels = Product<Wide, HalfPanelDot<Wide>>::multiplier();
  return kernels;
}

}  // namespace tilewright::detail
