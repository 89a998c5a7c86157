#include "support/problems/matmul.h"

#include <cmath>
#include <utility>

#include "reference/matmul.h"
#include "reference/numbers.h"
#include "tilewright/batch_matmul.h"
#include "tilewright/matmul.h"
#include "tilewright/transpose_batch_matmul.h"

namespace tilewright::test {
namespace {

using std::int64_t;
using Optional = std::optional<Array>;

struct Operands {
  Operand a, b, bias, scale;
};

/// Scales that spread sums of `depth` terms over the int8 range and a little beyond. For small integers they have two
/// significant bits, so that products stay exact and often land on a tie.
Array draw_scales(Random& random, const ProductTypes& types, const Shape& shape, int64_t depth) {
  const double term = types.data == Data::small_integers ? 4 : types.a == DType::i8 ? 5400 : 0.33;
  Array scales = random.reals(shape, 20, 90);
  for (double& scale : scales.values) {
    scale /= term * std::sqrt(depth + 1) * (random.one_in(8) ? -1 : 1);
    if (types.data == Data::small_integers) scale = random.pick({0.25, 0.5, -0.5, 1.5, 3.0, 8.0});
  }
  return stored_scales(random, *types.scale, scales);
}

void add_bias_and_scale(Problem& problem, Random& random, const ProductTypes& types, int64_t depth,
                        const std::function<Shape()>& draw_shape, Operands& in) {
  Optional bias, scale;
  if (types.bias) bias = draw_values(random, types.data, *types.bias, draw_shape());
  if (types.scale) scale = draw_scales(random, types, draw_shape(), depth);
  in.bias = problem.add_input("bias", types.bias.value_or(DType::f32), bias);
  in.scale = problem.add_input("scale", types.scale.value_or(DType::f32), scale);
  if (scale) in.scale.values = reference::scale_values(*types.scale, *in.scale.values);
}

Operands add_factors(Problem& problem, Random& random, const MatmulSpec& spec) {
  const ProductTypes& types = spec.types;
  Operands in;
  in.a = problem.add_input("a", types.a, draw_values(random, types.data, types.a, spec.a));
  in.b = problem.add_input("b", types.b, draw_values(random, types.data, types.b, spec.b));
  return in;
}

/// Adds the output, judged against `product`.
TensorDesc add_result(Problem& problem, const ProductTypes& types, int64_t depth, Operands in,
                      const std::function<Array(const Operands&)>& product) {
  const Array values = product(in);
  const auto add = [&](const Expected& expected) {
    return problem.add_output("output", types.output, values.shape, expected);
  };
  if (types.data == Data::small_integers || types.output == DType::i32) return add(Expected::exactly(values));
  // An integer sum is exact up to its conversion to float32 and the scale.
  if (types.a == DType::i8) return add(Expected::summed(values, absolute(values), 3));
  for (Operand* operand : {&in.a, &in.b, &in.bias, &in.scale}) {
    if (operand->values) operand->values = absolute(*operand->values);
  }
  return add(Expected::summed(values, product(in), depth + 3));
}

/// `shape` without some leading axes and with some extents set to 1.
Shape draw_broadcast_source(Random& random, Shape shape) {
  if (random.one_in(2)) shape.erase(shape.begin(), shape.begin() + random.integer(0, std::ssize(shape)));
  for (int64_t& extent : shape) extent = random.one_in(4) ? 1 : extent;
  return shape;
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.size() < 2 ? shape.begin() : shape.end() - 2}; }

/// The shape that `order` transposes to `logical`.
Shape stored_before(const Shape& order, const Shape& logical) {
  Shape stored(3);
  for (int axis = 0; axis < 3; ++axis) stored[order[axis]] = logical[axis];
  return stored;
}

}  // namespace

ProductTypes draw_product_types(Random& random) {
  ProductTypes types;
  const bool integer = random.one_in(4);
  types.a = integer ? DType::i8 : random.float_type();
  types.b = integer || !random.one_in(4) ? types.a : random.float_type();
  if (random.one_in(2)) types.bias = integer ? DType::i32 : random.float_type();
  if (random.one_in(2)) types.scale = random.pick({DType::f32, DType::f16, DType::bf16, DType::i64, DType::u64});
  types.output = random.pick({types.a, types.a, DType::f32, DType::f16, DType::bf16, DType::i8});
  if (integer && !types.scale && !random.one_in(4)) types.output = DType::i32;
  types.data = random.pick({Data::small_integers, Data::small_integers, Data::reals, Data::reals, Data::non_finite});
  return types;
}

ProductSize draw_small_product(Random& random) { return {random.extent(40), random.extent(70), random.extent(100)}; }

ProductSize draw_large_product(Random& random) {
  const auto around = [&](int64_t size) { return random.integer(size, size + size / 2); };
  switch (random.integer(0, 5)) {
    case 0:
      return {around(100), around(1030), around(130)};
    case 1:
      return {around(600), around(260), around(70)};
    case 2:
      return {around(30), around(260), around(1100)};
    case 3:
      return {random.integer(1, 5), around(1030), around(260)};
    case 4:
      return {around(300), around(1030), random.integer(1, 5)};
    default:
      return {random.extent(30), around(4200), random.extent(70)};
  }
}

