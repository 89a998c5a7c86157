// Start-up, memory, tensors, arrays and executors, and the mistakes that programs make with them.
#include <cstdlib>
#include <thread>

#include "aclnnop/aclnn_batch_matmul.h"
#include "aclnnop/aclnn_matmul.h"
#include "aclnnop/aclnn_trans_quant_param.h"
#include "compat/acl_support.h"
#include "reference/matmul.h"
#include "support/random.h"

namespace tilewright::test {
namespace {

using enum DType;

constexpr int invalid = ACL_ERROR_INVALID_PARAM;

// The only test that calls aclInit, which a process may do once.
TEST(AclProcess, InitAndFinalize) {
  EXPECT_TRUE(fails(aclFinalize(), ACL_ERROR_UNINITIALIZE, "aclInit has not been called"));
  EXPECT_OK(aclInit(nullptr));
  EXPECT_TRUE(fails(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE, "once per process"));
  EXPECT_OK(aclnnInit(nullptr));
  EXPECT_OK(aclnnFinalize());
  EXPECT_OK(aclFinalize());
  EXPECT_TRUE(fails(aclFinalize(), ACL_ERROR_REPEAT_FINALIZE, "already"));
  EXPECT_TRUE(fails(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE, "once per process"));
  const LimitsOff off;
  EXPECT_OK(aclInit(nullptr));
}

TEST(AclProcess, DeviceAndContexts) {
  std::uint32_t count = 0;
  std::int32_t id = -1;
  aclrtContext own = nullptr, made = nullptr, current = nullptr;
  EXPECT_OK(aclrtGetDeviceCount(&count));
  EXPECT_EQ(count, 1);
  EXPECT_TRUE(fails(aclrtSetDevice(1), ACL_ERROR_RT_INVALID_DEVICEID, "got 1"));
  EXPECT_OK(aclrtSetDevice(0));
  EXPECT_OK(aclrtGetDevice(&id));
  EXPECT_EQ(id, 0);
  EXPECT_OK(aclrtGetCurrentContext(&own));
  EXPECT_OK(aclrtCreateContext(&made, 0));
  EXPECT_OK(aclrtGetCurrentContext(&current));
  EXPECT_EQ(current, made);
  EXPECT_OK(aclrtSetCurrentContext(own));
  EXPECT_OK(aclrtDestroyContext(made));
  EXPECT_TRUE(fails(aclrtSetCurrentContext(made), ACL_ERROR_RT_INVALID_HANDLE, "destroyed"));
  EXPECT_TRUE(fails(aclrtDestroyContext(own), invalid, "the device's own"));
  EXPECT_OK(aclrtResetDevice(0));
  EXPECT_TRUE(fails(aclrtGetDevice(&id), ACL_ERROR_RT_CONTEXT_NULL, "aclrtSetDevice"));
}

TEST(AclProcess, Queries) {
  aclrtRunMode mode = ACL_DEVICE;
  std::int32_t major = -1, minor = -1, patch = -1;
  std::size_t available = 0, total = 0;
  EXPECT_OK(aclrtGetRunMode(&mode));
  EXPECT_EQ(mode, ACL_HOST);
  EXPECT_OK(aclrtGetVersion(&major, &minor, &patch));
  EXPECT_GE(std::min({major, minor, patch}), 0);
  EXPECT_OK(aclrtGetMemInfo(ACL_HBM_MEM, &available, &total));
  EXPECT_TRUE(0 < available && available <= total);
  EXPECT_STREQ(aclrtGetSocName(), "Tilewright");
  EXPECT_EQ(aclDataTypeSize(ACL_BF16), 2);
  EXPECT_EQ(aclDataTypeSize(ACL_DT_UNDEFINED), 0);
  EXPECT_EQ(aclFloatToFloat16(-2), 0xC000);
  EXPECT_EQ(aclFloat16ToFloat(0x3E00), 1.5F);
}

TEST(AclProcess, EachThreadHasItsOwnMessage) {
  EXPECT_NE(aclrtSetDevice(7), 0);
  std::thread([] {
    EXPECT_EQ(aclGetRecentErrMsg(), nullptr);
    EXPECT_NE(aclrtSetDevice(8), 0);
  }).join();
  EXPECT_STREQ(aclGetRecentErrMsg(), "aclrtSetDevice: the only device is 0, got 7");
}

TEST(AclProcess, NullPointers) {
  char byte = 0;
  for (const int status : {aclrtGetDeviceCount(nullptr),
                           aclrtGetRunMode(nullptr),
                           aclrtGetVersion(nullptr, nullptr, nullptr),
                           aclrtCreateContext(nullptr, 0),
                           aclrtDestroyContext(nullptr),
                           aclrtSetCurrentContext(nullptr),
                           aclrtCreateStream(nullptr),
                           aclrtDestroyStream(nullptr),
                           aclrtCreateEvent(nullptr),
                           aclrtDestroyEvent(nullptr),
                           aclrtRecordEvent(nullptr, nullptr),
                           aclrtResetEvent(nullptr, nullptr),
                           aclrtSynchronizeEvent(nullptr),
                           aclrtStreamWaitEvent(nullptr, nullptr),
                           aclrtQueryEventStatus(nullptr, nullptr),
                           aclrtEventElapsedTime(nullptr, nullptr, nullptr),
                           aclrtMalloc(nullptr, 1, ACL_MEM_MALLOC_HUGE_FIRST),
                           aclrtMallocHost(nullptr, 1),
                           aclrtFree(nullptr),
                           aclrtFreeHost(nullptr),
                           aclrtGetMemInfo(ACL_HBM_MEM, nullptr, nullptr),
                           aclrtMemset(nullptr, 1, 0, 1),
                           aclrtMemcpy(nullptr, 1, &byte, 1, ACL_MEMCPY_HOST_TO_HOST),
                           aclrtMemcpyAsync(&byte, 1, nullptr, 1, ACL_MEMCPY_HOST_TO_HOST, nullptr)}) {
    EXPECT_EQ(status, invalid);
  }
  const DeviceTensor tensor({f32, {1}});
  for (const int status :
       {aclDestroyTensor(nullptr), aclDestroyScalar(nullptr), aclDestroyIntArray(nullptr),
        aclGetViewShape(tensor, nullptr, nullptr), aclGetViewOffset(tensor, nullptr), aclGetFormat(tensor, nullptr),
        aclGetDataType(tensor, nullptr), aclGetIntArraySize(nullptr, nullptr)}) {
    EXPECT_EQ(status, ACLNN_ERR_PARAM_NULLPTR);
  }
}

TEST(AclMemory, CopiesStayInsideTheirBlocks) {
  const auto block = device_memory(100);
  char* device = static_cast<char*>(block.get());
  std::string host(101, 'h');
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(device) % 64, 0);
  EXPECT_OK(aclrtMemcpy(device, 100, host.data(), 100, ACL_MEMCPY_HOST_TO_DEVICE));
  EXPECT_OK(aclrtMemset(device + 98, 2, 'x', 2));
  EXPECT_TRUE(fails(aclrtMemcpy(device, 101, host.data(), 101, ACL_MEMCPY_HOST_TO_DEVICE), invalid, "dst overruns"));
  EXPECT_TRUE(
      fails(aclrtMemcpy(host.data(), 101, device + 1, 100, ACL_MEMCPY_DEVICE_TO_HOST), invalid, "src overruns"));
  EXPECT_TRUE(fails(aclrtMemcpyAsync(device + 100, 1, host.data(), 1, ACL_MEMCPY_HOST_TO_DEVICE, nullptr), invalid,
                    "dst overruns its aclrtMalloc block"));
  EXPECT_TRUE(fails(aclrtMemsetAsync(device + 98, 3, 0, 3, nullptr), invalid, "devPtr overruns"));
  EXPECT_TRUE(fails(aclrtMemcpy(device, 9, host.data(), 10, ACL_MEMCPY_HOST_TO_DEVICE), invalid, "exceeds destMax"));
  EXPECT_TRUE(fails(aclrtMemset(device, 9, 0, 10), invalid, "exceeds maxCount"));
  EXPECT_OK(aclrtMemcpy(host.data(), 101, device, 100, ACL_MEMCPY_DEVICE_TO_HOST));
  EXPECT_EQ(host, std::string(98, 'h') + "xxh");
}

TEST(AclMemory, AllocationMistakes) {
  void* address = nullptr;
  EXPECT_TRUE(fails(aclrtMalloc(&address, 0, ACL_MEM_MALLOC_HUGE_FIRST), invalid, "size must not be 0"));
  EXPECT_TRUE(
      fails(aclrtMalloc(&address, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_BAD_ALLOC, "cannot allocate"));
  ASSERT_OK(aclrtMallocHost(&address, 8));
  EXPECT_TRUE(fails(aclrtFree(address), invalid, "came from aclrtMallocHost"));
  EXPECT_OK(aclrtFreeHost(address));
  EXPECT_TRUE(fails(aclrtFreeHost(address), invalid, "already been freed"));
}

Shape dims_from(aclnnStatus (*getter)(const aclTensor*, std::int64_t**, std::uint64_t*), const aclTensor* tensor) {
  std::int64_t* values = nullptr;
  std::uint64_t count = 0;
  EXPECT_OK(getter(tensor, &values, &count));
  Shape dims(values, values + count);
  std::free(values);
  return dims;
}

TEST(AclTensor, CopiesItsDescription) {
  std::int64_t shape[] = {2, 3}, storage = 11, offset = 0;
  const aclTensor* tensor = aclCreateTensor(shape, 2, ACL_BF16, nullptr, 5, ACL_FORMAT_NC, &storage, 1, nullptr);
  shape[0] = storage = 0;
  aclFormat format = ACL_FORMAT_UNDEFINED;
  aclDataType type = ACL_DT_UNDEFINED;
  EXPECT_EQ(dims_from(aclGetViewShape, tensor), (Shape{2, 3}));
  EXPECT_EQ(dims_from(aclGetViewStrides, tensor), (Shape{3, 1}));
  EXPECT_EQ(dims_from(aclGetStorageShape, tensor), Shape{11});
  EXPECT_OK(aclGetViewOffset(tensor, &offset) | aclGetFormat(tensor, &format) | aclGetDataType(tensor, &type));
  EXPECT_TRUE(offset == 5 && format == ACL_FORMAT_NC && type == ACL_BF16);
  EXPECT_OK(aclDestroyTensor(tensor));
  EXPECT_TRUE(fails(aclDestroyTensor(tensor), ACLNN_ERR_PARAM_INVALID, "has been destroyed"));
}

TEST(AclTensor, NothingMayBeNegative) {
  const auto accepted = [](std::int64_t extent, std::int64_t stride, std::int64_t offset) {
    return aclDestroyTensor(
               aclCreateTensor(&extent, 1, ACL_FLOAT, &stride, offset, ACL_FORMAT_ND, nullptr, 0, nullptr)) == 0;
  };
  EXPECT_TRUE(accepted(0, 0, 0));
  EXPECT_FALSE(accepted(-1, 0, 0));
  EXPECT_FALSE(accepted(0, -1, 0));
  EXPECT_FALSE(accepted(0, 0, -1));
  EXPECT_EQ(aclCreateTensor(nullptr, 1, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, nullptr), nullptr);
  EXPECT_STREQ(aclGetRecentErrMsg(), "aclCreateTensor: viewDims is null");
}

TEST(AclArrays, EachKindIsItsOwn) {
  float number = 1;
  const bool flag = true;
  const DeviceTensor tensor({f32, {1}});
  const aclTensor* member = tensor;
  std::uint64_t size = 0;
  EXPECT_OK(aclGetIntArraySize(int_array({4, 5, 6}).get(), &size));
  EXPECT_EQ(size, 3);
  EXPECT_OK(aclDestroyScalar(aclCreateScalar(&number, ACL_FLOAT)));
  EXPECT_OK(aclDestroyFloatArray(aclCreateFloatArray(&number, 1)));
  EXPECT_OK(aclDestroyBoolArray(aclCreateBoolArray(&flag, 1)));
  EXPECT_OK(aclDestroyTensorList(aclCreateTensorList(&member, 1)));
  EXPECT_EQ(aclCreateIntArray(nullptr, 1), nullptr);
  EXPECT_TRUE(fails(aclDestroyIntArray(reinterpret_cast<const aclIntArray*>(member)), 161002, "never created"));
}

class AclExecutor : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(plan(a)); }
  void TearDown() override { aclDestroyAclOpExecutor(planned.executor); }

