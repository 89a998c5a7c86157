"""Conv3d and ConvTranspose3d: the registered operators, and the replacement of the modules."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import tilewright as tw
from tilewright.torch._ambient import privately
from tilewright.torch._deferred import Recording, resolve, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._geometry import Algorithm, Geometry
from tilewright.torch._graph import Convolve, Node
from tilewright.torch._library import register
from tilewright.torch._record import new_result, resolve_others
from tilewright.torch._replacement import Operator, Settings, run_now
from tilewright.torch._strides import convolution_format
from tilewright.torch._weights import Filters

#: Past these, PyTorch may still work where Tilewright's limits do not.
_LARGEST_STEP, _MOST_TRANSPOSED_TAPS = 2**31 - 1, 32768

_METHODS = {
    base: {name: getattr(base, name, None) for name in ("forward", "_conv_forward", "_output_padding")}
    for base in (nn.Conv3d, nn.ConvTranspose3d)
}


def _new_result(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, device: str = "cpu") -> Tensor:
    if x.ndim != 5 or weight.ndim != 5:
        raise ValueError(f"x and weight must have 5 axes, got shapes {tuple(x.shape)} and {tuple(weight.shape)}")
    layout = convolution_format(x, weight, bias, *geometry.aten_arguments())
    return torch.empty(geometry.output_shape(x.shape, weight.shape), dtype=x.dtype, device=device, memory_format=layout)


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, algorithm: Algorithm, cache: Cache
) -> Tensor:
    out, filters = _new_result(x, weight, bias, geometry), Filters.of(weight, bias, cache)
    operator = tw.conv_transpose3d if geometry.transposed else tw.conv3d
    return operator(x, filters.weight, filters.bias, **geometry.arguments(), algorithm=algorithm, out=out)


def _compute(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *parameters: Any,
    algorithm: Algorithm = "auto",
    frozen: bool = False,
) -> Tensor:
    return _convolve(x, weight, bias, Geometry(*parameters), algorithm, Cache(weight, frozen))


def _fake(x: Tensor, weight: Tensor, bias: Tensor | None, *parameters: Any, **_: Any) -> Tensor:
    return _new_result(x, weight, bias, Geometry(*parameters))


_ARGUMENTS = "Tensor x, Tensor weight, Tensor? bias, int[3] stride, int[6] padding, int[3] dilation, int groups"
_OPTIONS = "*, str algorithm='auto', bool frozen=False"
register("conv3d", f"({_ARGUMENTS}, {_OPTIONS}) -> Tensor", _compute, _fake)
register("conv_transpose3d", f"({_ARGUMENTS}, int[3] output_padding, {_OPTIONS}) -> Tensor", _compute, _fake)


def conv_obstacle(module: nn.Module, replaced: bool = False) -> str | None:
    """Why a Conv3d or ConvTranspose3d does not compute what its class does."""
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy, and has not been called yet"
    for name, method in _METHODS[nn.Conv3d if isinstance(module, nn.Conv3d) else nn.ConvTranspose3d].items():
        if getattr(type(module), name, None) is not method or (
            name in module.__dict__ and not (replaced and name == "forward")
        ):
            return f"it has its own {name}"
    return None


class _MisfitError(Exception):
    """PyTorch either refuses the call, and then words the error, or reads it in a way of its own."""


def _require(holds: object) -> None:
    if not holds:
        raise _MisfitError


def _per_axis(given: Any, least: int) -> list[int]:
    values = list(given) if isinstance(given, tuple | list) else [given]
    _require(len(values) in (1, 3) and all(type(n) is int and least <= n <= _LARGEST_STEP for n in values))
    return values * (3 // len(values))


def _both_sides(padding: Sequence[int]) -> list[int]:
    return [side for side in padding for _ in range(2)]


class Convolution(Operator):
    """It reads the module's attributes on every call, and those that the module's own forward reads."""

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        super().__init__(module, name, settings)
        self.transposed = isinstance(module, nn.ConvTranspose3d)
        self.fused: set[str] = set()  #: in the last call

    def describe(self) -> str:
        operator = "conv_transpose3d" if self.transposed else "conv3d"
        return f"{operator} with {', '.join(sorted(self.fused))}" if self.fused and not self.declined else operator

    def _geometry(self, x: Tensor, kernel: Sequence[int], output_size: Any) -> tuple[Geometry, list[int]]:
        """Also what PyTorch adds to the input in a pass of its own, as functional.pad takes it."""
        m = self.module
        stride, dilation = _per_axis(m.stride, 1), _per_axis(m.dilation, 1)
        _require(type(m.groups) is int and m.groups > 0)
        if self.transposed:
            _require(m.padding_mode == "zeros" and isinstance(m.padding, tuple))
            _require(kernel[0] * kernel[1] * kernel[2] <= _MOST_TRANSPOSED_TAPS)
            extra = _per_axis(m._output_padding(x, output_size, m.stride, m.padding, m.kernel_size, 3, m.dilation), 0)
            _require(all(extra[axis] < max(stride[axis], dilation[axis]) for axis in range(3)))
            return Geometry(stride, _both_sides(_per_axis(m.padding, 0)), dilation, m.groups, extra), []
        _require(output_size is None)
        padding, sides = [0] * 3, [0] * 6
        if m.padding_mode != "zeros":
            sides = list(m._reversed_padding_repeated_twice)
            _require(len(sides) == 6)
            return Geometry(stride, [0] * 6, dilation, m.groups), sides
        if m.padding == "same":
            _require(stride == [1] * 3)
            totals = [dilation[axis] * (kernel[axis] - 1) for axis in range(3)]
            padding, sides = [total // 2 for total in totals], [n for total in totals[::-1] for n in (0, total % 2)]
        elif m.padding != "valid":
            padding = _per_axis(m.padding, 0)
        return Geometry(stride, _both_sides(padding), dilation, m.groups), sides if any(sides) else []

    def _prepare(self, x: Tensor, weight: Tensor, bias: Tensor | None, output_size: Any) -> tuple[Tensor, Geometry]:
        """The input with any padding that is not the operator's, and the geometry for that."""
        _require(x.ndim in (4, 5) and weight.ndim == 5)
        geometry, sides = self._geometry(x, weight.shape[2:], output_size)
        _require(x.shape[-4] == geometry.input_channels(weight.shape) and weight.shape[0] % geometry.groups == 0)
        if sides:
            x = functional.pad(
                x, sides, "constant" if self.module.padding_mode == "zeros" else self.module.padding_mode
            )
        shape = geometry.output_shape((1, *x.shape[-4:]), weight.shape)
        _require(all(n > 0 for n in shape) and (bias is None or bias.shape == shape[1:2]))
        return x, geometry

    def __call__(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        weight, bias = self.module.weight, self.module.bias
        if not (reason := conv_obstacle(self.module, replaced=True) or self.obstacle(input, (weight, bias))):
            try:
                x, geometry = self._prepare(input, weight, bias, output_size)
            except _MisfitError:
                reason = "its input or attributes are not of the usual form"
        if reason:
            return self.fall_back(reason, input, *([] if output_size is None else [output_size]))
        self.note(None)
        if x.ndim == 4:
            return self._run(x.unsqueeze(0), weight, bias, geometry).squeeze(0)
        return self._run(x, weight, bias, geometry)

    def _run(self, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        settings = self.settings
        if torch.compiler.is_compiling():
            arguments = x, weight, bias, geometry.stride, geometry.padding, geometry.dilation, geometry.groups
            options = {"algorithm": settings.algorithm, "frozen": settings.frozen}
            if self.transposed:
                return torch.ops.tilewright.conv_transpose3d(*arguments, geometry.output_padding, **options)
            return torch.ops.tilewright.conv3d(*arguments, **options)
        self.fused = set()
        if not (settings.fuse and (recording := this_thread.recording)):
            compute = partial(_convolve, x, weight, bias, geometry, settings.algorithm, self.cache)
            return run_now(compute, (x, weight, bias))
        operands = [x, *(resolve(tensor) for tensor in (weight, bias) if tensor is not None)]
        resolve_others(recording, [x])
        with recording.lock:
            node, strides = privately(self._defer, recording, x, weight, bias, geometry)
            return new_result(recording, node, strides, operands)

    def _defer(
        self, recording: Recording, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> tuple[Node, Sequence[int]]:
        like, filters = _new_result(x, weight, bias, geometry, "meta"), Filters.of(weight, bias, self.cache)
        step = Convolve(recording.node_of(x), filters, geometry, self.settings.algorithm, self.fused)
        return Node(like.shape, x.dtype, step), like.stride()
