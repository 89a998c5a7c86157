#include "tilewright/calibration.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/linear/calibration.h"
#include "cpu/linear/quantize.h"
#include "ops/layer.h"

namespace tilewright {
namespace {

using namespace detail;

/// With more, a sum and its bias could leave int32.
constexpr Index most_channels = 32768;

std::size_t checked_count(Index channels) {
  require(channels >= 1 && channels <= most_channels, "Calibration: channels must be from 1 to ", most_channels,
          ", got ", channels);
  return static_cast<std::size_t>(channels);
}

template <class T>
bool all_finite(const std::vector<T>& values) {
  return std::ranges::all_of(values, [](T value) { return std::isfinite(value); });
}

}  // namespace

LayerTensors QuantizedWeights::tensors(const LayerNorm& norm, Isa isa) const {
  const auto vector = [](DType dtype, const auto& values) {
    return ConstTensor(values.data(), {dtype, {std::ssize(values)}});
  };
  require(weight.size() == bias.size() * quant_scale.size(), "QuantizedWeights: weight must have ", bias.size(), " x ",
          quant_scale.size(), " elements, got ", weight.size());
  return {{weight.data(), {DType::i8, {std::ssize(bias), std::ssize(quant_scale)}}},
          vector(DType::i32, bias),
          norm,
          vector(DType::f32, quant_scale),
          vector(DType::f32, quant_offset),
          vector(DType::f32, dequant_scale),
          isa};
}

// The ranges include zero, which is what padding is.
Calibration::Calibration(std::int64_t channels)
    : lowest_(checked_count(channels)), highest_(lowest_.size()), sums_(lowest_.size()), squares_(lowest_.size()) {}

void Calibration::observe(const ConstTensor& x, const LayerNorm& norm) {
  const Index width = channels();
  named("Calibration", [&] {
    require(x.desc().rank() >= 1 && x.desc().shape.back() == width, "x must have ", width, " channels, got shape ",
            x.desc().shape);
    check_given("x", x, x.desc().shape);
    check_float("x", x.desc());
    check_layer_norm(norm, width);
  });
  rows_ += observe_rows(kernels_for(Isa::automatic), x, norm, {lowest_, highest_, sums_, squares_});
}

QuantizedWeights Calibration::quantize(const ConstTensor& weight, const ConstTensor& bias) const {
  return named("Calibration", [&] {
    const Dims& shape = weight.desc().shape;
    require(shape.size() == 2 && shape[0] >= 1 && shape[1] == channels(), "weight must have shape (N, ", channels(),
            ") and not be empty, got ", shape);
    check_given("weight", weight, shape);
    check_float("weight", weight.desc());
    if (is_given(bias)) {
      check_given("bias", bias, {shape[0]});
      check_float("bias", bias.desc());
    }
    require(rows_ > 0, "no activations have been observed");
    require(all_finite(squares_), "the observed activations hold a NaN or an infinity");

    const Kernels& kernels = kernels_for(Isa::automatic);
    const std::vector<float> matrix = read_matrix(kernels, weight);
    std::vector<float> offsets = read_vector(kernels, bias);
    offsets.resize(static_cast<std::size_t>(shape[0]));
    require(all_finite(matrix), "weight holds a NaN or an infinity");
    require(all_finite(offsets), "bias holds a NaN or an infinity");

    const std::vector<ChannelStatistics> statistics = statistics_of(lowest_, highest_, sums_, squares_, rows_);
    QuantizedWeights result =
        detail::quantize(statistics, rows_, matrix, offsets, kernels.bounded_i8.multiply != nullptr);
    require(all_finite(result.quant_scale) && all_finite(result.dequant_scale),
            "the activations and weights are too large or too small for float32 scales");
    return result;
  });
}

}  // namespace tilewright
