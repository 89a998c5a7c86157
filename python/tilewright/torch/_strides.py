"""Asks PyTorch what a function would return, without doing its work.

The function runs once on a *miniature* of its arguments. Their axes are cut to two elements, and keep their order in
memory, their gaps and their extents of one. That is all that PyTorch's kernels choose a result's layout from, except
for convolutions, which have a question of their own. Meta tensors would not do: their strides are not always the CPU's.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright.torch._tensors import tensors_in

#: The axes that a miniature keeps whole because the other arguments refer to them.
CHANNELS, SPACE, LAST, NO_AXES = (1,), (-3, -2, -1), (-1,), ()

SCALARS = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.memory_format)


class UnknownError(Exception):
    """Only the call itself can tell."""


@lru_cache(maxsize=4096)
def rescaled(shape: tuple[int, ...], strides: tuple[int, ...], new_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides that lay `new_shape` out in the same way. Both shapes have their extents of one on the same axes."""
    if [n == 1 for n in shape] != [n == 1 for n in new_shape] or 0 in shape:
        raise UnknownError
    new, end, new_end = {0: 0}, 1, 1  # The ends are of what the finer axes cover.
    for axis in sorted(range(len(shape)), key=lambda axis: (strides[axis], shape[axis])):
        if (stride := strides[axis]) == 0:
            continue
        if stride < end:
            raise UnknownError
        if stride not in new:
            new[stride] = max(new_end + (stride > end), max(new.values()) + 1)
        if shape[axis] > 1:
            end, new_end = stride * shape[axis], new[stride] * new_shape[axis]
    return tuple(new[stride] for stride in strides)


class _Miniature(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Answer(NamedTuple):
    """The result for the miniature. `is_first` says that it is the first argument itself."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_first: bool
    copies_strides: bool = False  #: of its one tensor, as the clone of a dense part of a larger one does

    def strides_for(self, shape: Sequence[int], operand: Tensor) -> tuple[int, ...]:
        return operand.stride() if self.copies_strides else rescaled(self.shape, self.strides, tuple(shape))


def _describe(value: Any, whole: Sequence[int]) -> Any:
    """With the types, since 1, 1.0 and True are equal as keys."""
    if isinstance(value, Tensor):
        rank = value.ndim
        kept = (0,) if whole == CHANNELS and rank == 1 else whole
        shape = tuple(n if axis in kept or axis - rank in kept else min(n, 2) for axis, n in enumerate(value.shape))
        return Tensor, _Miniature(shape, rescaled(value.shape, value.stride(), shape), value.dtype)
    if isinstance(value, list | tuple):
        return list, tuple(_describe(item, whole) for item in value)
    if type(value) in SCALARS:
        return type(value), value
    raise UnknownError


def _build(description: Any) -> Any:
    kind, value = description
    if kind is Tensor:
        size = 1 + sum((n - 1) * stride for n, stride in zip(value.shape, value.strides, strict=True))
        return torch.ones(size, dtype=value.dtype, device="cpu").as_strided(value.shape, value.strides)
    return [_build(item) for item in value] if kind is list else value


@lru_cache(maxsize=4096)
def _answer(function: Callable[..., Any], positional: Any, names: tuple[str, ...], named: Any) -> Answer | None:
    args, values = _build(positional), _build(named)
    try:
        result = function(*args, **dict(zip(names, values, strict=True)))
    except Exception:
        return None
    if not isinstance(result, Tensor) or not result.is_cpu or result.layout != torch.strided:
        return None
    is_first = bool(args) and result is args[0]
    tensors = list(tensors_in((args, values)))
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    is_new = result.untyped_storage().data_ptr() not in storages and result.untyped_storage().nbytes() == result.nbytes
    layout = tuple(result.shape), result.stride()
    # A longer stride is a leftover of a larger tensor.
    has_leftover = max(result.stride(), default=0) > result.numel()
    is_new &= not has_leftover or [(tuple(each.shape), each.stride()) for each in tensors] == [layout]
    return Answer(*layout, result.dtype, is_first, has_leftover) if is_first or is_new else None


def ask(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], whole: Sequence[int]
) -> Answer | None:
    """Call it `privately`. None if the function fails, or returns a view or no tensor."""
    try:
        return _answer(function, _describe(args, whole), tuple(kwargs), _describe(list(kwargs.values()), whole))
    except UnknownError:
        return None


def convolution_format(
    x: Tensor, weight: Tensor, bias: Tensor | None, item_size: int, others: Callable[[], Sequence[Any]]
) -> torch.memory_format:
    """Of the result of `aten::convolution` for these arguments and the `others`. It has `item_size` elements in
    each batch item.

    It depends on the back end, and that on the sizes.
    """
    format_with = torch._C._conv_determine_backend_memory_format
    # Asking for the back end would tie a compiled graph to a range of sizes, and only oneDNN's keeps channels last.
    if format_with(x, weight, torch._C._ConvBackend.Mkldnn) == torch.contiguous_format:
        return torch.contiguous_format
    parameters = others()
    backend = torch._C._select_conv_backend(x, weight, bias, *parameters)
    # The slow back ends concatenate their groups' results, and parts of one element have no layout to pass on.
    if backend.name.startswith("Slow") and 1 < item_size == parameters[-1]:
        return torch.contiguous_format
    return format_with(x, weight, backend)
