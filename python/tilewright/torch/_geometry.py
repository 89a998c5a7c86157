"""The shapes of 2-D and 3-D convolutions."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

Algorithm: TypeAlias = Literal["auto", "direct"]

#: Past these, PyTorch may still work where Tilewright's limits do not.
_LARGEST_STEP, _MOST_TRANSPOSED_TAPS = 2**31 - 1, 32768


class MisfitError(Exception):
    """PyTorch either refuses the call, and then words the error, or reads it in a way of its own."""


def require(holds: object) -> None:
    if not holds:
        raise MisfitError


def per_axis(given: Any, axes: int, least: int) -> list[int]:
    values = list(given) if isinstance(given, (tuple, list)) else [given]
    require(len(values) in (1, axes) and all(type(n) is int and least <= n <= _LARGEST_STEP for n in values))
    return values * (axes // len(values))


def both_sides(padding: Sequence[int]) -> list[int]:
    return [side for side in padding for _ in range(2)]


class Geometry(NamedTuple):
    """`padding` is before and after for each axis in turn. `output_padding` marks a transposed one."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int
    output_padding: Sequence[int] | None = None

    @property
    def transposed(self) -> bool:
        return self.output_padding is not None

    def output_shape(self, x: Sequence[int], weight: Sequence[int]) -> tuple[int, ...]:
        extents = []
        for axis in range(len(self.stride)):
            reach = self.dilation[axis] * (weight[2 + axis] - 1) + 1 - sum(self.padding[2 * axis : 2 * axis + 2])
            if self.output_padding is None:
                extents.append((x[2 + axis] - reach) // self.stride[axis] + 1)
            else:
                extents.append((x[2 + axis] - 1) * self.stride[axis] + reach + self.output_padding[axis])
        return (x[0], weight[1] * self.groups if self.transposed else weight[0], *extents)

    def check(self, x: Sequence[int], weight: Sequence[int], bias: Sequence[int] | None) -> None:
        """Raises MisfitError unless these shapes fit it. `x` may lack the batch."""
        axes = len(self.stride)
        require(len(x) - axes in (1, 2) and len(weight) == axes + 2)
        require(type(self.groups) is int and self.groups > 0 and weight[0] % self.groups == 0)
        require(x[-axes - 1] == (weight[0] if self.transposed else weight[1] * self.groups))
        shape = self.output_shape((1, *x[-axes - 1 :]), weight)
        require(all(n > 0 for n in shape) and (bias is None or tuple(bias) == shape[1:2]))
        if self.output_padding is not None:
            require(weight[-1] * weight[-2] * (weight[2] if axes == 3 else 1) <= _MOST_TRANSPOSED_TAPS)
            require(all(self.output_padding[i] < max(self.stride[i], self.dilation[i]) for i in range(axes)))

    def arguments(self) -> dict[str, Any]:
        """For Graph.conv or Graph.conv_transpose."""
        before, after = self.padding[::2], self.padding[1::2]
        common = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        if self.transposed:
            return {**common, "padding": before, "output_padding": self.output_padding}
        return {**common, "padding": list(zip(before, after, strict=True))}

    def aten_arguments(self) -> tuple[Any, ...]:
        """Those of aten::convolution that follow the bias. Uneven padding, which it lacks, is rounded up."""
        axes = len(self.stride)
        padding = [max(self.padding[2 * axis : 2 * axis + 2]) for axis in range(axes)]
        return self.stride, padding, self.dilation, self.transposed, self.output_padding or [0] * axes, self.groups


def geometry_of(
    kernel: Sequence[int], stride: Any, padding: Any, dilation: Any, groups: Any, output_padding: Any = None
) -> tuple[Geometry, list[int]]:
    """From the arguments of torch.conv3d or its like. Also the zeros that PyTorch adds to the input in a pass of its
    own, as functional.pad takes them."""
    axes = len(kernel)
    sides: list[int] = []
    require(axes in (2, 3))
    stride, dilation = per_axis(stride, axes, 1), per_axis(dilation, axes, 1)
    if output_padding is None and isinstance(padding, str):
        require(padding == "valid" or (padding == "same" and stride == [1] * axes))
        totals = [dilation[axis] * (kernel[axis] - 1) * (padding == "same") for axis in range(axes)]
        padding, sides = [total // 2 for total in totals], [n for total in totals[::-1] for n in (0, total % 2)]
    extra = None if output_padding is None else tuple(per_axis(output_padding, axes, 0))
    both = tuple(both_sides(per_axis(padding, axes, 0)))
    return Geometry(tuple(stride), both, tuple(dilation), groups, extra), sides if any(sides) else []
