// The contracts of the kernels that do little arithmetic on each float32 that passes through them.
#pragma once

#include "core/integers.h"
#include "tilewright/binary_op.h"

namespace tilewright::detail {

/// Evenly spaced rows of a block.
struct RowList {
  Index first;
  Index count;
  Index step;
  float weights[4];  ///< one for each, if the blend is weighted
};

/// Row r of `to` becomes the largest, the sum or the weighted sum of the rows in lists[r], taken in order. The largest
/// of none is -infinity, and of any that hold a NaN is NaN.
struct BlendArgs {
  enum Kind { largest, sum, weighted, tabled };

  Kind kind;
  bool accumulate;  ///< start from what `to` holds
  const float* from;
  Index from_pitch;
  const RowList* lists;
  float* to;
  Index to_pitch;
  Index rows;
  Index columns;
  const float* table = nullptr;  ///< if the blend is tabled, a row of weights for each list, of any length
  Index table_pitch = 0;
  Index origin = 0;  ///< the number that the lists give the first row of `from`
};
using BlendKernel = void (*)(const BlendArgs&);

/// a = op(a, b), for `count` floats.
struct CombineArgs {
  BinaryOp op;
  float* a;
  const float* b;
  Index count;
};
using CombineKernel = void (*)(const CombineArgs&);

/// to = the sum of the terms, each times its sign, taken in order. A term may be `to`. None gives zeros.
struct SignedSumArgs {
  struct Term {
    const float* data;
    Index pitch;
    float sign;
  };

  Term terms[4] = {};
  int count = 0;
  float* to = nullptr;
  Index to_pitch = 0;
  Index rows = 0;
  Index columns = 0;
};
using SignedSumKernel = void (*)(const SignedSumArgs&);

/// sums += values * weights, with the product rounded. A pitch may be negative.
struct AddWeightedArgs {
  float* sums;
  Index sums_pitch;
  const float* values;
  Index values_pitch;
  const float* weights;
  Index weights_pitch;
  bool per_row;  ///< a row has one weight
  Index rows;
  Index columns;
};
using AddWeightedKernel = void (*)(const AddWeightedArgs&);

}  // namespace tilewright::detail
