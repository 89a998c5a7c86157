// The kernel side of the Ascend C front end: an independent implementation of documented interfaces, running on the
// CPU. A kernel is an ordinary function, and mistakes throw tilewright::Error.
#pragma once

#include <cstdint>

#include "ascendc/elements.h"
#include "ascendc/launch.h"
#include "ascendc/tensors.h"
#include "ascendc/trans_data.h"

// Qualifiers that mean nothing on a CPU.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __aicore__
#define __global__
#define __gm__
// NOLINTEND(bugprone-reserved-identifier)

/// The type of a kernel's memory arguments.
using GM_ADDR = std::uint8_t*;
