// cuDNN takes dense tensors of one type and order, evenly padded. The rest goes through the workspace, and the layers
// around the convolution are passes before and after it.
#include <algorithm>

#include "cuda/convert.h"
#include "cuda/cudnn_faults.h"
#include "cuda/libraries.h"
#include "cuda/norm.h"
#include "cuda/thin_conv.h"

namespace tilewright::detail::gpu {
namespace {

using Extents = std::array<Index, 3>;

Index product_of(const Extents& extents) { return checked_mul(checked_mul(extents[0], extents[1]), extents[2]); }

View view_of(const VolumeLayout& volume, Index items, const Extents& extents) {
  return {volume.dtype,
          {items, volume.strides[batch_axis]},
          volume.positions({{{0, 1}, {0, extents[0]}, {0, extents[1]}, {0, extents[2]}}}),
          volume.channels};
}

VolumeLayout dense_volume(DType dtype, Index channels, const Extents& extents, bool channels_last) {
  const Index positions = product_of(extents);
  const Index step = channels_last ? channels : 1;
  return {dtype,
          {checked_mul(positions, channels), extents[1] * extents[2] * step, extents[2] * step, step},
          {channels, channels_last ? 1 : positions}};
}

bool same_places(const Axis& a, const Axis& b) {
  return a.extent() == b.extent() && a.is_plain() && b.is_plain() && a.inner().stride == b.inner().stride;
}

bool same_places(const View& a, const View& b) {
  return a.dtype == b.dtype && same_places(a.batch, b.batch) && same_places(a.rows, b.rows) &&
         same_places(a.columns, b.columns);
}

Statistics statistics_of(const TensorDesc& desc, std::byte* data, Index first_item) {
  const auto stride = [&](int axis) { return desc.shape[axis] > 1 ? desc.strides[axis] : 0; };
  return {data + first_item * stride(0) * size_of(DType::f32), {stride(0), stride(1), stride(2)}};
}

/// A 16-bit type serves only where cuDNN's own rounding is the only one.
DType working_type(const ConvProblem& p) {
  const DType dtype = p.input.dtype;
  const bool one_type = p.weight_type == dtype && p.output.dtype == dtype && (!p.bias || p.bias->dtype == dtype);
  const bool exact_after = !p.residual && !p.statistics && p.activation.kind <= Activation::Kind::relu;
  // Tensors that its tensor cores cannot read go through a temporary, which it rounds before it adds the bias. It
  // hands a pointwise layer to cuBLASLt, which does the same.
  const bool native =
      p.taps() > 1 && p.input.channels.inner().stride == 1 && p.group_inputs % 8 == 0 && p.group_outputs % 8 == 0;
  return one_type && exact_after && !p.input_norm && (!p.bias || native) ? dtype : DType::f32;
}

/// TF32 holds every 16-bit float exactly.
bool fits_tf32(const ConvProblem& p) {
  return p.input.dtype != DType::f32 && p.weight_type != DType::f32 && !p.input_norm;
}

bool is_aligned(const std::byte* address) { return reinterpret_cast<std::uintptr_t>(address) % 16 == 0; }

class GpuConv3d final : public GpuRoutine {
 public:
  GpuConv3d(const ConvProblem& problem, const Arithmetic& arithmetic)
      : problem_(problem),
        items_(problem.axes[batch_axis].output),
        dtype_(arithmetic.dtype),
        remark_(arithmetic.remark) {
    if (items_ == 0) return;
    bool even = true;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const ConvAxis& along = problem.axes[axis + 1];
      input_extents_[axis] = along.input;
      output_extents_[axis] = along.output;
      const Index reach = along.reach({0, along.output}).end;
      padded_extents_[axis] = along.padding + std::max(along.input, reach);
      const Index spare = along.input + along.padding - reach;
      even &= along.input > 0 && spare >= 0 && spare < along.stride;
    }
    input_ = view_of(problem.input, items_, input_extents_);
    output_ = view_of(problem.output, items_, output_extents_);
    channels_last_ = !same_places(input_.rows, {product_of(input_extents_), 1});
    input_in_place_ = even && !problem.input_norm && same_places(input_, dense(problem.inputs(), input_extents_));
    sums_ = dense(problem.outputs(), output_extents_);
    output_in_place_ = !problem.residual && same_places(output_, sums_);
    pads_ = !even;
    if (even) padded_extents_ = input_extents_;
    lay_out_weight();
    lay_out_volumes();
    whole_ = plan_convolution(call_for(piece_, arithmetic.tf32));
    if (items_ % piece_ != 0) last_ = plan_convolution(call_for(items_ % piece_, arithmetic.tf32));
    library_buffer_ = add_buffer(std::max(whole_->workspace_bytes(), last_ ? last_->workspace_bytes() : 0));
  }

  [[nodiscard]] std::string_view name() const override { return "cudnn"; }
  [[nodiscard]] std::string tiles() const override { return remark_; }

