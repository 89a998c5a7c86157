"""nn.Linear: the registered operator, and the replacement of the module.

The weight is read as it lies. Checking that a packed copy is still current would take as long as packing saves. But
over the channels of a deferred map it is a pointwise convolution, and joins the graph.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch._ambient import privately
from tilewright.torch._clock import timed
from tilewright.torch._convolve import Filters, dense_strides
from tilewright.torch._deferred import Head, Recording, resolve, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._library import register
from tilewright.torch._nodes import Node, Source, Step
from tilewright.torch._record import new_result
from tilewright.torch._replacement import Operator, run_now
from tilewright.torch._settings import Settings

_MOST_CHECKED_BYTES = 16 << 20


def _new_result(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return tw.matmul(x, weight.T, bias=bias, out=_new_result(x, weight))


register("linear", "(Tensor x, Tensor weight, Tensor? bias) -> Tensor", _linear, _new_result)


def linear_misfit(x: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    fits = 0 < x.ndim <= 12 and x.shape[-1:] == weight.shape[1:] and (bias is None or bias.shape == weight.shape[:1])
    return None if fits else "its input or weights are not of the usual shape"


def _add(graph: tw.Graph, value: tw.Value, filters: Filters, rank: int) -> tw.Value:
    weight = filters.weight.view(*filters.weight.shape, *[1] * (rank - 2))
    value = graph.permute(value, (0, rank - 1, *range(1, rank - 1)))
    return graph.permute(graph.conv(value, weight, filters.bias, identity=filters.identity), (0, *range(2, rank), 1))


def _defer(
    recording: Recording, x: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings, cache: Cache
) -> Any:
    source = recording.node_of(x)
    if source.inner != x.ndim - 1 or x.ndim not in (4, 5) or not x.is_contiguous() or 1 in x.shape[1:]:
        return None
    arguments = Filters.of(weight, bias, cache), x.ndim
    step = Step([source], _add, arguments, Source("", settings, None))
    shape = (*x.shape[:-1], len(weight))
    return Node(shape, x.dtype, step, source.inner), dense_strides(shape, torch.contiguous_format)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings, cache: Cache) -> Tensor:
    """The call has no obstacle and no misfit."""
    if torch.compiler.is_compiling():
        return torch.ops.tilewright.linear(x, weight, bias)
    if (recording := this_thread.recording) and recording.owns(x) and type(weight) is nn.Parameter:
        operands = [x, weight, *([] if bias is None else [resolve(bias)])]
        with recording.lock:
            if recording.owns(x) and (
                deferred := timed(privately, _defer, recording, x, weight, bias, settings, cache)
            ):
                return timed(new_result, recording, deferred[0], deferred[1], operands)
    return run_now(partial(_linear, x, weight, bias), (x, weight, bias))


class Linear(Operator):
    purity = "own"

    def describe(self) -> str:
        return "linear"

    def _may_end_a_tape(self, x: Tensor) -> bool:
        """A tape checks the weight, which must take less time than the tape saves."""
        is_light = self.cache.trusts(self.module.weight) or self.module.weight.nbytes <= _MOST_CHECKED_BYTES
        return bool(is_light and x.ndim == 2 and x.is_contiguous())

    def __call__(self, input: Tensor) -> Tensor:
        x, weight, bias = input, self.module.weight, self.module.bias
        own = None if type(self.module).forward is nn.Linear.forward else "it has its own forward"
        if reason := self.obstacle(x, (weight, bias)) or own or linear_misfit(x, weight, bias):
            return self.fall_back(reason, x)
        self.note(None)
        return self.run(x)

    def run(self, x: Tensor) -> Tensor:
        """The call has no obstacle and no misfit. Nor has a tape's, which has checked all that they depend on."""
        recording = None if torch.compiler.is_compiling() else this_thread.recording
        if recording and recording.heads is not None and recording.owns(x) and self._may_end_a_tape(x):
            source, shape = recording.node_of(x), (len(x), len(self.module.weight))
            node = Node(shape, x.dtype, Step([source], _linear, is_pytorchs=True))
            recording.heads[node] = Head(x, self.run, source)
            return recording.new_tensor(node, dense_strides(shape, torch.contiguous_format), None)
        return linear(x, self.module.weight, self.module.bias, self.settings, self.cache)
