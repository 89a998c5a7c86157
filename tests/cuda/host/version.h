#pragma once

namespace tilewright::test {

/// The version that the stand-in for cuDNN claims. It then gives NaN where that version can be wrong.
inline int host_cudnn_version = 91900;

}  // namespace tilewright::test
