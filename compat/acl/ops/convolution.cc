#include "aclnnop/aclnn_convolution.h"
#include "compat/acl/arrays.h"
#include "compat/acl/executor.h"
#include "compat/acl/vendor_limits.h"
#include "tilewright/conv3d.h"
#include "tilewright/conv_transpose3d.h"

namespace tilewright::acl {
namespace {

Size3 size_of_array(const aclIntArray* array, const char* name) {
  const Dims values = three_values(array, name);
  return {values[0], values[1], values[2]};
}

Format volume_format(const Operand& operand) {
  require(operand.desc().rank() == 5, "only 3-D convolution is supported, so ", operand.name(),
          " must have rank 5, got shape ", operand.desc().shape);
  if (operand.format() == ACL_FORMAT_NCDHW || operand.format() == ACL_FORMAT_ND) return Format::NCDHW;
  constexpr const char* rule = " must have format NCDHW, got aclFormat ";
  require(operand.format() == ACL_FORMAT_NDHWC, operand.name(), rule, operand.format());
  limit(false, operand.name(), rule, operand.format());
  return Format::NDHWC;
}

Job plan_forward(const Conv3dConfig& config) {
  return job_of(Conv3d(config),
                [](Tensors t) { return Conv3dArgs{.input = t[0], .weight = t[1], .bias = t[2], .output = t[3]}; });
}

/// `shared` holds the arguments that both directions take.
Job plan_transposed(const Conv3dConfig& shared, const aclIntArray* output_padding) {
  // The plan takes a weight of any strides, so one that is stored channels last is a permuted view.
  const TensorDesc weight =
      shared.weight_format == Format::NDHWC ? shared.weight.permuted({0, 4, 1, 2, 3}) : shared.weight;
  const ConvTranspose3d plan({.input = shared.input,
                              .weight = weight,
                              .bias = shared.bias,
                              .output = shared.output,
                              .stride = shared.stride,
                              .padding = shared.padding.before,
                              .output_padding = size_of_array(output_padding, "outputPadding"),
                              .dilation = shared.dilation,
                              .groups = shared.groups,
                              .input_format = shared.input_format,
                              .output_format = shared.output_format});
  return job_of(plan, [weight](Tensors t) {
    return ConvTranspose3dArgs{.input = t[0], .weight = {t[1].data(), weight}, .bias = t[2], .output = t[3]};
  });
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright;
using namespace tilewright::acl;

aclnnStatus aclnnConvolutionGetWorkspaceSize(const aclTensor* input, const aclTensor* weight, const aclTensor* bias,
                                             const aclIntArray* stride, const aclIntArray* padding,
                                             const aclIntArray* dilation, bool transposed,
                                             const aclIntArray* outputPadding, int64_t groups, aclTensor* output,
                                             int8_t cubeMathType, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](Signature& signature) {
    if (transposed) signature.keep_on_cpu();
    const Operand volume = signature.input("input", input);
    const Operand kernel = signature.input("weight", weight);
    const Operand addend = signature.optional_input("bias", bias);
    const Operand result = signature.output("output", output);
    Conv3dConfig config{.input = volume.desc(),
                        .weight = kernel.desc(),
                        .bias = addend.optional_desc(),
                        .output = result.desc(),
                        .groups = groups,
                        .input_format = volume_format(volume),
                        .weight_format = volume_format(kernel),
                        .output_format = volume_format(result)};
    addend.require_nd();
    config.stride = size_of_array(stride, "stride");
    config.padding.before = config.padding.after = size_of_array(padding, "padding");
    config.dilation = size_of_array(dilation, "dilation");
    check_cube_math_type(cubeMathType);
    return transposed ? plan_transposed(config, outputPadding) : plan_forward(config);
  });
}

aclnnStatus aclnnConvolution(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
