"""Two functions of torch_npu, with its signatures. As there, a bad argument raises RuntimeError."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._library import register
from tilewright.torch._tensors import FLOATS

_PERMUTATIONS = {"perm_x1": ([0, 1, 2], [1, 0, 2]), "perm_x2": ([0, 1, 2], [0, 2, 1]), "perm_y": ([1, 0, 2],)}


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def _new_product(x1: Tensor, x2: Tensor, bias: Tensor | None, scale: Tensor | None, *options: Any) -> Tensor:
    for name, tensor in (("input", x1), ("weight", x2)):
        _require(tensor.dtype in FLOATS, f"{name}'s type supported for float16, float32 and bfloat16")
        _require(tensor.ndim == 3, f"{name} should have 3 axes, got {tensor.ndim}")
    perm_x1, perm_x2, _, factor = options
    for (name, allowed), given in zip(_PERMUTATIONS.items(), options, strict=False):
        _require(list(given) in allowed, f"{name} should be {' or '.join(map(str, allowed))}, got {list(given)}")
    batch, rows, columns = x1.shape[perm_x1[0]], x1.shape[perm_x1[1]], x2.shape[perm_x2[2]]
    # torch_npu documents a narrower rule than the operator's, whose factor need only divide B*N.
    _require(factor >= 1 and columns % factor == 0, f"batch_split_factor should divide N = {columns}, got {factor}")
    if scale is not None:
        _require(factor == 1, f"batch_split_factor must be 1 when there is a scale, got {factor}")
        return x1.new_empty((rows, 1, batch * columns), dtype=torch.int8)
    return x1.new_empty((rows, batch, columns) if factor == 1 else (factor, rows, batch * columns // factor))


def _multiply(x1: Tensor, x2: Tensor, bias: Tensor | None, scale: Tensor | None, *options: Any) -> Tensor:
    out = _new_product(x1, x2, bias, scale, *options)
    named = dict(zip((*_PERMUTATIONS, "batch_split_factor"), options, strict=True))
    try:
        return tw.transpose_batch_matmul(x1, x2, bias=bias, scale=scale, **named, out=out)
    except (TypeError, ValueError) as error:
        raise RuntimeError(str(error)) from None


def _new_words(scale: Tensor, offset: Tensor | None, round_mode: int) -> Tensor:
    _require(round_mode in (0, 1), f"round_mode should be 0 or 1, got {round_mode}")
    for name, tensor in (("scale", scale), ("offset", offset)):
        if tensor is not None:
            _require(tensor.dtype == torch.float32, f"{name} should be float32, got {tensor.dtype}")
            _require(tensor.ndim in (1, 2) and tensor.numel() > 0, f"{name} should have 1 or 2 axes, and not be empty")
            _require(offset is None or tensor.numel() == tensor.shape[-1], f"with an offset, {name} should be one row")
    if offset is None or offset.numel() == 1:
        return scale.new_empty(scale.shape, dtype=torch.int64)
    _require(
        scale.shape == (1,) or scale.numel() == offset.numel(), "there should be one offset, or one for each scale"
    )
    return scale.new_empty((*scale.shape[:-1], offset.numel()), dtype=torch.int64)


def _make_words(scale: Tensor, offset: Tensor | None, round_mode: int) -> Tensor:
    out = _new_words(scale, offset, round_mode)
    scales, offsets = torch.broadcast_tensors(
        scale.flatten(), scale.new_zeros(1) if offset is None else offset.flatten()
    )
    try:
        pairs = zip(scales.tolist(), offsets.tolist(), strict=True)
        words = [tw.make_scale_word(*pair, nearest=round_mode == 1) for pair in pairs]
    except ValueError as error:
        raise RuntimeError(str(error)) from None
    return out.new_tensor(words).view(out.shape)


register(
    "npu_transpose_batchmatmul",
    "(Tensor x1, Tensor x2, Tensor? bias, Tensor? scale, int[] perm_x1, int[] perm_x2, int[] perm_y, "
    "int batch_split_factor) -> Tensor",
    _multiply,
    _new_product,
)
register("npu_trans_quant_param", "(Tensor scale, Tensor? offset, int round_mode) -> Tensor", _make_words, _new_words)


def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    perm_x1: Sequence[int] = (0, 1, 2),
    perm_x2: Sequence[int] = (0, 1, 2),
    perm_y: Sequence[int] = (1, 0, 2),
    batch_split_factor: int = 1,
) -> Tensor:
    """The [B,M,K] by [B,K,N] product of the permuted inputs, as [M,B,N].

    With `scale` the result is int8 [M,1,B*N]. With a `batch_split_factor` f above 1 it is [f,M,B*N/f].
    """
    options = perm_x1, perm_x2, perm_y, batch_split_factor
    return torch.ops.tilewright.npu_transpose_batchmatmul(input, weight, bias, scale, *options)


def npu_trans_quant_param(scale: Tensor, offset: Tensor | None = None, round_mode: int = 0) -> Tensor:
    """The int64 scale words of float32 scales and offsets. Mode 0 truncates a scale to 19 bits, and 1 rounds it."""
    return torch.ops.tilewright.npu_trans_quant_param(scale, offset, round_mode)
