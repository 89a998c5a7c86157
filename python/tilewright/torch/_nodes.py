"""The work that a model's forward has asked for and that has not been done yet, and its handing over to a Graph.

A node is one value. Nothing outside this package can reach a node's tensor, so its value never changes, and the time
at which it is computed does not matter. An in-place operation of the model makes a new node.

An interrupt may come between any two lines, so every change leaves the nodes right. Everything here runs `privately`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._clock import run_network


class Step(NamedTuple):
    inputs: Sequence[Node]
    add: Callable[..., tw.Value]  #: takes a Graph, and a value for each input
    name: str = ""
    store: tw.WeightStore | None = None
    fused: set[str] | None = None  #: gets the names of what ran inside its operator, for the report


_serials = itertools.count()


class Node:
    """It has a `step` until it is computed, and a `tensor` from then on. Its serial is higher than its inputs'."""

    __slots__ = ("dtype", "serial", "shape", "step", "tensor")

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, step: Step | None, tensor: Tensor = None) -> None:
        self.shape, self.dtype, self.step, self.tensor, self.serial = shape, dtype, step, tensor, next(_serials)

    @staticmethod
    def of(tensor: Tensor) -> Node:
        """Nothing changes the tensor while the node lives."""
        return Node(tensor.shape, tensor.dtype, None, tensor)


def channels_last_format(rank: int) -> torch.memory_format:
    return {4: torch.channels_last, 5: torch.channels_last_3d}.get(rank, torch.contiguous_format)


def _new_tensor(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", memory_format=channels_last_format(len(shape)))


def copy_into(tensor: Tensor, out: Tensor) -> Tensor:
    is_ours = tensor.ndim in (4, 5) and tensor.is_floating_point() and tensor.element_size() <= 4
    return tw.activate(tensor, None, out=out) if is_ours else out.copy_(tensor)


def copy_of(tensor: Tensor) -> Tensor:
    """In the layout of a node's tensor."""
    return copy_into(tensor, _new_tensor(tensor.shape, tensor.dtype))


def _reach(starts: Iterable[Node], ends: Iterable[Node] = ()) -> set[Node]:
    """These nodes and all that they need, back to those that are computed or among `ends`."""
    found, stack, last = set[Node](), list(starts), set(ends)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            if node.step and node not in last:
                stack += node.step.inputs
    return found


def evaluate(target: Node, held: Iterable[Node], out: Tensor | None = None) -> Tensor:
    """The node's own tensor, which must not be changed. `out` is offered as that, if it is not computed yet.

    `held` are the nodes that the model can still use. What they need of this work is kept, and the rest is the arena's.
    """
    if target.step is None:
        return target.tensor
    nodes = sorted(_reach([target]), key=lambda node: node.serial)
    steps = {node: node.step for node in nodes if node.step}
    kept = _reach([target, *held], steps)
    graph, values, results = tw.Graph(borrow=True), dict[Node, tw.Value](), dict[Node, Tensor]()
    for node in nodes:
        if (step := steps.get(node)) is None:
            values[node] = graph.input(node.tensor)
            continue
        values[node] = step.add(graph, *[values[each] for each in step.inputs])
        if step.name:
            graph.name(values[node], step.name)
        if node in kept:
            results[node] = out if node is target and out is not None else _new_tensor(node.shape, node.dtype)
            graph.output(values[node], results[node])
    network = tw.Network(graph, store=next((step.store for step in steps.values() if step.store), None))
    run_network(network, [node.tensor for node in nodes if node not in steps], list(results.values()))
    reports = {step.name: step.fused for step in steps.values() if step.fused is not None}
    for done in network.steps:
        reports.get(done.name, set()).update(done.fused)
    for node, tensor in results.items():
        node.tensor = tensor
        node.step = None
    return target.tensor


def evaluate_for_caller(target: Node, held: Sequence[Node], strides: Sequence[int]) -> Tensor:
    """A tensor with these dense strides and a storage of its own size. `held` leaves out the caller's hold."""
    is_last_use = target not in _reach(held, [target])
    out = torch.empty_strided(target.shape, strides, dtype=target.dtype, device="cpu")
    result = evaluate(target, held, out if is_last_use else None)
    fits = all(n == 1 or a == b for n, a, b in zip(target.shape, result.stride(), strides, strict=True))
    return result if is_last_use and fits else copy_into(result, out)
