#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tilewright/dtype.h"
#include "tilewright/threads.h"

namespace tilewright {

/// The instruction sets that have kernels.
enum class Isa : std::uint8_t {
  automatic,  ///< default_isa()
  portable,
  avx2,         ///< with FMA and F16C
  avx2_vnni,    ///< avx2 with the int8 dot product
  avx512,       ///< F, BW, DQ and VL
  avx512_vnni,  ///< avx512 with the int8 dot product
  avx512_bf16,  ///< avx512_vnni with the bfloat16 dot product
  neon,
  neon_dot,  ///< neon with the int8 dot product
};

std::string_view name_of(Isa isa);

/// The instruction sets that this build can run on this CPU, plainest first.
std::vector<Isa> available_isas();

/// The one that plans use unless told otherwise. The environment variable TILEWRIGHT_ISA, read once, forces it.
/// Throws if that names an unknown or absent one.
Isa default_isa();

/// Operations per second (a multiply-add is two) of the multiply instructions that `dtype` runs on, timed in registers
/// for about a tenth of a second. `dtype` is a float type or i8.
double measure_peak(DType dtype, const Threads& threads = {}, Isa isa = Isa::automatic);

std::string_view version();

}  // namespace tilewright
