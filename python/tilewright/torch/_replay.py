"""Repeats the steps that a pure module recorded, as one node and without running its Python.

The node adds the very steps to a Graph that the call would have, so the results have the same bits.

What code does with an ordinary input, such as the model's own, cannot be seen. So such a call is taped in a *trial*: a
second call, on a deferred tensor that has no values.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._ambient import ambient_obstacle, privately
from tilewright.torch._clock import timed
from tilewright.torch._deferred import Recording, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._nodes import Node, Source, Step, copied, evaluate, reach
from tilewright.torch._purity import State
from tilewright.torch._strides import SCALARS
from tilewright.torch._tensors import class_of, tensor_obstacle, traits_of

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

    def readers(self) -> list[Step]:
        """Of the call's input."""
        direct = [step for step, places in self.steps if 0 in places]
        nested = (cast(_Steps, step.arguments[0]).readers() if step.add is _add else [step] for step in direct)
        return list(chain.from_iterable(nested))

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
    head: Callable[[Tensor], Tensor] | None = None  #: a linear layer that takes the result

    def _node(self, x: Node) -> Node:
        like = self.result
        return Node(like.shape, like.dtype, Step([x], _add, (self.steps,), self.source), like.inner)

    def _deferred(self, recording: Recording, x: Tensor) -> Tensor:
        with recording.lock:
            privately(list, map(recording.note_weight, self.weights))
            recording.settings = self.source.settings
            return recording.new_tensor(self._node(recording.node_of(x)), self.strides, None)

    def _computed(self, x: Tensor, is_inference: bool) -> Tensor:
        with torch._C._InferenceMode(is_inference):
            result = torch.empty_strided(self.result.shape, self.strides, dtype=self.result.dtype, device="cpu")
        # The copy has the layout, and so gives the bits, of a recording. A write to `data` is not counted.
        evaluate(self._node(copied(x, None)), (), result.data, object())
        return result

    def play(self, recording: Recording | None, x: Tensor) -> Tensor:
        """Without a recording it is a whole outermost call, so there is nothing to defer its work for."""
        for operator in self.operators:
            operator.declined = None
        if recording:
            result = self._deferred(recording, x)
        else:
            result = privately(self._computed, x, torch.is_inference_mode_enabled())
        if self.writes:
            with torch._C.DisableTorchFunction():
                torch.autograd.graph.increment_version([result] * self.writes)
        return self.head(result) if self.head else result


def _operators_of(state: State) -> list[Any]:
    return [each for module in state.modules if hasattr(each := vars(module).get("forward"), "declined")]


def _tape_of(state: State, values: object, recording: Recording, steps: _Steps | None, result: Tensor) -> _Tape | None:
    operators = _operators_of(state)
    if not (steps and (source := steps.source())) or any(each.declined for each in operators):
        return None
    with torch._C.DisableTorchFunction():
        strides, writes = result.stride(), 0 if result.is_inference() else result._version
    weights = [tensor for tensor in state.tensors if id(tensor) in recording.weights]
    last = recording.node_of(result)
    like = Node(last.shape, last.dtype, None, last.inner)
    return _Tape(state, values, steps, source, like, strides, writes, weights, operators)


def _recorded_tape(state: State, values: object, x: Tensor, call: Callable[[Tensor], Any]) -> tuple[Any, _Tape | None]:
    """The call's result, and its tape if it did nothing but record. `x` is deferred."""
    recording = cast(Recording, this_thread.recording)
    evaluations, first = recording.evaluations, recording.node_of(x)
    result = call(x)
    if not (_is_plain(recording, result) and recording.owns(x)) or recording.is_shared(result):
        return result, None
    if recording.evaluations != evaluations or recording.node_of(x) is not first:
        return result, None
    last, head, source = recording.node_of(result), None, result
    if recording.heads and last in recording.heads:
        source, head, last = recording.heads[last]
        if not recording.owns(source) or recording.node_of(source) is not last:
            return result, None
    tape = _tape_of(state, values, recording, _Steps.between(first, last), source)
    return result, tape and tape._replace(head=head)


def _has_no_values() -> Tensor:
    raise LookupError("the input of a trial has no values")


