#include "core/platform/pool.h"

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/integers.h"
#include "tilewright/threads.h"

#ifdef _WIN32
#include "core/platform/windows_api.h"
#else
#include <dlfcn.h>
#endif

namespace tilewright::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds spinning_time(300);
constexpr std::chrono::seconds idle_life(2);

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// The threads must not outlive their code, which may be in a plugin that the program unloads.
void keep_library_loaded() {
#ifdef _WIN32
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&idle_life), &module);
#else
  Dl_info library;
  if (dladdr(&idle_life, &library) != 0) dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

/// A call from within a task runs on its own thread alone, as in OpenMP.
thread_local bool is_working = false;

enum class Offer { made, busy, failed };

/// One thread. A caller holds it from engage() to release().
class alignas(cache_line) Helper {
 public:
  Offer engage(const std::function<void(int)>& work, int worker) {
    if (!change(State::idle, State::held)) {
      if (!change(State::absent, State::held)) return Offer::busy;
      if (!start()) return Offer::failed;
    }
    work_ = &work;
    worker_ = worker;
    announce(State::offered);
    return Offer::made;
  }

  void release() {
    if (change(State::offered, State::idle)) return;
    while (state_ != State::done) await(State::done);
    state_ = State::idle;
  }

  Helper* next = nullptr;  ///< of those that its caller holds

 private:
  enum class State { absent, idle, held, offered, working, done };

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  bool start() {
    keep_library_loaded();
    try {
      std::thread([this] { serve(); }).detach();
      return true;
    } catch (const std::exception&) {
      state_ = State::absent;
      return false;
    }
  }

  void serve() {
    is_working = true;
    while (await(State::offered) || !change(State::idle, State::absent)) {
      if (!change(State::offered, State::working)) continue;
      (*work_)(worker_);
      announce(State::done);
    }
  }

  void announce(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  /// False if it has slept for idle_life. It may also return for a state that has passed again.
  bool await(State wanted) {
    for (const auto end = Clock::now() + spinning_time; Clock::now() < end; std::this_thread::yield()) {
      for (int turn = 0; turn < 256; ++turn, relax()) {
        if (state_ == wanted) return true;
      }
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // A thread that wakes too late for an offer spins again, so that it is in time for the next.
    const bool woken = state_ == wanted || wake_.wait_for(lock, idle_life) == std::cv_status::no_timeout;
    --sleepers_;
    return woken;
  }

  std::atomic<State> state_ = State::absent;
  std::atomic<int> sleepers_ = 0;
  const std::function<void(int)>* work_ = nullptr;
  int worker_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

/// They are never destroyed, so that operators work while the program exits.
constinit std::array<std::atomic<Helper*>, max_threads> helpers{};

/// Null if there is no memory for it.
Helper* helper_at(std::size_t index) {
  Helper* known = helpers[index];
  if (known != nullptr) return known;
  std::unique_ptr<Helper> made(new (std::nothrow) Helper);
  return helpers[index].compare_exchange_strong(known, made.get()) ? made.release() : known;
}

}  // namespace

void run_on_pool(int workers, const std::function<void(int)>& work) {
  Helper* held = nullptr;
  // A lone caller's workers each meet the same thread again, and so the same cache.
  int worker = is_working ? workers : 1;
  for (std::size_t index = 0; worker < workers && index < helpers.size(); ++index) {
    Helper* helper = helper_at(index);
    const Offer offer = helper != nullptr ? helper->engage(work, worker) : Offer::failed;
    if (offer == Offer::failed) break;
    if (offer == Offer::busy) continue;
    helper->next = std::exchange(held, helper);
    ++worker;
  }
  const bool was_working = std::exchange(is_working, true);
  work(0);
  is_working = was_working;
  while (held != nullptr) std::exchange(held, held->next)->release();
}

void forget_pool() {
  for (auto& helper : helpers) helper = nullptr;
}

}  // namespace tilewright::detail
