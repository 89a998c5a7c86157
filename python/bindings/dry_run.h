// Planning without running, for `tilewright plan`.
#pragma once

#include <memory>
#include <vector>

#include "tilewright/plan.h"

namespace tilewright::python {

/// While one lives, a Call on the same thread allocates no result, and ends with stop() once it has its plan.
/// It takes each input as row-major and without data, so a broadcast scalar can stand for a tensor of any size.
class DryRun {
 public:
  DryRun();
  ~DryRun();
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  /// Null if the thread has none.
  static DryRun* active();

  /// Keeps the plan, and throws to leave the call.
  [[noreturn]] void stop(std::shared_ptr<const Plan> made);

  std::shared_ptr<const Plan> plan;
  std::vector<TensorDesc> results;  ///< that the call would have allocated

 private:
  DryRun* outer_;
};

}  // namespace tilewright::python
