#pragma once

namespace tilewright::detail {

/// What both the CPU and the system support.
struct CpuFeatures {
  bool avx2 = false;  ///< with FMA and F16C
  bool avx_vnni = false;
  bool avx512 = false;  ///< F, BW, DQ and VL
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool neon_dot = false;
};

CpuFeatures read_cpu_features();

/// The bytes of one core's level 2 cache, or of its share. 0 if the system does not say.
long long read_level2_cache_size();

}  // namespace tilewright::detail
