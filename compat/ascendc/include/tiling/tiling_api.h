// The host side of the Ascend C front end.
#pragma once

#include "ascendc/conv3d_split.h"
#include "ascendc/conv3d_tiling.h"
#include "ascendc/platform.h"
#include "ascendc/trans_data_tiling.h"
