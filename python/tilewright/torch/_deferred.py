"""The tensors that replaced convolutions return while a model's forward runs.

The model's own Python runs as it is written. A deferred tensor records the operations that have a rule, and turns into
an ordinary tensor, with the strides that PyTorch would have given it, when anything else touches it. That is how layers
are fused and kept channels-last without tracing, and without the model being able to tell.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import handle_torch_function
from torch.utils._pytree import tree_any_only, tree_map_only

from tilewright.torch._evaluate import copy_volume, evaluate
from tilewright.torch._geometry import memory_format, new_volume
from tilewright.torch._graph import Hold, Node

#: How a torch function is recorded. A rule takes its arguments, and returns NotImplemented to leave them to PyTorch.
RULES: dict[Callable[..., Any], Callable[..., Any]] = {}

_PROPERTIES = "shape dtype device layout ndim requires_grad grad_fn is_cpu is_cuda is_meta is_nested is_sparse"
_METHODS = "size dim stride numel is_contiguous is_floating_point is_complex element_size __len__"
_DESCRIBING = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
}

#: Pending work is done once the copies of inputs that wait for it pass this size.
_MOST_WAITING_BYTES = 256 << 20


class _Scope(threading.local):
    def __init__(self) -> None:
        self.is_open = False
        self.holds: WeakSet[Node] = WeakSet()
        self.waiting_bytes = 0


scope = _Scope()


@contextmanager
def deferring() -> Iterator[None]:
    scope.is_open, scope.waiting_bytes = True, 0
    try:
        yield
    finally:
        scope.is_open = False


class Deferred(Tensor):
    """`template` is an empty tensor of a subclass that only carries metadata, which the ordinary tensor then gets."""

    _hold: Node
    _ordinary: Tensor | None
    _channels_last: bool
    _template: Tensor | None

    def __new__(cls, node: Node, channels_last: bool, template: Tensor | None) -> Deferred:  # noqa: PYI034
        strides = torch.empty(node.shape, device="meta", memory_format=memory_format(channels_last)).stride()
        self: Deferred = Tensor._make_wrapper_subclass(cls, node.shape, strides, dtype=node.dtype, device="cpu")
        # C++ that takes the address without asking the dispatcher would otherwise read a null pointer.
        torch._C._set_throw_on_mutable_data_ptr(self)
        self._hold = Node(node.shape, node.dtype, Hold(node))
        self._ordinary, self._channels_last, self._template = None, channels_last, template
        scope.holds.add(self._hold)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._template is None:
            raise AttributeError(f"'Tensor' object has no attribute '{name}'")
        return getattr(ordinary(self), name)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DESCRIBING and is_deferred(args[0]):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if scope.is_open and func in RULES and (result := RULES[func](*args, **kwargs)) is not NotImplemented:
            return result
        if func is Tensor.__deepcopy__:  # Its memo must not be rebuilt.
            return func(ordinary(args[0]), *args[1:])
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """TorchScript and C++ arrive here directly."""
        args, kwargs = tree_map_only(Deferred, ordinary, (args, kwargs or {}))
        return func(*args, **kwargs)


def is_deferred(value: object) -> bool:
    return isinstance(value, Deferred) and value._ordinary is None


def node_of(tensor: Tensor) -> Node:
    """The present value of a volume. An ordinary tensor is copied, because the model may change it afterwards."""
    if is_deferred(tensor):
        held: Node = tensor._hold.step.source
        return held
    tensor = ordinary(tensor)
    if scope.waiting_bytes > _MOST_WAITING_BYTES:
        scope.waiting_bytes = 0
        for hold in sorted(scope.holds, key=lambda hold: hold.serial):
            for node in hold.inputs():
                evaluate(node)
    scope.waiting_bytes += tensor.nbytes
    return Node.of(copy_volume(tensor, new_volume(tensor.shape, tensor.dtype, True)))


def assign(tensor: Deferred, node: Node) -> Deferred:
    """Gives a deferred tensor a new value, as an in-place operation does."""
    tensor._hold.set_step(Hold(node))
    return tensor


def with_metadata(tensor: Tensor, template: Tensor | None) -> Tensor:
    return tensor if template is None else handle_torch_function(lambda _: tensor, (template,), template)


def ordinary(tensor: Tensor) -> Tensor:
    """The tensor that a deferred one stands for from now on. Any other is returned as it is."""
    if not isinstance(tensor, Deferred):
        return tensor
    if tensor._ordinary is None:
        node = node_of(tensor)
        is_last_use = len(node.readers) == 1
        result = evaluate(node, tensor._channels_last or not is_last_use)
        if not is_last_use or node.aliased or result.stride() != tensor.stride():
            result = copy_volume(result, new_volume(node.shape, node.dtype, tensor._channels_last))
        tensor._ordinary = with_metadata(result, tensor._template)
        tensor._hold.set_step(None)
    return tensor._ordinary


def with_ordinary_tensors(value: Any) -> Any:
    """A deferred tensor inside an object that PyTorch cannot look into stays, and works when it is used."""
    if not tree_any_only(Deferred, lambda _: True, value):
        return value
    return tree_map_only(Deferred, ordinary, value)
