// Apart from the other tests of the runtime, because ThreadSanitizer allows no thread in a child of fork().
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "compat/acl_calls.h"

namespace tilewright::test {
namespace {

/// Whether the checks in `body` pass in a child. A hang ends in SIGALRM.
bool passes_in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    body();
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(AclFork, TheDefaultStreamWorksInChildrenAndGrandchildren) {
  const auto convolve = [] { EXPECT_TRUE(works(ConvolutionCall())); };
  convolve();
  EXPECT_TRUE(passes_in_child([&] {
    convolve();
    EXPECT_TRUE(passes_in_child(convolve));
  }));
  convolve();
}

TEST(AclFork, AChildHasTheResultsOfQueuedWorkAndKeepsItsHandles) {
  constexpr std::size_t size = 1 << 22;
  const auto block = device_memory(size);
  const auto last_byte = [&] { return static_cast<const std::uint8_t*>(block.get())[size - 1]; };
  aclrtStream first = nullptr, second = nullptr;
  aclrtEvent filled = nullptr;
  ASSERT_OK(aclrtCreateStream(&first) | aclrtCreateStream(&second) | aclrtCreateEvent(&filled));
  for (int value = 1; value <= 200; ++value) ASSERT_OK(aclrtMemsetAsync(block.get(), size, value, size, first));
  ASSERT_OK(aclrtRecordEvent(filled, first));
  ASSERT_OK(aclrtStreamWaitEvent(second, filled));
  const auto carry_on = [&] {
    EXPECT_OK(aclrtSynchronizeEvent(filled));
    EXPECT_EQ(last_byte(), 200);
    EXPECT_OK(aclrtMemsetAsync(block.get(), size, 7, size, second));
    EXPECT_OK(aclrtSynchronizeDevice());
    EXPECT_EQ(last_byte(), 7);
    EXPECT_OK(aclrtDestroyStream(first) | aclrtDestroyStream(second) | aclrtDestroyEvent(filled));
  };
  EXPECT_TRUE(passes_in_child(carry_on));
  carry_on();
}

TEST(AclFork, OtherThreadsMayBeInsideCalls) {
  const auto multiply = [] { EXPECT_TRUE(works(MatmulCall())); };
  multiply();
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) multiply();
    });
  }
  for (int turn = 0; turn < 50; ++turn) ASSERT_TRUE(passes_in_child(multiply));
}

}  // namespace
}  // namespace tilewright::test
