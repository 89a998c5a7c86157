// The contracts of the product kernels that need no panels. Pitches count elements, and no size is 0.
#pragma once

#include "core/integers.h"

namespace tilewright::detail {

/// to = left @ right for `count` products, all float32 and, unless it says otherwise, row-major.
struct SmallArgs {
  template <class T>
  struct Matrices {
    T* data;
    Index matrix;
    Index row;  ///< or column, for a matrix that is column-major
  };

  Matrices<const float> left;
  Matrices<const float> right;
  Matrices<float> to;
  Index count;
  Index rows;
  Index depth;
  Index columns;
  bool left_is_column_major;
};
using SmallKernel = void (*)(const SmallArgs&);

/// sums = few @ many, or sums += that, where `many` is read once in its own type.
struct ThinArgs {
  const float* few;
  Index few_pitch;
  const void* many;
  Index many_pitch;
  float* sums;
  Index sums_pitch;
  Index rows;
  Index depth;
  Index columns;
  bool accumulate;
  // The rest is for ThinKernels::across, and does not change the results.
  Index steps;     ///< so many rows of `many` are read side by side ...
  float* running;  ///< ... and the sums wait here in between, in rows of whole vectors
  Index running_pitch;
  bool prefetches;
};

struct ThinKernels {
  void (*across)(const ThinArgs&);  ///< `many` is row-major. It gives the bits of a float32 Multiplier
  void (*along)(const ThinArgs&);   ///< `many` is column-major
};

}  // namespace tilewright::detail
