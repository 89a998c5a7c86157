#include "cpu/linear/calibration.h"

#include <algorithm>

#include "cpu/linear/layer.h"

namespace tilewright::detail {
namespace {

/// Some rows of a tensor [...,channels], as float32.
void read_rows(const Kernels& kernels, const ConstTensor& tensor, Range rows, float* to) {
  const TensorDesc& desc = tensor.desc();
  Converter(kernels, desc.dtype, DType::f32)
      .gather({static_cast<std::byte*>(const_cast<void*>(tensor.data())),
               rows_of(desc),
               axis_of(desc, desc.rank() - 1),
               rows,
               {0, desc.shape.back()}},
              to, desc.shape.back());
}

}  // namespace

Index observe_rows(const Kernels& kernels, const ConstTensor& x, const LayerNorm& norm, const ChannelTotals& totals) {
  const Index width = x.desc().shape.back();
  const std::vector<float> gamma = read_vector(kernels, norm.gamma);
  const std::vector<float> beta = read_vector(kernels, norm.beta);
  constexpr Index band = 16;
  std::vector<float> values(static_cast<std::size_t>(band * width));
  const Index rows = x.desc().element_count() / width;
  for (Index top = 0; top < rows; top += band) {
    const Index count = std::min(band, rows - top);
    read_rows(kernels, x, {top, top + count}, values.data());
    if (!gamma.empty()) {
      kernels.normalize(DType::f32)({.from = values.data(),
                                     .from_pitch = width,
                                     .gamma = gamma.data(),
                                     .beta = beta.data(),
                                     .eps = static_cast<float>(norm.eps),
                                     .to = values.data(),
                                     .to_pitch = width,
                                     .rows = count,
                                     .columns = width});
    }
    for (const float* row = values.data(); row != values.data() + count * width; row += width) {
      for (std::size_t channel = 0; channel < totals.sums.size(); ++channel) {
        const float value = row[channel];
        totals.lowest[channel] = std::min(totals.lowest[channel], value);
        totals.highest[channel] = std::max(totals.highest[channel], value);
        totals.sums[channel] += value;
        totals.squares[channel] += static_cast<double>(value) * value;
      }
    }
  }
  return rows;
}

std::vector<ChannelStatistics> statistics_of(std::span<const float> lowest, std::span<const float> highest,
                                             std::span<const double> sums, std::span<const double> squares,
                                             Index rows) {
  std::vector<ChannelStatistics> statistics;
  for (std::size_t channel = 0; channel < sums.size(); ++channel) {
    const double mean = sums[channel] / static_cast<double>(rows);
    statistics.push_back({lowest[channel], highest[channel], mean,
                          std::max(0.0, squares[channel] / static_cast<double>(rows) - mean * mean)});
  }
  return statistics;
}

std::vector<float> read_matrix(const Kernels& kernels, const ConstTensor& matrix) {
  std::vector<float> values(static_cast<std::size_t>(matrix.desc().element_count()));
  read_rows(kernels, matrix, {0, matrix.desc().shape[0]}, values.data());
  return values;
}

}  // namespace tilewright::detail
