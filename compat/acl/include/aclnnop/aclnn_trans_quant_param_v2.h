// aclnnTransQuantParamV2 is declared with the other forms.
#pragma once

#include "aclnnop/aclnn_trans_quant_param.h"
