// Streams and events. sanitize.sh also runs these under ThreadSanitizer, which sees a missing wait however the threads
// happen to be timed.
#include <atomic>
#include <thread>

#include "aclnnop/aclnn_matmul.h"
#include "compat/acl_support.h"
#include "reference/matmul.h"
#include "support/random.h"

namespace tilewright::test {
namespace {

class AclStreams : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(aclrtCreateStream(&first) | aclrtCreateStream(&second));
    ASSERT_OK(aclrtCreateEvent(&ready) | aclrtCreateEventWithFlag(&done, 1));
  }

  void TearDown() override {
    EXPECT_OK(aclrtDestroyEvent(ready) | aclrtDestroyEvent(done));
    EXPECT_OK(aclrtDestroyStream(first) | aclrtDestroyStream(second));
  }

  /// Keeps a stream busy for some tens of microseconds per step.
  static void delay(aclrtStream stream, int steps = 20) {
    constexpr std::size_t size = 1 << 20;
    const auto block = device_memory(size);
    for (int step = 0; step < steps; ++step) EXPECT_OK(aclrtMemsetAsync(block.get(), size, step, size, stream));
  }

  static bool is_complete(aclrtEvent event) {
    aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
    EXPECT_OK(aclrtQueryEventStatus(event, &status));
    return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
  }

  static Planned plan(const DeviceTensor& a, const DeviceTensor& b, const DeviceTensor& out) {
    Planned planned;
    EXPECT_OK(aclnnMatmulGetWorkspaceSize(a, b, out, 0, &planned.size, &planned.executor));
    return planned;
  }

  /// Small integers, whose products are exact.
  DeviceTensor draw() { return {spec, random.integers(spec.shape, -4, 4)}; }

  const Spec spec{DType::f32, {48, 48}};
  Random random{0};
  aclrtStream first = nullptr, second = nullptr;
  aclrtEvent ready = nullptr, done = nullptr;
};

TEST_F(AclStreams, CallsReturnEarlyAndStreamsOvertakeEachOther) {
  // However this thread is scheduled, enough work leaves the first stream still busy when the second has finished.
  bool overtaken = false;
  for (int steps = 50; steps < 100000 && !overtaken; steps *= 2) {
    delay(first, steps);
    ASSERT_OK(aclrtRecordEvent(ready, first) | aclrtRecordEvent(done, second) | aclrtSynchronizeEvent(done));
    overtaken = !is_complete(ready);
    ASSERT_OK(aclrtSynchronizeEvent(ready));
    EXPECT_TRUE(is_complete(ready));
  }
  EXPECT_TRUE(overtaken);
}

TEST_F(AclStreams, WorkRunsInOrder) {
  std::array<std::uint8_t, 200> seen{};
  const auto cell = device_memory(1);
  for (int i = 0; i < 200; ++i) {
    EXPECT_OK(aclrtMemsetAsync(cell.get(), 1, i, 1, first));
    EXPECT_OK(aclrtMemcpyAsync(&seen[i], 1, cell.get(), 1, ACL_MEMCPY_DEVICE_TO_HOST, first));
  }
  ASSERT_OK(aclrtSynchronizeStream(first));
  for (int i = 0; i < 200; ++i) EXPECT_EQ(seen[i], i);
}

TEST_F(AclStreams, EventsHandOneBufferBackAndForth) {
  const DeviceTensor weight = draw(), between(spec);
  std::vector<DeviceTensor> inputs, outputs;
  for (int round = 0; round < 12; ++round) inputs.push_back(draw()), outputs.emplace_back(spec);
  for (int round = 0; round < 12; ++round) {
    // The slow side alternates, so that leaving out either wait gives a wrong result.
    delay(round % 2 == 0 ? first : second);
    EXPECT_OK(aclrtStreamWaitEvent(first, done));
    EXPECT_OK(queue(aclnnMatmul, plan(inputs[round], weight, between), first));
    EXPECT_OK(aclrtRecordEvent(ready, first));
    EXPECT_OK(aclrtStreamWaitEvent(second, ready));
    EXPECT_OK(aclrtResetEvent(ready, second));
    EXPECT_OK(queue(aclnnMatmul, plan(between, weight, outputs[round]), second));
    EXPECT_OK(aclrtRecordEvent(done, second));
  }
  ASSERT_OK(aclrtSynchronizeEvent(done));
  const Array w = weight.read();
  for (int round = 0; round < 12; ++round) {
    EXPECT_TRUE(equal(outputs[round].read(), reference::matmul(reference::matmul(inputs[round].read(), w), w)));
  }
}

