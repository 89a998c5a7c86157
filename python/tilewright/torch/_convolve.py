"""One convolution, whoever asked for it: recorded, run at once, or as a registered operator."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilewright as tw
from tilewright._core import _fingerprint
from tilewright.torch._ambient import privately
from tilewright.torch._clock import timed
from tilewright.torch._deferred import Recording, resolve, this_thread
from tilewright.torch._derived import Cache, dense
from tilewright.torch._geometry import Algorithm, Geometry
from tilewright.torch._library import register
from tilewright.torch._nodes import Node, Source, Step, evaluate
from tilewright.torch._record import new_result, resolve_others
from tilewright.torch._replacement import run_now
from tilewright.torch._sealed import original_of
from tilewright.torch._settings import Settings
from tilewright.torch._strides import convolution_format


class Call(NamedTuple):
    """All but the input."""

    weight: Tensor
    bias: Tensor | None
    geometry: Geometry
    settings: Settings
    cache: Cache
    name: str = ""
    fused: set[str] | None = None


def _format(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, shape: Sequence[int]
) -> torch.memory_format:
    return convolution_format(x, weight, bias, math.prod(shape[1:]), geometry.aten_arguments)


def _new_result(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if not x.ndim == weight.ndim == (rank := len(geometry.stride) + 2):
        raise ValueError(f"x and weight must have {rank} axes, got shapes {tuple(x.shape)} and {tuple(weight.shape)}")
    shape = geometry.output_shape(x.shape, weight.shape)
    return torch.empty(shape, dtype=x.dtype, device="cpu", memory_format=_format(x, weight, bias, geometry, shape))


@dataclass(eq=False)
class Filters:
    """Values that no longer change."""

    weight: Tensor
    bias: Tensor | None
    identity: bytes

    @staticmethod
    def of(weight: Tensor, bias: Tensor | None, cache: Cache) -> "Filters":
        def make() -> Filters:
            # The model may change a weight before the work is done, so that is copied unless it is frozen or sealed.
            own = dense(weight.detach())
            if not cache.trusts(weight):
                own = own.clone() if (original := original_of(own)) is None else original
            return Filters(own, None if bias is None else bias.detach().clone(), _fingerprint(own))

        return cache.get("filters", (weight, bias), make)


def _add(graph: tw.Graph, value: tw.Value, filters: Filters, geometry: Geometry, algorithm: Algorithm) -> tw.Value:
    method = tw.Graph.conv_transpose if geometry.transposed else tw.Graph.conv
    options = geometry.arguments()
    return method(graph, value, filters.weight, filters.bias, **options, algorithm=algorithm, identity=filters.identity)


def _step(source: Node, call: Call) -> Step:
    arguments = Filters.of(call.weight, call.bias, call.cache), call.geometry, call.settings.algorithm
    return Step([source], _add, arguments, Source(call.name, call.settings, call.fused))


def _convolve_now(x: Tensor, call: Call) -> Tensor:
    out = _new_result(x, call.weight, call.bias, call.geometry)
    return evaluate(Node(out.shape, x.dtype, _step(Node.of(x), call)), (), out)


_output_shape = lru_cache(maxsize=4096)(Geometry.output_shape)


@lru_cache(maxsize=4096)
def dense_strides(shape: Sequence[int], layout: torch.memory_format) -> Sequence[int]:
    return tuple(torch.empty(shape, device="meta", memory_format=layout).stride())


def _defer(recording: Recording, x: Tensor, call: Call) -> tuple[Node, Sequence[int]]:
    shape = _output_shape(call.geometry, x.shape, call.weight.shape)
    strides = dense_strides(shape, _format(x, call.weight, call.bias, call.geometry, shape))
    recording.settings = call.settings
    if isinstance(call.weight, torch.nn.Parameter):  # Another's id may soon be that of a new tensor.
        recording.note_weight(call.weight)
    return Node(shape, x.dtype, _step(recording.node_of(x), call)), strides


def convolve(x: Tensor, call: Call, is_unbatched: bool = False) -> Tensor:
    """The call has no obstacle, and its geometry has checked its shapes."""
    weight, bias, geometry, settings = call.weight, call.bias, call.geometry, call.settings
    if is_unbatched:
        return convolve(x.unsqueeze(0), call).squeeze(0)
    if torch.compiler.is_compiling():
        arguments = x, weight, bias, geometry.stride, geometry.padding, geometry.dilation, geometry.groups
        options = {"algorithm": settings.algorithm, "frozen": settings.frozen}
        if geometry.transposed:
            return torch.ops.tilewright.conv_transpose3d(*arguments, geometry.output_padding, **options)
        return torch.ops.tilewright.conv3d(*arguments, **options)
    if not (settings.fuse and (recording := this_thread.recording)):
        return run_now(partial(_convolve_now, x, call), (x, weight, bias))
    operands = [x, *(resolve(tensor) for tensor in (weight, bias) if tensor is not None)]
    resolve_others(recording, [x])
    with recording.lock:
        node, strides = timed(privately, _defer, recording, x, call)
        return timed(new_result, recording, node, strides, operands)


#: The registered operators know of no model, so they share one store for as long as any of their weights lives.
_shared: weakref.WeakValueDictionary[Algorithm, Settings] = weakref.WeakValueDictionary()


def _compute(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *parameters: Any,
    algorithm: Algorithm = "auto",
    frozen: bool = False,
) -> Tensor:
    cache = Cache(weight, frozen)
    settings = cache.get(algorithm, (), lambda: _shared.setdefault(algorithm, Settings(algorithm=algorithm)))
    return _convolve_now(x, Call(weight, bias, Geometry(*parameters), settings, cache))


def _fake(x: Tensor, weight: Tensor, bias: Tensor | None, *parameters: Any, **_: Any) -> Tensor:
    return _new_result(x, weight, bias, Geometry(*parameters))


_ARGUMENTS = "Tensor x, Tensor weight, Tensor? bias, int[3] stride, int[6] padding, int[3] dilation, int groups"
_OPTIONS = "*, str algorithm='auto', bool frozen=False"
register("conv3d", f"({_ARGUMENTS}, {_OPTIONS}) -> Tensor", _compute, _fake)
register("conv_transpose3d", f"({_ARGUMENTS}, int[3] output_padding, {_OPTIONS}) -> Tensor", _compute, _fake)