  aclnnStatus plan(const aclTensor* left) {
    return aclnnMatmulGetWorkspaceSize(left, b, out, 0, &planned.size, &planned.executor);
  }

  /// A tensor shaped like `a` at any address.
  static std::shared_ptr<aclTensor> like_a(void* data, std::int64_t offset = 0, aclDataType type = ACL_FLOAT) {
    return {aclCreateTensor(spec.shape.data(), 2, type, nullptr, offset, ACL_FORMAT_ND, nullptr, 0, data),
            aclDestroyTensor};
  }

  [[nodiscard]] AssertionResult is_product(const DeviceTensor& result, const DeviceTensor& left) const {
    return close(result.read(), reference::matmul(left.read(), b.read()), tolerance(f32));
  }

  DeviceTensor draw() { return {spec, random.reals(spec.shape)}; }

  inline static const Spec spec{f32, {40, 40}};
  Random random{0};
  DeviceTensor a = draw(), b = draw(), out{spec};
  Planned planned;
};

TEST_F(AclExecutor, RunsOnce) {
  EXPECT_OK(finish(aclnnMatmul, planned));
  EXPECT_TRUE(is_product(out, a));
  EXPECT_TRUE(fails(queue(aclnnMatmul, planned), ACLNN_ERR_PARAM_INVALID, "has already run"));
  EXPECT_TRUE(fails(aclSetAclOpExecutorRepeatable(planned.executor), ACLNN_ERR_PARAM_INVALID, "has already run"));
}

