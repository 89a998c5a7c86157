// The files that Linux would show, written into a temporary folder.
#include "core/platform/cpu_quota.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace tilewright::test {
namespace {

class CpuQuota : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }

  void join_version2(const std::string& group, const std::string& top = "/") const {
    write("/proc/self/cgroup", "0::" + group);
    write("/proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 " + top +
                                      " /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  }

  void set_version1(const std::string& folder, int time, int period) const {
    write(folder + "/cpu.cfs_quota_us", std::to_string(time));
    write(folder + "/cpu.cfs_period_us", std::to_string(period));
  }

  [[nodiscard]] int cpus() const { return detail::read_cpu_quota(root).cpus; }

  std::string root = testing::TempDir() + "quota-XXXXXX";
};

TEST_F(CpuQuota, IsRoundedUpAndAbsentIfUnreadable) {
  EXPECT_EQ(cpus(), 0);
  join_version2("/");
  EXPECT_EQ(cpus(), 0);
  for (const auto& [text, expected] : {std::pair{"200000 100000", 2},
                                       {"150000 100000", 2},
                                       {"1000 100000", 1},
                                       {"200000 50000", 4},
                                       {"max 100000", 0},
                                       {"100000 0", 0},
                                       {"1e300 1", 0},
                                       {"", 0}}) {
    write("/sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(cpus(), expected) << text;
  }
}

TEST_F(CpuQuota, IsTheTightestOfNestedGroups) {
  join_version2("/pods/pod:1/job");
  write("/sys/fs/cgroup/pods/other/cpu.max", "100000 100000");
  write("/sys/fs/cgroup/pods/pod:1/job/cpu.max", "max 100000");
  write("/sys/fs/cgroup/pods/pod:1/cpu.max", "600000 100000");
  EXPECT_EQ(cpus(), 6);
  write("/sys/fs/cgroup/pods/cpu.max", "400000 100000");
  EXPECT_EQ(cpus(), 4);
  write("/sys/fs/cgroup/pods/pod:1/job/cpu.max", "300000 100000");
  EXPECT_EQ(cpus(), 3);
}

TEST_F(CpuQuota, AMountMayShowPartOfTheTree) {
  write("/sys/fs/cgroup/cpu.max", "500000 100000");
  write("/sys/fs/cgroup/job/cpu.max", "200000 100000");
  for (const auto& [group, expected] : {std::pair{"/box", 5}, {"/box/job", 2}, {"/boxes", 0}, {"/", 0}}) {
    join_version2(group, "/box");
    EXPECT_EQ(cpus(), expected) << group;
  }
  join_version2("/../elsewhere");
  EXPECT_EQ(cpus(), 0);
}

TEST_F(CpuQuota, Version1BesideOtherControllers) {
  write("/proc/self/cgroup", "5:cpuset:/set\n4:cpuacct,cpu:/docker/abc/job\n0::/");
  write("/proc/self/mountinfo",
        "31 20 0:27 / /groups/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 20 0:28 /docker/abc /groups/cpu\\040time rw master:9 - cgroup cgroup rw,cpuacct,cpu\n"
        "33 20 0:29 / /groups/unified rw - cgroup2 cgroup2 rw");
  set_version1("/groups/cpuset", 100000, 100000);
  set_version1("/groups/cpu time/job", -1, 100000);
  EXPECT_EQ(cpus(), 0);
  set_version1("/groups/cpu time", 125000, 50000);
  EXPECT_EQ(cpus(), 3);
}

TEST_F(CpuQuota, BoundsOnlyTheCountsThatNobodyAskedFor) {
  for (int cpu = 0; cpu < 998; ++cpu) {
    write("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
          std::to_string(cpu / 2 * 2) + "-" + std::to_string(cpu / 2 * 2 + 1));
  }
  write("/sys/devices/system/cpu/online", "0-499,500,501-997");
  join_version2("/");
  EXPECT_EQ(detail::read_cpu_quota(root).bound(998), 998);
  write("/sys/fs/cgroup/cpu.max", "100000 100000");
  const detail::CpuQuota quota = detail::read_cpu_quota(root);
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  for (const int count : {CPU_COUNT(&allowed), 499, 998}) EXPECT_EQ(quota.bound(count), 1) << count;
  EXPECT_EQ(quota.bound(997), 997);
}

TEST_F(CpuQuota, FindsTheSlowCoresAmongThoseAllowed) {
  for (int cpu = 0; cpu < 998; ++cpu)
    write("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list", std::to_string(cpu));
  write("/sys/devices/system/cpu/online", "0-997");
  EXPECT_EQ(detail::read_cores(root).slow_cores, 0);
  write("/sys/devices/cpu_atom/cpus", std::to_string(sched_getcpu()) + ",996-997");
  const detail::Cores cores = detail::read_cores(root);
  EXPECT_EQ(cores.slow_cores, 1);
  EXPECT_EQ(cpus(), cores.allowed_cores - 1);
}

TEST(HybridCpu, SlowCoresAreUsedOnlyIfThereAreTwiceAsMany) {
  const auto useful = [](int fast, int slow) {
    return detail::useful_threads({.allowed_cores = fast + slow, .slow_cores = slow});
  };
  EXPECT_EQ(useful(4, 4), 4);
  EXPECT_EQ(useful(6, 8), 6);
  for (const int no_limit : {useful(8, 0), useful(2, 8), useful(8, 16), useful(0, 4)}) EXPECT_EQ(no_limit, 0);
}

}  // namespace
}  // namespace tilewright::test
