"""The steps that are the same for every call that is recorded."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._ambient import ambient_obstacle, privately
from tilewright.torch._clock import timed, untimed
from tilewright.torch._deferred import RULES, Deferred, Recording, resolve, this_thread
from tilewright.torch._nodes import Node, Step, channels_last_format
from tilewright.torch._strides import NO_AXES, SCALARS, Answer, UnknownError, ask
from tilewright.torch._tensors import (
    FLOATS,
    as_result_of,
    carries_metadata,
    have_one_subclass,
    tensor_obstacle,
    tensors_in,
    traits_of,
)

Rule = TypeVar("Rule", bound=Callable[..., Node | None])

MOST_AXES = 10


def resolve_others(recording: Recording, tensors: Sequence[Tensor]) -> None:
    """Another thread's tensors join as ordinary ones. It comes before the lock, so that no thread ever holds two."""
    for tensor in tensors:
        if isinstance(tensor, Deferred) and not recording.owns(tensor):
            resolve(tensor)


def new_result(
    recording: Recording, node: Node, strides: Sequence[int], operands: Sequence[Tensor], least_axes: int = 4
) -> Tensor:
    """It stays deferred only if the operators can read it, and by default only if it is a map or a volume."""
    like = as_result_of(operands, torch.empty(0, device="cpu")) if any(map(carries_metadata, operands)) else None
    tensor = recording.new_tensor(node, strides, like)
    return tensor if least_axes <= len(node.shape) <= MOST_AXES and node.dtype in FLOATS else resolve(tensor)


@lru_cache(maxsize=4096)
def _shape_of(add: Callable[..., tw.Value], arguments: tuple[Hashable, ...], *inputs: Any) -> tuple[int, ...] | None:
    graph = tw.Graph(borrow=True)
    try:
        return graph.shape(Step((), add, arguments).add_to(graph, [graph.input(*each) for each in inputs]))
    except (TypeError, ValueError):
        return None


def new_node(
    recording: Recording,
    add: Callable[..., tw.Value],
    operands: Sequence[Any],
    *arguments: Any,
    keeps_shape: bool = False,
) -> Node | None:
    """None if a Graph refuses it. `add` and `arguments` are a Step's. With `keeps_shape`, no Graph is asked: the caller
    knows that the arguments fit, and that the result is shaped as the first operand."""
    if not all(isinstance(operand, Tensor) for operand in operands):
        return None
    first = operands[0]
    shape = first.shape if keeps_shape else _shape_of(add, arguments, *((x.shape, x.dtype) for x in operands))
    if shape is None or 0 in shape:
        return None
    rank = len(shape)
    inner = next((recording.node_of(x).inner for x in operands if recording.owns(x) and x.ndim == rank), None)
    inputs = [recording.node_of(x, inner if x.ndim == rank else None) for x in operands]
    return Node(shape, first.dtype, Step(inputs, add, arguments), inner)


def _run_now(function: Any, recording: Recording, /, *args: Any, **kwargs: Any) -> Node | None:
    """Runs `function` on the nodes' own tensors, so that a volume that it returns stays channels-last."""
    if kwargs.get("return_indices") or next(tensors_in(kwargs), None) is not None:
        return None
    if any(not isinstance(value, Tensor) and next(tensors_in(value), None) is not None for value in args):
        return None
    if kwargs.get("inplace"):
        kwargs["inplace"] = False
    operands = [recording.evaluate(recording.node_of(v)) if recording.owns(v) else v for v in args]
    try:
        result = untimed(function, *operands, **kwargs)
    except Exception:  # It may refuse only this layout.
        return None
    if not isinstance(result, Tensor):
        return None
    return Node.of(result.contiguous(memory_format=channels_last_format(result.ndim)))


