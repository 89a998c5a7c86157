"""Computes nodes: chooses where each result goes, and calls the operators. It all runs `privately`.

No step overwrites its own input, so one that is interrupted can simply be done again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._fuse import fuse
from tilewright.torch._graph import Concatenate, Convolve, Node, Pointwise, pending
from tilewright.torch._weights import Normalization

if TYPE_CHECKING:
    from tilewright._core import _Activation

_IDENTITY = Normalization(None, None, None, 0.0, torch.tensor([0.0, 1.0], dtype=torch.float32, device="cpu"))


def _norm_of(source: Node, norm: Normalization | None, activation: _Activation | None) -> tw.Norm:
    norm = norm or _IDENTITY
    statistics = source.statistics if norm.running is None else norm.running.expand(*source.shape[:2], 2)
    return tw.Norm(norm.groups, norm.weight, norm.bias, norm.eps, statistics, activation)


def _needs_statistics(node: Node) -> bool:
    for reader in node.readers:
        match reader.step:
            case Pointwise(source, norm=Normalization(running=None)) | Convolve(
                source, input_norm=Normalization(running=None)
            ) if source is node:
                return True
    return False


def _convolve(node: Node, step: Convolve, out: Tensor) -> None:
    operands = step.source.tensor, step.filters.weight, step.filters.bias
    arguments = step.geometry.arguments()
    arguments.update(algorithm=step.algorithm, activation=step.activation)
    if step.geometry.transposed:
        tw.conv_transpose3d(*operands, **arguments, out=out)
    else:
        node.statistics = out.new_empty((*node.shape[:2], 2), dtype=torch.float32) if _needs_statistics(node) else None
        has_norm = step.input_norm is not None or step.input_activation is not None
        tw.conv3d(
            *operands,
            **arguments,
            input_norm=_norm_of(step.source, step.input_norm, step.input_activation) if has_norm else None,
            residual=step.residual.tensor if step.residual else None,
            statistics=node.statistics,
            out=out,
        )
    parts = {
        "input norm": step.input_norm,
        "input activation": step.input_activation,
        "residual": step.residual,
        "activation": step.activation,
        "statistics": node.statistics,
        "concatenation": node.aliased or None,
    }
    step.fused.update(name for name, part in parts.items() if part is not None)


def _new_volume(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", memory_format=torch.channels_last_3d)


class _Run:
    """One evaluation. A part of a concatenation is computed straight into its slice of the whole."""

    def __init__(self, nodes: list[Node]) -> None:
        self.slots: dict[Node, tuple[Node, int]] = {}  #: for a part, the whole and its first channel there
        self.outputs: dict[Node, Tensor] = {}  #: of nodes that are not computed yet
        self.spares: list[Tensor] = []  #: that the last step was the last to read; their pages are mapped already
        for node in nodes:
            if isinstance(node.step, Concatenate):
                first = 0
                for part in node.step.parts:
                    if part.step is not None and part not in self.slots:
                        self.slots[part] = node, first
                        part.aliased = node.aliased = True
                    first += part.shape[1]

    def output_of(self, node: Node) -> Tensor:
        if node not in self.outputs:
            whole, first = node, 0
            while whole in self.slots:
                whole, offset = self.slots[whole]
                first += offset
            if whole not in self.outputs:
                self.spares = [t for t in self.spares if (t.shape, t.dtype) == (whole.shape, whole.dtype)]
                self.outputs[whole] = self.spares.pop() if self.spares else _new_volume(whole.shape, whole.dtype)
            if whole is not node:
                self.outputs[node] = self.outputs[whole].narrow(1, first, node.shape[1])
        return self.outputs[node]

    def compute(self, node: Node) -> None:
        out, inputs = self.output_of(node), set(node.inputs())
        self.spares = []
        match node.step:
            case Convolve() as step:
                _convolve(node, step, out)
            case Pointwise(source, None, Node() as residual, None):
                torch.add(source.tensor, residual.tensor, out=out)
            case Pointwise(source, norm, residual, activation):
                arguments = _norm_of(source, norm, activation)._asdict()
                tw.group_norm(source.tensor, **arguments, residual=residual.tensor if residual else None, out=out)
            case Concatenate(parts):
                for part, place in zip(parts, out.split([part.shape[1] for part in parts], 1), strict=True):
                    if part.tensor.data_ptr() != place.data_ptr():
                        _copy(part.tensor, place)
        node.tensor = self.outputs.pop(node)
        self.slots.pop(node, None)
        node.set_step(None)
        self.spares = [spare.tensor.detach() for spare in inputs if not spare.readers and not spare.aliased]


def _copy(tensor: Tensor, out: Tensor) -> Tensor:
    return tw.trans_data(tensor, "NCDHW", "NCDHW", out=out) if tensor.ndim == 5 else out.copy_(tensor)


def copy_of(volume: Tensor) -> Tensor:
    """In the layout of a node's tensor."""
    return _copy(volume, _new_volume(volume.shape, volume.dtype))


def evaluate(target: Node, out: Tensor | None = None) -> Tensor:
    """The node's own tensor, which must not be changed. `out` is offered as that, if it is not computed yet."""
    fuse(target)
    nodes = pending(target)[::-1]
    run = _Run(nodes)
    if out is not None and not target.aliased:
        run.outputs[target] = out
    while nodes:  # No list holds a computed node, so its memory goes when its last reader has run.
        run.compute(nodes.pop())
    return target.tensor


def evaluate_for_caller(target: Node, strides: Sequence[int]) -> Tensor:
    """A tensor with these dense strides and a storage of its own size, which one reader takes with it as it leaves."""
    is_last_use = len(target.readers) == 1
    out = torch.empty_strided(target.shape, strides, dtype=target.dtype, device="cpu")
    result = evaluate(target, out if is_last_use else None)
    fits = all(n == 1 or a == b for n, a, b in zip(target.shape, result.stride(), strides, strict=True))
    return result if is_last_use and fits and not target.aliased else _copy(result, out)
