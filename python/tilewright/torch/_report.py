"""Says what optimize did to each layer of a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import nn

from tilewright.torch._conv import Convolution
from tilewright.torch._optimize import KEPT, require_optimized
from tilewright.torch._replacement import Operator, Scope, replacement_of
from tilewright.torch._swin_block import SwinBlock

_FUSABLE = (nn.BatchNorm3d, nn.SyncBatchNorm, nn.InstanceNorm3d, nn.GroupNorm, nn.PReLU)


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
    """Why no rule takes what this norm or PReLU calls."""
    if isinstance(module, nn.PReLU):
        return "it has a slope for each channel" if module.weight.numel() > 1 else None
    has_running = getattr(module, "running_mean", None) is not None
    if isinstance(module, nn.BatchNorm3d | nn.SyncBatchNorm) and not has_running:
        return "it has no running statistics"
    return "it is in training mode" if module.training and has_running else None


def _entry(name: str, module: nn.Module, fuses: bool) -> Entry | None:
    kind, replacement = type(module).__name__, replacement_of(module)
    if isinstance(replacement, Operator):
        note = f"; its last call ran on PyTorch because {replacement.declined}" if replacement.declined else ""
        return Entry(name, kind, "replaced", replacement.describe() + note)
    if KEPT in vars(module):
        return Entry(name, kind, "kept", getattr(module, KEPT))
    if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
        return Entry(name, kind, "kept", "it was added, or given another forward, after the model was optimised")
    if isinstance(module, _FUSABLE):
        if reason := _unfused(module) if fuses else "there is no convolution to fuse it with, or fusion is off":
            return Entry(name, kind, "kept", reason)
        return Entry(name, kind, "fusable", "runs on Tilewright when its input comes from a replaced convolution")
    if isinstance(module, nn.Linear):
        return Entry(name, kind, "kept", "only plain linear layers are replaced, and only beside Swin blocks")
    if next(module.parameters(recurse=False), None) is not None:
        return Entry(name, kind, "kept", "Tilewright has no operator for it")
    return None


def report(model: nn.Module) -> Report:
    """What was replaced in a result of `optimize`, what was not, and why. After a call, also what was fused in it."""
    require_optimized("report", model)
    replacements = [replacement for module in model.modules() if (replacement := replacement_of(module))]
    fuses = any(isinstance(r, Convolution) for r in replacements) and any(
        isinstance(r, Scope) and r.fuse for r in replacements
    )
    inside = {child for r in replacements if isinstance(r, SwinBlock) for child in list(r.module.modules())[1:]}
    entries = (_entry(name, module, fuses) for name, module in model.named_modules() if module not in inside)
    return Report(tuple(entry for entry in entries if entry))
