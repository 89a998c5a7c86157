"""What the rivals need for a Swin block, and would make before the first call."""

import numpy as np

from bench.case import Array

#: The rivals quantise each layer's input with one step, about the level 128.
INPUT_STEP = 8 / 255


def shift_mask(side: int, window: int, shift: int) -> Array:
    """[windows, 1, tokens, tokens]."""
    wrapped = np.arange(side) >= side - shift
    grid = (2 * wrapped[:, None] + wrapped).reshape(side // window, window, -1, window).swapaxes(1, 2)
    regions = grid.reshape(-1, 1, window**2)
    return np.where(regions[..., None] == regions[:, :, None], 0, -100).astype(np.float32)


def quantized(weight: Array) -> tuple[Array, Array]:
    """int8 values, and a scale for each row. With more than 7 bits the rivals overflow on a CPU without VNNI."""
    scale = np.abs(weight).max(1) / 63
    return np.rint(weight / scale[:, None]).astype(np.int8), scale
