#include "support/winograd_tiles.h"

#include <set>
#include <stdexcept>
#include <string>

#include "support/differential.h"

namespace tilewright::test {
namespace {

using std::int64_t;

std::string label(std::string_view algorithm, Isa isa) {
  return std::string(algorithm) + " on " + std::string(name_of(isa));
}

std::set<std::string> all_labels() {
  std::set<std::string> labels;
  for (const Isa isa : available_isas()) {
    for (int depth = 1; depth <= 6; ++depth) {
      for (const char* plane : {"x2x2", "x4x4"}) labels.insert(label("winograd " + std::to_string(depth) + plane, isa));
    }
  }
  return labels;
}

}  // namespace

Triple winograd_tile(std::string_view algorithm) {
  if (!algorithm.starts_with("winograd ") || algorithm.size() != 14) {
    throw std::logic_error("not a Winograd tile: " + std::string(algorithm));
  }
  return {algorithm[9] - '0', algorithm[11] - '0', algorithm[13] - '0'};
}

Conv3dSpec draw_winograd_layer(Random& random, int64_t inputs, int64_t outputs, int64_t groups) {
  reference::Conv3dParams params{.groups = groups};
  Shape input{1, groups * inputs};
  for (int axis = 0; axis < 3; ++axis) {
    params.pad_before[axis] = random.pick({0, 1, 1});
    params.pad_after[axis] = random.pick({0, 1, 1});
    const int64_t extent = random.integer(1, inputs < 4 ? 24 : (axis == 1 ? 8 : 12));
    input.push_back(extent + 2 - params.pad_before[axis] - params.pad_after[axis]);
  }
  Conv3dSpec spec = draw_conv3d_spec(random, input, {groups * outputs, inputs, 3, 3, 3}, params);
  spec.data = Data::reals;
  spec.algorithm = ConvAlgorithm::winograd;
  return spec;
}

void for_each_winograd_tile(Random& random, const std::function<Conv3dSpec(Random&)>& draw,
                            const std::function<void(const Conv3dSpec&)>& body) {
  std::set<std::string> missing = all_labels();
  for (int attempt = 0; attempt < 20000 && !missing.empty(); ++attempt) {
    Conv3dSpec spec = draw(random);
    if (!spec.dtype) spec.dtype = random.float_type();
    std::string reached;
    for (const Isa isa : available_isas()) {
      const std::string name = label(Conv3d(dense_config(spec, isa)).algorithm(), isa);
      if (missing.erase(name) > 0) reached += name + "; ";
    }
    if (reached.empty()) continue;
    const Trace trace(reached);
    body(spec);
    if (testing::Test::HasFailure()) return;
  }
  EXPECT_TRUE(missing.empty()) << "never chosen: " << testing::PrintToString(missing);
}

}  // namespace tilewright::test
