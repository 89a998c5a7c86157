"""The rules, as in _rules.py, for pooling, resizing and padding."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import tilewright as tw
from tilewright.torch._deferred import Recording
from tilewright.torch._nodes import Node
from tilewright.torch._record import new_node, rule
from tilewright.torch._rules import mean_of_squares
from tilewright.torch._strides import SPACE

aten = torch.ops.aten


def _fixed(value: Any) -> Any:
    """What is not a plain number becomes something that a Graph refuses."""
    if isinstance(value, list | tuple):
        return tuple(map(_fixed, value))
    return value if isinstance(value, int | float | str | None) else object()


def _node(axes: int, recording: Recording, x: Tensor, method: Callable[..., tw.Value], *arguments: Any) -> Node | None:
    """With one axis fewer, `x` would be one item and no batch."""
    fixed = _fixed(arguments)
    is_batch = isinstance(x, Tensor) and x.ndim == axes + 2 and axes in (2, 3)
    return new_node(recording, method, [x], *fixed) if is_batch else None


def _max_pool(
    axes: int,
    recording: Recording,
    x: Tensor,
    /,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Node | None:
    window = kernel_size, _fixed(stride) or None, padding, dilation, ceil_mode
    return None if return_indices else _node(axes, recording, x, tw.Graph.max_pool, *window)


def _avg_pool(
    axes: int,
    recording: Recording,
    x: Tensor,
    /,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Node | None:
    window = kernel_size, _fixed(stride) or None, padding, ceil_mode, count_include_pad
    return _node(axes, recording, x, tw.Graph.avg_pool, *window) if divisor_override is None else None


def _adaptive_pool(
    method: Callable[..., tw.Value],
    axes: int,
    recording: Recording,
    x: Tensor,
    /,
    output_size: Any,
    return_indices: Any = False,
) -> Node | None:
    if isinstance(output_size, list | tuple) and len(output_size) == x.ndim - 2:
        output_size = [extent if size is None else size for size, extent in zip(output_size, x.shape[2:], strict=True)]
    return None if return_indices else _node(axes, recording, x, method, output_size)


def _add_map_mean(graph: tw.Graph, value: tw.Value, order: Sequence[int], shape: Sequence[int]) -> tw.Value:
    """`order` puts the channels second."""
    return graph.reshape(graph.adaptive_avg_pool(graph.permute(value, order), [1] * (len(order) - 2)), shape)


@rule(torch.mean, Tensor.mean, aten.mean.dim, else_now=True)
def _mean(recording: Recording, x: Tensor, /, dim: Any = None, keepdim: Any = False) -> Node | None:
    axes = list(dim) if isinstance(dim, list | tuple) else [dim]
    if not axes or not all(type(axis) is int for axis in axes):
        return None
    if keepdim is True and len(axes) == 1 and (node := mean_of_squares(recording, x, axes[0])):
        return node
    kept = [axis for axis in range(x.ndim) if axis not in axes and axis - x.ndim not in axes]
    if keepdim is False and x.ndim in (4, 5) and kept == [0, recording.node_of(x).inner]:
        order = *kept, *(axis for axis in range(x.ndim) if axis not in kept)
        return new_node(recording, _add_map_mean, [x], order, (len(x), x.shape[kept[1]]))
    if keepdim is not True or kept[:2] != [0, 1]:
        return None
    size = [x.shape[axis] if axis in kept else 1 for axis in range(2, x.ndim)]
    return _node(x.ndim - 2, recording, x, tw.Graph.adaptive_avg_pool, size)


# Where a resizing has no node, PyTorch must see its own layout: its kernels for the two pick different neighbours.
@rule(functional.interpolate, whole=SPACE)
def _interpolate(
    recording: Recording,
    x: Tensor,
    /,
    size: Any = None,
    scale_factor: Any = None,
    mode: Any = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: Any = False,
) -> Node | None:
    extents = x.shape[2:]
    given = _fixed(scale_factor if size is None else size)
    given = given if isinstance(given, tuple) else (given,) * len(extents)
    if antialias or len(given) != len(extents) or not all(isinstance(n, int | float) and 0 < n < 2**31 for n in given):
        return None
    if size is None:
        exact = [factor * extent for factor, extent in zip(given, extents, strict=True)]
        given = [math.floor(n) for n in exact]
        if given != exact and not recompute_scale_factor:  # PyTorch then steps by the factor, not by the sizes' ratio.
            return None
    if mode == "area":
        return _node(len(extents), recording, x, tw.Graph.adaptive_avg_pool, given)
    if mode == "nearest-exact" and any(n % extent for n, extent in zip(given, extents, strict=True)):
        return None  # Its kernels break ties in different ways.
    return _node(len(extents), recording, x, tw.Graph.resize, given, mode, bool(align_corners))


def _upsample(mode: str, recording: Recording, x: Tensor, size: Any, scale_factors: Any, /) -> Node | None:
    return _interpolate(recording, x, size, scale_factors, mode)


def _upsample_linearly(
    recording: Recording, x: Tensor, size: Any, align_corners: Any, scale_factors: Any, /
) -> Node | None:
    return _interpolate(recording, x, size, scale_factors, "linear", align_corners)


@rule(functional.pad, torch._C._nn.pad, aten.pad.default, whole=SPACE, else_now=True)
def _pad(recording: Recording, x: Tensor, /, pad: Any, mode: Any = "constant", value: Any = None) -> Node | None:
    axes = x.ndim - 2
    if isinstance(pad, list | tuple) and not any(_fixed(pad)) and recording.owns(x):
        return recording.node_of(x)
    if not isinstance(pad, list | tuple) or len(pad) % 2 or any(_fixed(pad)[2 * axes :]) or mode == "zeros":
        return None
    sides = [*pad, *[0] * 2 * axes]
    pairs = [sides[2 * axis : 2 * axis + 2] for axis in reversed(range(axes))]
    return _node(axes, recording, x, tw.Graph.pad, pairs, mode, 0.0 if value is None else value)


def _register(axes: int) -> None:
    def add(name: str, value_of: Callable[..., Node | None], *others: Any) -> None:
        rule(getattr(functional, f"{name}{axes}d"), *others, whole=SPACE, else_now=True)(partial(value_of, axes))

    def operator(name: str) -> Any:
        return getattr(aten, f"{name}{axes}d")

    add("max_pool", _max_pool, operator("max_pool").default, getattr(torch, f"max_pool{axes}d"))
    add("avg_pool", _avg_pool, operator("avg_pool").default)
    add("adaptive_max_pool", partial(_adaptive_pool, tw.Graph.adaptive_max_pool))
    add("adaptive_avg_pool", partial(_adaptive_pool, tw.Graph.adaptive_avg_pool), operator("adaptive_avg_pool").default)
    rule(operator("upsample_nearest").vec, whole=SPACE)(partial(_upsample, "nearest"))
    rule(operator("_upsample_nearest_exact").vec, whole=SPACE)(partial(_upsample, "nearest-exact"))
    rule(operator(f"upsample_{'bi' if axes == 2 else 'tri'}linear").vec, whole=SPACE)(_upsample_linearly)


_register(2)
_register(3)