def _trial_tape(state: State, values: object, x: Tensor, call: Callable[[Tensor], Any]) -> _Tape | None:
    """The real call has just shown that it changes nothing."""
    outer, trial = this_thread.recording, Recording(heads={})
    reports = [(vars(each), vars(each).copy()) for each in _operators_of(state)]
    stand_in = trial.new_tensor(Node(x.shape, x.dtype, Step((), _has_no_values, is_pytorchs=True)), x.stride(), None)
    try:
        this_thread.recording = trial
        tape = _recorded_tape(state, values, stand_in, call)[1]
    except Exception:  # Most often it has asked for a value.
        return None
    finally:
        this_thread.recording = outer
        trial.heads = None  # They hold its tensors, whose entries hold it.
        for attributes, before in reports:
            attributes.update(before)
    # But for a convolution, an operation on an ordinary input is PyTorch's, and may round differently.
    readers = tape.steps.readers() if tape else ()
    return tape if all(step.source and step.source.fused is not None for step in readers) else None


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
                tensors = state.counted if frozen else state.tensors
                return privately(Cache(self, frozen).get, "values", tensors, object, None, state.tables)
        return object()

    def play(self, key: Hashable, frozen: bool, recording: Recording | None, x: Tensor) -> Tensor | None:
        if (tape := self.tapes.get(key)) is None:
            return None
        if not tape.state.holds() or self._values(tape.state, frozen) is not tape.values:
            self.tapes = {}  # The others hold the old weights too.
            return None
        self.plays += 1
        if self.plays == _PLAYS_THAT_PAY:
            self.misses = dict.fromkeys(self.misses, 0)
        return tape.play(recording, x)

    def is_due(self, key: Hashable) -> bool:
        """A call that comes once is not worth taping, and one that cannot be taped is tried ever more rarely."""
        if len(self.misses) >= _MOST_KEYS and key not in self.misses:
            self.tapes, self.misses = {}, {}
        self.misses[key] = count = self.misses.get(key, 0) + 1
        return count > 1 and count.bit_count() == 1

    def tape(self, key: Hashable, owner: Replacement, x: Tensor, call: Callable[[Tensor], Any]) -> Any:
        """Makes the call, and keeps its nodes if that is all that it did."""
        state = None
        with suppress(Exception):  # Not only ImpureError: a model may hold objects that raise when they are looked at.
            state = timed(State, owner.module)
        if state is None:
            return call(x)
        present_values = partial(timed, self._values, state, owner.settings.frozen)
        values, seed = present_values(), privately(_random_state)
        self.tapes = {other: tape for other, tape in self.tapes.items() if tape.values is values}

        def changed_nothing() -> bool:
            return privately(_random_state) == seed and state.holds() and present_values() is values

        if type(x) is Tensor:
            result = call(x)
            tape = timed(_trial_tape, state, values, x, call) if changed_nothing() else None
        else:
            result, tape = _recorded_tape(state, values, x, call)
        if tape and changed_nothing():
            self.tapes[key] = tape
            self.plays = 0
        return result


def _random_state() -> bytes:
    return bytes(torch.get_rng_state().numpy())


def _is_plain(recording: Recording, x: Any) -> bool:
    """Whether it is deferred, and has nothing to it but its node and its layout."""
    return recording.owns(x) and class_of(x) is Tensor and not vars(x)


def _layout(recording: Recording | None, x: Any) -> Hashable:
    """None for an input that no tape takes."""
    if type(x) is Tensor:
        fits = not (vars(x) or tensor_obstacle(x) or x.requires_grad) and x.ndim in (4, 5) and x.numel() > 0
        return traits_of(x) if fits else None
    if not (recording and _is_plain(recording, x)):
        return None
    with torch._C.DisableTorchFunction():
        return traits_of(x), x.storage_offset(), recording.node_of(x).inner


def _key(owner: Replacement, recording: Recording | None, args: Sequence[Any], kwargs: dict[str, Any]) -> Hashable:
    """None for a call that no tape takes."""
    if not args or owner.method != "forward" or ambient_obstacle() or not (layout := _layout(recording, args[0])):
        return None
    others = (*args[1:], *kwargs.values())
    if any(type(value) not in SCALARS for value in others):
        return None
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    back_end = torch.get_num_threads(), torch._C._get_mkldnn_enabled()  # It decides a convolution's strides.
    return layout, modes, back_end, *kwargs, *map(repr, others)


def replay(owner: Replacement, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `method` returns for these arguments. It does the work of a replacement that has a `purity`."""
    recording = this_thread.recording
    if recording is None or not (key := _key(owner, recording, args, kwargs)):
        return method(*args, **kwargs)
    x, others, tapes = args[0], args[1:], owner.tapes
    if (result := timed(tapes.play, key, owner.settings.frozen, recording, x)) is not None:
        return result
    if tapes.is_due(key):
        return tapes.tape(key, owner, x, lambda given: method(given, *others, **kwargs))
    return method(*args, **kwargs)


def replay_outermost(owner: Replacement, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """The result of a call that has no recording yet, if a tape has it."""
    if not (owner.tapes.tapes and (key := _key(owner, None, args, kwargs))):
        return None
    return timed(owner.tapes.play, key, owner.settings.frozen, None, args[0])


def replayed(method: Method) -> Method:
    @wraps(method)
    def call(self: Replacement, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return method(self, *args, **kwargs)
        return replay(self, partial(method, self), *args, **kwargs)

    return cast(Method, call)
