// The kernel side of Conv3D. Where the documentation leaves open how a block is addressed, the choices here are
// Tilewright's own: a kernel written for the hardware may offset its pointers differently.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "ascendc/conv3d_core.h"
#include "kernel_operator.h"

namespace ConvApi {

using ConvCommonApi::ConvFormat;

template <AscendC::TPosition POSITION, ConvFormat FORMAT, typename TYPE>
struct ConvType {
  static constexpr AscendC::TPosition pos = POSITION;
  static constexpr ConvFormat format = FORMAT;
  using T = TYPE;
};

struct ConvParam {};

}  // namespace ConvApi

namespace tilewright::ascendc::detail {

template <typename Type, ConvFormat format, typename... Elements>
inline constexpr bool is_conv_type = Type::pos == AscendC::TPosition::GM&& Type::format == format &&
                                     (std::is_same_v<typename Type::T, Elements> || ...);

}  // namespace tilewright::ascendc::detail

namespace Conv3dApi {

struct Conv3dParam : ConvApi::ConvParam {};

using biasType = ConvApi::ConvType<AscendC::TPosition::GM, ConvFormat::ND, half>;

/// Computes one block of one batch item's output at a time, on the calling thread. Settings outlive End.
template <class INPUT_TYPE, class WEIGHT_TYPE, class OUTPUT_TYPE, class BIAS_TYPE = biasType,
          class CONV_CFG = Conv3dParam>
class Conv3D {
  static_assert(tilewright::ascendc::detail::is_conv_type<INPUT_TYPE, ConvFormat::NDC1HWC0, half, bfloat16_t>,
                "the input must be GM, NDC1HWC0, and half or bfloat16_t");
  static_assert(tilewright::ascendc::detail::is_conv_type<WEIGHT_TYPE, ConvFormat::FRACTAL_Z_3D, half, bfloat16_t>,
                "the weight must be GM, FRACTAL_Z_3D, and half or bfloat16_t");
  static_assert(tilewright::ascendc::detail::is_conv_type<OUTPUT_TYPE, ConvFormat::NDC1HWC0, half, bfloat16_t>,
                "the output must be GM, NDC1HWC0, and half or bfloat16_t");
  static_assert(tilewright::ascendc::detail::is_conv_type<BIAS_TYPE, ConvFormat::ND, half, bfloat16_t, float>,
                "the bias must be GM, ND, and half, bfloat16_t or float");
  static_assert(std::is_base_of_v<ConvApi::ConvParam, CONV_CFG>, "CONV_CFG must derive from ConvApi::ConvParam");

 public:
  using InputT = typename INPUT_TYPE::T;
  using WeightT = typename WEIGHT_TYPE::T;
  using OutputT = typename OUTPUT_TYPE::T;
  using BiasT = typename BIAS_TYPE::T;

  /// Copies a TConv3DApiTiling. Once only, while a TPipe exists.
  void Init(const void* __restrict cubeTiling) { core_.init(cubeTiling); }

  /// The start of one batch item.
  void SetInput(const AscendC::GlobalTensor<InputT>& input) { input_ = input; }

  // These start at the block's first output channel, which is a multiple of 16.
  void SetWeight(const AscendC::GlobalTensor<WeightT>& weight) { weight_ = weight; }
  void SetBias(const AscendC::GlobalTensor<BiasT>& bias) { bias_ = bias; }

  /// The block's sizes. They default to the tiling's.
  void SetSingleOutputShape(std::uint64_t singleCo, std::uint64_t singleDo, std::uint64_t singleM) {
    core_.set_block(singleCo, singleDo, singleM);
  }

  /// diStartPos is the block's first output depth times the stride, and mStartPos its first index h * Wo + w.
  void SetInputStartPosition(std::int64_t diStartPos, std::int64_t mStartPos) {
    core_.set_start(diStartPos, mStartPos);
  }

  /// `output` starts at the block's first element and has the whole tensor's pitches. enPartialSum adds the result,
  /// bias included, to what it holds.
  void IterateAll(const AscendC::GlobalTensor<OutputT>& output, bool enPartialSum = false) {
    const auto reach = core_.prepare(input_.has_value(), weight_.has_value(), bias_.has_value());
    core_.run(elements(*input_, reach.input, "Conv3D::SetInput"), elements(*weight_, reach.weight, "Conv3D::SetWeight"),
              bias_ ? elements(*bias_, reach.bias, "Conv3D::SetBias") : nullptr,
              elements(output, reach.output, "Conv3D::IterateAll"), enPartialSum);
  }

  /// Follows each IterateAll.
  void End() { core_.end(); }

 private:
  template <typename T>
  static constexpr tilewright::DType dtype = tilewright::ascendc::detail::dtype_of<T>();

  tilewright::ascendc::detail::Conv3dCore core_{dtype<InputT>, dtype<WeightT>, dtype<OutputT>, dtype<BiasT>};
  std::optional<AscendC::GlobalTensor<InputT>> input_;
  std::optional<AscendC::GlobalTensor<WeightT>> weight_;
  std::optional<AscendC::GlobalTensor<BiasT>> bias_;
};

}  // namespace Conv3dApi
