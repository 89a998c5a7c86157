"""Swin's attention and blocks in PyTorch. The bias and the shift mask are added to each other before the timing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from bench.workers.serve import Job, Routes
from bench.workers.windows import INPUT_STEP, quantized, shift_mask

Linear = Callable[[Any], Any]


def attention(job: Job, dtype: Any) -> Callable[[Any, Any, Any], Any]:
    (batch, side, _, channels), window, shift = job["y"].shape, job.integer("window"), job.integer("shift")
    added = torch.from_numpy(job["bias"] + shift_mask(side, window, shift)).to(dtype).repeat(batch, 1, 1, 1)

    def attend(q: Any, k: Any, v: Any) -> Any:
        mixed = functional.scaled_dot_product_attention(q, k, v, added)
        grid = mixed.unflatten(0, (-1, side // window)).unflatten(3, (window, window))
        rolled = grid.permute(0, 3, 1, 4, 2, 5).reshape(batch, side, side, channels)
        return rolled.roll((shift, shift), (1, 2)) if shift else rolled

    return attend


def window_attention(job: Job) -> Routes:
    return {"sdpa": partial(attention(job, torch.float32), *(torch.from_numpy(job[name]) for name in "qkv"))}


def plain(job: Job, name: str, dtype: Any) -> Linear:
    weight, bias = (torch.from_numpy(job[f"{name}_{part}"]).to(dtype) for part in ("weight", "bias"))
    linear = partial(functional.linear, weight=weight, bias=bias)
    return (lambda x: functional.gelu(linear(x))) if name == "first" else linear


def packed(job: Job, name: str, dtype: Any) -> Linear:
    weight, bias = (torch.from_numpy(job[f"{name}_{part}"]).to(dtype) for part in ("weight", "bias"))
    weight = torch.ops.mkldnn._reorder_linear_weight(weight, job["x"][..., 0].size)
    activation: tuple[Any, ...] = ("gelu", [], "none") if name == "first" else ("none", [], "")
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, weight, bias, *activation)


def int8(job: Job, name: str, dtype: Any) -> Linear:
    """The first layer of the MLP writes the second's bytes."""
    weight, scale = map(torch.from_numpy, quantized(job[f"{name}_weight"]))
    weight = torch.ops.onednn.qlinear_prepack(weight, [job["x"][..., 0].size, weight.shape[1]])
    constants = (weight, scale, torch.zeros(len(scale), dtype=torch.int64), torch.from_numpy(job[f"{name}_bias"]))
    ending: tuple[Any, ...] = (
        (INPUT_STEP, 128, None, "gelu", [], "none") if name == "first" else (1.0, 0, dtype, "none", [], "")
    )

    def run(x: Any) -> Any:
        if x.dtype != torch.uint8:
            levels = torch.quantize_per_tensor(x, INPUT_STEP, 128, torch.quint8)
            x = torch.empty(0, dtype=torch.uint8).set_(levels.untyped_storage()).view(x.shape)
        return torch.ops.onednn.qlinear_pointwise(x, INPUT_STEP, 128, *constants, *ending)

    return run


def block(job: Job, make_linear: Callable[[Job, str, Any], Linear], dtype: Any) -> Callable[[], Any]:
    (_, side, _, channels), window, shift = job["x"].shape, job.integer("window"), job.integer("shift")
    qkv, projection, first, second = (
        make_linear(job, name, dtype) for name in ("qkv", "projection", "first", "second")
    )
    before, between = (
        [torch.from_numpy(job[f"{name}_{part}"]).to(dtype) for part in ("gamma", "beta")] for name in ("qkv", "first")
    )
    attend, given = attention(job, dtype), torch.from_numpy(job["x"])

    def run() -> Any:
        x = given.to(dtype)
        normal = functional.layer_norm(x, [channels], *before)
        rolled = normal.roll((-shift, -shift), (1, 2)) if shift else normal
        windows = rolled.view(-1, window, side // window, window * channels).transpose(1, 2).reshape(-1, channels)
        heads = qkv(windows).view(-1, window**2, 3, len(job["bias"]), channels // len(job["bias"]))
        x = projection(attend(*heads.permute(2, 0, 3, 1, 4))).add_(x)
        return second(first(functional.layer_norm(x, [channels], *between))).add_(x).float()

    return run


def swin_block(job: Job) -> Routes:
    return {make.__name__: block(job, make, torch.float32) for make in (plain, packed)}


def swin_block_int8(job: Job) -> Routes:
    routes = {"int8": block(job, int8, torch.float32), **swin_block(job)}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        routes["bfloat16"] = block(job, packed, torch.bfloat16)
    return routes


OPERATORS = (window_attention, swin_block, swin_block_int8)
