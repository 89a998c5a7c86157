#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"

namespace tilewright::detail {
namespace {

/// Blocks are transposed, so that each lane follows one voxel through its classes.
template <class V, bool regions>
void find_winners(const WinnersArgs& given) {
  using F = typename V::F;
  using I = typename V::I;
  const WinnersArgs args = given;
  for_each_vector<V>(args.rows, [&](Index row, auto voxels) TILEWRIGHT_LAMBDA {
    F best = V::splat(regions ? 0 : -__builtin_inff());
    I winner = I{} - (regions ? 1 : 0);
    // The zeros that fill a partial load must not compete.
    const auto compare = [&](Index column, Index count, auto which) TILEWRIGHT_LAMBDA {
      I block[V::lanes];
      each_of<V::lanes>([&](int i) TILEWRIGHT_LAMBDA {
        block[i] = V::template load<4>(args.scores + smaller(row + i, args.rows - 1) * args.pitch + column, which);
      });
      V::transpose(block);
      each_of<V::lanes>([&](int i) TILEWRIGHT_LAMBDA {
        if (i >= count) return;
        const F score = as<F>(block[i]);
        winner = score > best ? I{} + static_cast<std::int32_t>(column + i) : winner;
        if constexpr (!regions) best = V::max(score, best);
      });
    };
    for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
      compare(column, std::is_same_v<decltype(which), All> ? V::lanes : args.columns - column, which);
    });
    Int32<V>::store(args.winners + row, winner, voxels);
  });
}

template <class V>
void winners(const WinnersArgs& args) {
  args.regions ? find_winners<V, true>(args) : find_winners<V, false>(args);
}

template <class V>
Index contenders(const ContendersArgs& args) {
  using F = typename V::F;
  using I = typename V::I;
  std::int32_t rivals[cell_corners];
  Index rival_count = 0;
  for (Index corner = 0; corner < cell_corners && !args.regions; ++corner) {
    bool is_new = true;
    for (Index earlier = 0; earlier < corner; ++earlier) is_new &= args.winners[earlier] != args.winners[corner];
    rivals[rival_count] = args.winners[corner];
    rival_count += is_new ? 1 : 0;
  }
  for_each_vector<V>(args.classes, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
    F scores[cell_corners];
    I stays = I{} - (args.regions ? 0 : 1);
    each_of<cell_corners>([&](int i) TILEWRIGHT_LAMBDA {
      scores[i] = Float32<V>::load(args.scores[i] + column, which);
      stays |= scores[i] > 0;
    });
    for (Index rival = 0; rival < rival_count; ++rival) {
      I is_beaten = I{} - 1;
      each_of<cell_corners>([&](int i) TILEWRIGHT_LAMBDA { is_beaten &= scores[i] < args.scores[i][rivals[rival]]; });
      stays &= ~is_beaten;
    }
    Int32<V>::store(args.list + column, stays, All{});
  });
  Index count = 0;
  std::int32_t* list = args.list;
  for (Index each = 0, classes = args.classes; each < classes; ++each) {
    const std::int32_t stays = list[each];
    list[count] = static_cast<std::int32_t>(each);
    count -= stays;
  }
  return count;
}

}  // namespace
}  // namespace tilewright::detail
