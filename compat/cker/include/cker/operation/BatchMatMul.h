// An independent implementation of cker's documented BatchMatMul interface. It needs nothing from cker but a Shape with
// DimensionsCount() and Dims(), so it works with whichever cker/Shape.h is first on the include path.
#pragma once

#include <cker/Shape.h>

#include <optional>
#include <string>

#include "tilewright/batch_matmul.h"
#include "tilewright/error.h"

namespace nnfw::cker {

/// output = lhs @ rhs on dense floats of rank 2 to 5. lhs is [...,M,K], or [...,K,M] with adj_x; rhs is [...,K,N], or
/// [...,N,K] with adj_y. Batch axes broadcast. Mistakes throw tilewright::Error. One thread at a time may use an
/// object.
class BatchMatMul {
 public:
  void prepare(const Shape& lhs_shape, const Shape& rhs_shape, bool adj_x, bool adj_y) {
    prepare(lhs_shape, rhs_shape, adj_x, adj_y, false);
  }

  /// With unchanged shapes and flags this only compares them. `rhs_const` promises that the values of rhs never
  /// change: the next call packs them, and later ones use that copy.
  void prepare(const Shape& lhs_shape, const Shape& rhs_shape, bool adj_x, bool adj_y, bool rhs_const) {
    if (!fits(prepared_, lhs_shape, rhs_shape, adj_x, adj_y)) replan(lhs_shape, rhs_shape, adj_x, adj_y);
    if (!rhs_const) packed_rhs_.reset();
    rhs_const_ = rhs_const;
  }

  /// The shapes and flags are those last prepared, unless adj_y alone is set: cker needs no scratch for that, so its
  /// callers may leave prepare out. The output's shape follows from the others.
  void operator()(const Shape& lhs_shape, const float* lhs_data, const Shape& rhs_shape, const float* rhs_data,
                  bool adj_x, bool adj_y, const Shape& /*output_shape*/, float* output_data) {
    if (fits(prepared_, lhs_shape, rhs_shape, adj_x, adj_y)) {
      const tilewright::ConstTensor rhs(rhs_data, prepared_->config.rhs);
      if (rhs_const_ && !packed_rhs_) packed_rhs_ = prepared_->plan.pack(rhs);
      prepared_->run(lhs_data, packed_rhs_ ? tilewright::Weight(*packed_rhs_) : tilewright::Weight(rhs), output_data);
      return;
    }
    if (adj_x || !adj_y) fail("prepare must be called first, with the same shapes and flags");
    if (!fits(unprepared_, lhs_shape, rhs_shape, adj_x, adj_y)) unprepared_ = plan(lhs_shape, rhs_shape, adj_x, adj_y);
    unprepared_->run(lhs_data, tilewright::ConstTensor(rhs_data, unprepared_->config.rhs), output_data);
  }

 private:
  struct Product {
    void run(const float* lhs, const tilewright::Weight& rhs, float* output) const {
      plan.run({.lhs = {lhs, config.lhs}, .rhs = rhs, .output = {output, config.output}});
    }

    tilewright::BatchMatmulConfig config;
    tilewright::BatchMatmul plan;
  };

  [[noreturn]] static void fail(const std::string& rule) { throw tilewright::Error("cker::BatchMatMul: " + rule); }

  static bool has_shape(const tilewright::TensorDesc& desc, const Shape& shape) {
    if (desc.rank() != shape.DimensionsCount()) return false;
    for (int axis = 0; axis < desc.rank(); ++axis) {
      if (desc.shape[axis] != shape.Dims(axis)) return false;
    }
    return true;
  }

  static tilewright::TensorDesc describe(const std::string& name, const Shape& shape) {
    const int rank = shape.DimensionsCount();
    if (rank < 2 || rank > 5) fail(name + " must have rank 2 to 5, got " + std::to_string(rank));
    tilewright::Dims extents;
    for (int axis = 0; axis < rank; ++axis) extents.push_back(shape.Dims(axis));
    return {tilewright::DType::f32, extents};
  }

  static bool fits(const std::optional<Product>& product, const Shape& lhs_shape, const Shape& rhs_shape, bool adj_x,
                   bool adj_y) {
    return product && product->config.adj_x == adj_x && product->config.adj_y == adj_y &&
           has_shape(product->config.lhs, lhs_shape) && has_shape(product->config.rhs, rhs_shape);
  }

  static Product plan(const Shape& lhs_shape, const Shape& rhs_shape, bool adj_x, bool adj_y) {
    tilewright::BatchMatmulConfig config{
        .lhs = describe("lhs", lhs_shape), .rhs = describe("rhs", rhs_shape), .adj_x = adj_x, .adj_y = adj_y};
    config.output = {tilewright::DType::f32, tilewright::BatchMatmul::output_shape(config)};
    return {config, tilewright::BatchMatmul(config)};
  }

  /// If it throws, the object is as it was.
  void replan(const Shape& lhs_shape, const Shape& rhs_shape, bool adj_x, bool adj_y) {
    const Product next = plan(lhs_shape, rhs_shape, adj_x, adj_y);
    const bool same_rhs = prepared_ && next.config.rhs == prepared_->config.rhs && adj_y == prepared_->config.adj_y;
    if (packed_rhs_ && !(same_rhs && packed_rhs_->key() == next.plan.packing_key())) packed_rhs_.reset();
    prepared_ = next;
  }

  std::optional<Product> prepared_;
  std::optional<Product> unprepared_;  // kept apart, so that such a call leaves the last prepare in force
  std::optional<tilewright::PackedWeight> packed_rhs_;
  bool rhs_const_ = false;
};

}  // namespace nnfw::cker
