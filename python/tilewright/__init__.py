"""Inference operators that read any layout and write any layout.

Arguments are NumPy arrays, PyTorch tensors or DLPack producers, with any strides, and are never copied. A result is of
the first argument's kind.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from tilewright import _nvidia  # noqa: F401 - it chooses the libraries that _core is then linked with
from tilewright._core import (
    Calibration,
    Constant,
    Layer,
    __version__,
    allow_tf32,
    available_isas,
    batch_matmul,
    constant,
    conv3d,
    conv_transpose3d,
    default_isa,
    get_num_threads,
    group_norm,
    linear,
    make_scale_word,
    matmul,
    measure_peak,
    mlp,
    set_num_threads,
    swin_block,
    swin_ln_qkv,
    swin_ln_qkv_quant,
    trans_data,
    transpose_batch_matmul,
    window_attention,
)
from tilewright._norm import Norm

__all__ = [
    "Calibration",
    "Constant",
    "Layer",
    "Norm",
    "__version__",
    "allow_tf32",
    "available_isas",
    "batch_matmul",
    "constant",
    "conv3d",
    "conv_transpose3d",
    "default_isa",
    "get_num_threads",
    "group_norm",
    "linear",
    "make_scale_word",
    "matmul",
    "measure_peak",
    "mlp",
    "set_num_threads",
    "swin_block",
    "swin_ln_qkv",
    "swin_ln_qkv_quant",
    "trans_data",
    "transpose_batch_matmul",
    "window_attention",
]


def _import_on_first_use(name: str) -> ModuleType:
    """`tw.torch` is imported on first use, so that importing tilewright does not import PyTorch."""
    if name != "torch":
        raise AttributeError(f"module 'tilewright' has no attribute '{name}'")
    return importlib.import_module("tilewright.torch")


if TYPE_CHECKING:
    from tilewright import torch as torch
else:
    __getattr__ = _import_on_first_use
