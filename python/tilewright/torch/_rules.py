"""The torch functions that work on deferred tensors. Whatever a rule is not sure of, it leaves to PyTorch."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright.torch._deferred import RULES, Deferred, assign, is_deferred, node_of, ordinary, with_metadata
from tilewright.torch._evaluate import evaluate
from tilewright.torch._geometry import is_channels_last, memory_format
from tilewright.torch._graph import Concatenate, Node, Pointwise
from tilewright.torch._weights import Normalization, measuring_norm, running_norm

if TYPE_CHECKING:
    from tilewright._core import _Activation

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def _rule(*functions: Any, **fixed: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a rule. A call that does not fit its signature, such as one with `out=`, is left to PyTorch."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(rule)

        def apply(*args: Any, **kwargs: Any) -> Any:
            try:
                signature.bind(*args, **kwargs, **fixed)
            except TypeError:
                return NotImplemented
            return rule(*args, **kwargs, **fixed)

        RULES.update(dict.fromkeys(functions, apply))
        return rule

    return register


def is_metadata_tensor(tensor: object) -> bool:
    """MONAI's tensors compute as ordinary ones do."""
    return (type(tensor).__module__, type(tensor).__name__) == ("monai.data.meta_tensor", "MetaTensor")


def template_of(*tensors: Tensor) -> Tensor | None:
    for tensor in tensors:
        if isinstance(tensor, Deferred) and tensor._template is not None:
            return tensor._template
        if is_metadata_tensor(tensor):
            return tensor.narrow(-1, 0, 0).clone()
    return None


def is_plain(tensor: Any) -> bool:
    """Whether the operators can read it, and no gradient is lost if they do."""
    return bool(
        (type(tensor) in (Tensor, torch.nn.Parameter, Deferred) or is_metadata_tensor(tensor))
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and tensor.dtype in FLOATS
        and not (tensor.requires_grad and torch.is_grad_enabled())
    )


def _are_per_channel(x: Tensor, *vectors: Tensor | None) -> bool:
    return all(
        v is None or (is_plain(v) and v.shape == x.shape[1:2] and v.dtype in (x.dtype, torch.float32)) for v in vectors
    )


def _result(x: Deferred, step: Pointwise, inplace: bool = False) -> Deferred:
    node = Node(x.shape, x.dtype, step)
    return assign(x, node) if inplace else Deferred(node, x._channels_last, x._template)


# Norms


def _normalized(x: Deferred, norm: Normalization, channels_last: bool) -> Any:
    if not 0 < norm.eps < math.inf:
        return NotImplemented
    return Deferred(Node(x.shape, x.dtype, Pointwise(node_of(x), norm)), channels_last, x._template)


