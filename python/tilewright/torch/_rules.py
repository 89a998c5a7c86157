"""The nodes for the torch functions that work on deferred tensors. What a rule is not sure of, it leaves to PyTorch.

A rule changes nothing and need not check what PyTorch checks: its node is used only if PyTorch accepts the call. It
keeps no argument that the model could change afterwards. The aten operators are those that exported programs and
TorchScript call.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

import tilewright as tw
from tilewright.torch._deferred import Deferred, Recording
from tilewright.torch._nodes import MOVES, Node, Snapshot, Step, add_copy
from tilewright.torch._record import new_node, rule
from tilewright.torch._strides import CHANNELS, LAST

if TYPE_CHECKING:
    from tilewright._core import _Activation

aten = torch.ops.aten

# Norms


def _norm(
    recording: Recording,
    x: Tensor,
    add: Callable[..., tw.Value],
    eps: Any,
    vectors: Sequence[Any],
    *first: Any,
    axis: int = 1,
) -> Node | None:
    """`add` takes `first`, the vectors and eps."""
    if not isinstance(eps, float) or not 1e-30 < eps < math.inf or not recording.owns(x) or not 2 <= x.ndim <= 5:
        return None
    channels = (x.shape[axis],)
    if any(vector is not None and (vector.shape != channels or isinstance(vector, Deferred)) for vector in vectors):
        return None
    snapshots = [None if vector is None else Snapshot.of(vector) for vector in vectors]
    return new_node(recording, add, [x], *first, *snapshots, eps, *[axis] * (axis != 1), keeps_shape=True)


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
    return _norm(recording, x, tw.Graph.group_norm, eps, (weight, bias), num_groups)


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
    vectors = running_mean, running_var, weight, bias
    return None if training else _norm(recording, x, tw.Graph.batch_norm, eps, vectors)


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
    return None if updates else _norm(recording, x, tw.Graph.group_norm, eps, (weight, bias), None)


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


def _is_last_axis(x: Tensor, shape: Any) -> bool:
    return isinstance(shape, list | tuple) and tuple(shape) == x.shape[-1:]


@rule(functional.layer_norm, torch.layer_norm, aten.layer_norm.default, whole=LAST)
def _layer_norm(
    recording: Recording,
    x: Tensor,
    /,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Node | None:
    is_last = _is_last_axis(x, normalized_shape)
    return _norm(recording, x, tw.Graph.layer_norm, eps, (weight, bias), axis=-1) if is_last else None


@rule(functional.rms_norm, torch.rms_norm, aten.rms_norm.default, whole=LAST)
def _rms_norm(
    recording: Recording, x: Tensor, /, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Node | None:
    is_last = _is_last_axis(x, normalized_shape)
    return _norm(recording, x, tw.Graph.rms_norm, eps, (weight, None), axis=-1) if is_last else None


@rule(functional.normalize)
def _normalize(
    recording: Recording, x: Tensor, /, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None
) -> Node | None:
    # In 16 bits, PyTorch rounds the length and eps.
    is_usual = p == 2 and type(dim) is int and type(eps) is float and 1e-15 < eps < 1e6 and out is None
    return new_node(recording, tw.Graph.normalize, [x], dim, eps) if is_usual and x.dtype == torch.float32 else None


@rule(functional.softmax, torch.softmax, Tensor.softmax, aten.softmax.int, else_now=True)
def _softmax(
    recording: Recording, x: Tensor, /, dim: Any = None, _stacklevel: int = 3, dtype: Any = None
) -> Node | None:
    is_plain = type(dim) is int and type(_stacklevel) is int and dtype is None
    return new_node(recording, tw.Graph.softmax, [x], dim) if is_plain else None


# Activations


def _activate(activation: _Activation, recording: Recording, x: Tensor, /, inplace: bool = False) -> Node | None:
    return new_node(recording, tw.Graph.activate, [x], activation, keeps_shape=True)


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
    if not isinstance(weight, Tensor) or isinstance(weight, Deferred):
        return None
    if weight.shape == (1,):
        return _leaky_relu(recording, x, weight.item())
    return new_node(recording, tw.Graph.prelu, [x], Snapshot.of(weight))


# Arithmetic


def _with_constant(graph: tw.Graph, value: tw.Value, method: Callable[..., tw.Value], constant: Tensor) -> tw.Value:
    return method(graph, value, graph.constant(constant))


def _is_small_parameter(x: Tensor, beside: Tensor) -> bool:
    """As a constant, it can be folded into a norm."""
    return (
        isinstance(x, torch.nn.Parameter)
        and not isinstance(x, Deferred)
        and x.numel() <= 4096
        and x.shape != beside.shape
    )


def _combine(method: Callable[..., tw.Value], recording: Recording, x: Any, other: Any, /) -> Node | None:
    if not isinstance(other, Tensor):
        if not _is_modest(other):
            return None
        if other == 1 and method in (tw.Graph.multiply, tw.Graph.divide):
            return _same(recording, x)
        number = Snapshot(struct.pack("f", other), (), torch.float32)
        return new_node(recording, _with_constant, [x], method, number, keeps_shape=True)
    if not isinstance(x, Tensor) or x.dtype != other.dtype:
        return None
    if method in (tw.Graph.add, tw.Graph.multiply) and _is_small_parameter(x, other):
        x, other = other, x
    if _is_small_parameter(other, x):
        return new_node(recording, _with_constant, [x], method, Snapshot.of(other))
    if method == tw.Graph.multiply and (norm := _as_rms_norm(recording, x, other) or _as_rms_norm(recording, other, x)):
        return norm
    return new_node(recording, method, [x, other], keeps_shape=x.shape == other.shape)


def _combine_in_place(method: Callable[..., tw.Value], recording: Recording, x: Any, other: Any, /) -> Node | None:
    node = _combine(method, recording, x, other) if recording.owns(x) else None
    return _copy_of(node) if node and node is recording.node_of(x) else node  # It still counts as a write.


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


# An RMS norm that is written out: x * rsqrt(x.pow(2).mean(axis, keepdim=True) + eps). Each step has a node, which is
# never computed if only the next one reads it.


def _add_square(graph: tw.Graph, value: tw.Value) -> tw.Value:
    return graph.multiply(value, value)


@rule(torch.pow, Tensor.pow, Tensor.__pow__, aten.pow.Tensor_Scalar, torch.square, Tensor.square)
def _square(recording: Recording, x: Tensor, /, exponent: Any = 2) -> Node | None:
    is_square = type(exponent) in (int, float) and exponent == 2
    return new_node(recording, _add_square, [x], keeps_shape=True) if is_square else None


def _add_mean(graph: tw.Graph, value: tw.Value, shape: Sequence[int], axis: int) -> tw.Value:
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    pooled = graph.adaptive_avg_pool(graph.reshape(value, (1, before, shape[axis], after)), (1, after))
    return graph.reshape(pooled, (*shape[:axis], 1, *shape[axis + 1 :]))


def mean_of_squares(recording: Recording, x: Tensor, axis: int) -> Node | None:
    """None unless `x` holds squares."""
    if not recording.owns(x) or x.dtype != torch.float32 or not _steps_to(recording.node_of(x), _add_square):
        return None
    return new_node(recording, _add_mean, [x], x.shape, axis % x.ndim)


def _steps_to(node: Node, *adds: Callable[..., Any]) -> list[Step]:
    """The steps that lead to a node, from its own back, if they are of these kinds."""
    steps = []
    for add in adds:
        if (step := node.step) is None or step.add != add:
            return []
        steps.append(step)
        node = step.inputs[0]
    return steps


@rule(torch.rsqrt, Tensor.rsqrt, aten.rsqrt.default)
def _rsqrt(recording: Recording, x: Tensor, /) -> Node | None:
    if not _steps_to(node := recording.node_of(x), _with_constant, _add_mean):
        return None
    return Node(node.shape, node.dtype, Step([node], torch.rsqrt, is_pytorchs=True), node.inner)


def _as_rms_norm(recording: Recording, x: Tensor, factor: Tensor) -> Node | None:
    if not (recording.owns(x) and recording.owns(factor)):
        return None
    steps = _steps_to(recording.node_of(factor), torch.rsqrt, _with_constant, _add_mean, _add_square)
    if not steps or steps[3].inputs[0] is not recording.node_of(x):
        return None
    method, number = steps[1].arguments
    if method != tw.Graph.add or not isinstance(number, Snapshot) or number.shape:
        return None
    (eps,) = struct.unpack("f", number.data)
    axis: Any = steps[2].arguments[1]
    return _norm(recording, x, tw.Graph.rms_norm, eps, (None, None), axis=axis)


# Functions that leave the values as they are, unless they change the type


@rule(Tensor.contiguous, Tensor.to, Tensor.float, Tensor.cpu, Tensor.type_as)
@rule(aten.contiguous.default, aten.to.dtype)
def _same(recording: Recording, x: Tensor, /, *args: Any, **kwargs: Any) -> Node | None:
    return recording.node_of(x) if recording.owns(x) else None


def _copy_of(node: Node) -> Node:
    return Node(node.shape, node.dtype, Step([node], add_copy), node.inner)


@rule(torch.clone, Tensor.clone, aten.clone.default)
def _clone(recording: Recording, x: Tensor, /, *args: Any, **kwargs: Any) -> Node | None:
    """A model clones a part to let go of the whole."""
    node = source = _same(recording, x)
    while source and source.step and source.step.add in MOVES and source.step.add is not add_copy:
        source = source.step.inputs[0]
    return _copy_of(node) if node and source and math.prod(node.shape) < math.prod(source.shape) else node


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
