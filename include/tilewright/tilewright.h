// The whole public interface.
#pragma once

#include "tilewright/batch_matmul.h"
#include "tilewright/conv3d.h"
#include "tilewright/dtype.h"
#include "tilewright/error.h"
#include "tilewright/format.h"
#include "tilewright/machine.h"
#include "tilewright/matmul.h"
#include "tilewright/plan.h"
#include "tilewright/scale_word.h"
#include "tilewright/swin_ln_qkv_quant.h"
#include "tilewright/tensor.h"
#include "tilewright/threads.h"
#include "tilewright/trans_data.h"
#include "tilewright/transpose_batch_matmul.h"
