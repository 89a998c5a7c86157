"""The work that a model's forward has asked for, and that has not been done yet.

A node is one volume. Nothing outside this package can reach a node's tensor, so its value never changes, and the time
at which it is computed does not matter. An in-place operation of the model makes a new node.

An interrupt may come between any two lines. So every change leaves the graph right, at worst with a reader too many.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakSet

import torch
from torch import Tensor

from tilewright.torch._geometry import Algorithm, Geometry
from tilewright.torch._weights import Filters, Normalization

if TYPE_CHECKING:
    from tilewright._core import _Activation


@dataclass(frozen=True)
class Pointwise:
    """activation(norm(source) + residual)"""

    source: Node
    norm: Normalization | None = None
    residual: Node | None = None
    activation: _Activation | None = None


@dataclass(frozen=True)
class Convolve:
    """activation(convolution(input_activation(input_norm(source))) + residual)"""

    source: Node
    filters: Filters
    geometry: Geometry
    algorithm: Algorithm
    fused: set[str]  #: gets the names of what ran inside the convolution, for the report
    input_norm: Normalization | None = None
    input_activation: _Activation | None = None
    residual: Node | None = None
    activation: _Activation | None = None


@dataclass(frozen=True)
class Concatenate:
    """Along the channels."""

    parts: Sequence[Node]


@dataclass(frozen=True)
class Hold:
    """The model has a reference to `source`, and so may still use it. This step is never run."""

    source: Node


Step: TypeAlias = Pointwise | Convolve | Concatenate | Hold

_serials = itertools.count()


def _inputs_of(step: Step | None) -> list[Node]:
    match step:
        case None:
            return []
        case Concatenate(parts):
            return list(parts)
        case Pointwise(residual=Node() as residual) | Convolve(residual=Node() as residual):
            return [step.source, residual]
        case _:
            return [step.source]


class Node:
    """It has a `step` until it is computed, and a `tensor` from then on."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, step: Step | None = None) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self.serial = next(_serials)  #: higher than those of its inputs
        self.readers: WeakSet[Node] = WeakSet()
        self.tensor: Tensor = None
        self.statistics: Tensor | None = None
        self.aliased = False  #: another node's tensor overlaps this one's
        self.step: Step | None = None
        self.set_step(step)

    @staticmethod
    def of(tensor: Tensor) -> Node:
        """The caller gives the tensor up."""
        node = Node(tensor.shape, tensor.dtype)
        node.tensor = tensor
        return node

    def inputs(self) -> list[Node]:
        return _inputs_of(self.step)

    def set_step(self, step: Step | None) -> None:
        before, after = self.inputs(), _inputs_of(step)
        for node in after:
            node.readers.add(self)
        self.step = step
        for node in set(before).difference(after):
            node.readers.discard(self)

    def is_only_for(self, reader: Node) -> bool:
        """Whether the one use that is left of this value is by `reader`."""
        return len(self.readers) == 1 and reader.inputs().count(self) == 1


def pending(target: Node) -> list[Node]:
    """The nodes that must be computed to get `target`, in the order in which the model made them."""
    found: set[Node] = set()
    stack = [target]
    while stack:
        if (node := stack.pop()).step is not None and node not in found:
            found.add(node)
            stack += node.inputs()
    return sorted(found, key=lambda node: node.serial)
