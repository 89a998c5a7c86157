"""What the replacements of one model share."""

import warnings
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.nn.parameter import is_lazy

import tilewright as tw
from tilewright.torch._geometry import Algorithm
from tilewright.torch._networks import Networks

_LARGE_MODEL_BYTES = 300_000_000


class FallbackWarning(UserWarning):
    """Work that was expected to run on Tilewright runs on PyTorch. Its result is right, but no faster."""


@dataclass(eq=False)
class Settings:
    fuse: bool = True
    algorithm: Algorithm = "auto"
    frozen: bool = False
    weight_memory: float | None = None
    plain_nbytes: int = 0  #: of the convolutions' weights
    warned: set[str] | None = field(default_factory=set)  #: the causes so far; None keeps quiet
    is_lean: bool = False  #: the user has asked for no copy of the weights, by freezing the model in place

    def __post_init__(self) -> None:
        if self.algorithm not in ("auto", "direct"):
            raise ValueError(f"optimize: algorithm must be 'auto' or 'direct', got {self.algorithm!r}")
        if (limit := self.weight_memory) is not None:
            if isinstance(limit, bool) or not (isinstance(limit, float) or hasattr(limit, "__index__")):
                raise TypeError(f"optimize: weight_memory must be a number of bytes, got {type(limit).__name__}")
            if not limit >= 0:
                raise ValueError(f"optimize: weight_memory must not be negative, got {limit}")

    def __getstate__(self) -> dict[str, Any]:
        """A copy packs its own weights."""
        return {name: value for name, value in vars(self).items() if name not in ("store", "networks")}

    def count_weights(self, tensors: Iterable[Any]) -> None:
        """Another total starts another store."""
        total = sum(t.nbytes for t in tensors if isinstance(t, Tensor) and not is_lazy(t) and t.ndim in (4, 5))
        if total != self.plain_nbytes:
            self.plain_nbytes = total
            vars(self).pop("store", None)
            vars(self).pop("networks", None)

    @cached_property
    def networks(self) -> Networks:
        return Networks()

    @cached_property
    def store(self) -> tw.WeightStore:
        _users.add(self)
        weakref.finalize(self, _release_arenas_if_unused).atexit = False
        limit = None if self.weight_memory is None else int(min(self.weight_memory, 2**62))
        if limit is None and self.is_lean and self.plain_nbytes > _LARGE_MODEL_BYTES:
            limit = 0
        return tw.WeightStore(self.plain_nbytes, limit)

    def warn(self, name: str, cause: str) -> None:
        """Once for each cause."""
        if self.warned is not None and cause not in self.warned:
            self.warned.add(cause)
            advice = "tilewright.torch.report lists the layers that this affects"
            warnings.warn(f"{name} runs on PyTorch, not Tilewright, because {cause}; {advice}", FallbackWarning, 2)


#: Those whose models have run a network.
_users: weakref.WeakSet[Settings] = weakref.WeakSet()


def _release_arenas_if_unused() -> None:
    if not list(_users):
        tw.release_arenas()