@_rule(functional.group_norm)
def _group_norm(x: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    if not is_deferred(x) or not _are_per_channel(x, weight, bias):
        return NotImplemented
    if num_groups < 1 or x.shape[1] % num_groups or math.prod(x.shape[1:]) == num_groups:
        return NotImplemented
    return _normalized(x, measuring_norm(num_groups, weight, bias, eps), x._channels_last)


@_rule(functional.batch_norm)
def _batch_norm(
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if training or running_mean is None or running_var is None:
        return NotImplemented
    if not is_deferred(x) or not _are_per_channel(x, running_mean, running_var, weight, bias):
        return NotImplemented
    return _normalized(x, running_norm(running_mean, running_var, weight, bias, eps), x._channels_last)


@_rule(functional.instance_norm)
def _instance_norm(
    x: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """PyTorch's result is channels-first for any input."""
    if not is_deferred(x) or not _are_per_channel(x, running_mean, running_var, weight, bias):
        return NotImplemented
    if use_input_stats and running_mean is None and running_var is None and math.prod(x.shape[2:]) > 1:
        return _normalized(x, measuring_norm(None, weight, bias, eps), False)
    if not use_input_stats and running_mean is not None and running_var is not None:
        return _normalized(x, running_norm(running_mean, running_var, weight, bias, eps), False)
    return NotImplemented


# Activations


def _activated(x: Tensor, activation: _Activation, inplace: bool) -> Any:
    return _result(x, Pointwise(node_of(x), activation=activation), inplace) if is_deferred(x) else NotImplemented


@_rule(functional.relu, torch.relu, Tensor.relu)
@_rule(torch.relu_, Tensor.relu_, inplace=True)
def _relu(x: Tensor, inplace: bool = False) -> Any:
    return _activated(x, "relu", inplace)


@_rule(functional.leaky_relu)
@_rule(functional.leaky_relu_, inplace=True)
def _leaky_relu(x: Tensor, negative_slope: Any = 0.01, inplace: bool = False) -> Any:
    if not isinstance(negative_slope, int | float) or not math.isfinite(negative_slope):
        return NotImplemented
    return _activated(x, ("leaky_relu", float(negative_slope)), inplace)


@_rule(functional.silu)
def _silu(x: Tensor, inplace: bool = False) -> Any:
    return _activated(x, "silu", inplace)


@_rule(functional.gelu)
def _gelu(x: Tensor, *, approximate: str = "none") -> Any:
    if approximate == "none":
        return _activated(x, "gelu", False)
    return _run_channels_last(functional.gelu, x, approximate=approximate)


@_rule(torch.prelu)
def _prelu(x: Tensor, weight: Tensor) -> Any:
    if is_plain(weight) and weight.shape == (1,) and weight.dtype == x.dtype:
        return _leaky_relu(x, weight.item())
    return _run_channels_last(torch.prelu, x, weight)


# Sums and concatenation


def _are_alike(tensors: Any, first_axis: int) -> bool:
    """Whether they are volumes of one type, batch and shape from `first_axis` on."""
    return all(is_plain(t) and t.ndim == 5 and t.numel() > 0 for t in tensors) and (
        len({(t.dtype, t.shape[0], t.shape[first_axis:]) for t in tensors}) == 1
    )


@_rule(torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__)
@_rule(Tensor.add_, Tensor.__iadd__, inplace=True)
def _add(x: Any, other: Any, *, inplace: bool = False) -> Any:
    if not _are_alike((x, other), 1):
        return _run_channels_last(torch.add, x, other) if not inplace else NotImplemented
    if not is_deferred(x) and (inplace or not is_deferred(other)):
        return NotImplemented
    node = Node(x.shape, x.dtype, Pointwise(node_of(x), residual=node_of(other)))
    return assign(x, node) if inplace else Deferred(node, is_channels_last(x), template_of(x, other))


@_rule(torch.cat, torch.concat, torch.concatenate)
def _cat(tensors: Any, dim: Any = 0) -> Any:
    if dim not in (1, -4) or not _are_alike(tensors, 2) or not any(map(is_deferred, tensors)):
        return NotImplemented
    first = tensors[0]
    shape = (first.shape[0], sum(tensor.shape[1] for tensor in tensors), *first.shape[2:])
    node = Node(shape, first.dtype, Concatenate([node_of(tensor) for tensor in tensors]))
    return Deferred(node, all(map(is_channels_last, tensors)), template_of(*tensors))


# Functions that leave the value as it is


@_rule(functional.dropout, functional.dropout3d, functional.alpha_dropout, functional.feature_alpha_dropout)
def _dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return x if not training and 0 <= p <= 1 else NotImplemented


@_rule(Tensor.contiguous)
def _contiguous(x: Tensor) -> Any:
    return x if x.is_contiguous() else NotImplemented


@_rule(torch.clone, Tensor.clone)
def _clone(x: Tensor) -> Any:
    return Deferred(node_of(x), x._channels_last, x._template) if is_deferred(x) else NotImplemented


# Functions that PyTorch computes, from any layout into a new tensor


def _run_channels_last(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs `function` now, on the nodes' own tensors, so that a volume that it returns stays channels-last."""
    tensors = [value for value in args if isinstance(value, Tensor)]
    if not any(map(is_deferred, tensors)) or not all(map(is_plain, tensors)):
        return NotImplemented
    if "out" in kwargs or kwargs.get("return_indices") or any(isinstance(v, Tensor) for v in kwargs.values()):
        return NotImplemented
    if inplace := kwargs.get("inplace", False):
        kwargs["inplace"] = False
    template = template_of(*tensors)
    channels_last = all(is_channels_last(tensor) for tensor in tensors if is_deferred(tensor))
    operands = [evaluate(node_of(value)) if is_deferred(value) else ordinary(value) for value in args]
    result = function(*operands, **kwargs)
    if result.ndim != 5 or result.dtype not in FLOATS or result.numel() == 0:
        return with_metadata(result.contiguous(), template)
    node = Node.of(result.as_subclass(Tensor).contiguous(memory_format=memory_format(True)))
    return assign(args[0], node) if inplace else Deferred(node, channels_last, template)


_POOLS = "max_pool3d avg_pool3d adaptive_max_pool3d adaptive_avg_pool3d"
_LAYERS = f"{_POOLS} interpolate pad elu selu celu relu6 hardtanh hardswish hardsigmoid mish softplus softmax"
_ARITHMETIC = "mul div sub sigmoid tanh mean amax softmax"
for _function in (
    *(getattr(functional, name) for name in _LAYERS.split()),
    *(getattr(owner, name) for owner in (torch, Tensor) for name in _ARITHMETIC.split()),
):
    RULES[_function] = partial(_run_channels_last, _function)