 private:
  [[nodiscard]] View dense(Index channels, const Extents& extents) const {
    return view_of(dense_volume(dtype_, channels, extents, channels_last_), items_, extents);
  }

  void lay_out_weight() {
    const FormatLayout& stored = problem_.weight;
    const Index taps = problem_.taps();
    const Index inputs = problem_.group_inputs;
    weight_ = weight_view(problem_);
    staged_weight_ = {dtype_,
                      {problem_.groups, problem_.group_outputs * inputs * taps},
                      {problem_.group_outputs, inputs * taps},
                      {taps, channels_last_ ? inputs : 1}};
    staged_weight_.columns.nest_in({inputs, channels_last_ ? 1 : taps});
    weight_in_place_ = weight_.dtype == dtype_ && stored.group_inputs == 0 &&
                       same_places(stored.axes[0], {problem_.outputs(), inputs * taps}) &&
                       same_places(stored.axes[1], {inputs, channels_last_ ? 1 : taps}) &&
                       same_places(problem_.weight_taps(), {taps, channels_last_ ? inputs : 1});
    weight_buffer_ = add_buffer(problem_.outputs() * inputs * taps * size_of(dtype_));
  }

  void lay_out_volumes() {
    const VolumeLayout padded = dense_volume(dtype_, problem_.inputs(), padded_extents_, channels_last_);
    item_input_ = padded.strides[batch_axis];
    const Index item_output = problem_.outputs() * problem_.positions();
    const Index largest = std::max(item_input_, item_output);
    require(std::max(largest, problem_.outputs() * problem_.group_inputs * problem_.taps()) <= library_limit,
            "on a GPU, the weight and each batch item must have at most ", library_limit, " elements");
    staged_input_ = view_of(padded, items_, input_extents_);
    for (std::size_t axis = 1; pads_ && axis < sliding_axes; ++axis)
      first_input_ += problem_.axes[axis].padding * padded.strides[axis];

    // Even a tensor that could stay in place has a buffer, since a run may find it misaligned.
    const Index input_bytes = item_input_ * size_of(dtype_);
    const Index sums_bytes = item_output * size_of(dtype_);
    piece_ = even_piece(items_, staging_bytes / (input_bytes + sums_bytes));
    input_buffer_ = add_buffer(piece_ * input_bytes);
    sums_buffer_ = add_buffer(piece_ * sums_bytes);
    if (problem_.input_norm) norm_buffer_ = add_buffer(4 * piece_ * problem_.inputs() * size_of(DType::f32));
  }

  [[nodiscard]] Convolution call_for(Index items, bool tf32) const {
    const auto narrow = [](Index value) { return static_cast<int>(value); };
    Convolution call{dtype_,
                     channels_last_,
                     {narrow(items), narrow(problem_.inputs())},
                     {narrow(problem_.outputs()), narrow(problem_.group_inputs)},
                     {narrow(items), narrow(problem_.outputs())},
                     {},
                     {},
                     {},
                     narrow(problem_.groups),
                     problem_.bias.has_value(),
                     tf32};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const ConvAxis& along = problem_.axes[axis + 1];
      const Index padding = pads_ ? 0 : along.padding;
      require(std::max(along.stride, padded_extents_[axis] + 2 * padding) <= library_limit,
              "on a GPU, a stride or a padded extent must be at most ", library_limit);
      call.input[axis + 2] = narrow(padded_extents_[axis]);
      call.weight[axis + 2] = narrow(along.kernel);
      call.output[axis + 2] = narrow(along.output);
      call.padding[axis] = narrow(padding);
      call.stride[axis] = narrow(along.stride);
      call.dilation[axis] = narrow(along.dilation);
    }
    return call;
  }

  void queue(const Operands& operands, std::byte* workspace, Stream stream) const override {
    std::byte* weight = operands.data[ConvProblem::weight_operand];
    if (!weight_in_place_ || !is_aligned(weight)) {
      convert({problem_.groups, problem_.group_outputs, problem_.group_inputs * problem_.taps(), weight_.at(weight),
               staged_weight_.at(workspace + weight_buffer_)},
              stream);
      weight = workspace + weight_buffer_;
    }
    for (Index first = 0; first < items_; first += piece_) {
      const Range items{first, std::min(first + piece_, items_)};
      const auto place = [&](bool in_place, ConvProblem::Operand operand, const View& view, Index buffer) {
        if (!in_place) return workspace + buffer;
        std::byte* own = operands.data[operand] + view.batch.offset(first) * size_of(dtype_);
        return is_aligned(own) ? own : workspace + buffer;
      };
      std::byte* input = place(input_in_place_, ConvProblem::input_operand, input_, input_buffer_);
      std::byte* sums = place(output_in_place_, ConvProblem::output_operand, output_, sums_buffer_);
      if (input == workspace + input_buffer_) stage_input(operands, items, workspace, stream);
      if (problem_.bias) {
        // cuDNN adds to the bias before it rounds.
        const PerColumn bias{
            problem_.bias->dtype, {}, problem_.bias->channels.inner().stride, operands.data[ConvProblem::bias_operand]};
        repeat(bias, problem_.outputs(), channels_last_ ? 1 : problem_.positions(), sums, dtype_,
               items.size() * problem_.positions() * problem_.outputs(), stream);
      }
      (items.size() == piece_ ? whole_ : last_)->queue(input, weight, sums, workspace + library_buffer_, stream);
      finish(operands, items, sums, sums != workspace + sums_buffer_, stream);
    }
  }

