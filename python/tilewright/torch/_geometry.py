"""The shapes and layouts of 3-D convolutions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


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


def is_channels_last(volume: Tensor) -> bool:
    return bool(volume.stride(1) == 1 and volume.shape[1] > 1 and not volume.is_contiguous())


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last_3d if channels_last else torch.contiguous_format


def new_volume(shape: Sequence[int], dtype: torch.dtype, channels_last: bool) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", memory_format=memory_format(channels_last))
