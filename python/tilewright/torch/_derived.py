"""Keeps what is made from a model's tensors, such as packed weights, for as long as they are unchanged.

Nothing is stored on a module, so copies and pickles hold plain weights only.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

T = TypeVar("T")

_ENTRIES_PER_TENSOR = 4
_SAMPLES_PER_AXIS = 3
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Stamp:
    """Tells whether a tensor has changed.

    PyTorch's version counter misses writes through `.data`, NumPy or another process, so values are compared too: a
    grid of them in a large parameter, and all of anything else.
    """

    __slots__ = ("address", "probe", "tensor", "values", "version")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor: Callable[[], Any] = weakref.ref(tensor)
        self.address = tensor.data_ptr()
        self.version = None if tensor.is_inference() else tensor._version
        # NumPy compares a few values ten times faster than PyTorch. It has no bfloat16, so they are taken as bits.
        self.probe = tensor.detach().view(_INTEGERS[tensor.element_size()]).numpy()
        if tensor.ndim > 1 and self.version is not None:
            self.probe = self.probe[tuple(slice(None, None, n // _SAMPLES_PER_AXIS + 1) for n in tensor.shape)]
        self.values = self.probe.tobytes()

    def holds(self, tensor: Tensor) -> bool:
        if self.tensor() is not tensor:
            return False
        return bool(
            self.address == tensor.data_ptr()
            and (self.version is None or self.version == tensor._version)
            and self.probe.tobytes() == self.values
        )


_entries = WeakIdKeyDictionary()


def derived(key: Hashable, tensors: Sequence[Tensor | None], make: Callable[[], T]) -> T:
    """`make()`, or what it returned last time for this key and these very tensors.

    The result lives no longer than the first tensor, to which it must not refer.
    """
    anchor, given = tensors[0], [tensor for tensor in tensors if tensor is not None]
    # A compiler reuses the buffers of computed weights without counting versions.
    if given[0].ndim > 1 and not isinstance(anchor, torch.nn.Parameter):
        return make()
    key = key, *(tensor is None for tensor in tensors)
    entries: dict[Hashable, tuple[list[_Stamp], Any]] = _entries.get(anchor, {})
    if (entry := entries.get(key)) and all(map(_Stamp.holds, entry[0], given)):
        kept: T = entry[1]
        return kept
    stamps = [_Stamp(tensor) for tensor in given]
    result = make()
    # The table is replaced whole, because other threads may be reading it.
    others = [item for item in entries.items() if item[0] != key]
    _entries[anchor] = dict([*others[1 - _ENTRIES_PER_TENSOR :], (key, (stamps, result))])
    return result
