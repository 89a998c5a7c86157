"""The shapes of 3-D convolutions."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

Algorithm: TypeAlias = Literal["auto", "direct"]


class Geometry(NamedTuple):
    """`padding` is before and after for depth, then for height and width. `output_padding` marks a transposed one."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int
    output_padding: Sequence[int] | None = None

    @property
    def transposed(self) -> bool:
        return self.output_padding is not None

    def input_channels(self, weight: Sequence[int]) -> int:
        return weight[0] if self.transposed else weight[1] * self.groups

    def output_shape(self, x: Sequence[int], weight: Sequence[int]) -> tuple[int, ...]:
        extents = []
        for axis in range(3):
            reach = self.dilation[axis] * (weight[2 + axis] - 1) + 1 - sum(self.padding[2 * axis : 2 * axis + 2])
            if self.output_padding is None:
                extents.append((x[2 + axis] - reach) // self.stride[axis] + 1)
            else:
                extents.append((x[2 + axis] - 1) * self.stride[axis] + reach + self.output_padding[axis])
        return (x[0], weight[1] * self.groups if self.transposed else weight[0], *extents)

    def arguments(self) -> dict[str, Any]:
        """For tw.conv3d or tw.conv_transpose3d."""
        before, after = self.padding[::2], self.padding[1::2]
        common = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        if self.transposed:
            return {**common, "padding": before, "output_padding": self.output_padding}
        return {**common, "padding": list(zip(before, after, strict=True))}

    def aten_arguments(self) -> tuple[Any, ...]:
        """Those of aten::convolution that follow the bias. Uneven padding, which it lacks, is rounded up."""
        padding = [max(self.padding[2 * axis : 2 * axis + 2]) for axis in range(3)]
        return self.stride, padding, self.dilation, self.transposed, self.output_padding or [0] * 3, self.groups
