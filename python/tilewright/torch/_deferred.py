"""The tensors that replaced convolutions return while a model's forward runs.

The model's own Python runs as it is written. A deferred tensor has the shape, strides and attributes of PyTorch's
result, but no memory yet. It records the operations that have a rule. When anything else touches it, or the outermost
call ends, it is *resolved*: the same object gets its values and becomes an ordinary tensor. That is how layers are
fused and kept channels-last without tracing.

A view of a deferred tensor is deferred too. It has a node of its own, and resolving it resolves its base, whose memory
it then shares.

Python reaches it through `__torch_function__`. C++ reaches it through a dispatch key that only deferred tensors have.
Unlike `__torch_dispatch__`, that key also sees `other.data = tensor`, and can be taken off again.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from tilewright.torch._ambient import privately
from tilewright.torch._clock import timed
from tilewright.torch._nodes import Node, awaits_convolution, copied, evaluate, evaluate_for_caller
from tilewright.torch._settings import Settings
from tilewright.torch._tensors import class_of, tensors_in

T = TypeVar("T")

#: How a torch function is recorded. A rule takes its arguments, and returns NotImplemented to leave them to PyTorch.
RULES: dict[Callable[..., Any], Callable[..., Any]] = {}

_PROPERTIES = (
    "shape dtype device layout ndim nbytes requires_grad grad_fn is_leaf is_cpu is_cuda is_meta is_nested is_sparse"
)
_METHODS = (
    "size dim stride storage_offset numel element_size __len__ "
    "is_contiguous is_floating_point is_complex is_neg is_inference _is_zerotensor"
)
_DESCRIBING = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    *(getattr(torch.ops.aten, name).int for name in ("size", "sym_size", "stride")),
    *(getattr(torch.ops.aten, name).default for name in ("size", "dim", "numel", "is_floating_point")),
}

#: Pending work is done once the copies of inputs that wait for it pass this size.
_MOST_WAITING_BYTES = 256 << 20
_LEAST_LAYERS_IN_A_LOOP = 8

#: PyTorch sets this key aside for libraries that defer tensors. It comes before autograd's and Python's.
_KEY_NAME = "DeferredInit"
_KEY = torch._C._parse_dispatch_key(_KEY_NAME)
_KEY_SET = torch._C.DispatchKeySet(_KEY)

_CPU = torch.device("cpu")


class Head(NamedTuple):
    input: Tensor
    layer: Callable[[Tensor], Tensor]
    node: Node  #: that the input had


class Recording:
    """What one outermost call has deferred. Only its thread adds to it, but any thread may resolve its tensors."""

    def __init__(self, heads: dict[Node, Head] | None = None) -> None:
        #: Only a trial has these: the calls of linear layers that would have run at once, by their results.
        self.heads = heads
        self.lock = threading.RLock()  #: guards the nodes, which link to no other recording's
        self.waiting_bytes = 0
        self.evaluations = 0  #: how often a value has been asked for
        self.weights: set[int] = set()  #: the ids of those that were used since pending convolutions were last done
        self.settings: Settings | None = None  #: of the last convolution
        self.call = object()  #: stands for it, and keeps nothing alive

    def _entries(self) -> list[_Pending]:
        return [entry for entry in _pending.copy().values() if entry.recording is self]

    def tensors(self) -> list[Tensor]:
        """Those that are alive and not resolved, oldest first."""
        alive = [tensor for entry in self._entries() if (tensor := entry.tensor()) is not None]
        for tensor in alive:
            tensor._fix_weakref()  # Only C++ may have been holding it.
        return alive

    def held(self, but: _Pending | None = None) -> list[Node]:
        """The values of its tensors. A view's follows from that of its base."""
        return [entry.node for entry in self._entries() if entry is not but and entry.base is None]

    def evaluate(self, node: Node, out: Tensor | None = None) -> Tensor:
        self.evaluations += 1
        return evaluate(node, self.held(), out, self.call)

    def owns(self, tensor: Tensor) -> bool:
        """Whether its node has its value. That of a view may be out of date once the base has memory."""
        if (entry := _pending.get(id(tensor))) is None or entry.recording is not self:
            return False
        return entry.is_deferred(tensor) if entry.base is None else not entry.base[1].is_touched

    def node_of(self, tensor: Tensor, inner: int | None = None) -> Node:
        """The present value of a tensor. An ordinary one is copied, because the model may change it afterwards."""
        return _pending[id(tensor)].node if self.owns(tensor) else timed(privately, self._copy, tensor, inner)

    def _copy(self, tensor: Tensor, inner: int | None) -> Node:
        if self.waiting_bytes > _MOST_WAITING_BYTES:
            self.waiting_bytes = 0
            for waiting in self._latest_first():
                self.evaluate(waiting)
        self.waiting_bytes += tensor.nbytes
        return copied(tensor, inner)

    def _latest_first(self) -> list[Node]:
        """Of those that it holds. Computing the latest brings most of the others with it."""
        return sorted(self.held(), key=lambda node: -node.serial)

    def note_weight(self, weight: Tensor) -> None:
        """One that comes again means a loop, as over a clip's frames. Its turns must not all hold their inputs."""
        if id(weight) in self.weights and len(self.weights) >= _LEAST_LAYERS_IN_A_LOOP:
            self.weights = set()
            for waiting in filter(awaits_convolution, self._latest_first()):
                self.evaluate(waiting)
        self.weights.add(id(weight))

    @staticmethod
    def is_shared(tensor: Tensor) -> bool:
        """Whether one of its tensors is a view, or has one."""
        entry = _pending[id(tensor)]
        return entry.base is not None or any(view() is not None for view in entry.views)

    def assign(self, tensor: Tensor, node: Node) -> None:
        """Gives one of its tensors, which is not shared, a new value, as an in-place operation does."""
        _pending[id(tensor)].node = node

    def _track(self, tensor: Tensor, node: Node, base: tuple[Tensor, _Pending] | None = None) -> Tensor:
        _pending[id(tensor)] = _Pending(weakref.ref(tensor, partial(_pending.pop, id(tensor))), node, self, base)
        return tensor

    def new_view(self, of: Tensor, node: Node, strides: Sequence[int], offset: int) -> Tensor:
        """`of` is one of its tensors, of no subclass."""
        base = _pending[id(of)].base or (of, _pending[id(of)])
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_KEY_SET):
            view = of.as_strided(node.shape, strides, offset)
        base[1].views += (weakref.ref(view),)
        self._track(view, node, base).__class__ = _deferred_class(Tensor)
        return view

    def new_tensor(self, node: Node, strides: Sequence[int], like: Tensor | None) -> Tensor:
        """`like` gives the class and the attributes."""
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_KEY_SET):
            cls = _deferred_class(Tensor if like is None else like.__class__)
            tensor = Tensor._make_subclass(cls, torch.empty(0, device=_CPU))
            hollow = Tensor._make_wrapper_subclass(
                _Hollow, node.shape, strides, dtype=node.dtype, device=_CPU, _extra_dispatch_keys=_KEY_SET
            )
            torch._C._set_throw_on_mutable_data_ptr(hollow)
            with torch._C._DisableTorchDispatch():
                tensor.data = hollow  # All but Python's dispatch key comes along.
        if like is not None:
            tensor.__dict__ = like.__dict__
        return self._track(tensor, node)


