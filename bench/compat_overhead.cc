// Times each front end against the native call that it translates to, with the same packing, and checks both results.
//
//   compat_overhead [FILTER]     runs the rows whose label holds FILTER; fails if one is wrong, or takes over 1 ms
//                                and is over 10% slower
//
// An aclnn time covers both phases and the wait for the stream. An Ascend C time covers the launch, with each block's
// Init. A cker time covers prepare. Allocation and tiling are outside the clock on both sides.
#include <cker/operation/BatchMatMul.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "acl/acl.h"
#include "aclnnop/aclnn_batch_matmul.h"
#include "aclnnop/aclnn_convolution.h"
#include "aclnnop/aclnn_swin_transformer_ln_qkv_quant.h"
#include "aclnnop/aclnn_transpose_batch_mat_mul.h"
#include "lib/conv/conv3d/conv3d_api.h"
#include "reference/numbers.h"
#include "tilewright/tilewright.h"
#include "tiling/tiling_api.h"

namespace tilewright {
namespace {

using enum DType;
using std::int64_t;
using Call = std::function<void()>;

std::string filter;
bool all_passed = true;

void check(int status) {
  if (status != 0) throw std::runtime_error(aclGetRecentErrMsg());
}

aclDataType acl_type(DType dtype) {
  if (is_float(dtype)) return dtype == f32 ? ACL_FLOAT : dtype == f16 ? ACL_FLOAT16 : ACL_BF16;
  return dtype == i8 ? ACL_INT8 : dtype == i32 ? ACL_INT32 : ACL_UINT64;
}

/// A dense tensor of random values that both sides use, so that neither has the better addresses.
class Buffer {
 public:
  Buffer(DType dtype, const Dims& shape, double lowest = -1, double highest = 1)
      : desc(dtype, shape), bytes(desc.element_count() * size_of(dtype)) {
    check(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    tensor = aclCreateTensor(shape.begin(), shape.size(), acl_type(dtype), nullptr, 0,
                             shape.size() == 5 ? ACL_FORMAT_NCDHW : ACL_FORMAT_ND, shape.begin(), shape.size(), data);
    static std::mt19937 random;
    std::vector<std::uint64_t> pool(4096);
    for (std::uint64_t& bits : pool) {
      const double value = std::uniform_real_distribution(lowest, highest)(random);
      bits = dtype == u64 ? reference::scale_word(static_cast<float>(value)) : reference::encode(dtype, value);
    }
    for (std::size_t at = 0; at < bytes; at += size_of(dtype)) {
      std::memcpy(as<char>() + at, &pool[random() % pool.size()], size_of(dtype));
    }
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() {
    aclDestroyTensor(tensor);
    aclrtFree(data);
  }

  operator Tensor() const { return {data, desc}; }
  operator aclTensor*() const { return tensor; }
  [[nodiscard]] Weight unpacked() const { return {data, desc}; }
  template <typename T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
  template <typename T>
  [[nodiscard]] AscendC::GlobalTensor<T> global(int64_t offset) const {
    AscendC::GlobalTensor<T> view;
    view.SetGlobalBuffer(as<T>(), desc.element_count());
    return view[offset];
  }

  TensorDesc desc;
  std::size_t bytes;
  void* data = nullptr;
  aclTensor* tensor = nullptr;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The calling thread's stream, which ends with it.
aclrtStream own_stream() {
  thread_local const std::unique_ptr<void, aclError (*)(aclrtStream)> stream(
      [] {
        aclrtStream made = nullptr;
        check(aclrtCreateStream(&made));
        return made;
      }(),
      aclrtDestroyStream);
  return stream.get();
}

/// The median of a burst of calls, in ms. Each burst has a new thread, so that only one OpenMP team is alive at a time:
/// a second would take a core by spinning, or make OpenMP stop spinning for both.
double time_burst(const Call& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  std::thread([&] {
    call();
    for (const auto end = Clock::now() + std::chrono::milliseconds(40); times.empty() || Clock::now() < end;) {
      const auto start = Clock::now();
      call();
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
  }).join();
  return median(times);
}

/// The test suite holds the native result to the reference; here the front end must give the same bytes.
/// A row that is not `judged` is only shown.
void compare(const std::string& label, const Buffer& output, const Call& native, const Call& front_end,
             bool judged = true) {
  if (label.find(filter) == std::string::npos) return;
  const auto result_of = [&](const Call& call, int fill) {
    std::memset(output.data, fill, output.bytes);
    std::thread(call).join();
    return std::string(output.as<char>(), output.bytes);
  };
  const bool same = result_of(native, 0) == result_of(front_end, 0xFF);
  std::vector<double> natives, fronts, ratios;
  for (int round = 0; round < 11; ++round) {
    natives.push_back(time_burst(native));
    fronts.push_back(time_burst(front_end));
    ratios.push_back(fronts.back() / natives.back());
  }
  judged &= median(natives) > 1;
  const bool slow = judged && median(ratios) > 1.1;
  all_passed &= same && !slow;
  const char* verdict = !same ? "WRONG" : slow ? "SLOW" : judged ? "ok" : "not judged";
  std::printf("%-48s %9.3f %9.3f %6.2f  %s\n", label.c_str(), median(natives), median(fronts), median(ratios), verdict);
  std::fflush(stdout);
}

template <typename FirstPhase, typename SecondPhase>
Call two_phases(FirstPhase first, SecondPhase second) {
  const auto workspace = std::make_shared<std::vector<std::byte>>();
  return [=] {
    std::uint64_t size = 0;
    aclOpExecutor* executor = nullptr;
    check(first(&size, &executor));
    workspace->resize(size);
    check(second(workspace->data(), size, executor, own_stream()));
    check(aclrtSynchronizeStream(own_stream()));
  };
}

std::shared_ptr<aclIntArray> int_array(const Size3& values) {
  return {aclCreateIntArray(values.data(), 3), aclDestroyIntArray};
}

std::string label_of(const char* front_end, const std::string& name, DType dtype) {
  return std::string(front_end) + " " + name + " " + std::string(name_of(dtype));
}

struct ConvCase {
  const char* name;
  Dims input, weight;
  Size3 stride = 1;
  int64_t groups = 1;

  [[nodiscard]] Size3 kernel() const { return {weight[2], weight[3], weight[4]}; }
  [[nodiscard]] Size3 padding() const { return stride == kernel() ? Size3(0) : Padding3::same(kernel()).before; }
  [[nodiscard]] Conv3dConfig config(DType dtype) const {
    Conv3dConfig made{
        {dtype, input}, {dtype, weight}, TensorDesc(dtype, {weight[0]}), {}, stride, {padding(), padding()}, 1, groups};
    made.output = {dtype, Conv3d::output_shape(made)};
    return made;
  }
};

void aclnn_convolution(const ConvCase& c, DType dtype) {
  const Conv3d plan(c.config(dtype));
  const Buffer x(dtype, c.input), w(dtype, c.weight), bias(dtype, {c.weight[0]}),
      y(dtype, c.config(dtype).output.shape);
  const auto stride = int_array(c.stride), padding = int_array(c.padding()), dilation = int_array(1);
  const auto first = [&](auto... tail) {
    return aclnnConvolutionGetWorkspaceSize(x, w, bias, stride.get(), padding.get(), dilation.get(), false, nullptr,
                                            c.groups, y, 0, tail...);
  };
  compare(
      label_of("aclnn conv", c.name, dtype), y,
      [&] {
        plan.run({x, w.unpacked(), bias, y});
      },
      two_phases(first, aclnnConvolution));
}

optiling::TConv3DApiTiling tiling_of(const ConvCase& c, const ascendc::Conv3dBlock& largest) {
  Conv3dTilingApi::Conv3dTiling tiling(platform_ascendc::PlatformAscendC{});
  const Size3 pad = c.padding();
  tiling.SetOrgInputShape(c.input[1], c.input[2], c.input[3], c.input[4]);
  tiling.SetOrgWeightShape(c.weight[0], c.weight[2], c.weight[3], c.weight[4]);
  tiling.SetSingleWeightShape(c.weight[1], c.weight[2], c.weight[3], c.weight[4]);
  tiling.SetSingleOutputShape(largest.channels.size(), largest.depth.size(), largest.plane.size());
  tiling.SetPadding(pad[0], pad[0], pad[1], pad[1], pad[2], pad[2]);
  tiling.SetStride(c.stride[0], c.stride[1], c.stride[2]);
  optiling::TConv3DApiTiling result;
  if (tiling.GetTiling(result) != 0) throw std::runtime_error(tiling.GetErrorMessage());
  return result;
}

template <ConvFormat format>
using Bf16 = ConvApi::ConvType<AscendC::TPosition::GM, format, bfloat16_t>;

void ascendc_convolution(const ConvCase& c) {
  Conv3dConfig config = c.config(bf16);
  const Dims out = config.output.shape;
  config.input_format = config.output_format = Format::NDC1HWC0;
  config.weight_format = Format::FRACTAL_Z_3D;
  config.weight_shape = c.weight;
  config.input = {bf16, stored_shape(config.input_format, c.input)};
  config.weight = {bf16, stored_shape(config.weight_format, c.weight)};
  config.output = {bf16, stored_shape(config.output_format, out)};
  const Conv3d plan(config);
  const Buffer x(bf16, config.input.shape), w(bf16, config.weight.shape), bias(bf16, {out[1]}),
      y(bf16, config.output.shape);
  const auto blocks = ascendc::split_conv3d(out[0], out[1], out[2], out[3] * out[4], num_threads());
  const auto tiling = tiling_of(c, blocks[0]);
  const auto kernel = [&] {
    const ascendc::Conv3dBlock& block = blocks[AscendC::GetBlockIdx()];
    const ascendc::Conv3dOffsets start = ascendc::conv3d_offsets(tiling, block, 0);
    const AscendC::TPipe pipe;
    Conv3dApi::Conv3D<Bf16<ConvFormat::NDC1HWC0>, Bf16<ConvFormat::FRACTAL_Z_3D>, Bf16<ConvFormat::NDC1HWC0>,
                      Bf16<ConvFormat::ND>>
        conv;
    conv.Init(&tiling);
    conv.SetWeight(w.global<bfloat16_t>(start.weight));
    conv.SetBias(bias.global<bfloat16_t>(start.bias));
    conv.SetInputStartPosition(start.di_start, start.m_start);
    conv.SetSingleOutputShape(block.channels.size(), block.depth.size(), block.plane.size());
    for (int64_t item = block.batch.begin; item < block.batch.end; ++item) {
      const ascendc::Conv3dOffsets at = ascendc::conv3d_offsets(tiling, block, item);
      conv.SetInput(x.global<bfloat16_t>(at.input));
      conv.IterateAll(y.global<bfloat16_t>(at.output));
      conv.End();
    }
  };
  const Conv3dArgs args{x, w.unpacked(), bias, y};
  const Call whole = [&] { plan.run(args); }, launch = [&] { ascendc::launch(std::ssize(blocks), kernel); };
  compare(label_of("ascendc conv", c.name, bf16), y, whole, launch, out[0] == 1);
  if (out[0] == 1) return;
  // IterateAll takes one batch item and so reads the whole weight for each. The native call that does so is run_tile.
  const Call tiles = [&] {
#pragma omp parallel for
    for (const ascendc::Conv3dBlock& block : blocks) {
      for (int64_t item = block.batch.begin; item < block.batch.end; ++item) {
        plan.run_tile(args, {item, block.channels, block.depth, block.plane});
      }
    }
  };
  compare(label_of("ascendc conv", std::string(c.name) + ", run_tile", bf16), y, tiles, launch);
}

void ascendc_trans_data(const Dims& shape) {
  static constexpr AscendC::TransDataConfig config{AscendC::DataFormat::NCDHW, AscendC::DataFormat::NDC1HWC0};
  const Buffer x(f32, shape), y(f32, stored_shape(Format::NDC1HWC0, shape));
  const TransData plan({x.desc, y.desc, Format::NCDHW, Format::NDC1HWC0});
  const AscendC::LocalTensor<float> src(x.as<float>(), x.desc.element_count()),
      dst(y.as<float>(), y.desc.element_count());
  compare(
      label_of("ascendc pack", to_string(shape), f32), y,
      [&] {
        plan.run({x, y});
      },
      [&] {
        AscendC::TransData<config>(dst, src, AscendC::TransDataParams{shape, y.desc.shape});
      });
}

void aclnn_matmul(const Dims& sizes, DType dtype) {
  const int64_t b = sizes[0], m = sizes[1], k = sizes[2], n = sizes[3];
  const std::string label = label_of("aclnn matmul", to_string(sizes), dtype);
  const Buffer x2(dtype, {b, k, n});
  if (b == 1) {
    const Buffer x1(dtype, {b, m, k}), y(dtype, {b, m, n});
    const Matmul plan({.a = x1.desc, .b = x2.desc, .output = y.desc});
    const auto first = [&](auto... tail) { return aclnnBatchMatMulGetWorkspaceSize(x1, x2, y, 0, tail...); };
    compare(
        label, y, [&] { plan.run({.a = x1, .b = x2.unpacked(), .output = y}); }, two_phases(first, aclnnBatchMatMul));
    return;
  }
  const Buffer x1(dtype, {m, b, k}), y(dtype, {m, b, n});
  const TransposeBatchMatmul plan({.x1 = x1.desc, .x2 = x2.desc, .output = y.desc, .perm_x1 = {1, 0, 2}});
  const auto plain = int_array({0, 1, 2}), swapped = int_array({1, 0, 2});
  const auto first = [&](auto... tail) {
    return aclnnTransposeBatchMatMulGetWorkspaceSize(x1, x2, nullptr, nullptr, swapped.get(), plain.get(),
                                                     swapped.get(), 0, 1, y, tail...);
  };
  compare(
      label, y, [&] { plan.run({.x1 = x1, .x2 = x2.unpacked(), .output = y}); },
      two_phases(first, aclnnTransposeBatchMatMul));
}

void cker_matmul(const Dims& sizes, bool rhs_const) {
  const Buffer lhs(f32, {sizes[0], sizes[1], sizes[2]}), rhs(f32, {sizes[0], sizes[2], sizes[3]});
  const Buffer y(f32, {sizes[0], sizes[1], sizes[3]});
  const BatchMatmul plan({lhs.desc, rhs.desc, y.desc});
  const PackedWeight packed = plan.pack(rhs, Threads(1));
  nnfw::cker::Shape lhs_shape, rhs_shape, output_shape;
  lhs_shape.BuildFrom(lhs.desc.shape);
  rhs_shape.BuildFrom(rhs.desc.shape);
  output_shape.BuildFrom(y.desc.shape);
  nnfw::cker::BatchMatMul kernel;
  compare(
      label_of(rhs_const ? "cker packed" : "cker unpacked", to_string(sizes), f32), y,
      [&] {
        plan.run({lhs, rhs_const ? Weight(packed) : rhs.unpacked(), y});
      },
      [&] {
        kernel.prepare(lhs_shape, rhs_shape, false, false, rhs_const);
        kernel(lhs_shape, lhs.as<float>(), rhs_shape, rhs.as<float>(), false, false, output_shape, y.as<float>());
      });
}

void aclnn_swin(int64_t side, int64_t h) {
  constexpr int64_t batch = 8, window = 7, head_size = 32;
  const int64_t heads = h / head_size;
  const Dims out{batch * (side / window) * (side / window), heads, window * window, head_size};
  const Buffer x(f16, {batch, side * side, h}), gamma(f16, {h}), beta(f16, {h}), w(i8, {3 * h, h}, -128, 127);
  const Buffer bias(i32, {3 * h}, -999, 999), scale(f16, {h}, 20, 40), offset(f16, {h});
  const Buffer words(u64, {3 * h}, 1e-4, 2e-4), q(f16, out), k(f16, out), v(f16, out);
  const SwinLnQkvQuant plan({x.desc, gamma.desc, beta.desc, w.desc, bias.desc, scale.desc, offset.desc, words.desc,
                             q.desc, k.desc, v.desc, heads, side, window});
  const auto first = [&](auto... tail) {
    return aclnnSwinTransformerLnQkvQuantGetWorkspaceSize(x, gamma, beta, w, bias, scale, offset, words, heads,
                                                          head_size, 1e-5, side, side, window, window, true, q, k, v,
                                                          tail...);
  };
  compare(
      label_of("aclnn swin", to_string(Dims{batch, side, side, h}), f16), v,
      [&] {
        plan.run({x, gamma, beta, w.unpacked(), bias, scale, offset, words, q, k, v});
      },
      two_phases(first, aclnnSwinTransformerLnQkvQuant));
}

void run_all() {
  const ConvCase convolutions[] = {{"U-Net top", {1, 32, 64, 64, 64}, {32, 32, 3, 3, 3}},
                                   {"R3D", {1, 64, 16, 56, 56}, {64, 64, 3, 3, 3}},
                                   {"U-Net middle", {1, 128, 16, 16, 16}, {128, 128, 3, 3, 3}},
                                   {"video VAE", {1, 128, 5, 128, 128}, {128, 128, 3, 3, 3}},
                                   {"R3D deep", {1, 256, 4, 14, 14}, {256, 256, 3, 3, 3}},
                                   {"R3D stem", {1, 3, 16, 112, 112}, {64, 3, 3, 7, 7}, {1, 2, 2}},
                                   {"U-Net first", {1, 1, 64, 64, 64}, {32, 1, 3, 3, 3}},
                                   {"depthwise", {1, 54, 16, 56, 56}, {54, 1, 3, 3, 3}, 1, 54},
                                   {"pointwise", {1, 256, 8, 56, 56}, {64, 256, 1, 1, 1}},
                                   {"patches", {1, 3, 32, 224, 224}, {96, 3, 2, 4, 4}, {2, 4, 4}},
                                   {"many patches", {1024, 3, 2, 14, 14}, {1152, 3, 2, 14, 14}, {2, 14, 14}}};
  for (const ConvCase& c : convolutions) {
    for (const DType dtype : {f32, bf16}) aclnn_convolution(c, dtype);
    if (c.groups == 1) ascendc_convolution(c);
  }
  for (const Dims& sizes :
       {Dims{128, 1, 128, 512}, Dims{128, 32, 512, 128}, Dims{16, 512, 512, 128}, Dims{1, 2048, 2048, 2048}}) {
    for (const DType dtype : {f32, bf16, f16}) aclnn_matmul(sizes, dtype);
    for (const bool rhs_const : {false, true}) cker_matmul(sizes, rhs_const);
  }
  for (const int64_t stage : {1, 2, 4, 8}) aclnn_swin(56 / stage, 96 * stage);
  for (const Dims& shape : {Dims{1, 64, 16, 56, 56}, Dims{2, 35, 9, 57, 61}}) ascendc_trans_data(shape);
}

}  // namespace
}  // namespace tilewright

int main(int argc, char** argv) {
  using namespace tilewright;
  if (argc > 1) filter = argv[1];
  setenv("TILEWRIGHT_ACL_LIMITS", "off", 1);  // one of the matrix products has B*K = 65536
  std::printf("%s, %d threads\n%-48s %9s %9s %6s\n", std::string(name_of(default_isa())).c_str(), num_threads(),
              "median ms", "native", "front end", "ratio");
  run_all();
  return all_passed ? 0 : 1;
}
