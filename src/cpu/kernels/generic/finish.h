// What happens to sums on their way out.
#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"

namespace tilewright::detail {
namespace {

template <class V, class To, bool requantizes = false>
class Finish {
 public:
  static void run(const FinishArgs& args) {
    const Epilogue& epilogue = args.epilogue;
    if constexpr (std::is_same_v<To, Int32<V>>) {
      all_rows<true, false>(args);
    } else if constexpr (requantizes) {
      epilogue.activation.kind == Activation::Kind::gelu ? all_rows<true, true, true>(args)
                                                         : all_rows<true, true>(args);
    } else if (epilogue.offset != nullptr || args.addend != nullptr ||
               epilogue.activation.kind != Activation::Kind::none) {
      args.integer ? all_rows<true, true>(args) : all_rows<false, true>(args);
    } else {
      args.integer ? all_rows<true, false>(args) : all_rows<false, false>(args);
    }
  }

 private:
  using F = typename V::F;
  using I = typename V::I;
  using U = typename V::U;

  /// Goes down each vector of columns, a few rows at a time, so that the per-column values stay in registers.
  template <bool integer, bool rich, bool is_coarse_gelu = false>
  static void all_rows(const FinishArgs& given) {
    constexpr Index band = requantizes ? 64 : 8;
    const FinishArgs args = given;
    for (Index top = 0; top < args.rows; top += band) {
      const Index bottom = smaller(top + band, args.rows);
      for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
        // Adding -0 and multiplying by 1 change no bits.
        const auto or_else = [&](const void* values, float neutral) TILEWRIGHT_LAMBDA {
          return values != nullptr ? Float32<V>::load(static_cast<const float*>(values) + column, which)
                                   : V::splat(neutral);
        };
        const F bias = or_else(args.epilogue.bias, integer ? 0.0F : -0.0F);
        const F scale = or_else(args.epilogue.scale, 1);
        const F offset = or_else(rich && !requantizes ? args.epilogue.offset : nullptr, -0.0F);
        const F quant_scale = or_else(requantizes ? args.quant_scale : nullptr, 1);
        const F quant_offset = or_else(requantizes ? args.quant_offset : nullptr, 0);
        const auto finish_rows = [&](Index row, auto count) TILEWRIGHT_LAMBDA {
          constexpr int n = count();
          auto* to = static_cast<typename To::Stored*>(args.to) + row * args.to_pitch + column;
          const auto* from = static_cast<const float*>(args.sums) + row * args.sums_pitch + column;
          F values[n];
          each_of<n>([&](int i) TILEWRIGHT_LAMBDA {
            const F sums = Float32<V>::load(from + i * args.sums_pitch, which);
            const auto whole = as<I>(as<U>(sums) + as<U>(bias));
            values[i] = std::is_same_v<To, Int32<V>>
                            ? as<F>(whole)
                            : (integer ? __builtin_convertvector(whole, F) : sums + bias) * scale;
            if (rich && !requantizes) values[i] += offset;
          });
          if (rich && !requantizes && args.addend != nullptr) {
            each_of<n>([&](int i) TILEWRIGHT_LAMBDA {
              values[i] += Float32<V>::load(args.addend + (row + i) * args.addend_pitch + column, which);
            });
          }
          if constexpr (is_coarse_gelu) {
            coarse_gelu<V>(values);
          } else if constexpr (rich) {
            activate<V>(values, args.epilogue.activation);
          }
          each_of<n>([&](int i) TILEWRIGHT_LAMBDA {
            using Lanes = std::conditional_t<std::is_same_v<To, Int32<V>>, I, F>;
            const F value = requantizes ? V::fma(values[i], quant_scale, quant_offset) : values[i];
            To::store(to + i * args.to_pitch, as<Lanes>(value), which);
          });
        };
        constexpr int together = rich && std::is_same_v<decltype(which), All> ? (is_coarse_gelu ? 6 : 4) : 1;
        Index row = top;
        for (; row + together <= bottom; row += together) finish_rows(row, std::integral_constant<int, together>());
        if constexpr (together > 1) {
          for (; row < bottom; ++row) finish_rows(row, std::integral_constant<int, 1>());
        }
      });
    }
  }
};

/// `count` is a multiple of 4.
template <class V>
[[gnu::noinline]] void activate_staged(typename V::F* staged, int count, const Activation& activation) {
  for (; count > 0; count -= 4, staged += 4) {
    typename V::F values[4] = {staged[0], staged[1], staged[2], staged[3]};
    activate<V>(values, activation);
    each_of<4>([&](int i) TILEWRIGHT_LAMBDA { staged[i] = values[i]; });
  }
}

