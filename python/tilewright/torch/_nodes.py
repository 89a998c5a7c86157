"""The work that a model's forward has asked for and that has not been done yet, and its handing over to a Graph.

A node is one value. Nothing outside this package can reach a node's tensor, so its value never changes, and the time
at which it is computed does not matter. An in-place operation of the model makes a new node.

An interrupt may come between any two lines, so every change leaves the nodes right. Everything here runs `privately`.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._clock import run_network
from tilewright.torch._settings import Settings


class Snapshot(NamedTuple):
    """A small tensor's present values. Unlike a clone, it equals any other of the same."""

    data: bytes
    shape: Sequence[int]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: Tensor) -> Snapshot:
        """The tensor has no obstacle, and is not deferred."""
        dense = tensor.contiguous()
        return Snapshot(ctypes.string_at(dense.data_ptr(), dense.nbytes), dense.shape, dense.dtype)

    def tensor(self) -> Tensor:
        return torch.frombuffer(bytearray(self.data), dtype=self.dtype).view(self.shape)


class Source(NamedTuple):
    """The layer that a convolution's step comes from."""

    name: str
    settings: Settings
    fused: set[str] | None  #: gets the names of what ran inside its operator, for the report


class Step(NamedTuple):
    """Steps with equal `add` and `arguments` do the same, so a network can be used again."""

    inputs: Sequence[Node]
    add: Callable[..., Any]  #: takes a Graph, a value for each input, and the arguments
    arguments: tuple[Hashable, ...] = ()
    source: Source | None = None
    is_pytorchs: bool = False  #: then `add` takes the inputs' tensors

    def add_to(self, graph: tw.Graph, values: Iterable[tw.Value]) -> Any:
        arguments = (each.tensor() if type(each) is Snapshot else each for each in self.arguments)
        value = self.add(graph, *values, *arguments)
        if self.source and self.source.name:
            graph.name(value, self.source.name)
        return value


_serials = itertools.count()


def usual_inner(rank: int) -> int:
    return 1 if rank in (4, 5) else rank - 1


class Node:
    """It has a `step` until it is computed, and a `tensor` from then on. Its serial is higher than its inputs'.

    `inner` is the axis that holds the channels, which a view may have moved. A tensor that it gets has that innermost.
    """

    __slots__ = ("dtype", "inner", "serial", "shape", "step", "tensor")

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, step: Step | None, inner: int | None = None) -> None:
        self.shape, self.dtype, self.step, self.serial = shape, dtype, step, next(_serials)
        self.inner = usual_inner(len(shape)) if inner is None else inner
        self.tensor: Tensor = None

    @staticmethod
    def of(tensor: Tensor, inner: int | None = None) -> Node:
        """Nothing changes the tensor while the node lives."""
        node = Node(tensor.shape, tensor.dtype, None, inner)
        node.tensor = tensor
        return node


def channels_last_format(rank: int) -> torch.memory_format:
    return {4: torch.channels_last, 5: torch.channels_last_3d}.get(rank, torch.contiguous_format)


def _new_tensor(shape: Sequence[int], dtype: torch.dtype, inner: int) -> Tensor:
    order = sorted(range(len(shape)), key=lambda axis: axis == inner)
    return torch.empty_permuted(shape, order, dtype=dtype, device="cpu")


@lru_cache(maxsize=64)
def _copier(shape: Sequence[int], *layouts: tuple[torch.dtype, Sequence[int]]) -> tw.Network:
    """From the first type and strides to the second."""
    source, target = (torch.empty_strided(shape, strides, dtype=dtype, device="cpu") for dtype, strides in layouts)
    graph = tw.Graph()
    graph.output(add_copy(graph, graph.input(source)), target)
    return tw.Network(graph)


def copy_into(tensor: Tensor, out: Tensor) -> Tensor:
    if tensor.ndim not in (4, 5) or not tensor.is_floating_point() or tensor.element_size() > 4:
        return out.copy_(tensor)
    return _copier(tensor.shape, (tensor.dtype, tensor.stride()), (out.dtype, out.stride()))(tensor, out=out)


def copied(tensor: Tensor, inner: int | None) -> Node:
    inner = usual_inner(tensor.ndim) if inner is None else inner
    return Node.of(copy_into(tensor, _new_tensor(tensor.shape, tensor.dtype, inner)), inner)


def reach(starts: Iterable[Node], ends: Iterable[Node] = ()) -> set[Node]:
    """These nodes and all that they need, back to those that are computed or among `ends`."""
    found, stack, last = set[Node](), list(starts), set(ends)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            if node.step and node not in last:
                stack += node.step.inputs
    return found


