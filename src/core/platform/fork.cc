#include "core/platform/fork.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

namespace tilewright::detail {
namespace {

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

void wait_for(sem_t& semaphore) {
  while (sem_wait(&semaphore) != 0) continue;  // a signal's handler has run
}

/// The thread that works beside the survivor. Only the survivor calls it, so it needs no lock.
class Deputy {
 public:
  void run(const std::function<void()>& own, const std::function<void()>& beside) {
    if (job_ != nullptr || !(started_ || start())) return own();
    job_ = &beside;
    sem_post(&given_);
    own();
    wait_for(done_);
    job_ = nullptr;
  }

  /// In a new child, where the thread no longer exists.
  void forget() {
    started_ = false;
    job_ = nullptr;
  }

 private:
  bool start() {
    sem_init(&given_, 0, 0);
    sem_init(&done_, 0, 0);
    pthread_t thread;
    started_ = pthread_create(&thread, nullptr, serve, this) == 0;
    if (!started_) return false;
    pthread_detach(thread);
    // The deputy ends with the survivor, or it would keep the process alive. Unlike that of a thread_local, a key's
    // destructor is not run by exit(), during which operators still work.
    pthread_key_t key;
    const auto dismiss = [](void* self) { sem_post(&static_cast<Deputy*>(self)->given_); };
    if (pthread_key_create(&key, dismiss) == 0) pthread_setspecific(key, this);
    return true;
  }

  static void* serve(void* self) {
    Deputy& deputy = *static_cast<Deputy*>(self);
    for (wait_for(deputy.given_); deputy.job_ != nullptr; wait_for(deputy.given_)) {
      (*deputy.job_)();
      sem_post(&deputy.done_);
    }
    return nullptr;
  }

  bool started_ = false;
  const std::function<void()>* job_ = nullptr;
  sem_t given_{};
  sem_t done_{};
};

constinit Deputy deputy;
std::atomic<bool> forked = forked_without_exec();

std::mutex bookkeeping;

[[maybe_unused]] const int fork_handler = pthread_atfork([] { bookkeeping.lock(); }, [] { bookkeeping.unlock(); },
                                                         [] {
                                                           bookkeeping.unlock();
                                                           forked = true;
                                                           deputy.forget();
                                                         });

}  // namespace

// The survivor is the child's first thread, whose number is the process's.
bool survived_fork() { return forked && syscall(SYS_gettid) == getpid(); }

std::mutex& bookkeeping_mutex() { return bookkeeping; }

void run_beside(const std::function<void()>& own, const std::function<void()>& beside) { deputy.run(own, beside); }

}  // namespace tilewright::detail