def rule(*functions: Any, whole: Sequence[int] = NO_AXES, else_now: bool = False) -> Callable[[Rule], Rule]:
    """Registers a function that takes the recording and a call's arguments, and gives its node or None.

    A call that gets no node, or does not fit the signature, as one with `out=`, is left to PyTorch. `else_now` is for
    functions that read any layout into a new tensor: their operands and results then stay deferred.
    """

    def register(node_of: Rule) -> Rule:
        def value_of(function: Any, /, *args: Any, **kwargs: Any) -> Node | None:
            try:
                node = node_of(*args, **kwargs)
            except TypeError:
                node = None
            return privately(_run_now, function, *args, **kwargs) if node is None and else_now else node

        RULES.update({each: partial(timed, _record, each, partial(value_of, each), whole) for each in functions})
        return node_of

    return register


def _overwrite(recording: Recording, node: Node, operands: Sequence[Tensor]) -> Tensor:
    target = operands[0]
    if not recording.owns(target) or tuple(node.shape) != tuple((before := recording.node_of(target)).shape):
        raise UnknownError
    if any(map(carries_metadata, operands)) and as_result_of(operands, None) is not None:
        raise UnknownError
    if node is not before:
        if recording.is_shared(target):
            raise UnknownError
        with torch._C.DisableTorchFunction():
            if not target.is_inference():
                torch.autograd.graph.increment_version(target)
            elif not torch.is_inference_mode_enabled():
                raise UnknownError
        recording.assign(target, node)
    return target


def _summary(values: Any, operands: list[Tensor]) -> tuple[Any, ...]:
    """All that a call's answer can depend on, with the types, since 1, 1.0 and True are equal. It lists the tensors."""
    parts: list[Any] = []
    for value in values:
        if isinstance(value, Tensor):
            operands.append(value)
            parts.append(traits_of(value))
        elif isinstance(value, list | tuple):
            parts.append((list, _summary(value, operands)))
        elif type(value) in SCALARS:
            parts.append((type(value), value))
        else:
            raise UnknownError
    return tuple(parts)


#: By summary. A model makes the same calls again and again, and a look here is far quicker than all the checks.
_answers: dict[Any, Answer | None] = {}
_MOST_ANSWERS = 1 << 14


def _remember(key: Any, answer: Answer | None) -> Answer | None:
    if len(_answers) >= _MOST_ANSWERS:
        _answers.clear()
    _answers[key] = answer
    return answer


def _are_readable(operands: Sequence[Tensor]) -> bool:
    return have_one_subclass(operands) and not any(tensor_obstacle(each) or each.numel() == 0 for each in operands)


def _record(
    function: Any,
    value_of: Callable[..., Node | None],
    whole: Sequence[int],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    adopts: bool = False,
) -> Any:
    """The result of `function`, or NotImplemented.

    `value_of` takes the recording and the arguments, and gives only the values, or None. PyTorch says whether the call
    is valid, whether it works in place, and what strides its result has. `whole` is as for `ask`. With
    `adopts`, no operand need be deferred.
    """
    recording, operands = this_thread.recording, list[Tensor]()
    if recording is None or torch.compiler.is_compiling() or ambient_obstacle():
        return NotImplemented
    try:
        with torch._C.DisableTorchFunction():
            key = function, torch.is_grad_enabled(), *kwargs, _summary((*args, *kwargs.values()), operands)
            if (answer := _answers.get(key)) is None and (key in _answers or not _are_readable(operands)):
                return NotImplemented
        resolve_others(recording, operands)
        with recording.lock:
            with torch._C.DisableTorchFunction():
                node = value_of(recording, *args, **kwargs) if adopts or any(map(recording.owns, operands)) else None
            # PyTorch is asked only about a call that has a node, since another might draw random numbers.
            if node is not None and answer is None:
                answer = _remember(key, privately(ask, function, args, kwargs, whole))
            if node is None or answer is None or answer.dtype != node.dtype:
                return NotImplemented
            if answer.is_first:
                return _overwrite(recording, node, operands)
            # A classifier's pooled features wait for its last layer, so that a tape can reach that.
            is_pooled = node.step is not None and len(node.shape) == 2 and operands[0].ndim >= 4
            if answer.copies_strides and tuple(node.shape) != operands[0].shape:
                return NotImplemented
            strides = answer.strides_for(node.shape, operands[0])
            return new_result(recording, node, strides, operands, 2 if is_pooled else 4)
    except UnknownError:
        return NotImplemented
