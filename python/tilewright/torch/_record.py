"""The steps that are the same for every call that is recorded."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.torch._ambient import ambient_obstacle, privately
from tilewright.torch._deferred import Recording, resolve, this_thread
from tilewright.torch._graph import Node
from tilewright.torch._strides import UnknownError, ask
from tilewright.torch._tensors import FLOATS, as_result_of, have_one_subclass, tensor_obstacle, tensors_in


def resolve_others(recording: Recording, tensors: Sequence[Tensor]) -> None:
    """Another thread's tensors join as ordinary ones. It comes before the lock, so that no thread ever holds two."""
    for tensor in tensors:
        if not recording.owns(tensor):
            resolve(tensor)


def new_result(recording: Recording, node: Node, strides: Sequence[int], operands: Sequence[Tensor]) -> Tensor:
    """It stays deferred only if the operators can read it."""
    tensor = recording.new_tensor(node, strides, as_result_of(operands, torch.empty(0, device="cpu")))
    return tensor if len(node.shape) == 5 and node.dtype in FLOATS else resolve(tensor)


def _overwrite(recording: Recording, node: Node, operands: Sequence[Tensor]) -> Tensor:
    target = operands[0]
    if not recording.owns(target) or node.shape != target.shape:
        raise UnknownError
    is_changed = node is not recording.node_of(target)
    if is_changed and target.is_inference() and not torch.is_inference_mode_enabled():
        raise UnknownError
    if as_result_of(operands, None) is not None:
        raise UnknownError
    if is_changed:
        recording.assign(target, node)
        torch.autograd.graph.increment_version(target)
    return target


def record(
    function: Callable[..., Any],
    value_of: Callable[..., Node | None],
    whole: Sequence[int],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """The result of `function`, or NotImplemented.

    `value_of` takes the recording and the arguments, and gives only the values, or None. PyTorch says whether the call
    is valid, whether it works in place, and what strides its result has. `whole` is as for `ask`.
    """
    recording, operands = this_thread.recording, list(tensors_in((args, kwargs)))
    if recording is None or torch.compiler.is_compiling() or ambient_obstacle():
        return NotImplemented
    if not have_one_subclass(operands):
        return NotImplemented
    with torch._C.DisableTorchFunction():
        if any(map(tensor_obstacle, operands)):
            return NotImplemented
    resolve_others(recording, operands)
    with recording.lock:
        if not any(map(recording.owns, operands)) or not (node := privately(value_of, recording, *args, **kwargs)):
            return NotImplemented
        try:
            answer = privately(ask, function, args, kwargs, whole)
            if answer.dtype != node.dtype:
                return NotImplemented
            if answer.is_first:
                return _overwrite(recording, node, operands)
            return new_result(recording, node, answer.strides_for(node.shape), operands)
        except UnknownError:
            return NotImplemented
