"""The values of the torch functions that work on deferred tensors. What a rule is not sure of, it leaves to PyTorch.

A rule changes nothing and need not check what PyTorch checks: its node is used only if PyTorch accepts the call.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from tilewright.torch._deferred import RULES, Recording
from tilewright.torch._evaluate import evaluate
from tilewright.torch._graph import Concatenate, Node, Pointwise
from tilewright.torch._record import record
from tilewright.torch._strides import CHANNELS, NO_AXES, SPACE
from tilewright.torch._tensors import tensors_in
from tilewright.torch._weights import Normalization

if TYPE_CHECKING:
    from tilewright._core import _Activation

Rule: TypeAlias = Callable[..., Node | None]


def _rule(*functions: Any, whole: Sequence[int] = CHANNELS) -> Callable[[Rule], Rule]:
    """Registers a rule. A call that does not fit its signature, such as one with `out=`, is left to PyTorch."""

    def register(rule: Rule) -> Rule:
        signature = inspect.signature(rule)

        def value_of(*args: Any, **kwargs: Any) -> Node | None:
            try:
                signature.bind(*args, **kwargs)
            except TypeError:
                return None
            return rule(*args, **kwargs)

        RULES.update({function: partial(record, function, value_of, whole) for function in functions})
        return rule

    return register


def _pointwise(recording: Recording, x: Tensor, **parts: Any) -> Node | None:
    return Node(x.shape, x.dtype, Pointwise(recording.node_of(x), **parts)) if recording.owns(x) else None


# Norms


def _normalized(
    recording: Recording, x: Tensor, groups: int | None, weight: Any, bias: Any, eps: Any, *running: Any
) -> Node | None:
    given = [*running, *(vector for vector in (weight, bias) if vector is not None)]
    if not all(isinstance(vector, Tensor) and vector.shape == x.shape[1:2] for vector in given):
        return None
    if not isinstance(eps, float) or not 1e-30 < eps < math.inf:
        return None
    return _pointwise(recording, x, norm=Normalization.of(groups, weight, bias, eps, running))


@_rule(functional.group_norm)
def _group_norm(
    recording: Recording, x: Tensor, /, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Node | None:
    return _normalized(recording, x, num_groups, weight, bias, eps)


@_rule(functional.batch_norm)
def _batch_norm(
    recording: Recording,
    x: Tensor,
    /,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node | None:
    return None if training else _normalized(recording, x, None, weight, bias, eps, running_mean, running_var)


@_rule(functional.instance_norm)
def _instance_norm(
    recording: Recording,
    x: Tensor,
    /,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node | None:
    if not use_input_stats:
        return _normalized(recording, x, None, weight, bias, eps, running_mean, running_var)
    updates = running_mean is not None or running_var is not None
    return None if updates else _normalized(recording, x, None, weight, bias, eps)


# Activations


def _activation(name: _Activation, recording: Recording, x: Tensor, /, inplace: bool = False) -> Node | None:
    return _pointwise(recording, x, activation=name)


_rule(functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_)(partial(_activation, "relu"))
_rule(functional.silu)(partial(_activation, "silu"))


@_rule(functional.leaky_relu, functional.leaky_relu_)
def _leaky_relu(recording: Recording, x: Tensor, /, negative_slope: Any = 0.01, inplace: bool = False) -> Node | None:
    if not isinstance(negative_slope, int | float) or not abs(negative_slope) < 1e30:
        return None
    return _pointwise(recording, x, activation=("leaky_relu", float(negative_slope)))


@_rule(functional.gelu)
def _gelu(recording: Recording, x: Tensor, /, *, approximate: str = "none") -> Node | None:
    if approximate == "none":
        return _pointwise(recording, x, activation="gelu")
    return _run_channels_last(functional.gelu, recording, x, approximate=approximate)


@_rule(torch.prelu)
def _prelu(recording: Recording, x: Tensor, weight: Tensor, /) -> Node | None:
    if weight.shape == (1,):
        return _leaky_relu(recording, x, weight.item())
    return _run_channels_last(torch.prelu, recording, x, weight)


# Sums and concatenation


def _are_alike(tensors: Sequence[Any], first_axis: int) -> bool:
    """Whether they are volumes of one type, batch and shape from `first_axis` on."""
    return all(isinstance(t, Tensor) and t.ndim == 5 and t.numel() > 0 for t in tensors) and (
        len({(t.dtype, t.shape[0], t.shape[first_axis:]) for t in tensors}) == 1
    )


def _sum(recording: Recording, x: Any, other: Any) -> Node | None:
    if not _are_alike((x, other), 1):
        return None
    return Node(x.shape, x.dtype, Pointwise(recording.node_of(x), residual=recording.node_of(other)))


@_rule(torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__, whole=NO_AXES)
def _add(recording: Recording, x: Any, other: Any, /) -> Node | None:
    return _sum(recording, x, other) or _run_channels_last(torch.add, recording, x, other)


@_rule(Tensor.add_, Tensor.__iadd__, whole=NO_AXES)
def _add_in_place(recording: Recording, x: Any, other: Any, /) -> Node | None:
    return _add(recording, x, other) if recording.owns(x) else None


@_rule(torch.cat, torch.concat, torch.concatenate)
def _cat(recording: Recording, /, tensors: Any, dim: Any = 0) -> Node | None:
    if not isinstance(dim, int) or dim not in (1, -4) or not _are_alike(tensors, 2):
        return None
    first = tensors[0]
    shape = (first.shape[0], sum(tensor.shape[1] for tensor in tensors), *first.shape[2:])
    return Node(shape, first.dtype, Concatenate([recording.node_of(tensor) for tensor in tensors]))


# Functions that leave the values as they are, unless they change the type


@_rule(torch.clone, Tensor.clone, Tensor.contiguous, Tensor.to, Tensor.float, Tensor.cpu, whole=NO_AXES)
def _same(recording: Recording, x: Tensor, /, *args: Any, **kwargs: Any) -> Node | None:
    return recording.node_of(x) if recording.owns(x) else None


@_rule(functional.dropout, functional.dropout3d, functional.alpha_dropout, functional.feature_alpha_dropout)
def _dropout(
    recording: Recording, x: Tensor, /, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Node | None:
    return None if training else _same(recording, x)


# Functions that PyTorch computes, from any layout into a new tensor


def _run_channels_last(function: Any, recording: Recording, /, *args: Any, **kwargs: Any) -> Node | None:
    """Runs `function` now, on the nodes' own tensors, so that a volume that it returns stays channels-last."""
    if kwargs.get("return_indices") or next(tensors_in(kwargs), None) is not None:
        return None
    if any(not isinstance(value, Tensor) and next(tensors_in(value), None) is not None for value in args):
        return None
    if kwargs.get("inplace"):
        kwargs["inplace"] = False
    result = function(*(evaluate(recording.node_of(v)) if recording.owns(v) else v for v in args), **kwargs)
    if not isinstance(result, Tensor):
        return None
    return Node.of(result.contiguous(memory_format=torch.channels_last_3d) if result.ndim == 5 else result)


_SPATIAL = "max_pool3d avg_pool3d adaptive_max_pool3d adaptive_avg_pool3d interpolate pad"
_ACTIVATIONS = "elu selu celu relu6 hardtanh hardswish hardsigmoid mish softplus softmax"
_ARITHMETIC = "mul div sub sigmoid tanh mean amax softmax"
for _owner, _names, _whole in (
    (functional, _SPATIAL, SPACE),
    (functional, _ACTIVATIONS, NO_AXES),
    (torch, _ARITHMETIC, NO_AXES),
    (Tensor, _ARITHMETIC, NO_AXES),
):
    for _function in (getattr(_owner, name) for name in _names.split()):
        RULES[_function] = partial(record, _function, partial(_run_channels_last, _function), _whole)
