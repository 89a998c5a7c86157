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
    Graph,
    Layer,
    Network,
    NetworkStep,
    Value,
    WeightStore,
    __version__,
    accumulate,
    allow_tf32,
    arena_nbytes,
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
    release_arenas,
    set_num_threads,
    swin_block,
    swin_ln_qkv,
    swin_ln_qkv_quant,
    trans_data,
    transpose_batch_matmul,
    window_attention,
    zoom,
    zoom_labels,
)
from tilewright._layers import (
    activate,
    adaptive_avg_pool,
    adaptive_max_pool,
    add,
    avg_pool,
    conv2d,
    conv_transpose2d,
    layer_norm,
    max_pool,
    multiply,
    pad,
    prelu,
    resize,
    rms_norm,
    softmax,
)
from tilewright._norm import Norm

__all__ = [
    "Calibration",
    "Constant",
    "Graph",
    "Layer",
    "Network",
    "NetworkStep",
    "Norm",
    "Value",
    "WeightStore",
    "__version__",
    "accumulate",
    "activate",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "add",
    "allow_tf32",
    "arena_nbytes",
    "available_isas",
    "avg_pool",
    "batch_matmul",
    "constant",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "conv_transpose3d",
    "default_isa",
    "get_num_threads",
    "group_norm",
    "layer_norm",
    "linear",
    "make_scale_word",
    "matmul",
    "max_pool",
    "measure_peak",
    "mlp",
    "multiply",
    "pad",
    "prelu",
    "release_arenas",
    "resize",
    "rms_norm",
    "set_num_threads",
    "softmax",
    "swin_block",
    "swin_ln_qkv",
    "swin_ln_qkv_quant",
    "trans_data",
    "transpose_batch_matmul",
    "window_attention",
    "zoom",
    "zoom_labels",
]


def _import_on_first_use(name: str) -> ModuleType:
    """These are imported on first use, so that importing tilewright imports neither PyTorch nor ONNX Runtime."""
    if name not in ("onnxruntime", "scan", "torch"):
        raise AttributeError(f"module 'tilewright' has no attribute '{name}'")
    return importlib.import_module(f"tilewright.{name}")


if TYPE_CHECKING:
    from tilewright import onnxruntime as onnxruntime
    from tilewright import scan as scan
    from tilewright import torch as torch
else:
    __getattr__ = _import_on_first_use
