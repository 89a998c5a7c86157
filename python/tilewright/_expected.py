"""What each operator should return for arguments that it accepts, from the float64 reference.

The functions have the operators' names and parameters, but for `out_dtype` and `out`. Nothing is rounded.
A reference.Layer stands for a tilewright.Layer.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilewright import _reference as reference
from tilewright._norm import Norm
from tilewright._reference import Array, Layer, Windows


def rounded_tolerance(weight_dtypes: Iterable[str]) -> float:
    """The error that passes where an operator rounds activations to its weights' types.

    Through a chain of bfloat16 layers the roundings add up. Float32 and float64 put a few int8 values on different
    sides of a tie.
    """
    return max(({"bfloat16": 1e-2, "int8": 2e-3}.get(name, 0.0) for name in weight_dtypes), default=0.0)


def error(result: Array, expected: Array) -> float:
    """The relative L2 error. An int8 result whose exact value is next to a tie may have been rounded either way."""
    if result.dtype == np.int8 and result.shape == expected.shape:
        near = abs(result - np.clip(reference.wide(expected), -128, 127)) < 0.51
        expected = np.where(near, result, reference.quantise(expected))
    return reference.relative_error(result, expected)


def _per_axis(value: Any, count: int) -> Any:
    return tuple(np.broadcast_to(value, count).tolist())


def matmul(a: Array, b: Array, bias: Array | None = None, scale: Array | None = None, strassen: bool = False) -> Array:
    factor = 1.0 if scale is None else reference.scale_values(scale)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    product = reference.matmul(left, right, 0.0 if bias is None else bias, factor)
    return product.squeeze(tuple(axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1))


def batch_matmul(lhs: Array, rhs: Array, adj_x: bool = False, adj_y: bool = False) -> Array:
    return reference.matmul(lhs.mT if adj_x else lhs, rhs.mT if adj_y else rhs)


def transpose_batch_matmul(
    x1: Array,
    x2: Array,
    bias: Array | None = None,
    scale: Array | None = None,
    perm_x1: Sequence[int] = (0, 1, 2),
    perm_x2: Sequence[int] = (0, 1, 2),
    perm_y: Sequence[int] = (1, 0, 2),
    batch_split_factor: int = 1,
) -> Array:
    a, b = x1.transpose(perm_x1), x2.transpose(perm_x2)
    batch, rows, columns = len(a), a.shape[1], b.shape[2]

    def per_column(values: Array | None) -> Array | None:
        return values if values is None or len(values) == columns else values.reshape(batch, 1, columns)

    product = matmul(a, b, per_column(bias), per_column(scale))
    if scale is None and batch_split_factor == 1:
        return product.transpose(perm_y)
    joined = product.swapaxes(0, 1).reshape(rows, batch_split_factor, batch * columns // batch_split_factor)
    return joined if scale is not None else joined.swapaxes(0, 1)


class _Volumes:
    """The layouts and the optional batch axis of one call."""

    def __init__(self, x: Array, layout: str = "NCDHW", out_layout: str | None = None, c0: int | None = None) -> None:
        self.x, self.layout, self.out_layout = x, layout, out_layout or layout
        self.c0 = c0 or (x.shape[-1] if layout == "NDC1HWC0" else 16)

    def batched(self, values: Array) -> Array:
        return values[None] if self.x.ndim == 4 else values

    def load(self, stored: Array, layout: str, channels: int) -> Array:
        stored = self.batched(stored)
        return reference.load(stored, layout, (len(stored), channels, stored.shape[1], *stored.shape[3:5]))

    def normalise(self, x: Array, norm: Any) -> Array:
        moments = None if norm.statistics is None else self.batched(norm.statistics)
        return reference.group_norm(x, norm.num_groups, norm.weight, norm.bias, norm.eps, moments)

    def finish(self, y: Array, activation: Any, residual: Array | None = None) -> Array:
        if residual is not None:
            y = y + reference.wide(self.load(residual, self.out_layout, y.shape[1]))
        stored = reference.store(reference.activate(y, activation), self.out_layout, self.c0)
        return stored[0] if self.x.ndim == 4 else stored


def conv3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    input_norm: Norm | None = None,
    residual: Array | None = None,
    activation: Any = None,
    statistics: bool = False,
    algorithm: str = "auto",
    weight_layout: str = "NCDHW",
    weight_shape: Sequence[int] | None = None,
    **layouts: Any,
) -> Array:
    """The convolution's own result, without the statistics."""
    volumes, dilation = _Volumes(x, **layouts), _per_axis(dilation, 3)
    weight = reference.load(weight, weight_layout, weight_shape, groups)
    x = volumes.load(x, volumes.layout, weight.shape[1] * groups)
    if input_norm is not None:
        x = reference.activate(volumes.normalise(x, input_norm), input_norm.activation)
    if isinstance(padding, str):
        totals = [
            step * (taps - 1) * (padding == "same") for step, taps in zip(dilation, weight.shape[2:], strict=True)
        ]
        padding = [(total // 2, total - total // 2) for total in totals]
    axes = padding if isinstance(padding, Sequence) and len(padding) == 3 else _per_axis(padding, 3)
    y = reference.conv3d(x, weight, bias, _per_axis(stride, 3), [_per_axis(each, 2) for each in axes], dilation, groups)
    return volumes.finish(y, activation, residual)


def conv_transpose3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    activation: Any = None,
    algorithm: str = "auto",
    **layouts: Any,
) -> Array:
    volumes = _Volumes(x, **layouts)
    stride, padding, output_padding, dilation = (
        _per_axis(each, 3) for each in (stride, padding, output_padding, dilation)
    )
    x = volumes.load(x, volumes.layout, len(weight))
    y = reference.conv_transpose3d(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return volumes.finish(y, activation)


def group_norm(
    x: Array,
    num_groups: int | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    statistics: Array | None = None,
    activation: Any = None,
    residual: Array | None = None,
    **layouts: Any,
) -> Array:
    volumes = _Volumes(x, **layouts)
    per_channel = [each for each in (weight, bias, None if statistics is None else statistics.mT) if each is not None]
    x = volumes.load(x, volumes.layout, per_channel[0].shape[-1] if per_channel else 0)
    y = volumes.normalise(x, Norm(num_groups, weight, bias, eps, statistics))
    return volumes.finish(y, activation, residual)


def trans_data(
    x: Array, src: str, dst: str, shape: Sequence[int] | None = None, c0: int | None = None, groups: int = 1
) -> Array:
    return reference.store(reference.load(x, src, shape, groups), dst, c0 or (32 if x.itemsize == 1 else 16), groups)


swin_ln_qkv = swin_ln_qkv_quant = reference.swin_ln_qkv_quant


def window_attention(
    q: Array, k: Array, v: Array, bias: Array | None = None, scale: float | None = None, **windows: Any
) -> Array:
    return reference.window_attention(q, k, v, Windows(**windows), bias, scale)


def linear(x: Array, layer: Layer, activation: Any = None, residual: Array | None = None) -> Array:
    return reference.activate(layer(x) + (0.0 if residual is None else reference.wide(residual)), activation)


def mlp(x: Array, first: Layer, second: Layer, activation: Any = "gelu", residual: Array | None = None) -> Array:
    return linear(linear(x, first, activation), second, None, residual)


def swin_block(
    x: Array,
    qkv: Layer,
    projection: Layer,
    first: Layer,
    second: Layer,
    heads: int,
    bias: Array | None = None,
    scale: float | None = None,
    activation: Any = "gelu",
    head_scales: Array | None = None,
    norms: Array | None = None,
    eps: Sequence[float] = (1e-5, 1e-5),
    mask: float = -100.0,
    **windows: Any,
) -> Array:
    def after(branch: Array, number: int) -> Array:
        if norms is None:
            return branch
        return reference.layer_norm(branch, norms[2 * number], norms[2 * number + 1], eps[number])

    cut = Windows(**windows)
    q, k, v = reference.swin_qkv(x, qkv, heads, cut)
    if head_scales is not None:
        q, k = (each / np.maximum(np.linalg.norm(each, axis=-1, keepdims=True), 1e-12) for each in (q, k))
        q, scale = q * reference.wide(head_scales)[:, None, None], 1.0 if scale is None else scale
    mixed = reference.window_attention(q, k, v, cut, bias, scale, mask).reshape(x.shape)
    y = reference.wide(x) + after(linear(mixed, projection), 0)
    return np.asarray(y + after(mlp(y, first, second, activation), 1))
