"""The replacement of the modules Conv2d, Conv3d and their transposes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tilewright.torch._ambient import ambient_obstacle
from tilewright.torch._convolve import Call, convolve
from tilewright.torch._deferred import Deferred
from tilewright.torch._geometry import Geometry, MisfitError, geometry_of, require
from tilewright.torch._replacement import Operator
from tilewright.torch._settings import Settings
from tilewright.torch._tensors import traits_of

CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)

_METHODS = {
    base: {name: getattr(base, name, None) for name in ("forward", "_conv_forward", "_output_padding")}
    for base in CONVOLUTIONS
}


def conv_obstacle(module: nn.Module, replaced: bool = False) -> str | None:
    """Why one of the CONVOLUTIONS does not compute what its class does."""
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy, and has not been called yet"
    cls, own = type(module), module.__dict__
    for base in CONVOLUTIONS:
        for name, method in _METHODS[base].items() if isinstance(module, base) else ():
            if getattr(cls, name, None) is not method or (name in own and not (replaced and name == "forward")):
                return f"it has its own {name}"
    return None


class Convolution(Operator):
    """It reads the module's attributes on every call, and those that the module's own forward reads."""

    purity = "own"
    axes = 3  #: for one that was pickled without its own
    last: tuple[Any, ...] = (None,)  #: what the last call's geometry followed from, and that geometry

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        super().__init__(module, name, settings)
        self.transposed = isinstance(module, nn.ConvTranspose2d | nn.ConvTranspose3d)
        self.axes = 2 if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) else 3
        self.fused: set[str] = set()  #: in the last call

    def describe(self) -> str:
        operator = f"conv{'_transpose' * self.transposed}{self.axes}d"
        return f"{operator} with {', '.join(sorted(self.fused))}" if self.fused and not self.declined else operator

    def _geometry(self, x: Tensor, kernel: Sequence[int], output_size: Any) -> tuple[Geometry, list[int]]:
        """Also what PyTorch adds to the input in a pass of its own, as functional.pad takes it."""
        m = self.module
        if self.transposed:
            require(m.padding_mode == "zeros" and isinstance(m.padding, tuple))
            geometry_of(kernel, m.stride, m.padding, m.dilation, m.groups)
            extra = m._output_padding(x, output_size, m.stride, m.padding, m.kernel_size, self.axes, m.dilation)
            return geometry_of(kernel, m.stride, m.padding, m.dilation, m.groups, extra)
        require(output_size is None)
        if m.padding_mode == "zeros":
            return geometry_of(kernel, m.stride, m.padding, m.dilation, m.groups)
        sides = list(m._reversed_padding_repeated_twice)
        require(len(sides) == 2 * self.axes)
        return geometry_of(kernel, m.stride, 0, m.dilation, m.groups)[0], sides

    def _prepare(self, x: Tensor, weight: Tensor, bias: Tensor | None, output_size: Any) -> tuple[Tensor, Geometry]:
        """The input with any padding that is not the operator's, and the geometry for that."""
        require(x.ndim - self.axes in (1, 2) and weight.ndim == self.axes + 2)
        geometry, sides = self._geometry(x, weight.shape[2:], output_size)
        if sides:
            mode = self.module.padding_mode
            x = functional.pad(x, sides, "constant" if mode == "zeros" else mode)
        geometry.check(x.shape, weight.shape, None if bias is None else bias.shape)
        return x, geometry

    def _circumstances(self, x: Any, weight: Any, bias: Any) -> tuple[Any, ...] | None:
        """All that the checks of a call read, if that is cheap to say."""
        m = self.module
        if not isinstance(x, Deferred) or self.transposed or ambient_obstacle() or conv_obstacle(m, replaced=True):
            return None
        if not isinstance(weight, Tensor) or not (bias is None or isinstance(bias, Tensor)):
            return None
        with torch._C.DisableTorchFunction():
            tensors = traits_of(x), traits_of(weight), bias is not None and traits_of(bias)
        return (
            tensors,
            torch.is_grad_enabled(),
            m.training,
            repr((m.stride, m.padding, m.dilation, m.groups, m.padding_mode)),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "last"}

    def __call__(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        others = [] if output_size is None else [output_size]
        is_compiling = torch.compiler.is_compiling()
        if self.axes == 2 and is_compiling:  # The compiler fuses more into PyTorch's own.
            return self.original(input, *others)
        weight, bias = self.module.weight, self.module.bias
        circumstances = None if is_compiling or others else self._circumstances(input, weight, bias)
        if circumstances and circumstances == (last := self.last)[0]:
            return self._convolve(input, weight, bias, last[1], False)
        if not (reason := conv_obstacle(self.module, replaced=True) or self.obstacle(input, (weight, bias))):
            try:
                x, geometry = self._prepare(input, weight, bias, output_size)
            except MisfitError:
                reason = "its input or attributes are not of the usual form"
        if reason:
            return self.fall_back(reason, input, *others)
        if circumstances and x is input and x.ndim == weight.ndim:
            self.last = circumstances, geometry
        return self._convolve(x, weight, bias, geometry, x.ndim < weight.ndim)

    def _convolve(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, is_unbatched: bool
    ) -> Tensor:
        self.note(None)
        if not torch.compiler.is_compiling():
            self.fused = set()
        return convolve(x, Call(weight, bias, geometry, self.settings, self.cache, self.name, self.fused), is_unbatched)