def awaits_convolution(node: Node) -> bool:
    return any(each.step and each.step.source for each in reach([node]))


def _plan(nodes: Sequence[Node], steps: dict[Node, Step], results: dict[Node, Tensor], store: Any) -> tw.Network:
    graph, values = tw.Graph(borrow=True), dict[Node, tw.Value]()
    for node in nodes:
        if (step := steps.get(node)) is None:
            values[node] = graph.input(node.tensor)
            continue
        values[node] = step.add_to(graph, [values[each] for each in step.inputs])
        if node in results:
            graph.output(values[node], results[node])
    return tw.Network(graph, store=store)


def _key(nodes: Sequence[Node], steps: dict[Node, Step], results: dict[Node, Tensor]) -> Hashable:
    """All that _plan() reads."""
    places = {node: place for place, node in enumerate(nodes)}
    parts: list[Hashable] = [(places[node], tensor.stride()) for node, tensor in results.items()]
    for node in nodes:
        if step := steps.get(node):
            parts.append((step.add, step.arguments, step.source and step.source.name, *map(places.get, step.inputs)))
        else:
            parts.append((node.tensor.shape, node.tensor.stride(), node.dtype))
    return tuple(parts)


def _shrinking(held: Iterable[Node], steps: dict[Node, Step]) -> list[Node]:
    """Those that only copy a part of what is about to be computed, as a cache of the last frames does."""

    def is_such(node: Node) -> bool:
        while node not in steps and node.step and node.step.add in MOVES:
            node = node.step.inputs[0]
        return node in steps

    return [node for node in held if node.step and node.step.add is add_copy and is_such(node)]


def add_copy(graph: tw.Graph, value: tw.Value) -> tw.Value:
    return graph.activate(value, None)


#: The `add` of each step that has one input, and only moves its values.
MOVES: set[Callable[..., Any]] = {add_copy}


def evaluate(target: Node, held: Sequence[Node], out: Tensor | None = None, call: object = None) -> Tensor:
    """The node's own tensor, which must not be changed. `out` is offered as that, if it is not computed yet.

    `held` are the nodes that the model can still use. What they need of this work is kept, and the rest is the arena's.
    `call` stands for the model's outermost call, whose networks are kept for the next.
    """
    while target.step is not None:
        reached = reach([target])
        steps = {node: node.step for node in reached if node.step}
        if waiting := [node for node, step in steps.items() if step.is_pytorchs]:
            node = min(waiting, key=_serial)
            node.tensor = steps[node].add(*(evaluate(each, [target, *held], None, call) for each in steps[node].inputs))
            node.step = None
            continue
        nodes = sorted(reached | reach(_shrinking(held, steps), steps), key=_serial)
        steps = {node: node.step for node in nodes if node.step}
        kept = reach([target, *held], steps)
        results = {
            node: out if node is target and out is not None else _new_tensor(node.shape, node.dtype, node.inner)
            for node in steps
            if node in kept
        }
        _run(nodes, steps, results, call)
        for node, tensor in results.items():
            node.tensor = tensor
            node.step = None
    return target.tensor


def _serial(node: Node) -> int:
    return node.serial


def _run(nodes: Sequence[Node], steps: dict[Node, Step], results: dict[Node, Tensor], call: object) -> None:
    sources = [step.source for step in steps.values() if step.source]
    if not sources:
        network, fused = _plan(nodes, steps, results, None), dict[str, set[str]]()
    else:
        settings = sources[0].settings
        key = None if call is None else _key(nodes, steps, results)
        network, fused = settings.networks.get(key, call, lambda: _plan(nodes, steps, results, settings.store))
    run_network(network, [node.tensor for node in nodes if node not in steps], list(results.values()))
    for source in sources:
        if source.fused is not None:
            source.fused.update(fused.get(source.name, ()))


def evaluate_for_caller(target: Node, held: Sequence[Node], strides: Sequence[int], call: object) -> Tensor:
    """A tensor with these dense strides and a storage of its own size. `held` leaves out the caller's hold."""
    is_last_use = target not in reach(held, [target])
    out = torch.empty_strided(target.shape, strides, dtype=target.dtype, device="cpu")
    result = evaluate(target, held, out if is_last_use else None, call)
    fits = all(n == 1 or a == b for n, a, b in zip(target.shape, result.stride(), strides, strict=True))
    return result if is_last_use and fits else copy_into(result, out)