@dataclass(slots=True)
class _Pending:
    tensor: Callable[[], Tensor | None]
    node: Node
    recording: Recording
    base: tuple[Tensor, _Pending] | None  #: of a view
    views: tuple[Callable[[], Tensor | None], ...] = ()
    storage: Any = None  #: for the views, once it is resolved
    is_touched: bool = False  #: by resolve(), which an interrupt may have stopped

    def is_deferred(self, tensor: Tensor) -> bool:
        return not self.is_touched or bool(torch._C._dispatch_keys(tensor).has(_KEY))


#: By the id of the tensor, whose own attributes are the model's to use.
_pending: dict[int, _Pending] = {}


class _Thread(threading.local):
    recording: Recording | None = None
    take: Callable[..., Any] | None = None  #: see intercepting()


this_thread = _Thread()


def recorded(function: Callable[[], T]) -> T:
    """Calls `function` with a recording open. Nothing is pending when this returns or raises."""
    recording = Recording()
    try:
        this_thread.recording = recording
        return function()
    except RuntimeError as error:
        if "Cannot access data pointer" in str(error) or "its data is not allocated yet" in str(error):
            raise RuntimeError(
                "Cannot access data pointer of a deferred tensor from C++ before Tilewright has computed it. "
                "Pass `tensor.detach()` to that function, or optimise this model with fuse=False"
            ) from error
        raise
    finally:
        this_thread.recording = None
        for tensor in reversed(recording.tensors()):  # Then no pending work reads it, so it needs no copy.
            resolve(tensor)


