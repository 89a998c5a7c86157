"""The nodes for the torch functions that work on deferred tensors. What a rule is not sure of, it leaves to PyTorch.

A rule changes nothing and need not check what PyTorch checks: its node is used only if PyTorch accepts the call. It
keeps no argument that the model could change afterwards. The aten operators are those that exported programs and
TorchScript call.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

import tilewright as tw
from tilewright.torch._deferred import Recording
from tilewright.torch._nodes import Node
from tilewright.torch._record import new_node, rule
from tilewright.torch._strides import CHANNELS

if TYPE_CHECKING:
    from tilewright._core import _Activation

aten = torch.ops.aten

# Norms


def _norm(recording: Recording, x: Tensor, add: Callable[..., tw.Value], eps: Any, **vectors: Any) -> Node | None:
    if not isinstance(eps, float) or not 1e-30 < eps < math.inf or not recording.owns(x):
        return None
    channels = x.shape[1:2]
    for name, vector in vectors.items():
        if vector is not None:
            if vector.shape != channels:
                return None
            vectors[name] = vector.clone()
    return new_node(recording, partial(add, eps=eps, **vectors), x, keeps_shape=True)


@rule(functional.group_norm, torch.group_norm, aten.group_norm.default, whole=CHANNELS)
def _group_norm(
    recording: Recording,
    x: Tensor,
    /,
    num_groups: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Node | None:
    if not isinstance(num_groups, int):
        return None
    return _norm(recording, x, partial(tw.Graph.group_norm, num_groups=num_groups), eps, weight=weight, bias=bias)


@rule(functional.batch_norm, whole=CHANNELS)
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
    vectors = {"mean": running_mean, "variance": running_var, "weight": weight, "bias": bias}
    return None if training else _norm(recording, x, tw.Graph.batch_norm, eps, **vectors)


@rule(functional.instance_norm, whole=CHANNELS)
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
        return _batch_norm(recording, x, running_mean, running_var, weight, bias, eps=eps)
    updates = running_mean is not None or running_var is not None
    return None if updates else _norm(recording, x, tw.Graph.group_norm, eps, weight=weight, bias=bias)


def _in_aten_order(
    norm: Any,
    recording: Recording,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    learns: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
    /,
) -> Any:
    return norm(recording, x, mean, variance, weight, bias, learns, momentum, eps)


rule(torch.batch_norm, aten.batch_norm.default, whole=CHANNELS)(partial(_in_aten_order, _batch_norm))
rule(torch.instance_norm, aten.instance_norm.default, whole=CHANNELS)(partial(_in_aten_order, _instance_norm))


@rule(functional.softmax, torch.softmax, Tensor.softmax, aten.softmax.int, else_now=True)
def _softmax(
    recording: Recording, x: Tensor, /, dim: Any = None, _stacklevel: int = 3, dtype: Any = None
) -> Node | None:
    is_plain = type(dim) is int and type(_stacklevel) is int and dtype is None
    return new_node(recording, partial(tw.Graph.softmax, axis=dim), x) if is_plain else None


# Activations


def _activate(activation: _Activation, recording: Recording, x: Tensor, /, inplace: bool = False) -> Node | None:
    return new_node(recording, partial(tw.Graph.activate, activation=activation), x, keeps_shape=True)


def _is_modest(number: Any) -> bool:
    """Whether every float type holds it."""
    return type(number) in (int, float) and abs(number) < 6e4


for _name, _functions in {
    "relu": (
        functional.relu,
        torch.relu,
        torch.relu_,
        Tensor.relu,
        Tensor.relu_,
        aten.relu.default,
        aten.relu_.default,
    ),
    "silu": (functional.silu, aten.silu.default, aten.silu_.default),
    "relu6": (functional.relu6, aten.relu6.default, aten.relu6_.default),
    "hardsigmoid": (functional.hardsigmoid, aten.hardsigmoid.default, aten.hardsigmoid_.default),
    "hardswish": (functional.hardswish, aten.hardswish.default, aten.hardswish_.default),
    "sigmoid": (torch.sigmoid, Tensor.sigmoid, Tensor.sigmoid_, aten.sigmoid.default, aten.sigmoid_.default),
}.items():
    rule(*_functions)(partial(_activate, _name))


@rule(functional.leaky_relu, functional.leaky_relu_, aten.leaky_relu.default, aten.leaky_relu_.default)
def _leaky_relu(recording: Recording, x: Tensor, /, negative_slope: Any = 0.01, inplace: bool = False) -> Node | None:
    return _activate(("leaky_relu", float(negative_slope)), recording, x) if _is_modest(negative_slope) else None


@rule(functional.elu)
def _elu(recording: Recording, x: Tensor, /, alpha: Any = 1.0, inplace: bool = False) -> Node | None:
    return _activate(("elu", float(alpha)), recording, x) if _is_modest(alpha) else None


@rule(aten.elu.default, aten.elu_.default)
def _aten_elu(recording: Recording, x: Tensor, /, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Node | None:
    return _elu(recording, x, alpha) if scale == input_scale == 1 else None


@rule(functional.hardtanh, aten.hardtanh.default, else_now=True)
@rule(aten.hardtanh_.default)
def _hardtanh(
    recording: Recording, x: Tensor, /, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False
) -> Node | None:
    return _activate("relu6", recording, x) if (min_val, max_val) == (0, 6) else None


@rule(functional.gelu, aten.gelu.default, else_now=True)
def _gelu(recording: Recording, x: Tensor, /, *, approximate: str = "none") -> Node | None:
    return _activate("gelu", recording, x) if approximate == "none" else None


@rule(torch.prelu, aten.prelu.default, whole=CHANNELS)
def _prelu(recording: Recording, x: Tensor, weight: Tensor, /) -> Node | None:
    if not isinstance(weight, Tensor) or recording.owns(weight):
        return None
    if weight.shape == (1,):
        return _leaky_relu(recording, x, weight.item())
    return new_node(recording, partial(tw.Graph.prelu, weight=weight.clone()), x)


# Arithmetic and concatenation


def _combine(method: Callable[..., tw.Value], recording: Recording, x: Any, other: Any, /) -> Node | None:
    if not isinstance(other, Tensor):
        if not _is_modest(other):
            return None
        number = torch.tensor(other, dtype=torch.float32, device="cpu")
        return new_node(
            recording, lambda graph, value: method(graph, value, graph.constant(number)), x, keeps_shape=True
        )
    if not isinstance(x, Tensor) or x.dtype != other.dtype:
        return None
    return new_node(recording, method, x, other, keeps_shape=x.shape == other.shape)


def _combine_in_place(method: Callable[..., tw.Value], recording: Recording, x: Any, other: Any, /) -> Node | None:
    return _combine(method, recording, x, other) if recording.owns(x) else None


for _name, _special, _method in (
    ("add", "add", tw.Graph.add),
    ("sub", "sub", tw.Graph.subtract),
    ("mul", "mul", tw.Graph.multiply),
    ("div", "truediv", tw.Graph.divide),
):
    _new = (
        getattr(torch, _name),
        getattr(Tensor, _name),
        getattr(Tensor, f"__{_special}__"),
        getattr(aten, _name).Tensor,
    )
    rule(*_new, else_now=True)(partial(_combine, _method))
    _own = getattr(Tensor, f"{_name}_"), getattr(Tensor, f"__i{_special}__"), getattr(aten, f"{_name}_").Tensor
    rule(*_own)(partial(_combine_in_place, _method))
rule(Tensor.__radd__, else_now=True)(partial(_combine, tw.Graph.add))
rule(Tensor.__rmul__, else_now=True)(partial(_combine, tw.Graph.multiply))


@rule(torch.cat, torch.concat, torch.concatenate, aten.cat.default, aten.concat.default, whole=CHANNELS)
def _cat(recording: Recording, /, tensors: Any, dim: Any = 0) -> Node | None:
    if type(dim) is not int or not all(isinstance(t, Tensor) and dim in (1, 1 - t.ndim) for t in tensors):
        return None
    return new_node(recording, lambda graph, *parts: graph.concatenate(parts), *tensors)


# Functions that leave the values as they are, unless they change the type


@rule(torch.clone, Tensor.clone, Tensor.contiguous, Tensor.to, Tensor.float, Tensor.cpu)
@rule(aten.clone.default, aten.contiguous.default, aten.to.dtype)
def _same(recording: Recording, x: Tensor, /, *args: Any, **kwargs: Any) -> Node | None:
    return recording.node_of(x) if recording.owns(x) else None


@rule(
    functional.dropout,
    functional.dropout2d,
    functional.dropout3d,
    functional.alpha_dropout,
    functional.feature_alpha_dropout,
)
@rule(aten.dropout.default, aten.dropout_.default, aten.feature_dropout.default, aten.feature_dropout_.default)
def _dropout(
    recording: Recording, x: Tensor, /, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Node | None:
    return None if training else _same(recording, x)


# Functions that have no node


def _no_node(recording: Recording, /, *args: Any, **kwargs: Any) -> None:
    return None


_ACTIVATIONS = "selu celu mish softplus"
rule(*(getattr(functional, name) for name in _ACTIVATIONS.split()), else_now=True)(_no_node)
rule(*(getattr(aten, name).default for name in _ACTIVATIONS.split()), else_now=True)(_no_node)
rule(torch.tanh, Tensor.tanh, aten.tanh.default, torch.amax, Tensor.amax, aten.amax.default, else_now=True)(_no_node)
