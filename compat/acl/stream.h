#pragma once

#include <functional>

#include "acl/acl_base.h"

namespace tilewright::acl {

/// Queues a task behind the stream's earlier ones. If it throws, the stream's next synchronisation reports that under
/// the name of `function`.
void enqueue(aclrtStream stream, const char* function, std::function<void()> task);

/// Waits for the work now queued on every stream, then throws the first failure among it.
void synchronize_all_streams();

/// The same wait, which leaves a failure for its stream's next synchronisation.
void wait_for_all_streams();

/// For a child of fork() whose streams were idle. Each starts a new thread when it is next given work.
void forget_stream_threads();

}  // namespace tilewright::acl
