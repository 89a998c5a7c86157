"""Inference operators that read any layout and write any layout.

Arguments are NumPy arrays, PyTorch tensors or DLPack producers, with any strides, and are never copied. A result is of
the first argument's kind.
"""

from tilewright._core import (
    Constant,
    __version__,
    available_isas,
    batch_matmul,
    constant,
    conv3d,
    conv_transpose3d,
    default_isa,
    get_num_threads,
    group_norm,
    matmul,
    measure_peak,
    set_num_threads,
    swin_ln_qkv_quant,
    trans_data,
    transpose_batch_matmul,
)
from tilewright._norm import Norm

__all__ = [
    "Constant",
    "Norm",
    "__version__",
    "available_isas",
    "batch_matmul",
    "constant",
    "conv3d",
    "conv_transpose3d",
    "default_isa",
    "get_num_threads",
    "group_norm",
    "matmul",
    "measure_peak",
    "set_num_threads",
    "swin_ln_qkv_quant",
    "trans_data",
    "transpose_batch_matmul",
]
