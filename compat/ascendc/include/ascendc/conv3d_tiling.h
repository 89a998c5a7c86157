#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "ascendc/conv3d_geometry.h"
#include "ascendc/platform.h"
#include "tilewright/error.h"

namespace Conv3dTilingApi {

struct PlatformInfo {
  platform_ascendc::SocVersion socVersion{};
  std::uint64_t l1Size = 0, l0CSize = 0, ubSize = 0, l0ASize = 0, l0BSize = 0, btSize = 0, fbSize = 0;
};

/// Collects the description of a convolution. The setters accept anything; GetTiling checks it all.
class Conv3dTiling {
  using TPosition = ConvCommonApi::TPosition;
  using ConvDtype = ConvCommonApi::ConvDtype;

 public:
  explicit Conv3dTiling(const platform_ascendc::PlatformAscendC& /*platform*/) {}
  explicit Conv3dTiling(const PlatformInfo& /*platform*/) {}

  // These four are required. A core always sums over the whole weight, so the single weight shape is the original one.
  void SetOrgInputShape(std::int64_t orgCi, std::int64_t orgDi, std::int64_t orgHi, std::int64_t orgWi) {
    input_ = {orgCi, orgDi, orgHi, orgWi};
  }
  void SetOrgWeightShape(std::int64_t orgCo, std::int64_t orgKd, std::int64_t orgKh, std::int64_t orgKw) {
    weight_ = {orgCo, orgKd, orgKh, orgKw};
  }
  void SetSingleWeightShape(std::int64_t singleCi, std::int64_t singleKd, std::int64_t singleKh,
                            std::int64_t singleKw) {
    single_weight_ = {singleCi, singleKd, singleKh, singleKw};
  }
  void SetSingleOutputShape(std::int64_t singleCo, std::int64_t singleDo, std::int64_t singleM) {
    single_output_ = {singleCo, singleDo, singleM};
  }

  void SetPadding(std::int64_t padHead, std::int64_t padTail, std::int64_t padUp, std::int64_t padDown,
                  std::int64_t padLeft, std::int64_t padRight) {
    padding_ = {padHead, padTail, padUp, padDown, padLeft, padRight};
  }
  void SetStride(std::int64_t strideD, std::int64_t strideH, std::int64_t strideW) {
    stride_ = {strideD, strideH, strideW};
  }
  void SetDilation(std::int64_t dilationD, std::int64_t dilationH, std::int64_t dilationW) {
    dilation_ = {dilationD, dilationH, dilationW};
  }
  void SetGroups(std::int64_t groups) { groups_ = groups; }

  void SetInputType(TPosition pos, ConvFormat format, ConvDtype dtype) { input_type_ = {pos, format, dtype}; }
  void SetWeightType(TPosition pos, ConvFormat format, ConvDtype dtype) { weight_type_ = {pos, format, dtype}; }
  void SetOutputType(TPosition pos, ConvFormat format, ConvDtype dtype) { output_type_ = {pos, format, dtype}; }
  void SetBiasType(TPosition pos, ConvFormat format, ConvDtype dtype) { bias_type_ = {pos, format, dtype}; }

  /// Returns 0, or -1 with `tiling` untouched.
  std::int64_t GetTiling(optiling::TConv3DApiTiling& tiling) {
    try {
      check_types();
      tiling = make_tiling();
      error_.clear();
      return 0;
    } catch (const tilewright::Error& error) {
      error_ = std::string("Conv3dTiling: ") + error.what();
      return -1;
    }
  }

  /// Why the latest GetTiling failed. This member is Tilewright's own.
  [[nodiscard]] const std::string& GetErrorMessage() const { return error_; }

 private:
  using Dims = tilewright::Dims;

  struct Type {
    TPosition position;
    ConvFormat format;
    ConvDtype dtype = ConvDtype::FLOAT16;

    /// FLOAT16 is allowed for every tensor.
    [[nodiscard]] bool is(TPosition at, ConvFormat as, ConvDtype other_dtype) const {
      return position == at && format == as && (dtype == ConvDtype::FLOAT16 || dtype == other_dtype);
    }
  };

  static void require(bool holds, const std::string& rule) {
    if (!holds) throw tilewright::Error(rule);
  }

