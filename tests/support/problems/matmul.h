// Problems for the three matrix products. A spec fixes the shapes; types, data and strides are drawn.
#pragma once

#include <cstdint>
#include <optional>

#include "support/expected.h"
#include "support/problem.h"

namespace tilewright::test {

struct ProductTypes {
  DType a = DType::f32;
  DType b = DType::f32;
  std::optional<DType> bias{};
  std::optional<DType> scale{};
  DType output = DType::f32;
  Data data = Data::reals;
};

/// Any combination that the products accept.
ProductTypes draw_product_types(Random& random);

struct ProductSize {
  std::int64_t m = 1;
  std::int64_t k = 1;
  std::int64_t n = 1;
};

ProductSize draw_small_product(Random& random);
/// Large enough to cross cache blocks and to be shared among threads.
ProductSize draw_large_product(Random& random);

struct MatmulSpec {
  Shape a{};
  Shape b{};
  ProductTypes types{};
  bool strassen = false;  ///< holds only for small integers, since it does not keep the bound on each element
};

Problem matmul_problem(Random& random, const MatmulSpec& spec);
Problem batch_matmul_problem(Random& random, MatmulSpec spec, bool adj_x, bool adj_y);

/// Operands with up to `batch_rank` batch axes, which broadcast.
MatmulSpec draw_matmul_spec(Random& random, const ProductSize& size, int batch_rank);

struct TransposeBatchMatmulSpec {
  std::int64_t batch = 1;
  ProductSize size{};
  ProductTypes types{};
  Shape perm_x1{0, 1, 2};
  Shape perm_x2{0, 1, 2};
  Shape perm_y{1, 0, 2};
  std::int64_t batch_split_factor = 1;
};

Problem transpose_batch_matmul_problem(Random& random, const TransposeBatchMatmulSpec& spec);

/// Any permutations of the inputs, with perm_y = (1,0,2) and no split.
TransposeBatchMatmulSpec draw_transpose_batch_matmul_spec(Random& random, std::int64_t batch, const ProductSize& size);

}  // namespace tilewright::test
