// cuDNN takes dense tensors of one type and order, evenly padded, and so does cuBLASLt for a pointwise layer. The rest
// goes through the workspace, and the layers around the convolution are passes before and after it.
#include <algorithm>
#include <optional>

#include "cuda/box_copy.h"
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

/// The copy of some items, if nothing but the order of their elements changes.
std::optional<BoxCopy> copy_between(const View& from, const View& to, Index items) {
  if (from.dtype != to.dtype || !from.is_plain() || !to.is_plain() || from.columns.extent() != to.columns.extent())
    return {};
  const auto axis = [&](Index extent, Axis View::*member) {
    return CopyAxis{extent, (from.*member).inner().stride, (to.*member).inner().stride};
  };
  return BoxCopy(size_of(to.dtype), {axis(items, &View::batch), axis(to.rows.extent(), &View::rows),
                                     axis(to.columns.extent(), &View::columns)});
}

Statistics statistics_of(const TensorDesc& desc, std::byte* data, Index first_item) {
  const auto stride = [&](int axis) { return desc.shape[axis] > 1 ? desc.strides[axis] : 0; };
  return {data + first_item * stride(0) * size_of(DType::f32), {stride(0), stride(1), stride(2)}};
}

/// The type of the factors, where the sums may have another.
DType factors_type(const ConvProblem& p) {
  return p.weight_type == p.input.dtype && !p.input_norm ? p.input.dtype : DType::f32;
}

/// A 16-bit type serves for the sums only where the library's own rounding is the only one.
DType sums_type(const ConvProblem& p) {
  const DType dtype = factors_type(p);
  const bool one_type = p.output.dtype == dtype && (!p.bias || p.bias->dtype == dtype);
  const bool exact_after = !p.residual && !p.statistics && p.activation.kind <= Activation::Kind::relu;
  return one_type && exact_after ? dtype : DType::f32;
}

