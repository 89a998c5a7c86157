// The contracts of the kernels that compare the scores of classes. A voxel's *winner* is the first class with the
// highest score, where NaN counts as minus infinity. Among regions it is the last with a positive score, or else -1.
#pragma once

#include <cstdint>

#include "core/integers.h"

namespace tilewright::detail {

/// Each row is a voxel, and each column a class.
struct WinnersArgs {
  const float* scores;
  Index pitch;
  Index rows;
  Index columns;
  bool regions;
  std::int32_t* winners;
};
using WinnersKernel = void (*)(const WinnersArgs&);

inline constexpr Index cell_corners = 8;

/// Lists, in order, the classes that may win somewhere between the corners, and returns their number. It leaves out a
/// class that one of the winners beats at every corner, or a region that is positive at none.
struct ContendersArgs {
  const float* scores[cell_corners];
  std::int32_t winners[cell_corners];
  Index classes;
  bool regions;
  std::int32_t* list;  ///< with room for the classes, rounded up to whole vectors
};
using ContendersKernel = Index (*)(const ContendersArgs&);

}  // namespace tilewright::detail