TEST_F(AclStreams, QueuedWorkOutlivesAllThatDescribedIt) {
  const DeviceTensor out(spec);
  DeviceTensor a = draw(), b = draw();
  const Array expected = reference::matmul(a.read(), b.read());
  aclrtStream stream = nullptr;
  aclrtEvent event = nullptr;
  ASSERT_OK(aclrtCreateStream(&stream) | aclrtCreateEvent(&event));
  delay(first, 100);
  EXPECT_OK(aclrtRecordEvent(event, first));
  EXPECT_OK(aclrtStreamWaitEvent(stream, event));
  EXPECT_OK(queue(aclnnMatmul, plan(a, b, out), stream));
  a = b = {};
  EXPECT_OK(aclrtDestroyEvent(event));
  EXPECT_OK(aclrtDestroyStream(stream));
  EXPECT_TRUE(equal(out.read(), expected));
  EXPECT_TRUE(fails(aclrtSynchronizeStream(stream), ACL_ERROR_RT_INVALID_HANDLE, "stream has been destroyed"));
  EXPECT_TRUE(fails(aclrtRecordEvent(event, first), ACL_ERROR_RT_INVALID_HANDLE, "event has been destroyed"));
}

TEST_F(AclStreams, ElapsedTimeAndReset) {
  float ms = -1;
  EXPECT_TRUE(fails(aclrtEventElapsedTime(&ms, ready, done), ACL_ERROR_INVALID_PARAM, "start is not recorded"));
  EXPECT_OK(aclrtRecordEvent(ready, first));
  delay(first);
  EXPECT_OK(aclrtRecordEvent(done, first));
  EXPECT_OK(aclrtSynchronizeDevice());
  EXPECT_OK(aclrtEventElapsedTime(&ms, ready, done));
  EXPECT_GT(ms, 0);
  EXPECT_OK(aclrtResetEvent(done, first));
  EXPECT_OK(aclrtSynchronizeStream(first));
  EXPECT_FALSE(is_complete(done));
}

TEST_F(AclStreams, AQueuedFailureIsReportedOnceAndLaterWorkRuns) {
  const DeviceTensor a = draw(), b = draw(), out(spec);
  EXPECT_OK(queue(aclnnMatmul, plan(a, b, a), first));
  EXPECT_OK(queue(aclnnMatmul, plan(a, b, out), first));
  EXPECT_OK(aclrtSynchronizeStream(second));
  EXPECT_TRUE(fails(aclrtSynchronizeStream(first), ACL_ERROR_INVALID_PARAM, "the queued aclnnMatmul failed"));
  EXPECT_OK(aclrtSynchronizeStream(first));
  EXPECT_TRUE(equal(out.read(), reference::matmul(a.read(), b.read())));
}

TEST_F(AclStreams, HostThreadsShareStreamsAndEvents) {
  const DeviceTensor a = draw(), b = draw();
  const Array expected = reference::matmul(a.read(), b.read());
  const auto work = [&](aclrtStream stream, aclrtStream other) {
    for (int round = 0; round < 10; ++round) {
      const DeviceTensor out(spec);
      EXPECT_OK(queue(aclnnMatmul, plan(a, b, out), stream));
      EXPECT_OK(aclrtRecordEvent(ready, stream));
      EXPECT_OK(aclrtStreamWaitEvent(other, ready));
      EXPECT_OK(aclrtSynchronizeStream(stream));
      EXPECT_TRUE(equal(out.read(), expected));
    }
  };
  const std::jthread one(work, first, second), two(work, second, first), three(work, first, nullptr);
}

TEST_F(AclStreams, OnlyOneThreadGetsASingleUseExecutor) {
  const DeviceTensor a = draw(), b = draw(), out(spec);
  for (int round = 0; round < 20; ++round) {
    const Planned planned = plan(a, b, out);
    std::atomic<int> accepted = 0;
    const auto attempt = [&](aclrtStream stream) { accepted += queue(aclnnMatmul, planned, stream) == 0 ? 1 : 0; };
    std::thread rival(attempt, first);
    attempt(second);
    rival.join();
    EXPECT_EQ(accepted, 1);
    EXPECT_OK(aclrtSynchronizeDevice());
  }
}

}  // namespace
}  // namespace tilewright::test
