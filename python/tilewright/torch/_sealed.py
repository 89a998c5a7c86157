"""A sealed tensor lies in memory that shows any write, so it need not be read to be checked. A write unseals it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tilewright._core import _originals, _sealed_copy
from tilewright.torch._tensors import FLOATS

#: Fewer take no longer to read than to ask the system about.
_LEAST_BYTES = 128 << 10
_DENSE = torch.contiguous_format, torch.channels_last, torch.channels_last_3d


def _like(tensor: Tensor, memory: Any) -> Tensor:
    storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=tensor.dtype, device="cpu").set_(storage, 0, tensor.shape, tensor.stride())


def _is_worth_sealing(tensor: Tensor) -> bool:
    if type(tensor) is not nn.Parameter or not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
        return False
    is_weight = tensor.dtype in (*FLOATS, torch.int8) and 2 <= tensor.ndim <= 5 and not tensor.is_neg()
    return is_weight and tensor.nbytes >= _LEAST_BYTES and any(tensor.is_contiguous(memory_format=f) for f in _DENSE)


def seal(parameters: Iterable[Tensor]) -> None:
    """Moves the large ones that have no views to new memory, where the system has such."""
    for parameter in filter(_is_worth_sealing, parameters):
        storage = parameter.untyped_storage()  # It is the second user.
        if torch._C._storage_Use_Count(storage._cdata) == 2 and (memory := _sealed_copy(parameter)) is not None:
            parameter.data = _like(parameter, memory)


def are_sealed(tensors: Sequence[Tensor]) -> list[bool]:
    return [each is not None for each in _originals(list(map(Tensor.data_ptr, tensors)))]


def original_of(tensor: Tensor) -> Tensor | None:
    """The values of a sealed tensor, in memory that no one writes to. None for any other tensor."""
    (memory,) = _originals([tensor.data_ptr()])
    return None if memory is None else _like(tensor, memory)


def to_read(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Their values, with the originals of those that are sealed. Pages that are never read are quicker to check."""
    return [tensor if (original := original_of(tensor)) is None else original for tensor in tensors]
