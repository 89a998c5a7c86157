"""Keeps what is made from a model's tensors, such as packed weights, for as long as they are unchanged.

Nothing is stored on a module, so copies and pickles hold plain weights only.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import compress, repeat
from operator import not_
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tilewright._core import _fingerprint, _identities
from tilewright.torch._sealed import are_sealed

T = TypeVar("T")

_ENTRIES_PER_OWNER = 8


class _Entry(NamedTuple):
    stamp: object
    result: Any
    aliases: list[Tensor]  #: keep other tensors from getting the addresses in the stamp


_entries = WeakIdKeyDictionary()


def dense(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous():
        return tensor
    layout = torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d
    return tensor if tensor.ndim in (4, 5) and tensor.is_contiguous(memory_format=layout) else tensor.contiguous()


class Cache(NamedTuple):
    """Results live no longer than `owner`, to which they must not refer."""

    owner: Any
    frozen: bool

    def trusts(self, weight: Tensor | None) -> bool:
        """Whether the user has promised that it will not change. A weight that each call computes anew does."""
        return self.frozen and isinstance(weight, torch.nn.Parameter)

    def get(
        self,
        key: Hashable,
        tensors: Sequence[Tensor | None],
        make: Callable[[], T],
        settings: Hashable = None,
        buffers: Sequence[Tensor] = (),
    ) -> T:
        """`make()`, or what it returned last time for this key, if the tensors and the settings are the same.

        PyTorch's version counter misses writes through `.data`, NumPy or another process, so every byte is read, unless
        the tensor is trusted or sealed. `buffers` are more that the model holds, and are trusted if the first is.
        """
        others = [tensor for tensor in tensors if tensor is not None]
        absent = [tensor is None for tensor in tensors] if len(others) < len(tensors) else len(tensors)
        trusted: list[Tensor] = []
        if self.frozen:
            is_trusted = list(map(isinstance, others, repeat(torch.nn.Parameter)))
            trusted, others = list(compress(others, is_trusted)), list(compress(others, map(not_, is_trusted)))
        if buffers:
            (trusted if tensors and self.trusts(tensors[0]) else others).extend(buffers)
        is_sealed = are_sealed(others)
        sealed, others = list(compress(others, is_sealed)), list(compress(others, map(not_, is_sealed)))
        trusted += sealed
        stamp = (
            is_sealed,
            trusted and _identities(trusted),
            _fingerprint(*map(dense, others)) if others else None,
            settings,
            len(buffers),
            absent,
        )
        entries: dict[Hashable, _Entry] = _entries.get(self.owner, {})
        if (entry := entries.get(key)) and entry.stamp == stamp:
            kept: T = entry.result
            return kept
        result = make()
        entry = _Entry(stamp, result, [tensor.detach() for tensor in trusted])
        # The table is replaced whole, because other threads may be reading it.
        rest = [item for item in entries.items() if item[0] != key]
        _entries[self.owner] = dict([*rest[1 - _ENTRIES_PER_OWNER :], (key, entry)])
        return result
