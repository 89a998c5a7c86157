"""Takes the calls of PyTorch's convolutions and linear layers that a model makes by itself."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright.torch._ambient import OwnMode
from tilewright.torch._convolve import Call, convolve
from tilewright.torch._deferred import RULES, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._geometry import MisfitError, geometry_of, require
from tilewright.torch._linear import linear, linear_misfit
from tilewright.torch._replacement import Operator
from tilewright.torch._settings import Settings

aten = torch.ops.aten

# Each gives the input, the weight, the bias, and the arguments of geometry_of() after the kernel.


def _plain(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Any:
    return input, weight, bias, (stride, padding, dilation, groups)


def _transposed(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Any:
    return input, weight, bias, (stride, padding, dilation, groups, output_padding)


def _general(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: Any,
    output_padding: Any,
    groups: Any,
    /,
    *_: Any,
) -> Any:
    return x, weight, bias, (stride, padding, dilation, groups, output_padding if transposed else None)


def _ours(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    *others: Any,
    algorithm: Any = "auto",
    frozen: Any = False,
) -> Any:
    require(list(padding[::2]) == list(padding[1::2]))
    return x, weight, bias, (stride, padding[::2], *others)


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return input, weight, bias, None


_FUNCTIONS: list[tuple[Callable[..., Any], int | None, list[Any]]] = [
    (_plain, 4, [torch.conv2d, aten.conv2d.default, aten.conv2d.padding]),
    (_plain, 5, [torch.conv3d, aten.conv3d.default, aten.conv3d.padding]),
    (_plain, None, [aten._convolution_mode.default]),
    (_transposed, 4, [torch.conv_transpose2d, aten.conv_transpose2d.input]),
    (_transposed, 5, [torch.conv_transpose3d, aten.conv_transpose3d.input]),
    (_general, None, [aten.convolution.default, aten._convolution.default]),
    (_ours, 5, [torch.ops.tilewright.conv3d.default, torch.ops.tilewright.conv_transpose3d.default]),
    (_linear, 2, [functional.linear, aten.linear.default]),
]
#: With the rank that the weight must have, if the function has one.
READERS = {function: (reader, rank) for reader, rank, functions in _FUNCTIONS for function in functions}
_SIGNATURES = {reader: inspect.signature(reader) for reader, _ in READERS.values()}


class Taking(OwnMode):
    def __init__(self, take: Callable[..., Any]) -> None:
        super().__init__()
        self.take = take

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.take(func, args, kwargs or {})
        return func(*args, **kwargs or {}) if result is NotImplemented else result


def take(settings: Settings, layer: Operator | None, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result, or NotImplemented. `layer` is told why."""
    if function not in READERS:
        return NotImplemented
    reader, rank = READERS[function]
    try:
        _SIGNATURES[reader].bind(*args, **kwargs)
        x, weight, bias, parameters = reader(*args, **kwargs)
    except (TypeError, MisfitError):
        return NotImplemented
    if not isinstance(weight, Tensor) or weight.ndim not in ((rank,) if rank else (4, 5)):
        return NotImplemented
    if reason := Operator.operand_obstacle(x, (weight, bias)):
        if layer:
            layer.note(reason)
        return NotImplemented
    cache = Cache(weight, settings.frozen)
    if parameters is None:
        return NotImplemented if linear_misfit(x, weight, bias) else linear(x, weight, bias, settings, cache)
    try:
        require(rank or x.ndim == weight.ndim)
        geometry, sides = geometry_of(weight.shape[2:], *parameters)
        x = functional.pad(x, sides) if sides else x
        geometry.check(x.shape, weight.shape, None if bias is None else bias.shape)
    except MisfitError:
        return NotImplemented
    return convolve(
        x, Call(weight, bias, geometry, settings, cache, layer.step_name if layer else ""), x.ndim < weight.ndim
    )


def _take_deferred(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    recording = this_thread.recording
    if recording is None or recording.settings is None or torch.compiler.is_compiling():
        return NotImplemented
    return take(recording.settings, None, function, args, kwargs)


# Wherever the call is made, a deferred operand brings it here.
RULES.update(
    {
        each: partial(_take_deferred, each)
        for each in (torch.conv2d, torch.conv3d, torch.conv_transpose2d, torch.conv_transpose3d)
    }
)