TEST_F(AclExecutor, SurvivesRefusedSecondPhases) {
  const auto [size, executor] = planned;
  ASSERT_GT(size, 1);
  const auto whole = device_memory(size), short_block = device_memory(size - 1);
  EXPECT_TRUE(fails(aclnnBatchMatMul(whole.get(), size, executor, nullptr), 161002, "executor belongs to aclnnMatmul"));
  EXPECT_TRUE(fails(aclnnMatmul(whole.get(), size - 1, executor, nullptr), 161002, "the workspace is too small"));
  EXPECT_TRUE(fails(aclnnMatmul(short_block.get(), size, executor, nullptr), 161002, "workspace overruns"));
  EXPECT_TRUE(fails(aclnnMatmul(nullptr, size, executor, nullptr), 161001, "workspace is null"));
  EXPECT_TRUE(fails(aclnnMatmul(whole.get(), size, nullptr, nullptr), 561103, "executor is null"));
  EXPECT_TRUE(fails(aclnnMatmul(whole.get(), size, executor, whole.get()), 161002, "stream has been destroyed"));
  EXPECT_OK(finish(aclnnMatmul, planned));
  EXPECT_TRUE(is_product(out, a));
}

TEST_F(AclExecutor, FirstPhaseMistakes) {
  EXPECT_TRUE(fails(plan(nullptr), 161001, "self is null"));
  EXPECT_TRUE(fails(aclnnMatmulGetWorkspaceSize(a, b, out, 0, nullptr, &planned.executor), 161001, "workspaceSize"));
  EXPECT_TRUE(fails(aclnnMatmulGetWorkspaceSize(a, b, out, 0, &planned.size, nullptr), 161001, "executor"));
  EXPECT_TRUE(fails(plan(like_a(a.data(), 1).get()), 161002, "self overruns its aclrtMalloc block"));
  EXPECT_TRUE(fails(plan(like_a(a.data(), INT64_MAX).get()), 161002, "overflows"));
  EXPECT_TRUE(fails(plan(like_a(a.data(), 0, ACL_BOOL).get()), 161002, "no operator supports"));
  EXPECT_TRUE(fails(plan(like_a(static_cast<char*>(a.data()) + 1, 0, ACL_FLOAT16).get()), 161002, "not aligned"));
}