  void stage_input(const Operands& operands, Range items, std::byte* workspace, Stream stream) const {
    std::byte* buffer = workspace + input_buffer_;
    const Index all = items.size() * item_input_;
    if (pads_) convert({1, 1, all, {}, View{.dtype = dtype_, .columns = {all, 1}}.at(buffer)}, stream);
    Conversion staging{items.size(), product_of(input_extents_), problem_.inputs(),
                       input_.at(operands.data[ConvProblem::input_operand], items.begin),
                       staged_input_.at(buffer + first_input_ * size_of(dtype_))};
    if (problem_.input_norm) add_norm(operands, items, workspace + norm_buffer_, staging, stream);
    convert(staging, stream);
  }

  /// `buffer` holds four floats for each item and channel.
  void add_norm(const Operands& operands, Range items, std::byte* buffer, Conversion& staging, Stream stream) const {
    const Norm& norm = *problem_.input_norm;
    const Index channels = problem_.inputs();
    const Index part = items.size() * channels * size_of(DType::f32);
    NormFactors factors{{buffer + 2 * part, {2 * channels, 2, 1}},
                        items.size(),
                        channels,
                        norm.groups,
                        norm.eps,
                        {},
                        buffer,
                        buffer + part};
    if (norm.statistics) {
      factors.statistics =
          statistics_of(*norm.statistics, operands.data[ConvProblem::input_statistics_operand], items.begin);
    } else {
      measure(staging.from, items.size(), staging.rows, channels, factors.statistics, stream);
    }
    if (norm.gamma)
      factors.gamma = {norm.gamma->dtype, {}, norm.gamma->strides[0], operands.data[ConvProblem::gamma_operand]};
    compute(factors, stream);
    staging.bias = {DType::f32, {items.size(), channels}, 1, factors.minus_means};
    staging.scale = {DType::f32, {items.size(), channels}, 1, factors.gains};
    if (norm.beta) {
      staging.addend = View{norm.beta->dtype, {items.size(), 0}, {staging.rows, 0}, axis_of(*norm.beta, 0)}.at(
          operands.data[ConvProblem::beta_operand]);
    }
    staging.activation = norm.activation;
  }

  void finish(const Operands& operands, Range items, std::byte* sums, bool in_output, Stream stream) const {
    Conversion last{.matrices = items.size(),
                    .rows = problem_.positions(),
                    .columns = problem_.outputs(),
                    .from = sums_.at(sums),
                    .to = output_.at(operands.data[ConvProblem::output_operand], items.begin),
                    .padding_columns = output_.columns.extent() - problem_.outputs(),
                    .activation = problem_.activation};
    if (problem_.residual) {
      last.addend = view_of(*problem_.residual, items_, output_extents_)
                        .at(operands.data[ConvProblem::residual_operand], items.begin);
    }
    if (!in_output || last.activation.kind != Activation::Kind::none) convert(last, stream);
    if (problem_.statistics) {
      measure(last.to, items.size(), last.rows, last.columns,
              statistics_of(*problem_.statistics, operands.data[ConvProblem::statistics_operand], items.begin), stream);
    }
  }

  ConvProblem problem_;
  Index items_;
  DType dtype_;
  std::string remark_;
  Extents input_extents_{};
  Extents padded_extents_{};  // of the input that cuDNN sees
  Extents output_extents_{};
  bool channels_last_ = false;
  bool pads_ = false;  // the zeros are staged with the input
  bool input_in_place_ = false;
  bool weight_in_place_ = false;
  bool output_in_place_ = false;
  View input_;
  View staged_input_;
  View weight_;
  View staged_weight_;
  View sums_;
  View output_;
  Index item_input_ = 0;   // the elements of one staged item
  Index first_input_ = 0;  // the offset of its first that is no padding
  Index piece_ = 1;
  Index input_buffer_ = 0;
  Index weight_buffer_ = 0;
  Index sums_buffer_ = 0;
  Index norm_buffer_ = 0;
  Index library_buffer_ = 0;
  std::unique_ptr<LibraryCall> whole_;
  std::unique_ptr<LibraryCall> last_;  // for a shorter last piece
};

}  // namespace

std::unique_ptr<Routine> plan_conv3d(const ConvProblem& problem, bool tf32) {
  if (auto thin = plan_thin_conv(problem)) return thin;
  const Arithmetic wanted{working_type(problem), tf32 || fits_tf32(problem)};
  return std::make_unique<GpuConv3d>(problem, avoiding_faults(wanted, cudnn_version()));
}

}  // namespace tilewright::detail::gpu
