"""The nodes of a graph as functions of arrays. Each is a network of one node.

Arrays are [N, C, ...] with any strides, and arguments mean what they do in torch.nn.functional. A result is
channels-last if the first array is, unless `out` is given.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilewright._core import Constant, Graph, Network, Value

if TYPE_CHECKING:
    from tilewright._core import _Activation, _Algorithm, _Array, _Input, _PadMode, _PerAxis, _ResizeMode, _Sides


def _run(
    name: str, node: Callable[..., Value], arrays: Sequence[_Input], out: _Array | None, weight: Any = None
) -> Any:
    """`node` takes the graph and a value for each array."""
    graph = Graph(borrow=True)
    graph.output(graph.name(node(graph, *map(graph.input, arrays)), name), out)
    store = weight._store if isinstance(weight, Constant) else None
    return Network(graph, weight_memory=None if store else 0, store=store)(*arrays, out=out)


def _plane(name: str, graph: Graph, x: Value) -> Value:
    if len(shape := graph.shape(x)) != 4:
        raise ValueError(f"{name}: x must be [N, C, H, W], got shape {shape}")
    return x


def conv2d(
    x: _Input,
    weight: _Input,
    bias: _Input | None = None,
    stride: _PerAxis = 1,
    padding: _Sides = 0,
    dilation: _PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: _PadMode = "zeros",
    activation: _Activation | None = None,
    algorithm: _Algorithm = "auto",
    out: _Array | None = None,
) -> Any:
    """2-D convolution. `padding` may also be a (before, after) pair for each axis."""

    def node(graph: Graph, x: Value) -> Value:
        operands = _plane("conv2d", graph, x), weight, bias
        y = graph.conv(*operands, stride, padding, dilation, groups, padding_mode=padding_mode, algorithm=algorithm)
        return graph.activate(graph.name(y, "conv2d"), activation)

    return _run("conv2d", node, [x], out, weight)


def conv_transpose2d(
    x: _Input,
    weight: _Input,
    bias: _Input | None = None,
    stride: _PerAxis = 1,
    padding: _PerAxis = 0,
    output_padding: _PerAxis = 0,
    groups: int = 1,
    dilation: _PerAxis = 1,
    *,
    activation: _Activation | None = None,
    algorithm: _Algorithm = "auto",
    out: _Array | None = None,
) -> Any:
    """Transposed 2-D convolution. `weight` is [Cin, Cout/groups, kH, kW]."""

    def node(graph: Graph, x: Value) -> Value:
        operands = _plane("conv_transpose2d", graph, x), weight, bias
        y = graph.conv_transpose(*operands, stride, padding, output_padding, groups, dilation, algorithm=algorithm)
        return graph.activate(graph.name(y, "conv_transpose2d"), activation)

    return _run("conv_transpose2d", node, [x], out, weight)


def max_pool(
    x: _Input,
    kernel_size: _PerAxis,
    stride: _PerAxis | None = None,
    padding: _PerAxis = 0,
    dilation: _PerAxis = 1,
    ceil_mode: bool = False,
    *,
    out: _Array | None = None,
) -> Any:
    """Over the one to three axes after the channels, as are the other poolings, `resize` and `pad`."""
    return _run("max_pool", lambda g, x: g.max_pool(x, kernel_size, stride, padding, dilation, ceil_mode), [x], out)


def avg_pool(
    x: _Input,
    kernel_size: _PerAxis,
    stride: _PerAxis | None = None,
    padding: _PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: _Array | None = None,
) -> Any:
    window = kernel_size, stride, padding, ceil_mode, count_include_pad
    return _run("avg_pool", lambda g, x: g.avg_pool(x, *window), [x], out)


def adaptive_max_pool(x: _Input, size: _PerAxis, *, out: _Array | None = None) -> Any:
    return _run("adaptive_max_pool", lambda g, x: g.adaptive_max_pool(x, size), [x], out)


def adaptive_avg_pool(x: _Input, size: _PerAxis, *, out: _Array | None = None) -> Any:
    return _run("adaptive_avg_pool", lambda g, x: g.adaptive_avg_pool(x, size), [x], out)


def resize(
    x: _Input, size: _PerAxis, mode: _ResizeMode = "nearest", align_corners: bool = False, *, out: _Array | None = None
) -> Any:
    """As torch.nn.functional.interpolate. "linear" serves any number of axes."""
    return _run("resize", lambda g, x: g.resize(x, size, mode, align_corners), [x], out)


def pad(
    x: _Input, padding: _Sides, mode: _PadMode = "constant", value: float = 0.0, *, out: _Array | None = None
) -> Any:
    """`padding` is one number, or a number or a (before, after) pair for each spatial axis, outermost first."""
    return _run("pad", lambda g, x: g.pad(x, padding, mode, value), [x], out)


def layer_norm(
    x: _Input,
    weight: _Input | None = None,
    bias: _Input | None = None,
    eps: float = 1e-5,
    axis: int = 1,
    *,
    out: _Array | None = None,
) -> Any:
    """Over one axis, which is the channels by default."""
    return _run("layer_norm", lambda g, x: g.layer_norm(x, weight, bias, eps, axis), [x], out)


def rms_norm(
    x: _Input,
    weight: _Input | None = None,
    bias: _Input | None = None,
    eps: float = 1e-5,
    axis: int = 1,
    *,
    out: _Array | None = None,
) -> Any:
    """x / sqrt(mean(x ** 2) + eps) * weight + bias, over one axis."""
    return _run("rms_norm", lambda g, x: g.rms_norm(x, weight, bias, eps, axis), [x], out)


def softmax(x: _Input, axis: int = 1, *, out: _Array | None = None) -> Any:
    return _run("softmax", lambda g, x: g.softmax(x, axis), [x], out)


def activate(x: _Input, activation: _Activation | None, *, out: _Array | None = None) -> Any:
    """Any activation that `conv3d` takes, by itself. None copies, to any layout and float type."""
    return _run("activate", lambda g, x: g.activate(x, activation), [x], out)


def prelu(x: _Input, weight: _Input, *, out: _Array | None = None) -> Any:
    """`weight` has one slope, or one for each channel."""
    return _run("prelu", lambda g, x: g.prelu(x, weight), [x], out)


def add(a: _Input, b: _Input, *, out: _Array | None = None) -> Any:
    """The arrays broadcast as in NumPy, and the result has the type of `a`."""
    return _run("add", Graph.add, [a, b], out)


def multiply(a: _Input, b: _Input, *, out: _Array | None = None) -> Any:
    """The arrays broadcast as in NumPy, and the result has the type of `a`."""
    return _run("multiply", Graph.multiply, [a, b], out)