/// An epilogue, on a register tile whose first column is `column`. add() adds any addend.
template <class V, int rows, int vectors>
TILEWRIGHT_INLINE void finish_tile(typename V::F (&sums)[rows][vectors], const Epilogue& epilogue, Index column,
                                   const auto& add) {
  using F = typename V::F;
  constexpr int count = rows * vectors;
  const auto each_sum = [&](const auto& visit) TILEWRIGHT_LAMBDA {
    each_of<count>([&](int at) TILEWRIGHT_LAMBDA { visit(sums[at % rows][at / rows], at); });
  };
  const auto apply = [&](const void* values, const auto& op) TILEWRIGHT_LAMBDA {
    if (values == nullptr) return;
    each_sum([&](F& sum, int at) TILEWRIGHT_LAMBDA {
      sum = op(sum, Float32<V>::load(static_cast<const float*>(values) + column + at / rows * V::lanes, All{}));
    });
  };
  apply(epilogue.bias, [](F sum, F bias) TILEWRIGHT_LAMBDA { return sum + bias; });
  apply(epilogue.scale, [](F sum, F scale) TILEWRIGHT_LAMBDA { return sum * scale; });
  apply(epilogue.offset, [](F sum, F offset) TILEWRIGHT_LAMBDA { return sum + offset; });
  add();
  if (epilogue.activation.kind == Activation::Kind::relu) {
    each_sum([](F& sum, int) TILEWRIGHT_LAMBDA { sum = V::max(V::splat(0), sum); });
  } else if (epilogue.activation.kind != Activation::Kind::none) {
    F staged[(count + 3) / 4 * 4];
    each_of<(count + 3) / 4 * 4>(
        [&](int at) TILEWRIGHT_LAMBDA { staged[at] = at < count ? sums[at % rows][at / rows % vectors] : F{}; });
    activate_staged<V>(staged, (count + 3) / 4 * 4, epilogue.activation);
    each_sum([&](F& sum, int at) TILEWRIGHT_LAMBDA { sum = staged[at]; });
  }
}

template <class V, int rows, int vectors>
TILEWRIGHT_INLINE void dequantize_tile(const typename V::U (&sums)[rows][vectors], const Dequantizing& how,
                                       Index first_row) {
  using F = typename V::F;
  const auto* bias = static_cast<const std::int32_t*>(how.epilogue.bias);
  const float* scale = how.epilogue.scale;
  std::byte* const* starts = how.vectors;
  Index row_starts[rows];
  each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
    const Index row = how.first_row + first_row + r;
    row_starts[r] = how.row_starts != nullptr ? how.row_starts[row] : row * how.row_pitch;
  });
  const auto each_result = [&](const auto& store) TILEWRIGHT_LAMBDA {
    each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA {
      const auto term =
          as<typename V::U>(bias != nullptr ? Int32<V>::load(bias + v * V::lanes, All{}) : typename V::I{});
      const F factor = Float32<V>::load(scale + v * V::lanes, All{});
      std::byte* to = starts[v];
      each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
        store(to + row_starts[r], __builtin_convertvector(as<typename V::I>(sums[r][v] + term), F) * factor);
      });
    });
  };
  if (how.type == DType::f16)
    return each_result([](void* to, F value) TILEWRIGHT_LAMBDA { V::store_f16(to, value, All{}); });
  if (how.adds) {
    return each_result([](void* to, F value) TILEWRIGHT_LAMBDA {
      Float32<V>::store(static_cast<float*>(to), value + Float32<V>::load(static_cast<float*>(to), All{}), All{});
    });
  }
  each_result([](void* to, F value) TILEWRIGHT_LAMBDA { Float32<V>::store(static_cast<float*>(to), value, All{}); });
}

template <class V>
FinishKernel requantize_kernel(DType to) {
  if (to == DType::i8) return Finish<V, LeftInteger<V, std::int8_t>, true>::run;
  if (to == DType::u8) return Finish<V, LeftInteger<V, std::uint8_t>, true>::run;
  return Finish<V, LeftInteger<V, std::int16_t>, true>::run;
}

template <class V>
FinishKernel finish_kernel(DType to) {
  switch (to) {
    case DType::f32:
      return Finish<V, Float32<V>>::run;
    case DType::f16:
      return Finish<V, Float16<V>>::run;
    case DType::bf16:
      return Finish<V, BFloat16<V>>::run;
    case DType::i8:
      return Finish<V, QuantizedInt8<V>>::run;
    default:
      return Finish<V, Int32<V>>::run;
  }
}

}  // namespace
}  // namespace tilewright::detail
