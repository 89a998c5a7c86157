// Turning statistics into the per-channel values that apply a Norm.
#pragma once

#include "cpu/gather.h"
#include "tilewright/conv3d.h"

namespace tilewright::detail {

/// One batch item's mean and variance per channel.
struct Statistics {
  static Statistics of_item(const TensorDesc& desc, std::byte* data, Index item) {
    return {reinterpret_cast<float*>(data) + item * desc.strides[0], desc.strides[1], desc.strides[2]};
  }

  [[nodiscard]] float& mean(Index channel) const { return data[channel * channel_stride]; }
  [[nodiscard]] float& variance(Index channel) const { return data[channel * channel_stride + variance_offset]; }

  float* data;
  Index channel_stride;
  Index variance_offset;
  float* mean_rests = nullptr;  ///< if not null, per channel what its mean lost in becoming a float32
};

class NormFactors {
 public:
  NormFactors(const Norm& norm, Index channels, const Kernels& kernels);

  /// The floats that epilogue() needs.
  [[nodiscard]] Index buffer_size() const { return 3 * channels_; }
  /// The result points into `buffer`.
  Epilogue epilogue(const std::byte* gamma_data, const std::byte* beta_data, const Statistics& statistics,
                    float* buffer) const;

 private:
  const Norm& norm_;
  Index channels_;
  ColumnReader gamma_;
  ColumnReader beta_;
};

}  // namespace tilewright::detail
