#include "compat/acl/fork.h"

#include <pthread.h>

#include <memory>
#include <mutex>
#include <shared_mutex>

#include "compat/acl/stream.h"
#include "tilewright/threads.h"

namespace tilewright::acl {
namespace {

// A shared_mutex alone would let a steady flow of calls keep a fork waiting for ever.
std::mutex entrance;
std::shared_mutex calls;

void before_fork() {
  entrance.lock();
  calls.lock();
  wait_for_all_streams();
}

void in_parent() {
  calls.unlock();
  entrance.unlock();
}

void in_child() {
  // The locks name their owner by a thread number that the child does not have.
  std::construct_at(&entrance);
  std::construct_at(&calls);
  forget_stream_threads();
}

[[maybe_unused]] const int fork_handlers = [] {
  // Handlers run in reverse order before a fork, and that of LLVM's OpenMP takes locks that the streams need to finish.
  // Asking OpenMP anything makes it register first.
  num_threads();
  return pthread_atfork(before_fork, in_parent, in_child);
}();

}  // namespace

CallInProgress::CallInProgress() {
  const std::lock_guard lock(entrance);
  calls.lock_shared();
}

CallInProgress::~CallInProgress() { calls.unlock_shared(); }

}  // namespace tilewright::acl
