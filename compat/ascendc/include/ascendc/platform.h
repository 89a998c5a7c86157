// The host's descriptions of hardware and tensors. No result here depends on the hardware that is described.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace fe {

/// The hardware, of which there is nothing to tell.
class PlatFormInfos {};

}  // namespace fe

namespace gert {

/// What a tiling function is given. No framework calls one here, so the program makes a context itself.
class TilingContext {
 public:
  /// For PlatformAscendC. It is never null, and outlives the context.
  [[nodiscard]] fe::PlatFormInfos* GetPlatformInfo() const {
    static fe::PlatFormInfos platform;
    return &platform;
  }
};

}  // namespace gert

namespace platform_ascendc {

enum class SocVersion : std::uint8_t { CPU };

class PlatformAscendC {
 public:
  PlatformAscendC() = default;
  /// The pointer may be null, and is not read.
  explicit PlatformAscendC(const void* /*platformInfo*/) {}
};

}  // namespace platform_ascendc

namespace ge {

/// What a tiling function returns.
using graphStatus = std::uint32_t;
inline constexpr graphStatus GRAPH_SUCCESS = 0;
inline constexpr graphStatus GRAPH_FAILED = 0xFFFFFFFF;

/// The values are those of aclDataType.
enum DataType : int {
  DT_FLOAT = 0,
  DT_FLOAT16 = 1,
  DT_INT8 = 2,
  DT_INT32 = 3,
  DT_UINT8 = 4,
  DT_INT16 = 6,
  DT_UINT16 = 7,
  DT_UINT32 = 8,
  DT_INT64 = 9,
  DT_UINT64 = 10,
  DT_DOUBLE = 11,
  DT_BOOL = 12,
  DT_BF16 = 27,
};

class Shape {
 public:
  Shape() = default;
  explicit Shape(std::vector<std::int64_t> dims) : dims_(std::move(dims)) {}

  [[nodiscard]] const std::vector<std::int64_t>& GetDims() const { return dims_; }

 private:
  std::vector<std::int64_t> dims_;
};

}  // namespace ge