  /// Stores the values that a setter was given, each of which must fit its field.
  template <typename... Fields>
  static void store(const std::string& setter, const Dims& values, std::int64_t least, Fields&... fields) {
    require(!values.empty(), setter + " must be called before GetTiling");
    const std::string got = ", got " + to_string(values);
    const std::int64_t* value = values.begin();
    const auto store_next = [&]<typename Field>(Field& field) {
      require(*value >= least, setter + " takes values of at least " + std::to_string(least) + got);
      require(std::in_range<Field>(*value), setter + " has a value that does not fit 32 bits" + got);
      field = static_cast<Field>(*value++);
    };
    (store_next(fields), ...);
  }

  void check_types() const {
    require(input_type_.is(TPosition::GM, ConvFormat::NDC1HWC0, ConvDtype::BF16),
            "SetInputType takes GM, NDC1HWC0 and FLOAT16 or BF16");
    require(weight_type_.is(TPosition::GM, ConvFormat::FRACTAL_Z_3D, ConvDtype::BF16),
            "SetWeightType takes GM, FRACTAL_Z_3D and FLOAT16 or BF16");
    require(output_type_.is(TPosition::CO1, ConvFormat::NDC1HWC0, ConvDtype::BF16),
            "SetOutputType takes CO1, NDC1HWC0 and FLOAT16 or BF16");
    require(bias_type_.is(TPosition::GM, ConvFormat::ND, ConvDtype::FLOAT32),
            "SetBiasType takes GM, ND and FLOAT16 or FLOAT32");
  }

  [[nodiscard]] optiling::TConv3DApiTiling make_tiling() const {
    namespace detail = tilewright::ascendc::detail;
    using tilewright::DType;
    optiling::TConv3DApiTiling t;
    store("SetOrgInputShape", input_, 1, t.orgCi, t.orgDi, t.orgHi, t.orgWi);
    store("SetOrgWeightShape", weight_, 1, t.orgCo, t.kernelD, t.kernelH, t.kernelW);
    store("SetSingleOutputShape", single_output_, 1, t.singleCoreCo, t.singleCoreDo, t.singleCoreM);
    store("SetPadding", padding_, 0, t.padHead, t.padTail, t.padUp, t.padDown, t.padLeft, t.padRight);
    store("SetStride", stride_, 1, t.strideD, t.strideH, t.strideW);
    store("SetDilation", dilation_, 1, t.dilationD, t.dilationH, t.dilationW);
    require(groups_ == 1, "groups must be 1, got " + std::to_string(groups_));
    t.groups = 1;

    const Dims whole_weight{t.orgCi, t.kernelD, t.kernelH, t.kernelW};
    require(!single_weight_.empty(), "SetSingleWeightShape must be called before GetTiling");
    require(single_weight_ == whole_weight, "SetSingleWeightShape must be given orgCi and the whole kernel, " +
                                                to_string(whole_weight) + ", got " + to_string(single_weight_));

    const Dims out = tilewright::Conv3d::output_shape(detail::config_without_output(t, DType::f16, DType::f16));
    store("the output shape", {out[2], out[3], out[4]}, 1, t.orgDo, t.orgHo, t.orgWo);
    // Planning finds whatever else a kernel would trip over, such as a size that overflows.
    const tilewright::Conv3d plan(detail::block_config(t, t.orgCo, DType::f16, DType::f16, DType::f16));
    require(t.singleCoreCo <= t.orgCo && t.singleCoreDo <= t.orgDo && t.singleCoreM <= t.orgHo * t.orgWo,
            "SetSingleOutputShape must fit the output's Cout, Do and Ho*Wo, " +
                to_string(Dims{out[1], out[2], out[3] * out[4]}) + ", got " + to_string(single_output_));
    t.seal = detail::seal_of(t);
    return t;
  }

  Dims input_;
  Dims weight_;
  Dims single_weight_;
  Dims single_output_;
  Dims padding_{0, 0, 0, 0, 0, 0};
  Dims stride_{1, 1, 1};
  Dims dilation_{1, 1, 1};
  std::int64_t groups_ = 1;
  Type input_type_{TPosition::GM, ConvFormat::NDC1HWC0};
  Type weight_type_{TPosition::GM, ConvFormat::FRACTAL_Z_3D};
  Type output_type_{TPosition::CO1, ConvFormat::NDC1HWC0};
  Type bias_type_{TPosition::GM, ConvFormat::ND};
  std::string error_;
};

}  // namespace Conv3dTilingApi