TEST_F(AclExecutor, NoticesMemoryFreedBetweenThePhases) {
  const auto workspace = device_memory(planned.size);
  a = {};
  // One of these is likely to get the freed address, which must not hide the mistake.
  std::vector<DeviceTensor> later(20);
  for (DeviceTensor& tensor : later) tensor = DeviceTensor(spec);
  EXPECT_TRUE(fails(aclnnMatmul(workspace.get(), planned.size, planned.executor, nullptr), 161002,
                    "the memory of self has been freed"));
}

TEST_F(AclExecutor, RepeatsAtNewAddresses) {
  const auto unbound = like_a(nullptr);
  ASSERT_OK(aclDestroyAclOpExecutor(planned.executor));
  ASSERT_OK(plan(unbound.get()));
  ASSERT_OK(aclSetAclOpExecutorRepeatable(planned.executor));
  EXPECT_TRUE(fails(queue(aclnnMatmul, planned), 161001, "the data of self is null"));

  // No run is waited for before the next address is set, so each must keep the addresses that it was queued with.
  const DeviceTensor second = draw(), third = draw(), second_out(spec), third_out(spec);
  EXPECT_OK(aclSetInputTensorAddr(planned.executor, 0, unbound.get(), a.data()));
  EXPECT_OK(queue(aclnnMatmul, planned));
  EXPECT_OK(AclSetInputTensorAddr(planned.executor, 0, unbound.get(), second.data()));
  EXPECT_OK(aclSetOutputTensorAddr(planned.executor, 0, out, second_out.data()));
  EXPECT_OK(queue(aclnnMatmul, planned));
  EXPECT_OK(aclSetTensorAddr(planned.executor, 0, unbound.get(), third.data()));
  EXPECT_OK(AclSetTensorAddr(planned.executor, 2, out, third_out.data()));
  EXPECT_OK(queue(aclnnMatmul, planned));
  EXPECT_OK(aclDestroyAclOpExecutor(planned.executor));
  EXPECT_OK(aclrtSynchronizeDevice());
  EXPECT_TRUE(is_product(out, a));
  EXPECT_TRUE(is_product(second_out, second));
  EXPECT_TRUE(is_product(third_out, third));
  EXPECT_TRUE(fails(queue(aclnnMatmul, planned), 161002, "destroyed"));
}

