"""A whole U-Net as one Network, and the same layers one by one in float64."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _reference as reference
from tilewright._demo.case import Case
from tilewright._reference import Array

#: Each layer is within the promised error, and later ones carry that on.
TOLERANCE = 1e-4


def unet(side: int, widths: tuple[int, ...], draw: Callable[..., Array]) -> Case:
    """A tensor here is a graph's value, and a function that computes it."""
    graph, x, operations = tw.Graph(), draw((1, 1, side, side, side), "float32"), 0

    def block(tensor: Any, channels: int, stride: int) -> Any:
        nonlocal operations
        value, expected = tensor
        weight = draw((channels, graph.shape(value)[1], 3, 3, 3), "float32", 0.05)
        value = graph.activate(graph.group_norm(graph.conv(value, weight, None, stride, 1)), "leaky_relu")
        operations += 2 * weight.size * graph.shape(value)[2] ** 3

        def compute() -> Array:
            y = reference.conv3d(expected(), weight, None, [stride] * 3, [(1, 1)] * 3)
            return reference.activate(reference.group_norm(y), "leaky_relu")

        return value, cache(compute)

    def joined(tensor: Any, skip: Any) -> Any:
        weight = draw((graph.shape(tensor[0])[1], graph.shape(skip[0])[1], 2, 2, 2), "float32", 0.1)
        value = graph.concatenate([graph.conv_transpose(tensor[0], weight, stride=2), skip[0]])

        def compute() -> Array:
            return np.concatenate([reference.conv_transpose3d(tensor[1](), weight, stride=(2, 2, 2)), skip[1]()], 1)

        return value, compute

    tensor, skips = (graph.input(x), lambda: x), list[Any]()
    for channels in widths:
        tensor = block(block(tensor, channels, 2 if skips else 1), channels, 1)
        skips.append(tensor)
    for channels, skip in zip(widths[-2::-1], skips[-2::-1], strict=True):
        tensor = block(block(joined(tensor, skip), channels, 1), channels, 1)
    graph.output(tensor[0])
    network = tw.Network(graph)
    return Case(
        "Network",
        f"a whole U-Net, {'>'.join(map(str, widths))} on {side}x{side}x{side}, in {len(network.steps)} steps",
        "float32",
        partial(network, x),
        lambda result: reference.relative_error(result, tensor[1]()),
        operations,
        constant=True,
        least_tolerance=TOLERANCE,
    )