MatmulSpec draw_matmul_spec(Random& random, const ProductSize& size, int batch_rank) {
  Shape batch(random.integer(0, batch_rank));
  for (int64_t& extent : batch) extent = random.integer(1, 3);
  MatmulSpec spec{draw_broadcast_source(random, batch), draw_broadcast_source(random, batch),
                  draw_product_types(random)};
  spec.a.insert(spec.a.end(), {size.m, size.k});
  spec.b.insert(spec.b.end(), {size.k, size.n});
  spec.strassen = spec.types.data == Data::small_integers && random.one_in(2);
  if (spec.strassen && spec.types.a == DType::f32) spec.types.b = spec.types.output = DType::f32;
  return spec;
}

Problem matmul_problem(Random& random, const MatmulSpec& spec) {
  Problem problem(random, "matmul");
  const int64_t depth = spec.a.back(), columns = spec.b.size() == 1 ? 1 : spec.b.back();
  Shape per_column = reference::broadcast_shapes(batch_of(spec.a), batch_of(spec.b));
  per_column.insert(per_column.end(), {1, columns});
  const auto draw_shape = [&] { return random.one_in(2) ? Shape{columns} : draw_broadcast_source(random, per_column); };

  Operands in = add_factors(problem, random, spec);
  add_bias_and_scale(problem, random, spec.types, depth, draw_shape, in);
  const TensorDesc output = add_result(problem, spec.types, depth, in, [](const Operands& x) {
    return reference::matmul(*x.a.values, *x.b.values, x.bias.values, x.scale.values);
  });
  problem.set_operator<Matmul>(
      MatmulConfig{*in.a.desc, *in.b.desc, in.bias.desc, in.scale.desc, output, Isa::automatic, false,
                   spec.strassen && spec.types.data == Data::small_integers},
      [](const Call& call) {
        return MatmulArgs{call[0], call.weight(1), call[2], call[3], call[4]};
      },
      1);
  return problem;
}

Problem batch_matmul_problem(Random& random, MatmulSpec spec, bool adj_x, bool adj_y) {
  Problem problem(random, "batch_matmul");
  problem.note("adj", {adj_x, adj_y});
  const int64_t depth = spec.a.back();
  if (adj_x) std::swap(spec.a[spec.a.size() - 2], spec.a.back());
  if (adj_y) std::swap(spec.b[spec.b.size() - 2], spec.b.back());
  const Operands in = add_factors(problem, random, spec);
  const TensorDesc output = add_result(problem, spec.types, depth, in, [&](const Operands& x) {
    return reference::batch_matmul(*x.a.values, *x.b.values, adj_x, adj_y);
  });
  problem.set_operator<BatchMatmul>(
      BatchMatmulConfig{*in.a.desc, *in.b.desc, output, adj_x, adj_y},
      [](const Call& call) {
        return BatchMatmulArgs{call[0], call.weight(1), call[2]};
      },
      1);
  return problem;
}

TransposeBatchMatmulSpec draw_transpose_batch_matmul_spec(Random& random, int64_t batch, const ProductSize& size) {
  return {batch, size, draw_product_types(random), random.permutation(3), random.permutation(3)};
}

Problem transpose_batch_matmul_problem(Random& random, const TransposeBatchMatmulSpec& spec) {
  Problem problem(random, "transpose_batch_matmul");
  problem.note("perm_x1", spec.perm_x1);
  problem.note("perm_x2", spec.perm_x2);
  problem.note("perm_y", spec.perm_y);
  problem.note("batch_split_factor", {spec.batch_split_factor});
  const ProductSize& size = spec.size;
  Operands in = add_factors(problem, random,
                            {stored_before(spec.perm_x1, {spec.batch, size.m, size.k}),
                             stored_before(spec.perm_x2, {spec.batch, size.k, size.n}), spec.types});
  const auto draw_shape = [&] { return Shape{random.pick({size.n, spec.batch * size.n})}; };
  add_bias_and_scale(problem, random, spec.types, size.k, draw_shape, in);
  const TensorDesc output = add_result(problem, spec.types, size.k, in, [&](const Operands& x) {
    return reference::transpose_batch_matmul(
        *x.a.values, *x.b.values,
        {x.bias.values, x.scale.values, spec.perm_x1, spec.perm_x2, spec.perm_y, spec.batch_split_factor});
  });
  problem.set_operator<TransposeBatchMatmul>(
      TransposeBatchMatmulConfig{*in.a.desc, *in.b.desc, in.bias.desc, in.scale.desc, output, to_dims(spec.perm_x1),
                                 to_dims(spec.perm_x2), to_dims(spec.perm_y), spec.batch_split_factor},
      [](const Call& call) {
        return TransposeBatchMatmulArgs{call[0], call.weight(1), call[2], call[3], call[4]};
      },
      1);
  return problem;
}

}  // namespace tilewright::test
