// Through cuDNN's graph API. Its older cudnnConvolutionForward chooses an engine on every call, which takes longer than
// most layers do.
#include <cudnn.h>

#include <algorithm>
#include <deque>
#include <span>
#include <vector>

#include "core/check.h"
#include "cuda/libraries.h"
#include "cuda/nvidia/owned.h"
#include "cuda/nvidia/status.h"

namespace tilewright::detail::gpu {
namespace {

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS) throw cuda::Failure(join(call, " failed: ", cudnnGetErrorString(status)));
}

/// A handle holds a stream, so it serves one thread at a time.
struct Library {
  Library() { TILEWRIGHT_CHECKED(cudnnCreate, &handle); }

  cudnnHandle_t handle = nullptr;
  std::mutex mutex;
};

struct Descriptor : Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> {
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind) {
    TILEWRIGHT_CHECKED(cudnnBackendCreateDescriptor, kind, &handle);
  }

  template <class T, std::size_t count>
  void set(Name name, Type type, const std::array<T, count>& values, int used = count) const {
    TILEWRIGHT_CHECKED(cudnnBackendSetAttribute, handle, name, type, used, values.data());
  }
  template <class T>
  void set(Name name, Type type, T value) const {
    set(name, type, std::array{value});
  }
  void link(Name name, const Descriptor& other) const { set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.handle); }
  void finish() const { TILEWRIGHT_CHECKED(cudnnBackendFinalize, handle); }

  /// The part of `room` that it has filled.
  template <class T>
  std::span<T> get(Name name, Type type, std::span<T> room) const {
    std::int64_t count = 0;
    TILEWRIGHT_CHECKED(cudnnBackendGetAttribute, handle, name, type, std::ssize(room), &count, room.data());
    return room.first(std::min(room.size(), static_cast<std::size_t>(count)));
  }
};

/// Each may refer to those before it, so the last goes first.
struct Descriptors : std::deque<Descriptor> {
  ~Descriptors() {
    while (!empty()) pop_back();
  }
};

cudnnDataType_t type_of(DType dtype) {
  if (dtype == DType::f16) return CUDNN_DATA_HALF;
  return dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

template <std::size_t count>
std::array<std::int64_t, count> widened(const std::array<int, count>& values) {
  std::array<std::int64_t, count> wide{};
  std::ranges::copy(values, wide.begin());
  return wide;
}

/// How a graph and a run name the tensors.
enum TensorNumber : std::uint8_t { input_number = 1, weight_number, output_number, bias_number, sums_number };

class DnnConvolution final : public LibraryCall {
 public:
  explicit DnnConvolution(const Convolution& c) : tensor_count_(c.bias ? 4 : 3) {
    const Descriptor& output = add_tensor(c, c.output, output_number);
    // The sums are never stored, so the bias is added before they are rounded.
    const Descriptor& sums = c.bias ? add_tensor(c, c.output, sums_number) : output;
    const std::array operations{add_convolution(c, sums).handle, c.bias ? add_bias(c, sums, output).handle : nullptr};

    const std::lock_guard lock(library_.mutex);
    const Descriptor& graph = add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations, c.bias ? 2 : 1);
    graph.set(graph_handle, CUDNN_TYPE_HANDLE, library_.handle);
    graph.finish();
    // An engine that is compiled on demand takes half a second to plan, and is mostly no faster.
    if (!choose(c, graph, CUDNN_HEUR_MODE_A, false) && !choose(c, graph, CUDNN_HEUR_MODE_FALLBACK, false) &&
        !choose(c, graph, CUDNN_HEUR_MODE_A, true))
      check(CUDNN_STATUS_NOT_SUPPORTED, "cuDNN's search for an engine");
    TILEWRIGHT_CHECKED(cudnnBackendGetAttribute, plan(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                       nullptr, &workspace_bytes_);
  }

  [[nodiscard]] Index workspace_bytes() const override { return workspace_bytes_; }

  void queue(const CallTensors& tensors, std::byte* workspace, Stream stream) const override {
    const Descriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    addresses.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                  std::array<const void*, 4>{tensors.left, tensors.right, tensors.result, tensors.bias}, tensor_count_);
    addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64,
                  std::array<std::int64_t, 4>{input_number, weight_number, output_number, bias_number}, tensor_count_);
    addresses.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
    addresses.finish();
    const std::lock_guard lock(library_.mutex);
    TILEWRIGHT_CHECKED(cudnnSetStream, library_.handle, native(stream));
    TILEWRIGHT_CHECKED(cudnnBackendExecute, library_.handle, plan(), addresses.handle);
  }

 private:
  // Newer headers deprecate these two, and older ones have nothing in their place.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  static constexpr Descriptor::Name graph_handle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
  static constexpr Descriptor::Name plan_handle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
