"""PyTorch in eager mode. Constant weights are packed with the operators that its compiler would use."""

import warnings
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

from bench.case import Array
from bench.contenders import UnsupportedError
from bench.workers import networks, pytorch_swin
from bench.workers.copies import strided_copies
from bench.workers.models import peak_memory
from bench.workers.serve import THREADS, Job, Routes, serve


def tensor(array: Array) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(result: Any) -> Any:
    return (
        result.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if result.dtype == torch.bfloat16 else result.numpy()
    )


def require_kernels(x: Any) -> None:
    if (x.dtype == torch.float16 and not torch.ops.mkldnn._is_mkldnn_fp16_supported()) or (
        x.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        raise UnsupportedError("only a slow fallback for this type on this CPU")


def conv3d(job: Job) -> Routes:
    x, weight, bias = (tensor(job[name]) for name in ("x", "weight", "bias"))
    require_kernels(x)
    stride, padding, groups = job.integers("stride"), job.integers("padding"), job.integer("groups")
    layout = torch.contiguous_format if job["y"].flags.c_contiguous else torch.channels_last_3d
    weight = weight.to(memory_format=layout)
    dilation = (job.integer("dilation"),) * 3
    geometry = (padding, stride, dilation, groups)
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
    fused = torch.ops.mkldnn._convolution_pointwise
    return {
        "conv3d": lambda: functional.conv3d(x, weight, bias, stride, padding, dilation, groups).contiguous(
            memory_format=layout
        ),
        "packed": lambda: fused(x, packed, bias, *geometry, "none", [], "").contiguous(memory_format=layout),
    }


def matmul(job: Job) -> Routes:
    a, b, y = (tensor(job[name]) for name in "aby")
    require_kernels(a)
    multiply = torch.bmm if a.ndim == 3 else torch.mm
    return {
        "out": lambda: multiply(a, b, out=y),
        "new": (lambda: multiply(a, b)) if y.is_contiguous() else (lambda: y.copy_(multiply(a, b))),
    }


def trans_data(job: Job) -> Routes:
    copies = [(tensor(target), tensor(source)) for target, source in strided_copies(job)]

    def run() -> None:
        for target, source in copies:
            target.copy_(source)

    return {"copy_": run}


def ln_qkv(job: Job) -> Routes:
    t = {name: tensor(array) for name, array in job.items()}
    x, y, scale, window = t["x"], t["y"], t["dequant_scale"], job.integer("window")
    batch, height, width, channels = x.shape
    gamma, beta = t["gamma"] * t["quant_scale"], t["beta"] * t["quant_scale"] + t["quant_offset"]
    packed = torch.ops.onednn.qlinear_prepack(t["weight"], [batch * height * width, channels])
    rest: tuple[Any, ...] = (
        packed,
        scale,
        torch.zeros(len(scale), dtype=torch.int64),
        t["bias"] * scale,
        1.0,
        0,
        y.dtype,
        "none",
        [],
        "",
    )
    grid = (batch, height // window, window, width // window, window)
    target = y.view(3, batch, grid[1], grid[3], y.shape[2], window, window, -1).permute(1, 2, 5, 3, 6, 0, 4, 7)

    def run() -> None:
        # The int8 product is fast only on unsigned activations.
        levels = torch.quantize_per_tensor(functional.layer_norm(x, [channels], gamma, beta), 1.0, 128, torch.quint8)
        unsigned = torch.empty(0, dtype=torch.uint8).set_(levels.untyped_storage()).view(-1, channels)
        target.copy_(torch.ops.onednn.qlinear_pointwise(unsigned, 1.0, 128, *rest).view(target.shape))

    return {"qlinear": run}


def model(job: Job) -> Routes:
    name, x = job.options["network"], tensor(job["x"])
    network = networks.build(name)
    routes = {form: partial(networks.prepare(network, form), x) for form in networks.pytorch_forms(job)}
    if "memory" in job.options:
        job.peak_memory = min(peak_memory(job, form) for form in routes)
    return routes


# It is deprecated, but nothing else in eager mode quantises in one pass.
warnings.filterwarnings("ignore", "torch.quantize_per_tensor")
torch.set_num_threads(THREADS)
with torch.inference_mode():
    serve(
        torch.__version__,
        {f.__name__: f for f in (conv3d, matmul, trans_data, ln_qkv, model, *pytorch_swin.OPERATORS)},
        to_numpy,
    )
