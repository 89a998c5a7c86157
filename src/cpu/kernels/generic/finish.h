// What happens to sums on their way out.
#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"

namespace tilewright::detail {
namespace {

template <class V, class To>
class Finish {
 public:
  static void run(const FinishArgs& args) {
    const Epilogue& epilogue = args.epilogue;
    if constexpr (std::is_same_v<To, Int32<V>>) {
      all_rows<true, false>(args);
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
  template <bool integer, bool rich>
  static void all_rows(const FinishArgs& given) {
    constexpr Index band = 8;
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
        const F offset = or_else(rich ? args.epilogue.offset : nullptr, -0.0F);
        for (Index row = top; row < bottom; ++row) {
          auto* to = static_cast<typename To::Stored*>(args.to) + row * args.to_pitch + column;
          const F sums = Float32<V>::load(static_cast<const float*>(args.sums) + row * args.sums_pitch + column, which);
          const auto whole = as<I>(as<U>(sums) + as<U>(bias));
          if constexpr (std::is_same_v<To, Int32<V>>) {
            To::store(to, whole, which);
          } else {
            F value = (integer ? __builtin_convertvector(whole, F) : sums + bias) * scale;
            if constexpr (rich) {
              value += offset;
              if (args.addend != nullptr)
                value += Float32<V>::load(args.addend + row * args.addend_pitch + column, which);
              value = activated<V>(value, args.epilogue.activation);
            }
            To::store(to, value, which);
          }
        }
      });
    }
  }
};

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
