#include "core/platform/fork.h"

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

#include "core/platform/pool.h"

#ifndef _WIN32
#include <pthread.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <sys/syscall.h>
#endif

namespace tilewright::detail {
namespace {

#ifdef __linux__
/// Linux marks a process with PF_FORKNOEXEC from its fork until its exec.
bool forked_without_exec() {
  std::ifstream file("/proc/self/stat");
  std::string status;
  std::getline(file, status, '\0');
  // The second field is the program's name in parentheses, which may hold anything. The ninth has the flags.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & 0x40) != 0;
}

/// The survivor is a child's first thread, whose number is the process's.
bool may_be_survivor() { return syscall(SYS_gettid) == getpid(); }
#else
bool forked_without_exec() { return false; }
bool may_be_survivor() { return true; }
#endif

std::atomic<bool> forked = forked_without_exec();

#ifndef _WIN32
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { bookkeeping_mutex().lock(); }, [] { bookkeeping_mutex().unlock(); },
                   [] {
                     bookkeeping_mutex().unlock();
                     forked = true;
                     forget_pool();
                   });
#endif

/// It is never destroyed, so that operators work while the program exits.
union Bookkeeping {
  constexpr Bookkeeping() : mutex() {}
  ~Bookkeeping() {}  // NOLINT(modernize-use-equals-default): that would be deleted

  std::mutex mutex;
} bookkeeping;

}  // namespace

bool survived_fork() { return forked && may_be_survivor(); }

std::mutex& bookkeeping_mutex() { return bookkeeping.mutex; }

}  // namespace tilewright::detail
