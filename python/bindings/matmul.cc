// The three matrix products.
#include "tilewright/matmul.h"

#include "call.h"
#include "tilewright/batch_matmul.h"
#include "tilewright/transpose_batch_matmul.h"

namespace tilewright::python {
namespace {

/// The type that holds a product unless the caller asks for another.
DType product_dtype(const ConstTensor& left, const ConstTensor& right, bool scaled = false) {
  const DType dtype = left.desc().dtype;
  if (dtype != right.desc().dtype) return DType::f32;
  if (dtype == DType::i8) return scaled ? DType::f32 : DType::i32;
  return dtype;
}

nb::object matmul(nb::handle a, nb::handle b, nb::handle bias, nb::handle scale, nb::handle out_dtype, nb::handle out,
                  nb::handle strassen) {
  Call call("matmul");
  const ConstTensor left = call.input("a", a);
  const ConstTensor right = call.input("b", b);
  const OptionalInput added = call.optional_input("bias", bias);
  const OptionalInput factor = call.optional_input("scale", scale);
  MatmulConfig config{.a = left.desc(), .b = right.desc(), .bias = added.desc, .scale = factor.desc};
  const DType dtype = product_dtype(left, right, factor.desc.has_value());
  const Output output = call.output(out, {dtype, Matmul::output_shape(config)}, out_dtype);
  config.output = output.desc();
  config.tf32 = call.tf32();
  config.strassen = call.flag("strassen", strassen);
  const auto plan = call.plan<Matmul>(config);
  call.run(plan, MatmulArgs{left, call.weight(plan, b, right), added.tensor, factor.tensor, output.tensor});
  return call.result(output);
}

nb::object batch_matmul(nb::handle lhs, nb::handle rhs, nb::handle adj_x, nb::handle adj_y, nb::handle out_dtype,
                        nb::handle out) {
  Call call("batch_matmul");
  const ConstTensor left = call.input("lhs", lhs);
  const ConstTensor right = call.input("rhs", rhs);
  BatchMatmulConfig config{
      .lhs = left.desc(), .rhs = right.desc(), .adj_x = call.flag("adj_x", adj_x), .adj_y = call.flag("adj_y", adj_y)};
  const Output output = call.output(out, {product_dtype(left, right), BatchMatmul::output_shape(config)}, out_dtype);
  config.output = output.desc();
  config.tf32 = call.tf32();
  const auto plan = call.plan<BatchMatmul>(config);
  call.run(plan, BatchMatmulArgs{left, call.weight(plan, rhs, right), output.tensor});
  return call.result(output);
}

nb::object transpose_batch_matmul(nb::handle x1, nb::handle x2, nb::handle bias, nb::handle scale, nb::handle perm_x1,
                                  nb::handle perm_x2, nb::handle perm_y, nb::handle batch_split_factor,
                                  nb::handle out_dtype, nb::handle out) {
  Call call("transpose_batch_matmul");
  const ConstTensor left = call.input("x1", x1);
  const ConstTensor right = call.input("x2", x2);
  const OptionalInput added = call.optional_input("bias", bias);
  const OptionalInput factor = call.optional_input("scale", scale);
  TransposeBatchMatmulConfig config{.x1 = left.desc(),
                                    .x2 = right.desc(),
                                    .bias = added.desc,
                                    .scale = factor.desc,
                                    .perm_x1 = call.dims("perm_x1", perm_x1),
                                    .perm_x2 = call.dims("perm_x2", perm_x2),
                                    .perm_y = call.dims("perm_y", perm_y),
                                    .batch_split_factor = call.integer("batch_split_factor", batch_split_factor)};
  const DType dtype = factor.desc ? DType::i8 : product_dtype(left, right);
  const Output output = call.output(out, {dtype, TransposeBatchMatmul::output_shape(config)}, out_dtype);
  config.output = output.desc();
  config.tf32 = call.tf32();
  const auto plan = call.plan<TransposeBatchMatmul>(config);
  call.run(plan,
           TransposeBatchMatmulArgs{left, call.weight(plan, x2, right), added.tensor, factor.tensor, output.tensor});
  return call.result(output);
}

const Definition definition([](nb::module_& module) {
  module.def("matmul", matmul, "a"_a, "b"_a, nb::kw_only(), "bias"_a = nb::none(), "scale"_a = nb::none(),
             "out_dtype"_a = nb::none(), "out"_a = nb::none(), "strassen"_a = false,
             "(a @ b + bias) * scale, by the rules of numpy.matmul.\n\n"
             "`bias` and `scale` hold one value per column. Float inputs give their own type, or float32 if they\n"
             "differ. int8 inputs give int32, or float32 with a scale.\n\n"
             "`strassen` allows Strassen's method on float32 products whose sides are all 2048 or more. It mixes rows\n"
             "and columns: the error follows the largest of them, and a NaN or an infinity reaches others.");
  module.def("batch_matmul", batch_matmul, "lhs"_a, "rhs"_a, "adj_x"_a = false, "adj_y"_a = false, nb::kw_only(),
             "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "lhs @ rhs, where adj_x and adj_y say that an operand is stored with its last two axes swapped.");
  module.def("transpose_batch_matmul", transpose_batch_matmul, "x1"_a, "x2"_a, nb::kw_only(), "bias"_a = nb::none(),
             "scale"_a = nb::none(), "perm_x1"_a = nb::make_tuple(0, 1, 2), "perm_x2"_a = nb::make_tuple(0, 1, 2),
             "perm_y"_a = nb::make_tuple(1, 0, 2), "batch_split_factor"_a = 1, "out_dtype"_a = nb::none(),
             "out"_a = nb::none(),
             "((x1.transpose(perm_x1) @ x2.transpose(perm_x2) + bias) * scale).transpose(perm_y).\n\n"
             "The transposed operands are [B,M,K] and [B,K,N]. With a scale the result is int8 [M,1,B*N]; with\n"
             "batch_split_factor f > 1 it is [f,M,B*N/f].");
});

}  // namespace
}  // namespace tilewright::python
