"""The rules, as in _rules.py, for functions that only move values: views, reshapes, joins and shuffles.

What a view selects is found by calling the function on a tensor that has no memory.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import tilewright as tw
from tilewright.torch._ambient import ambient_obstacle, privately
from tilewright.torch._clock import timed
from tilewright.torch._deferred import RULES, Recording, this_thread
from tilewright.torch._nodes import MOVES, Node, Step, usual_inner
from tilewright.torch._record import MOST_AXES, new_node, rule
from tilewright.torch._strides import CHANNELS, UnknownError
from tilewright.torch._tensors import carries_metadata

aten = torch.ops.aten
Shape = tuple[int, ...]


def _add_selection(
    graph: tw.Graph, value: tw.Value, slices: Sequence[Shape], order: Shape, compact: Shape, shape: Shape
) -> tw.Value:
    """`compact` is the shape before any axis is expanded. It may have more or fewer axes of extent 1 than the value."""
    for each in slices:
        value = graph.slice(value, *each)
    value = graph.permute(value, order)
    return graph.expand(value if graph.shape(value) == compact else graph.reshape(value, compact), shape)


MOVES.update([_add_selection, tw.Graph.reshape])


class _Result(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int | None  #: None if it is a copy
    add: Callable[..., tw.Value] | None  #: None if it is the operand itself
    arguments: tuple[Hashable, ...]
    inners: Shape  #: for each axis of the operand, the one that its innermost part becomes


def _selection(shape: Shape, marks: Shape, picked: Tensor) -> tuple[tuple[Hashable, ...], Shape]:
    """`picked` is a view of a tensor whose strides, `marks`, lie so far apart that each tells its axis."""
    starts, rest = [], picked.storage_offset()
    for mark in marks:
        start, rest = divmod(rest, mark)
        starts.append(start)
    slices = {axis: (axis, start, start + 1, 1) for axis, start in enumerate(starts)}
    places: dict[int, int] = {}
    for place, (extent, stride) in enumerate(zip(picked.shape, picked.stride(), strict=True)):
        if extent > 1 and stride > 0:
            axis = next(axis for axis, mark in enumerate(marks) if mark <= stride)
            step = stride // marks[axis]
            slices[axis], places[axis] = (axis, starts[axis], starts[axis] + (extent - 1) * step + 1, step), place
    # Axes of extent 1 fill the places that are left, so that a permutation stays one.
    ones = iter(axis for axis in range(len(shape)) if axis not in places)
    sources = {place: axis for axis, place in places.items()}
    order = [sources[place] if place in sources else next(ones, None) for place in range(picked.ndim)]
    compact = tuple(extent if place in sources else 1 for place, extent in enumerate(picked.shape))
    needed = tuple(each for axis, each in slices.items() if each[1:] != (0, shape[axis], 1))
    arguments = needed, (*(axis for axis in order if axis is not None), *ones), compact, tuple(picked.shape)
    return arguments, tuple(places.get(axis, usual_inner(picked.ndim)) for axis in range(len(shape)))


def _reshaped_axes(old: Shape, new: Shape) -> Shape:
    """For each old axis, the new one that holds it, or its outer part."""
    longer = [place for place, extent in enumerate(new) if extent > 1]
    sizes = (math.prod(old[axis:]) for axis in range(len(old)))
    return tuple(max((place for place in longer if math.prod(new[place:]) >= size), default=0) for size in sizes)


def _frozen(value: Any) -> Hashable:
    """With the types, since 1, 1.0 and True are equal as keys."""
    if isinstance(value, list | tuple):
        return list if isinstance(value, list) else tuple, *map(_frozen, value)
    if isinstance(value, slice):
        return slice, *map(_frozen, (value.start, value.stop, value.step))
    if type(value) is int or value is None or value is ...:
        return value
    raise UnknownError


def _thawed(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    return slice(*value[1:]) if value[0] is slice else value[0](map(_thawed, value[1:]))


@lru_cache(maxsize=4096)
def _ask(
    function: Any, reshapes: bool, layout: tuple[Shape, Shape, int], names: Sequence[str], *frozen: Hashable
) -> tuple[type | None, list[_Result]] | None:
    """The class of the sequence that the call returns, if it does, and its results."""
    args, values = map(_thawed, frozen)
    shape = layout[0]
    marks = tuple(math.prod(extent + 1 for extent in shape[axis + 1 :]) for axis in range(len(shape)))
    twin, marked = (
        torch.empty(1 << 60, dtype=torch.uint8, device="meta").as_strided(*each) for each in (layout, (shape, marks))
    )
    try:
        got = function(twin, *args, **dict(zip(names, values, strict=True)))
        picked = got if reshapes else function(marked, *args, **dict(zip(names, values, strict=True)))
    except Exception:
        return None
    results = []
    for one, pick in [(got, picked)] if isinstance(got, Tensor) else zip(got, picked, strict=True):
        is_view, new = one.untyped_storage()._cdata == twin.untyped_storage()._cdata, tuple(one.shape)
        if not 0 < one.ndim <= MOST_AXES or 0 in new or not (is_view or reshapes) or min(pick.stride()) < 0:
            return None
        arguments, inners = ((new,), _reshaped_axes(shape, new)) if reshapes else _selection(shape, marks, pick)
        add: Any = None if one is twin else tw.Graph.reshape if reshapes else _add_selection
        results.append(_Result(new, one.stride(), one.storage_offset() if is_view else None, add, arguments, inners))
    return None if isinstance(got, Tensor) else type(got), results


def _new(recording: Recording, x: Tensor, result: _Result) -> Tensor:
    if result.add is None:
        return x
    source = recording.node_of(x)
    node = Node(result.shape, source.dtype, Step([source], result.add, result.arguments), result.inners[source.inner])
    if result.offset is None:
        return recording.new_tensor(node, result.strides, None)
    return recording.new_view(x, node, result.strides, result.offset)


def _record(function: Any, reshapes: bool, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    recording = this_thread.recording
    # A subclass may treat each of these functions in a way of its own.
    if recording is None or not args or not recording.owns(x := args[0]) or carries_metadata(x):
        return NotImplemented
    if torch.compiler.is_compiling() or ambient_obstacle():
        return NotImplemented
    try:
        frozen = _frozen(args[1:]), _frozen(list(kwargs.values()))
    except UnknownError:
        return NotImplemented
    with recording.lock:
        with torch._C.DisableTorchFunction():
            layout = tuple(x.shape), x.stride(), x.storage_offset()
        answer = privately(_ask, function, reshapes, layout, tuple(kwargs), *frozen)
        if answer is None or not recording.owns(x):
            return NotImplemented
        tensors = [_new(recording, x, result) for result in answer[1]]
    return answer[0](tensors) if answer[0] else tensors[0]


def _register(reshapes: bool, names: str, *operators: Any) -> None:
    functions = [getattr(owner, name) for name in names.split() for owner in (Tensor, torch) if hasattr(owner, name)]
    RULES.update({each: partial(timed, _record, each, reshapes) for each in (*functions, *operators)})


_register(
    True,
    "reshape view flatten unflatten",
    aten.reshape.default,
    aten.view.default,
    aten.flatten.using_ints,
    aten.unflatten.int,
)
_register(
    False,
    "permute transpose swapaxes movedim moveaxis squeeze unsqueeze narrow select expand split chunk unbind",
    Tensor.__getitem__,
    *(aten.permute.default, aten.transpose.int, aten.movedim.int, aten.squeeze.dim, aten.unsqueeze.default),
    *(aten.slice.Tensor, aten.select.int, aten.expand.default),
)

# These give new tensors


def _add_joined(graph: tw.Graph, *values: Any) -> tw.Value:
    *parts, axis, shape = values
    return graph.concatenate([graph.reshape(part, shape) for part in parts] if shape else parts, axis)


@rule(torch.cat, torch.concat, torch.concatenate, aten.cat.default, aten.concat.default, whole=CHANNELS)
def _cat(recording: Recording, /, tensors: Any, dim: Any = 0) -> Node | None:
    return new_node(recording, _add_joined, list(tensors), dim, None) if type(dim) is int and abs(dim) < 99 else None


@rule(torch.stack, aten.stack.default)
def _stack(recording: Recording, /, tensors: Any, dim: Any = 0) -> Node | None:
    shape = tensors[0].shape
    if type(dim) is not int or len(shape) >= MOST_AXES or any(each.shape != shape for each in tensors):
        return None
    axis = dim % (len(shape) + 1)
    inner = next(recording.node_of(each).inner for each in tensors if recording.owns(each))
    if node := new_node(recording, _add_joined, list(tensors), axis, (*shape[:axis], 1, *shape[axis:])):
        node.inner = inner + (axis <= inner)
    return node


def _add_repeats(graph: tw.Graph, value: tw.Value, shape: Shape, counts: Shape) -> tw.Value:
    for axis, count in enumerate(counts):
        before, extent, after = shape[:axis], shape[axis], shape[axis + 1 :]
        shape = (*before, count * extent, *after)
        if count > 1 and extent > 1:
            value = graph.expand(graph.reshape(value, (*before, 1, extent, *after)), (*before, count, extent, *after))
            value = graph.reshape(value, shape)
        else:
            value = graph.expand(value, shape)
    return value


@rule(Tensor.repeat, aten.repeat.default)
def _repeat(recording: Recording, x: Tensor, /, *counts: Any) -> Node | None:
    counts = tuple(counts[0]) if len(counts) == 1 and isinstance(counts[0], list | tuple) else counts
    if len(counts) != x.ndim or not all(type(count) is int and count > 0 for count in counts) or math.prod(counts) > 64:
        return None
    return new_node(recording, _add_repeats, [x], tuple(x.shape), counts)


def _add_shuffle(graph: tw.Graph, value: tw.Value, shape: Shape, factor: int) -> tw.Value:
    items, channels, height, width = shape
    parts = graph.reshape(value, (items, channels // factor**2, factor, factor, height, width))
    result = items, channels // factor**2, height * factor, width * factor
    return graph.reshape(graph.permute(parts, (0, 1, 4, 2, 5, 3)), result)


@rule(functional.pixel_shuffle, aten.pixel_shuffle.default, whole=CHANNELS)
def _pixel_shuffle(recording: Recording, x: Tensor, /, upscale_factor: Any) -> Node | None:
    fits = x.ndim == 4 and type(upscale_factor) is int and 0 < upscale_factor < 100
    return new_node(recording, _add_shuffle, [x], tuple(x.shape), upscale_factor) if fits else None