#pragma GCC diagnostic pop

  [[nodiscard]] cudnnBackendDescriptor_t plan() const { return kept_.back().handle; }

  const Descriptor& add(cudnnBackendDescriptorType_t kind) { return kept_.emplace_back(kind); }

  const Descriptor& add_tensor(const Convolution& c, const Convolution::Shape& shape, std::int64_t number) {
    std::array<std::int64_t, 5> strides{};
    std::int64_t stride = 1;
    for (const std::size_t axis : c.channels_last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0}) {
      strides[axis] = stride;
      stride *= shape[axis];
    }
    const Descriptor& tensor = add(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
               type_of(number == sums_number ? DType::f32 : c.dtype));
    tensor.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, number == sums_number);
    tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, widened(shape));
    tensor.set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides);
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, number);
    tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{16});
    tensor.finish();
    return tensor;
  }

  const Descriptor& add_convolution(const Convolution& c, const Descriptor& sums) {
    const Descriptor& window = add(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
    window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{3});
    window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, widened(c.padding));
    window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, widened(c.padding));
    window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, widened(c.dilation));
    window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, widened(c.stride));
    window.finish();
    const Descriptor& input = add_tensor(c, c.input, input_number);
    const Descriptor& weight = add_tensor(c, c.weight, weight_number);
    const Descriptor& operation = add(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    operation.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input);
    operation.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weight);
    operation.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, sums);
    operation.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window);
    operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F);
    operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F);
    operation.finish();
    return operation;
  }

  const Descriptor& add_bias(const Convolution& c, const Descriptor& sums, const Descriptor& output) {
    const Descriptor& addition = add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    addition.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_ADD);
    addition.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    addition.finish();
    const Descriptor& bias = add_tensor(c, {1, c.output[1], 1, 1, 1}, bias_number);
    const Descriptor& operation = add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, addition);
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, sums);
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, bias);
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, output);
    operation.finish();
    return operation;
  }

  /// Whether an engine sums the products themselves, in float32 and in a fixed order. FFT and Winograd are less exact,
  /// and spread a NaN.
  static bool suits(const Convolution& c, cudnnBackendDescriptor_t choice, bool may_compile) {
    Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    std::int64_t count = 0;
    TILEWRIGHT_CHECKED(cudnnBackendGetAttribute, choice, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                       &count, &engine.handle);
    std::array<int, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> numerics{};
    for (const int note : engine.get<int>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, numerics)) {
      if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE ? c.dtype == DType::f32 && !c.tf32
                                                   : note <= CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13)
        return false;
    }
    std::array<int, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT> behaviours{};
    const auto notes = engine.get<int>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, behaviours);
    return may_compile || std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
  }

  /// Adds the plan of the best ranked engine that suits and takes the problem, if there is one.
  bool choose(const Convolution& c, const Descriptor& graph, cudnnBackendHeurMode_t mode, bool may_compile) {
    const Descriptor& ranking = add(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    ranking.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    ranking.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    std::int64_t count = 0;
    if (cudnnBackendFinalize(ranking.handle) != CUDNN_STATUS_SUCCESS ||
        cudnnBackendGetAttribute(ranking.handle, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0,
                                 &count, nullptr) != CUDNN_STATUS_SUCCESS ||
        count == 0)
      return false;
    std::vector<cudnnBackendDescriptor_t> choices(static_cast<std::size_t>(count));
    for (auto& choice : choices) choice = add(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle;
    for (const auto choice :
         ranking.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(choices))) {
      if (!suits(c, choice, may_compile)) continue;
      const Descriptor& trial = add(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      trial.set(plan_handle, CUDNN_TYPE_HANDLE, library_.handle);
      trial.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, choice);
      if (cudnnBackendFinalize(trial.handle) == CUDNN_STATUS_SUCCESS) return true;
      kept_.pop_back();
    }
    return false;
  }

  Library& library_ = per_device<Library>();
  Descriptors kept_;  // the plan is last
  int tensor_count_;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<LibraryCall> plan_convolution(const Convolution& convolution) {
  return std::make_unique<DnnConvolution>(convolution);
}

int cudnn_version() { return static_cast<int>(cudnnGetVersion()); }

}  // namespace tilewright::detail::gpu
