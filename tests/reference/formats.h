// Each format's stored shape and offset formula, written out one by one as in docs/formats.md.
#pragma once

#include <cstdint>

#include "reference/array.h"
#include "tilewright/format.h"

namespace tilewright::reference {

struct Storage {
  Format format = Format::ND;
  std::int64_t c0 = 16;
  std::int64_t groups = 1;
  bool unfolded = false;  ///< FRACTAL_Z and FRACTAL_Z_3D with their first axis split into its factors
};

Shape stored_shape(const Storage& storage, const Shape& logical);

/// Where the logical element `index` lies in the dense stored tensor.
std::int64_t stored_offset(const Storage& storage, const Shape& logical, const Shape& index);

/// The stored tensor, with `padding` in the slots that hold no element.
Array pack(const Storage& storage, const Array& logical, double padding = 0);
Array unpack(const Storage& storage, const Array& stored, const Shape& logical);

}  // namespace tilewright::reference
