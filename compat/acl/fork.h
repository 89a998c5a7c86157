// fork() waits until no other thread is inside a call and every stream is idle. So the child inherits no lock that is
// held and no work that is half done, and all its handles stay valid.
#pragma once

namespace tilewright::acl {

/// Keeps fork() waiting while it lives. A thread holds at most one.
class CallInProgress {
 public:
  CallInProgress();
  CallInProgress(const CallInProgress&) = delete;
  CallInProgress& operator=(const CallInProgress&) = delete;
  ~CallInProgress();
};

}  // namespace tilewright::acl