class _Hollow(Tensor):
    """The way to make a tensor with no memory."""

    @classmethod
    def __torch_dispatch__(cls, *args: Any) -> Any:
        return NotImplemented


def _describe(function: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]) -> T:
    with torch._C.DisableTorchFunctionSubclass():
        if not isinstance(function, torch._ops.OpOverload):
            return function(*args, **kwargs)
        with torch._C._ExcludeDispatchKeyGuard(_KEY_SET):
            return function(*args, **kwargs)  # type: ignore[no-any-return]


class Deferred(Tensor):
    _ordinary_class: type[Tensor] = Tensor

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """For `type(tensor)(...)`."""
        return cls._ordinary_class(*args, **kwargs)

    def as_subclass(self, cls: type[Tensor]) -> Tensor:
        """It is the one method that does not ask `__torch_function__`."""
        return resolve(self).as_subclass(getattr(cls, "_ordinary_class", cls))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DESCRIBING:
            return _describe(func, args, kwargs)
        if func in RULES and (result := RULES[func](args, kwargs)) is not NotImplemented:
            return result
        return _call_resolved(func, *args, **kwargs)


@cache
def _deferred_class(cls: Any) -> type[Tensor]:
    return type(cls.__name__, (Deferred, cls), {"_ordinary_class": cls, "__module__": __name__})


def _fill(tensor: Tensor, entry: _Pending) -> None:
    node, recording = entry.node, entry.recording
    recording.evaluations += 1
    if entry.base is None:
        entry.storage = evaluate_for_caller(
            node, recording.held(but=entry), tensor.stride(), recording.call
        ).untyped_storage()
    storage = (entry.base[1] if entry.base else entry).storage
    with torch._C._InferenceMode(tensor.is_inference()), torch._C._ExcludeDispatchKeyGuard(_KEY_SET):
        empty = torch.empty(0, dtype=node.dtype, device="cpu")
        tensor.data = empty.set_(storage, tensor.storage_offset(), node.shape, tensor.stride())


def resolve(tensor: T) -> T:
    """Returns its argument, which is no longer deferred. After an interrupt it can be called again."""
    if (entry := _pending.get(id(tensor))) is not None:
        with entry.recording.lock:
            if entry.base:
                resolve(entry.base[0])
            if entry.is_deferred(tensor):
                entry.is_touched = True
                timed(privately, _fill, tensor, entry)
    if isinstance(tensor, Deferred):
        tensor.__class__ = class_of(tensor)
    _pending.pop(id(tensor), None)
    return tensor


def _call_resolved(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    for tensor in tensors_in((args, kwargs)):
        resolve(tensor)
    return function(*args, **kwargs)


def intercepting(take: Callable[..., Any], function: Callable[[], T]) -> T:
    """Calls `function`, which is C++. Each operator that it calls is offered to `take`, and then to the RULES."""
    outer = this_thread.take
    try:
        this_thread.take = take
        with torch._C._IncludeDispatchKeyGuard(_KEY):
            return function()
    finally:
        this_thread.take = outer


def _dispatch(operator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if operator in _DESCRIBING:
        return _describe(operator, args, kwargs)
    included = torch._C._dispatch_tls_local_include_set()
    if not included.has(_KEY):
        return _call_resolved(operator, *args, **kwargs)
    with torch._C._ForceDispatchKeyGuard(included - _KEY_SET, torch._C._dispatch_tls_local_exclude_set()):
        result = this_thread.take(operator, args, kwargs) if this_thread.take else NotImplemented
        if result is NotImplemented and operator in RULES:
            result = RULES[operator](args, kwargs)
        return _call_resolved(operator, *args, **kwargs) if result is NotImplemented else result


_library = torch.library.Library("_", "IMPL")
_library.fallback(_dispatch, _KEY_NAME)
