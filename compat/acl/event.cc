#include <chrono>
#include <condition_variable>
#include <optional>

#include "acl/acl.h"
#include "compat/acl/handles.h"
#include "compat/acl/stream.h"

namespace tilewright::acl {
namespace {

using Clock = std::chrono::steady_clock;

/// One point in a stream. Each aclrtRecordEvent makes a new one, so recording again never disturbs an earlier wait.
class Record {
 public:
  void reach() {
    const std::lock_guard lock(mutex_);
    time_ = Clock::now();
    reached_.notify_all();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    reached_.wait(lock, [this] { return time_.has_value(); });
  }

  std::optional<Clock::time_point> time() {
    const std::lock_guard lock(mutex_);
    return time_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable reached_;
  std::optional<Clock::time_point> time_;
};

class Event : public Handled {
 public:
  std::shared_ptr<Record> latest() {
    const std::lock_guard lock(mutex_);
    return latest_;
  }

  void set_latest(std::shared_ptr<Record> record) {
    const std::lock_guard lock(mutex_);
    latest_ = std::move(record);
  }

  /// Does nothing if the event has been recorded again since.
  void forget(const std::shared_ptr<Record>& record) {
    const std::lock_guard lock(mutex_);
    if (latest_ == record) latest_.reset();
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Record> latest_;
};

std::shared_ptr<Record> latest_record(aclrtEvent event, const char* name = "event") {
  return handles<Event>().get(event, name)->latest();
}

std::optional<Clock::time_point> time_reached(aclrtEvent event, const char* name) {
  const auto record = latest_record(event, name);
  return record ? record->time() : std::nullopt;
}

aclError create_event(const char* function, aclrtEvent* event) {
  return runtime_call(function, [&] {
    aclrtEvent& result = pointee(event, "event");
    result = handles<Event>().add(std::make_shared<Event>());
  });
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright::acl;

aclError aclrtCreateEvent(aclrtEvent* event) { return create_event(__func__, event); }

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t /*flag*/) { return create_event(__func__, event); }

aclError aclrtDestroyEvent(aclrtEvent event) {
  return runtime_call(__func__, [&] { handles<Event>().remove(event, "event"); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  const char* function = __func__;
  return runtime_call(function, [&] {
    const auto target = handles<Event>().get(event, "event");
    const auto record = std::make_shared<Record>();
    // Queued before it is published: every wait is then for work queued earlier, so streams cannot deadlock.
    enqueue(stream, function, [record] { record->reach(); });
    target->set_latest(record);
  });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  const char* function = __func__;
  return runtime_call(function, [&] {
    const auto target = handles<Event>().get(event, "event");
    enqueue(stream, function, [target, record = target->latest()] { target->forget(record); });
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return runtime_call(__func__, [&] {
    if (const auto record = latest_record(event)) record->wait();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  const char* function = __func__;
  return runtime_call(function, [&] {
    enqueue(stream, function, [record = latest_record(event)] {
      if (record) record->wait();
    });
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return runtime_call(__func__, [&] {
    pointee(status, "status") =
        time_reached(event, "event") ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
  return runtime_call(__func__, [&] {
    const auto from = time_reached(start, "start");
    const auto to = time_reached(end, "end");
    require(from && to, from ? "end" : "start", " is not recorded, or its stream has not reached it yet");
    pointee(ms, "ms") = std::chrono::duration<float, std::milli>(*to - *from).count();
  });
}
