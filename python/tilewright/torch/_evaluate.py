"""Computes nodes: chooses where each result goes, and calls the operators."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._fuse import fuse
from tilewright.torch._geometry import new_volume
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
    if step.geometry.transposed:
        tw.conv_transpose3d(*operands, **step.geometry.arguments(), activation=step.activation, out=out)
    else:
        if _needs_statistics(node):
            node.statistics = out.new_empty((*node.shape[:2], 2), dtype=torch.float32)
        has_norm = step.input_norm is not None or step.input_activation is not None
        tw.conv3d(
            *operands,
            **step.geometry.arguments(),
            input_norm=_norm_of(step.source, step.input_norm, step.input_activation) if has_norm else None,
            residual=step.residual.tensor if step.residual else None,
            activation=step.activation,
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


def _spare_tensor(node: Node) -> Tensor | None:
    """The tensor of an input that has no later use, and that the node's operator can overwrite."""
    inputs = node.inputs()
    for spare in inputs if isinstance(node.step, Pointwise) else inputs[1:]:
        if spare.is_only_for(node) and not spare.aliased:
            return spare.tensor
    return None


class _Run:
    """One evaluation. A part of a concatenation is computed straight into its slice of the whole."""

    def __init__(self, nodes: list[Node]) -> None:
        self.slots: dict[Node, tuple[Node, int]] = {}  #: for a part, the whole and its first channel there
        self.outputs: dict[Node, Tensor] = {}  #: of nodes that are not computed yet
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
                spare = None if whole.aliased or isinstance(whole.step, Concatenate) else _spare_tensor(whole)
                self.outputs[whole] = new_volume(whole.shape, whole.dtype, True) if spare is None else spare
            if whole is not node:
                self.outputs[node] = self.outputs[whole].narrow(1, first, node.shape[1])
        return self.outputs[node]

    def compute(self, node: Node) -> None:
        out = self.output_of(node)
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
                        copy_volume(part.tensor, place)
        node.tensor = self.outputs.pop(node)
        self.slots.pop(node, None)
        node.set_step(None)


def copy_volume(volume: Tensor, out: Tensor) -> Tensor:
    return tw.trans_data(volume, "NCDHW", "NCDHW", out=out)


def evaluate(target: Node, channels_last: bool = True) -> Tensor:
    """The node's own tensor, which must not be changed. The layout is a wish, for a node that is not computed yet."""
    fuse(target)
    nodes = pending(target)[::-1]
    run = _Run(nodes)
    while nodes:  # No list holds a computed node, so its memory goes when its last reader has run.
        if nodes[-1] is target and not channels_last and not target.aliased:
            run.outputs[target] = new_volume(target.shape, target.dtype, False)
        run.compute(nodes.pop())
    return target.tensor