TEST_F(AclExecutor, AddressSetterMistakes) {
  aclOpExecutor* executor = planned.executor;
  const auto block = device_memory(a.size_bytes() + 32);
  char* start = static_cast<char*>(block.get());
  EXPECT_TRUE(fails(aclSetInputTensorAddr(executor, 0, a, start), 161002, "not repeatable"));
  ASSERT_OK(aclSetAclOpExecutorRepeatable(executor));
  EXPECT_TRUE(fails(aclSetAclOpExecutorRepeatable(nullptr), 561103, "executor is null"));
  EXPECT_TRUE(fails(aclSetInputTensorAddr(nullptr, 0, a, start), 561103, "executor is null"));
  EXPECT_TRUE(fails(aclSetInputTensorAddr(executor, 0, nullptr, start), 561103, "tensor is null"));
  EXPECT_OK(aclSetInputTensorAddr(executor, 1, b, start + 32));
  EXPECT_TRUE(fails(aclSetInputTensorAddr(executor, 2, b, start), 161002, "index must be less than 2"));
  EXPECT_TRUE(fails(AclSetOutputTensorAddr(executor, 1, out, start), 161002, "index must be less than 1"));
  EXPECT_TRUE(fails(aclSetInputTensorAddr(executor, 0, a, start + 64), 161002, "self overruns"));
  EXPECT_TRUE(fails(aclSetInputTensorAddr(executor, 0, a, start + 16), 161002, "aligned to 32 bytes"));
  const LimitsOff off;
  EXPECT_OK(aclSetInputTensorAddr(executor, 0, a, start + 16));
}

TEST_F(AclExecutor, AnInputThatWasNullCannotBeSet) {
  const DeviceTensor words({u64, spec.shape});
  ASSERT_OK(aclDestroyAclOpExecutor(planned.executor));
  ASSERT_OK(aclnnTransQuantParamV2GetWorkspaceSize(a, nullptr, words, &planned.size, &planned.executor));
  ASSERT_OK(aclSetAclOpExecutorRepeatable(planned.executor));
  EXPECT_TRUE(fails(aclSetInputTensorAddr(planned.executor, 1, b, b.data()), 161002, "offset was null"));
}

}  // namespace
}  // namespace tilewright::test
