"""Conv3d and ConvTranspose3d: the registered operators, and the replacement of the modules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import tilewright as tw
from tilewright.torch._deferred import Deferred, node_of, ordinary, scope
from tilewright.torch._geometry import Geometry, is_channels_last, new_volume
from tilewright.torch._graph import Convolve, Node
from tilewright.torch._library import register
from tilewright.torch._replacement import Operator, obstacle
from tilewright.torch._rules import is_plain, template_of
from tilewright.torch._weights import Filters


def _new_result(x: Tensor, weight: Tensor, bias: Tensor | None, *parameters: Any) -> Tensor:
    if x.ndim != 5 or weight.ndim != 5:
        raise ValueError(f"x and weight must have 5 axes, got shapes {tuple(x.shape)} and {tuple(weight.shape)}")
    shape = Geometry(*parameters).output_shape(x.shape, weight.shape)
    return new_volume(shape, x.dtype, is_channels_last(x) or is_channels_last(weight))


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, *parameters: Any) -> Tensor:
    geometry, out = Geometry(*parameters), _new_result(x, weight, bias, *parameters)
    filters = Filters.of(weight, bias)
    operator = tw.conv_transpose3d if geometry.transposed else tw.conv3d
    return operator(x, filters.weight, filters.bias, **geometry.arguments(), out=out)


_ARGUMENTS = "Tensor x, Tensor weight, Tensor? bias, int[3] stride, int[6] padding, int[3] dilation, int groups"
register("conv3d", f"({_ARGUMENTS}) -> Tensor", _convolve, _new_result)
register("conv_transpose3d", f"({_ARGUMENTS}, int[3] output_padding) -> Tensor", _convolve, _new_result)


def conv_obstacle(module: nn.Module) -> str | None:
    """Why a Conv3d or ConvTranspose3d cannot be replaced."""
    base = nn.Conv3d if isinstance(module, nn.Conv3d) else nn.ConvTranspose3d
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy, and has not been called yet"
    for method in ("forward", "_conv_forward", "_output_padding"):
        if method in vars(module) or getattr(type(module), method, None) is not getattr(base, method, None):
            return f"it has its own {method}"
    return None


class Convolution(Operator):
    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__(module, name)
        self.transposed = isinstance(module, nn.ConvTranspose3d)
        self.fused: set[str] = set()  #: in the last call

    def describe(self) -> str:
        operator = "conv_transpose3d" if self.transposed else "conv3d"
        return f"{operator} with {', '.join(sorted(self.fused))}" if self.fused else operator

    def _geometry(self, x: Tensor, output_size: Sequence[int] | None) -> Geometry:
        m = self.module
        if m.padding == "same":
            totals = [d * (k - 1) for d, k in zip(m.dilation, m.kernel_size, strict=True)]
            padding = [side for total in totals for side in (total // 2, total - total // 2)]
        else:
            padding = [0] * 6 if m.padding == "valid" else [side for side in m.padding for _ in range(2)]
        if not self.transposed:
            return Geometry(m.stride, padding, m.dilation, m.groups)
        extra = m._output_padding(x, output_size, m.stride, m.padding, m.kernel_size, 3, m.dilation)
        return Geometry(m.stride, padding, m.dilation, m.groups, extra)

    def _misfit(self, x: Tensor, weight: Tensor, output_size: Sequence[int] | None) -> str | None:
        """PyTorch words the error for a wrong shape."""
        m = self.module
        if x.ndim not in (4, 5) or any(len(values) != 3 for values in (m.stride, m.dilation, m.output_padding)):
            return "its input or parameters do not have three spatial axes"
        geometry, shape = self._geometry(x, output_size), (1, *x.shape[-4:])
        if len(geometry.padding) != 6 or shape[1] != geometry.input_channels(weight.shape):
            return "its input or padding does not fit its weight"
        return None if all(n > 0 for n in geometry.output_shape(shape, weight.shape)) else "its input is too small"

    def __call__(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        x, weight, bias = input, self.module.weight, self.module.bias
        self.require_inference((x, weight, bias))
        if self.declines(obstacle(x, weight) or self._misfit(x, weight, output_size)):
            return self.original(x) if output_size is None else self.original(x, output_size)
        if x.ndim == 4:
            return self(x.unsqueeze(0), output_size and output_size[-3:]).squeeze(0)
        geometry = self._geometry(x, output_size)
        if self.module.padding_mode != "zeros":
            sides = [side for axis in (4, 2, 0) for side in geometry.padding[axis : axis + 2]]
            x = functional.pad(x, sides, mode=self.module.padding_mode)
            geometry = Geometry(geometry.stride, [0] * 6, geometry.dilation, geometry.groups)
        if not torch.compiler.is_compiling():
            self.fused = set()
            if scope.is_open and is_plain(x) and is_plain(weight):
                return self._defer(x, weight, bias, geometry)
            x = ordinary(x)
        if self.transposed:
            return torch.ops.tilewright.conv_transpose3d(x, weight, bias, *geometry)
        return torch.ops.tilewright.conv3d(x, weight, bias, *geometry[:4])

    def _defer(self, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        step = Convolve(node_of(x), Filters.of(weight, bias), geometry, self.fused)
        node = Node(geometry.output_shape(x.shape, weight.shape), x.dtype, step)
        return Deferred(node, is_channels_last(x) or is_channels_last(weight), template_of(x))
