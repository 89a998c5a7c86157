"""Says what optimize did to each layer of a model, and where the time of a call goes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch import nn

from tilewright.torch._clock import Profile, clock
from tilewright.torch._conv import CONVOLUTIONS, Convolution
from tilewright.torch._functional import Intercepted, Watched
from tilewright.torch._merging import Merging
from tilewright.torch._optimize import KEPT, require_optimized
from tilewright.torch._replacement import Operator, Scope, replacement_of
from tilewright.torch._swin_block import SwinBlock

_BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_FUSABLE = (*_BATCH_NORMS, nn.InstanceNorm2d, nn.InstanceNorm3d, nn.GroupNorm, nn.PReLU)


class Entry(NamedTuple):
    name: str  #: as in named_modules()
    kind: str  #: the module's class
    status: Literal["replaced", "fusable", "kept"]
    detail: str  #: the operator, or the reason


@dataclass(frozen=True, repr=False)
class Report:
    """Printed, it has a line for each group of layers that were treated alike."""

    entries: tuple[Entry, ...]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __repr__(self) -> str:
        groups: dict[tuple[str, ...], list[str]] = {}
        for entry in sorted(self.entries, key=lambda entry: ("replaced", "fusable", "kept").index(entry.status)):
            groups.setdefault((entry.status, entry.kind, entry.detail), []).append(entry.name or "(the model)")
        rows = [
            (status, f"{len(names)} x {kind}", names[0] + ", ..." * (len(names) > 1), detail)
            for (status, kind, detail), names in groups.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines) or "The model has no layers with weights."


def _unfused(module: nn.Module) -> str | None:
    """Why no rule takes what this norm calls."""
    has_running = getattr(module, "running_mean", None) is not None
    if isinstance(module, _BATCH_NORMS) and not has_running:
        return "it has no running statistics"
    return "it is in training mode" if module.training and has_running else None


def _entry(name: str, module: nn.Module, fuses: bool) -> Entry | None:
    kind, replacement = type(module).__name__, replacement_of(module)
    if isinstance(replacement, Operator):
        note = f"; its last call ran on PyTorch because {replacement.declined}" if replacement.declined else ""
        return Entry(name, kind, "replaced", replacement.describe() + note)
    if KEPT in vars(module):
        return Entry(name, kind, "kept", getattr(module, KEPT))
    if isinstance(module, CONVOLUTIONS):
        return Entry(name, kind, "kept", "it was added, or given another forward, after the model was optimised")
    if isinstance(module, _FUSABLE):
        if reason := _unfused(module) if fuses else "there is no convolution to fuse it with, or fusion is off":
            return Entry(name, kind, "kept", reason)
        return Entry(name, kind, "fusable", "runs on Tilewright when its input comes from a replaced convolution")
    if isinstance(module, nn.Linear):
        return Entry(name, kind, "kept", "it is a subclass, has its own forward, or was added later")
    if next(module.parameters(recurse=False), None) is not None:
        return Entry(name, kind, "kept", "Tilewright has no operator for it")
    return None


def report(model: nn.Module) -> Report:
    """What was replaced in a result of `optimize`, what was not, and why. After a call, also what was fused in it."""
    require_optimized("report", model)
    replacements = [replacement for module in model.modules() if (replacement := replacement_of(module))]
    fuses = any(isinstance(r, Convolution | Watched) for r in replacements) and any(
        isinstance(r, Scope) and r.fuse for r in replacements
    )
    wholes = [r.module for r in replacements if isinstance(r, SwinBlock | Merging | Intercepted)]
    inside = {child for whole in wholes for child in list(whole.modules())[1:] if not replacement_of(child)}
    entries = (_entry(name, module, fuses) for name, module in model.named_modules() if module not in inside)
    return Report(tuple(entry for entry in entries if entry))


def profile(model: nn.Module | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Calls a result of `optimize`, or a method of one, once, and times each step of the networks that it runs."""
    owner: Any = getattr(model, "__self__", model)
    require_optimized("profile", owner)
    result, start = Profile(), time.perf_counter()
    try:
        clock.profile = result
        model(*args, **kwargs)
    finally:
        clock.profile = None
    result.seconds = time.perf_counter() - start
    settings = {replacement.settings for module in owner.modules() if (replacement := replacement_of(module))}
    result.packed_nbytes = sum(each.store.nbytes for each in settings)
    return result
