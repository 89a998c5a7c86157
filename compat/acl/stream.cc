#include "compat/acl/stream.h"

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <thread>

#include "acl/acl.h"
#include "compat/acl/handles.h"

namespace tilewright::acl {
namespace {

/// What a queued call threw, if anything.
struct Outcome {
  const char* function = nullptr;
  std::exception_ptr exception;

  void throw_if_failed() const {
    if (!exception) return;
    try {
      std::rethrow_exception(exception);
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      fail(bad_argument, "the queued ", function, " failed: ", error.what());
    }
  }
};

class Stream : public Handled {
 public:
  ~Stream() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    wake_worker_.notify_one();
    if (worker_.joinable()) worker_.join();
  }

  void push(const char* function, std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      if (!worker_.joinable()) worker_ = std::thread([this] { work(); });
      queue_.push_back({function, std::move(task)});
      ++queued_;
    }
    wake_worker_.notify_one();
  }

  /// Waits for the tasks queued so far.
  void wait() {
    std::unique_lock lock(mutex_);
    const std::uint64_t target = queued_;
    while (finished_ < target) {
      wake_at_ = std::min(wake_at_, target);
      progress_.wait(lock);
    }
  }

  /// Waits, and hands over the first failure not yet reported.
  Outcome drain() {
    wait();
    const std::lock_guard lock(mutex_);
    return std::exchange(failure_, {});
  }

  /// These members still record the parent's thread, so they can be neither used nor destroyed.
  void forget_thread() {
    std::construct_at(&mutex_);
    std::construct_at(&wake_worker_);
    std::construct_at(&progress_);
    std::construct_at(&worker_);
  }

 private:
  struct Entry {
    const char* function;
    std::function<void()> task;
  };

  static constexpr std::uint64_t never = UINT64_MAX;

  /// Consumes the entry, so that the memory it pins is released before the task counts as finished.
  static Outcome execute(Entry&& entry) {
    try {
      std::exchange(entry.task, nullptr)();
      return {};
    } catch (const std::exception&) {
      return {entry.function, std::current_exception()};
    }
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      wake_worker_.wait(lock, [this] { return closing_ || !queue_.empty(); });
      if (queue_.empty()) return;
      Entry entry = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      Outcome outcome = execute(std::move(entry));
      lock.lock();
      if (!failure_.exception) failure_ = std::move(outcome);
      if (++finished_ >= wake_at_) {
        wake_at_ = never;
        progress_.notify_all();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_worker_;
  std::condition_variable progress_;
  std::deque<Entry> queue_;
  std::uint64_t queued_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t wake_at_ = never;  // a waiter woken after every task would take a core from the next one
  Outcome failure_;
  bool closing_ = false;
  std::thread worker_;  // started by the first task
};

std::shared_ptr<Stream> stream_of(aclrtStream stream) {
  if (stream == nullptr) {
    static void* const default_stream = handles<Stream>().add(std::make_shared<Stream>());
    stream = default_stream;
  }
  return handles<Stream>().get(stream, "stream");
}

}  // namespace

void enqueue(aclrtStream stream, const char* function, std::function<void()> task) {
  stream_of(stream)->push(function, std::move(task));
}

void synchronize_all_streams() {
  Outcome first;
  for (const auto& stream : handles<Stream>().all()) {
    Outcome outcome = stream->drain();
    if (!first.exception) first = std::move(outcome);
  }
  first.throw_if_failed();
}

void wait_for_all_streams() {
  handles<Stream>().for_each([](Stream& stream) { stream.wait(); });
}

void forget_stream_threads() {
  handles<Stream>().for_each([](Stream& stream) { stream.forget_thread(); });
}

}  // namespace tilewright::acl

using namespace tilewright::acl;

aclError aclrtCreateStream(aclrtStream* stream) {
  return runtime_call(__func__, [&] {
    aclrtStream& result = pointee(stream, "stream");
    result = handles<Stream>().add(std::make_shared<Stream>());
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return runtime_call(__func__, [&] { handles<Stream>().remove(stream, "stream")->drain().throw_if_failed(); });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return runtime_call(__func__, [&] { stream_of(stream)->drain().throw_if_failed(); });
}