/// Whether cuBLASLt takes the layer. It reads planes in place and gives float32 sums of 16-bit factors, which cuDNN
/// does not. cuDNN keeps a pointwise layer that it finishes in one pass: whole vectors of 16-bit channels with a bias.
/// With other channels it would round before it adds the bias.
bool is_product(const ConvProblem& p) {
  const bool pointwise =
      p.groups == 1 && std::all_of(p.axes.begin() + 1, p.axes.end(), [](const ConvAxis& along) {
        return along.kernel == 1 && along.stride == 1 && along.padding == 0 && along.output == along.input;
      });
  return pointwise &&
         !(p.bias && sums_type(p) != DType::f32 && p.input.channels.inner().stride == 1 && has_whole_vectors(p));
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
        is_product_(is_product(problem)),
        dtype_(arithmetic.dtype),
        sums_type_(!is_product_   ? dtype_
                   : problem.bias ? DType::f32
                                  : sums_type(problem)),
        // In TF32, cuDNN may round the bias too.
        adds_bias_after_(problem.bias && (is_product_ || (dtype_ == DType::f32 && arithmetic.tf32))),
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
    // The tensor cores need the channels last, and cuDNN's own transposes take twice as long as ours. Its pass that
    // rounds to TF32 transposes too.
    const bool transposes = !is_product_ && even && dtype_ != DType::f32 && has_whole_vectors(problem);
    channels_last_ = transposes || !same_places(input_.rows, {product_of(input_extents_), 1});
    input_in_place_ =
        even && !problem.input_norm && same_places(input_, dense(dtype_, problem.inputs(), input_extents_));
    sums_ = dense(sums_type_, problem.outputs(), output_extents_);
    output_in_place_ = !problem.residual && same_places(output_, sums_);
    pads_ = !even;
    if (even) padded_extents_ = input_extents_;
    lay_out_weight();
    lay_out_volumes();
    whole_ = plan_piece(piece_, arithmetic.tf32);
    if (items_ % piece_ != 0) last_ = plan_piece(items_ % piece_, arithmetic.tf32);
    library_buffer_ =
        add_buffer(std::max(whole_.call->workspace_bytes(), last_.call ? last_.call->workspace_bytes() : 0));
  }

  [[nodiscard]] std::string_view name() const override { return is_product_ ? "cublaslt" : "cudnn"; }
  [[nodiscard]] std::string tiles() const override { return remark_; }

 private:
  /// For so many items at once. A copy takes the place of a conversion where it can.
  struct Piece {
    std::unique_ptr<LibraryCall> call;
    std::optional<BoxCopy> input;
    std::optional<BoxCopy> output;
  };

  [[nodiscard]] View dense(DType dtype, Index channels, const Extents& extents) const {
    return view_of(dense_volume(dtype, channels, extents, channels_last_), items_, extents);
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
    if (stored.group_inputs == 0) {
      // Outputs, inputs and taps.
      const View given{weight_.dtype, stored.axes[0], stored.axes[1], problem_.weight_taps()};
      const View wanted{dtype_,
                        {problem_.outputs(), inputs * taps},
                        {inputs, channels_last_ ? 1 : taps},
                        {taps, channels_last_ ? inputs : 1}};
      weight_in_place_ = same_places(given, wanted);
      weight_copy_ = copy_between(given, wanted, problem_.outputs());
    }
    weight_buffer_ = add_buffer(problem_.outputs() * inputs * taps * size_of(dtype_));
    if (problem_.bias) bias_buffer_ = add_buffer(problem_.outputs() * size_of(dtype_));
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
    const Index sums_bytes = item_output * size_of(sums_type_);
    piece_ = even_piece(items_, std::min(most_gemm_batch, staging_bytes / (input_bytes + sums_bytes)));
    input_buffer_ = add_buffer(piece_ * input_bytes);
    sums_buffer_ = add_buffer(piece_ * sums_bytes);
    if (problem_.input_norm) norm_buffer_ = add_buffer(4 * piece_ * problem_.inputs() * size_of(DType::f32));
  }

  [[nodiscard]] Piece plan_piece(Index items, bool tf32) const {
    return {is_product_ ? plan_gemm(product_for(items, tf32)) : plan_convolution(convolution_for(items, tf32)),
            pads_ || problem_.input_norm ? std::nullopt : copy_between(input_, staged_input_, items),
            problem_.residual ? std::nullopt : copy_between(sums_, output_, items)};
  }

  [[nodiscard]] Gemm product_for(Index items, bool tf32) const {
    const Index positions = problem_.positions();
    const Index inputs = problem_.inputs();
    const Index outputs = problem_.outputs();
    const GemmMatrix weight{false, inputs, 0};
    if (channels_last_)
      return {dtype_, sums_type_, 1, items * positions, inputs, outputs, {true, inputs}, weight, {true, outputs}, tf32};
    const auto planes = [&](Index channels) { return GemmMatrix{false, positions, channels * positions}; };
    return {dtype_, sums_type_, items, positions, inputs, outputs, planes(inputs), weight, planes(outputs), tf32};
  }

  [[nodiscard]] Convolution convolution_for(Index items, bool tf32) const {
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
                     problem_.bias && !adds_bias_after_,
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

  [[nodiscard]] const Piece& piece_for(Range items) const { return items.size() == piece_ ? whole_ : last_; }

  static std::byte* item_of(const View& view, std::byte* data, Index item) {
    return data + view.batch.offset(item) * size_of(view.dtype);
  }

  void queue(const Operands& operands, std::byte* workspace, Stream stream) const override {
    std::byte* weight = operands.data[ConvProblem::weight_operand];
    if (!weight_in_place_ || !is_aligned(weight)) {
      stage_weight(weight, workspace + weight_buffer_, stream);
      weight = workspace + weight_buffer_;
    }
    const std::byte* bias = problem_.bias && !adds_bias_after_ ? dense_bias(operands, workspace, stream) : nullptr;
    for (Index first = 0; first < items_; first += piece_) {
      const Range items{first, std::min(first + piece_, items_)};
      const auto place = [&](bool in_place, ConvProblem::Operand operand, const View& view, Index buffer) {
        if (!in_place) return workspace + buffer;
        std::byte* own = item_of(view, operands.data[operand], first);
        return is_aligned(own) ? own : workspace + buffer;
      };
      std::byte* input = place(input_in_place_, ConvProblem::input_operand, input_, input_buffer_);
      std::byte* sums = place(output_in_place_, ConvProblem::output_operand, output_, sums_buffer_);
      if (input == workspace + input_buffer_) stage_input(operands, items, workspace, stream);
      piece_for(items).call->queue({input, weight, bias, sums}, workspace + library_buffer_, stream);
      finish(operands, items, sums, sums != workspace + sums_buffer_, stream);
    }
  }

  void stage_weight(std::byte* weight, std::byte* buffer, Stream stream) const {
    if (weight_copy_) return weight_copy_->queue(weight, buffer, stream);
    convert({problem_.groups, problem_.group_outputs, problem_.group_inputs * problem_.taps(), weight_.at(weight),
             staged_weight_.at(buffer)},
            stream);
  }

  const std::byte* dense_bias(const Operands& operands, std::byte* workspace, Stream stream) const {
    std::byte* own = operands.data[ConvProblem::bias_operand];
    const View given{.dtype = problem_.bias->dtype, .columns = problem_.bias->channels};
    const View staged{.dtype = dtype_, .columns = {problem_.outputs(), 1}};
    if (same_places(given, staged) && is_aligned(own)) return own;
    convert({1, 1, problem_.outputs(), given.at(own), staged.at(workspace + bias_buffer_)}, stream);
    return workspace + bias_buffer_;
  }

  void stage_input(const Operands& operands, Range items, std::byte* workspace, Stream stream) const {
    std::byte* buffer = workspace + input_buffer_;
    if (const auto& copy = piece_for(items).input)
      return copy->queue(item_of(input_, operands.data[ConvProblem::input_operand], items.begin), buffer, stream);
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
    if (adds_bias_after_) {
      last.bias = {problem_.bias->dtype,
                   {items.size(), 0},
                   problem_.bias->channels.inner().stride,
                   operands.data[ConvProblem::bias_operand]};
    }
    const bool computes = adds_bias_after_ || last.activation.kind != Activation::Kind::none;
    const auto& copy = piece_for(items).output;
    const bool transposes = channels_last_ && output_.columns.inner().stride != 1;
    if (!in_output && copy && (transposes || !computes)) {
      Conversion in_place = last;
      in_place.to = last.from;
      if (computes) convert(in_place, stream);
      copy->queue(sums, item_of(output_, last.to.data, items.begin), stream);
    } else if (!in_output || computes) {
      convert(last, stream);
    }
    if (problem_.statistics) {
      measure(last.to, items.size(), last.rows, last.columns,
              statistics_of(*problem_.statistics, operands.data[ConvProblem::statistics_operand], items.begin), stream);
    }
  }

  ConvProblem problem_;
  Index items_;
  bool is_product_;
  DType dtype_;  // of the factors
  DType sums_type_;
  bool adds_bias_after_;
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
  Index bias_buffer_ = 0;
  Index sums_buffer_ = 0;
  Index norm_buffer_ = 0;
  Index library_buffer_ = 0;
  std::optional<BoxCopy> weight_copy_;
  Piece whole_;
  Piece last_;  // if that is shorter
};

}  // namespace

std::unique_ptr<Routine> plan_conv3d(const ConvProblem& problem, bool tf32) {
  if (auto thin = plan_thin_conv(problem)) return thin;
  if (is_product(problem))
    return std::make_unique<GpuConv3d>(problem, Arithmetic{factors_type(problem), tf32 || fits_tf32(problem)});
  const Arithmetic wanted{sums_type(problem), tf32 || fits_tf32(problem)};
  return std::make_unique<GpuConv3d>(problem, avoiding_faults(wanted, cudnn_version()));
}

}  // namespace tilewright::detail::gpu
