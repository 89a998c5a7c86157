"""Which tensors Tilewright may compute with, and what class their results have."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16)

_METADATA_ONLY = "monai.data.meta_tensor.MetaTensor"
_PLACEHOLDERS = ("torch._subclasses.fake_tensor.FakeTensor", "torch._subclasses.functional_tensor.FunctionalTensor")


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        for item in value:
            yield from tensors_in(item)


def class_of(tensor: Tensor) -> type[Tensor]:
    """For a deferred tensor, the class that it will have."""
    return getattr(type(tensor), "_ordinary_class", type(tensor))


def _computes_as_usual(cls: type[Tensor]) -> bool:
    """Any other subclass may give its own meaning to a function, and has never heard of Tilewright's."""
    if cls is Tensor or cls is torch.nn.Parameter:
        return True
    name = f"{cls.__module__}.{cls.__name__}"
    if name == _METADATA_ONLY or (name in _PLACEHOLDERS and torch.compiler.is_compiling()):
        return True
    own = cls.__mro__[: cls.__mro__.index(Tensor)]
    return not any(hook in vars(base) for base in own for hook in ("__torch_function__", "__torch_dispatch__"))


def tensor_obstacle(tensor: Any) -> str | None:
    """Why the operators cannot read it, or would lose something if they did."""
    if hasattr(type(tensor), "_ordinary_class"):  # Only a tensor with no obstacle is deferred.
        return None
    if not isinstance(tensor, Tensor) or not _computes_as_usual(class_of(tensor)):
        return f"it was given a {type(tensor).__name__}"
    if not tensor.is_cpu:
        return "a tensor is not on the CPU"
    if tensor.dtype not in FLOATS:
        return f"a tensor is {tensor.dtype}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a tensor is not strided"
    if not torch.compiler.is_compiling() and (tensor.is_neg() or tensor._is_zerotensor()):
        return "a tensor is lazily negated or zero"
    if tensor.requires_grad and torch.is_grad_enabled():
        return "a tensor requires gradients, and torch.no_grad() is not on"
    return None


def traits_of(tensor: Tensor) -> tuple[Any, ...]:
    """All that tensor_obstacle() and the layout of a result depend on. The dispatch keys tell its device."""
    try:
        layout = tensor.shape, tensor.stride()
    except RuntimeError:  # Sparse and nested tensors have none.
        layout = None
    return type(tensor), tensor.dtype, tensor.requires_grad, torch._C._dispatch_keys(tensor).raw_repr(), layout


def carries_metadata(tensor: Tensor) -> bool:
    cls = class_of(tensor)
    return cls is not Tensor and not issubclass(cls, torch.nn.Parameter)


def have_one_subclass(tensors: Sequence[Tensor]) -> bool:
    """At most one, as `as_result_of` needs."""
    return len({class_of(tensor) for tensor in tensors if carries_metadata(tensor)}) <= 1


def _stand_in(tensor: Tensor) -> Tensor:
    """An empty tensor of the same class, with the very same attributes."""
    empty = torch.empty(0, device="cpu").as_subclass(class_of(tensor))
    empty.__dict__ = tensor.__dict__
    return empty


def as_result_of(operands: Sequence[Tensor], result: Tensor | None) -> Tensor | None:
    """`result`, with the class and attributes that the operands' subclass gives to what a function of them returns.

    None stands for the first operand itself, as an in-place function returns it.
    """
    stand_ins = [_stand_in(operand) for operand in operands if carries_metadata(operand)]
    if not stand_ins or not torch._C._is_torch_function_enabled():
        return result
    itself = stand_ins[0] if carries_metadata(operands[0]) else torch.empty(0, device="cpu")
    cls = type(stand_ins[0])
    given = cls.__torch_function__(lambda *_: itself if result is None else result, (cls,), tuple(stand_ins))
    return None if given is itself else given
