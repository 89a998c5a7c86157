"""Repeats the steps that a pure module recorded, as one node and without running its Python.

The node adds the very steps to a Graph that the call would have, so the results have the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._ambient import ambient_obstacle, privately
from tilewright.torch._clock import timed
from tilewright.torch._deferred import Recording, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._nodes import Node, Source, Step, reach
from tilewright.torch._purity import State
from tilewright.torch._strides import SCALARS
from tilewright.torch._tensors import class_of, traits_of

if TYPE_CHECKING:
    from tilewright.torch._replacement import Replacement

Method = TypeVar("Method", bound=Callable[..., Any])

_MOST_KEYS = 16
#: A new tape costs a new plan. Until one has been played this often, its misses count against the next.
_PLAYS_THAT_PAY = 32


@dataclass(eq=False)
class _Steps:
    """In order. Each comes with the places of its inputs, where the call's input is first."""

    steps: Sequence[tuple[Step, Sequence[int]]]

    @staticmethod
    def between(first: Node, last: Node) -> _Steps | None:
        """None unless a Graph can compute the last node from the first alone."""
        nodes = sorted(reach([last], [first]) - {first}, key=lambda node: node.serial)
        places = {node: place for place, node in enumerate([first, *nodes])}
        steps = []
        for node in nodes:
            if (step := node.step) is None or step.is_pytorchs or node.serial < first.serial:
                return None
            steps.append((step._replace(inputs=()), [places[each] for each in step.inputs]))
        return _Steps(steps) if steps else None

    def source(self) -> Source | None:
        return next((Source("", step.source.settings, None) for step, _ in self.steps if step.source), None)


def _add(graph: tw.Graph, value: tw.Value, steps: _Steps) -> tw.Value:
    values = [value]
    for step, places in steps.steps:
        values.append(step.add_to(graph, [values[place] for place in places]))
    return values[-1]


class _Tape(NamedTuple):
    state: State
    values: object  #: stands for the values of the state's tensors
    steps: _Steps
    source: Source
    result: Node  #: one like it, with no step
    strides: Sequence[int]
    writes: int  #: to the result, which PyTorch counts
    weights: Sequence[Tensor]  #: that the recording was told of
    operators: Sequence[Any]

    def play(self, recording: Recording, x: Tensor) -> Tensor:
        privately(list, map(recording.note_weight, self.weights))
        recording.settings = self.source.settings
        for operator in self.operators:
            operator.declined = None
        like, step = self.result, Step([recording.node_of(x)], _add, (self.steps,), self.source)
        result = recording.new_tensor(Node(like.shape, like.dtype, step, like.inner), self.strides, None)
        with torch._C.DisableTorchFunction():
            torch.autograd.graph.increment_version([result] * self.writes)
        return result


class Tapes:
    """One module's, by all that a call's nodes depend on outside the module. A copy starts empty."""

    def __init__(self) -> None:
        self.tapes: dict[Hashable, _Tape] = {}
        self.misses: dict[Hashable, int] = {}
        self.plays = 0  #: since the last tape was made

    def __reduce__(self) -> tuple[Any, ...]:
        return Tapes, ()

    def _values(self, state: State, frozen: bool) -> object:
        """The same object for as long as the tensors are unchanged, and can be computed with."""
        with suppress(
            TypeError, ValueError, RuntimeError, BufferError
        ):  # A tensor that cannot be read is never the same.
            if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in state.tensors)):
                return privately(Cache(self, frozen).get, "values", state.tensors, object, None, state.tables)
        return object()

    def play(self, key: Hashable, frozen: bool, recording: Recording, x: Tensor) -> Tensor | None:
        if (tape := self.tapes.get(key)) is None:
            return None
        if not tape.state.holds() or self._values(tape.state, frozen) is not tape.values:
            self.tapes = {}  # The others hold the old weights too.
            return None
        self.plays += 1
        if self.plays == _PLAYS_THAT_PAY:
            self.misses = dict.fromkeys(self.misses, 0)
        with recording.lock:
            return tape.play(recording, x)

    def is_due(self, key: Hashable) -> bool:
        """A call that comes once is not worth taping, and one that cannot be taped is tried ever more rarely."""
        if len(self.misses) >= _MOST_KEYS and key not in self.misses:
            self.tapes, self.misses = {}, {}
        self.misses[key] = count = self.misses.get(key, 0) + 1
        return count > 1 and count.bit_count() == 1

    def tape(self, key: Hashable, owner: Replacement, recording: Recording, x: Tensor, call: Callable[[], Any]) -> Any:
        """Makes the call, and keeps its nodes if that is all that it did."""
        state = None
        with suppress(Exception):  # Not only ImpureError: a model may hold objects that raise when they are looked at.
            state = timed(State, owner.module)
        if state is None:
            return call()
        values = timed(self._values, state, owner.settings.frozen)

        self.tapes = {other: tape for other, tape in self.tapes.items() if tape.values is values}

        def traces() -> tuple[Any, ...]:
            return recording.evaluations, recording.node_of(x), bytes(torch.get_rng_state().numpy())

        before, result = privately(traces), call()
        if not (_is_plain(recording, result) and recording.owns(x) and not recording.is_shared(result)):
            return result
        operators = [each for module in state.modules if hasattr(each := vars(module).get("forward"), "declined")]
        if before != privately(traces) or not state.holds() or any(each.declined for each in operators):
            return result
        steps = _Steps.between(recording.node_of(x), last := recording.node_of(result))
        if steps and (source := steps.source()) and timed(self._values, state, owner.settings.frozen) is values:
            with torch._C.DisableTorchFunction():
                strides, writes = result.stride(), 0 if result.is_inference() else result._version
            weights = [tensor for tensor in state.tensors if id(tensor) in recording.weights]
            like = Node(last.shape, last.dtype, None, last.inner)
            self.tapes[key] = _Tape(state, values, steps, source, like, strides, writes, weights, operators)
            self.plays = 0
        return result


def _is_plain(recording: Recording, x: Any) -> bool:
    """Whether it is deferred, and has nothing to it but its node and its layout."""
    return recording.owns(x) and class_of(x) is Tensor and not vars(x)


def _key(recording: Recording, x: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Hashable:
    others = (*args, *kwargs.values())
    if not _is_plain(recording, x) or any(type(value) not in SCALARS for value in others) or ambient_obstacle():
        return None
    with torch._C.DisableTorchFunction():
        layout = traits_of(x), x.storage_offset(), recording.node_of(x).inner
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    back_end = torch.get_num_threads(), torch._C._get_mkldnn_enabled()  # It decides a convolution's strides.
    return layout, modes, back_end, *kwargs, *map(repr, others)


def replayed(method: Method) -> Method:
    """For the method that does the work of a replacement that has a `purity`."""

    @wraps(method)
    def call(self: Replacement, /, *args: Any, **kwargs: Any) -> Any:
        recording = None if torch.compiler.is_compiling() or not args else this_thread.recording
        if recording is None or self.method != "forward" or not (key := _key(recording, args[0], args[1:], kwargs)):
            return method(self, *args, **kwargs)
        tapes = self.tapes
        if (result := timed(tapes.play, key, self.settings.frozen, recording, args[0])) is not None:
            return result
        if tapes.is_due(key):
            return tapes.tape(key, self, recording, args[0], partial(method, self, *args, **kwargs))
        return method(self, *args, **kwargs)

    return cast(Method, call)
