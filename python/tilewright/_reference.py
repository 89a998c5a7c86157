"""The operators in plain NumPy and float64, for checking results. Nothing here calls the library."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

TOLERANCES = {"float32": 2e-5, "float16": 1e-3, "bfloat16": 4e-3}


def tolerance(dtype: np.dtype[Any]) -> float:
    """The promised relative L2 error of a result. Integers are exact."""
    return TOLERANCES.get(dtype.name, 0.0)


def wide(values: Any) -> Array:
    return np.asarray(values).astype(np.float64)


def relative_error(result: Array, expected: Array) -> float:
    """The relative L2 error: infinite if the shapes differ, and NaN if the result holds one."""
    if result.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(wide(result) - wide(expected)) / (np.linalg.norm(wide(expected)) or 1.0))


def quantise(values: Array) -> Array:
    return np.asarray(np.clip(np.rint(values), -128, 127))


def scale_values(scale: Array) -> Array:
    """Floats as they are, and the scale in each 64-bit scale word."""
    return wide(scale if scale.dtype.kind not in "iu" else (scale & 0xFFFFE000).astype(np.uint32).view(np.float32))


def matmul(a: Array, b: Array, bias: Array | float = 0.0, scale: Array | float = 1.0) -> Array:
    return np.asarray((wide(a) @ wide(b) + wide(bias)) * wide(scale))


def conv3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[tuple[int, int]] = ((0, 0),) * 3,
    dilation: Sequence[int] = (1, 1, 1),
    groups: int = 1,
) -> Array:
    """Channels first, as one product per kernel position."""
    padded = np.pad(wide(x), [(0, 0), (0, 0), *padding])
    batch, (channels, group_inputs, *kernel) = len(x), weight.shape
    extents = [(padded.shape[2 + i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1 for i in range(3)]
    filters = wide(weight).reshape(groups, channels // groups, group_inputs, *kernel)
    total = np.zeros((batch, groups, channels // groups, int(np.prod(extents))))
    for tap in np.ndindex(*kernel):
        d, h, w = (tap[i] * dilation[i] + stride[i] * np.arange(extents[i]) for i in range(3))
        seen = padded[:, :, d[0] : d[-1] + 1 : stride[0], h[0] : h[-1] + 1 : stride[1], w[0] : w[-1] + 1 : stride[2]]
        total += filters[..., tap[0], tap[1], tap[2]].copy() @ seen.reshape(batch, groups, group_inputs, -1)
    result = total.reshape(batch, channels, *extents)
    return result if bias is None else result + wide(bias).reshape(-1, 1, 1, 1)


def conv_transpose3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    output_padding: Sequence[int] = (0, 0, 0),
    groups: int = 1,
    dilation: Sequence[int] = (1, 1, 1),
) -> Array:
    """Channels first. Each kernel position adds one product to a strided part of the result."""
    batch, (inputs, group_outputs, *kernel) = len(x), weight.shape
    spans = [(x.shape[2 + i] - 1) * stride[i] + 1 for i in range(3)]
    extents = [spans[i] + dilation[i] * (kernel[i] - 1) + output_padding[i] for i in range(3)]
    voxels = wide(x).reshape(batch, groups, inputs // groups, -1)
    filters = wide(weight).reshape(groups, inputs // groups, group_outputs, *kernel)
    total = np.zeros((batch, groups * group_outputs, *extents))
    for tap in np.ndindex(*kernel):
        d, h, w = (slice(tap[i] * dilation[i], tap[i] * dilation[i] + spans[i], stride[i]) for i in range(3))
        product = filters[..., tap[0], tap[1], tap[2]].swapaxes(1, 2).copy() @ voxels
        total[:, :, d, h, w] += product.reshape(batch, -1, *x.shape[2:])
    d, h, w = (slice(padding[i], extents[i] - padding[i]) for i in range(3))
    return total[:, :, d, h, w] + (0.0 if bias is None else wide(bias).reshape(-1, 1, 1, 1))


def statistics(x: Array) -> Array:
    """[N,C,2]: each channel's mean and biased variance."""
    return np.stack([wide(x).mean((2, 3, 4)), wide(x).var((2, 3, 4))], -1)


def group_norm(
    x: Array,
    num_groups: int | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    moments: Array | None = None,
) -> Array:
    """`moments`, as statistics() gives them, stand for those of `x`."""
    grouped = wide(x).reshape(len(x), num_groups or x.shape[1], -1)
    if moments is None:
        mean, variance = grouped.mean(-1), grouped.var(-1)
    else:
        means, variances = np.moveaxis(wide(moments).reshape(*grouped.shape[:2], -1, 2), -1, 0)
        mean, variance = means.mean(-1), variances.mean(-1) + means.var(-1)
    normal = (grouped - mean[..., None]) / np.sqrt(variance[..., None] + eps)
    scaled = normal.reshape(x.shape) * (1.0 if weight is None else wide(weight).reshape(-1, 1, 1, 1))
    return np.asarray(scaled + (0.0 if bias is None else wide(bias).reshape(-1, 1, 1, 1)))


def activate(x: Array, activation: str | tuple[str, float] | None) -> Array:
    match activation:
        case None:
            return x
        case "relu":
            return np.asarray(np.maximum(x, 0))
        case "leaky_relu":
            return activate(x, ("leaky_relu", 0.01))
        case ("leaky_relu", slope):
            return np.where(x < 0, x * slope, x)
        case "silu":
            return np.asarray(x / 2 * (1 + np.tanh(x / 2)))
        case "gelu":
            return np.asarray(x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)))
        case "sigmoid":
            return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))
        case "relu6":
            return np.asarray(np.clip(x, 0, 6))
        case "hardsigmoid":
            return np.asarray(np.clip(x / 6 + 0.5, 0, 1))
        case "hardswish":
            return np.asarray(x * np.clip(x / 6 + 0.5, 0, 1))
        case "elu":
            return activate(x, ("elu", 1.0))
        case ("elu", alpha):
            return np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x)
    raise ValueError(f"unknown activation {activation}")


def _split(x: Array, axis: int, block: int) -> Array:
    """Pads an axis with zeros to a multiple of `block`, and splits it into (blocks, block)."""
    widths = [(0, -extent % block if i == axis else 0) for i, extent in enumerate(x.shape)]
    return np.pad(x, widths).reshape(*x.shape[:axis], -(-x.shape[axis] // block), block, *x.shape[axis + 1 :])


def _diagonal_sets(weight: Array, groups: int, c0: int) -> Array:
    """A grouped weight as ungrouped, block-diagonal ones, each of the fewest groups that fill whole blocks."""
    outputs, inputs = len(weight) // groups, weight.shape[1]
    per_set = next(n for n in range(1, groups + 1) if n == groups or n * outputs % 16 == n * inputs % c0 == 0)
    sets = np.zeros((-(-groups // per_set), per_set, outputs, per_set, inputs, *weight.shape[2:]), weight.dtype)
    for group, part in enumerate(np.split(weight, groups)):
        sets[group // per_set, group % per_set, :, group % per_set] = part
    return sets.reshape(len(sets), per_set * outputs, per_set * inputs, *weight.shape[2:])


def store(x: Array, layout: str, c0: int = 16, groups: int = 1) -> Array:
    """The logical, channels-first tensor `x` as a format stores it."""
    match layout:
        case "ND" | "NCHW" | "NCDHW":
            return x
        case "NHWC" | "NDHWC":
            return np.moveaxis(x, 1, -1)
        case "NC1HWC0":
            return _split(x, 1, c0).transpose(0, 1, 3, 4, 2)
        case "NDC1HWC0":
            return _split(x, 1, c0).transpose(0, 3, 1, 4, 5, 2)
        case "FRACTAL_Z":
            return store(x[:, :, None], "FRACTAL_Z_3D", c0, groups)
        case "FRACTAL_Z_3D" if groups > 1:
            return np.concatenate([store(each, layout, c0) for each in _diagonal_sets(x, groups, c0)])
        case "FRACTAL_Z_3D":
            blocks = _split(_split(x, 1, c0), 0, 16)  # [N1,16,C1,C0,D,H,W]
            return blocks.transpose(4, 2, 5, 6, 0, 1, 3).reshape(
                blocks.shape[2] * math.prod(x.shape[2:]), len(blocks), 16, c0
            )
        case "NZ" | "FRACTAL_NZ":
            x = np.atleast_2d(x)
            return np.moveaxis(_split(_split(x, x.ndim - 1, c0), x.ndim - 2, 16), -2, -4)
    raise ValueError(f"unknown format {layout}")


def load(stored: Array, layout: str, shape: Sequence[int] | None = None, groups: int = 1) -> Array:
    """The inverse of store(). A blocked format needs the logical `shape`."""
    if layout in ("ND", "NCHW", "NCDHW"):
        return stored
    if layout in ("NHWC", "NDHWC"):
        return np.moveaxis(stored, -1, 1)
    if shape is None:
        raise ValueError(f"{layout} needs the logical shape")
    # Storing each element's number shows where it went. Padding gets the number 0.
    count = math.prod(shape)
    numbers = store(np.arange(1, count + 1).reshape(shape), layout, stored.shape[-1], groups)
    values = np.empty(count + 1, stored.dtype)
    values[numbers.ravel()] = stored.ravel()
    return values[1:].reshape(shape)


def layer_norm(x: Array, gamma: Array, beta: Array | None, eps: float) -> Array:
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps) * wide(gamma) + wide(beta))


class Layer(NamedTuple):
    """The arguments of tilewright.Layer."""

    weight: Array
    bias: Array | None = None
    gamma: Array | None = None
    beta: Array | None = None
    eps: float = 1e-5
    quant_scale: Array | None = None
    quant_offset: Array | None = None
    dequant_scale: Array | None = None

    def normalise(self, x: Array) -> Array:
        return wide(x) if self.gamma is None else layer_norm(x, self.gamma, self.beta, self.eps)

    def levels(self, normal: Array) -> Array:
        """An int8 layer's input in steps, before rounding."""
        return np.asarray(normal * wide(self.quant_scale) + wide(self.quant_offset))

    def project(self, normal: Array) -> Array:
        bias = 0.0 if self.bias is None else self.bias
        if self.dequant_scale is None:
            return matmul(normal, self.weight.T, bias)
        return matmul(quantise(self.levels(normal)), self.weight.T, bias, scale_values(self.dequant_scale))

    def __call__(self, x: Array) -> Array:
        return self.project(self.normalise(x))


class Windows:
    """How maps are padded, rolled and cut. A single number stands for every axis."""

    def __init__(self, size: Any, window: Any, shift: Any = 0, roll_first: bool = False) -> None:
        rank = max(2, *map(np.size, (size, window, shift)))
        self.size, self.window, self.shift = (np.broadcast_to(each, rank).astype(int) for each in (size, window, shift))
        self.counts, self.roll_first = -(-self.size // self.window), roll_first

    def _partition(self, padded: Array) -> Array:
        rank, channels = len(self.size), padded.shape[-1]
        split = padded.reshape(len(padded), *np.stack([self.counts, self.window], 1).ravel(), channels)
        order = (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1)
        return split.transpose(order).reshape(-1, math.prod(self.window), channels)

    def cut(self, maps: Array) -> Array:
        """From [B,tokens,H] or [B,*size,H] to [B*windows,window tokens,H]. Padding is zero."""

        def pad(x: Array) -> Array:
            return np.pad(x, [(0, 0), *((0, more) for more in self.counts * self.window - self.size), (0, 0)])

        def roll(x: Array) -> Array:
            return np.roll(x, tuple(-self.shift), tuple(range(1, x.ndim - 1)))

        maps = maps.reshape(len(maps), *self.size, maps.shape[-1])
        return self._partition(pad(roll(maps)) if self.roll_first else roll(pad(maps)))

    def join(self, windows: Array) -> Array:
        """The inverse of cut(), as [B,tokens,H]."""
        tokens = math.prod(self.size)
        # Cutting each token's number shows where it went. Padding gets the number 0.
        numbers = self.cut(np.arange(1, tokens + 1).reshape(1, tokens, 1)).ravel()
        return windows.reshape(-1, len(numbers), windows.shape[-1])[:, np.argsort(numbers)[-tokens:]]

    def masks(self, value: float = -100.0) -> Array:
        """[windows,window tokens,window tokens]."""
        padded = self.counts * self.window
        wrapped = self._partition(np.moveaxis(np.indices(tuple(padded)), 0, -1)[None] >= padded - self.shift)
        return np.where((wrapped[:, :, None] != wrapped[:, None]).any(-1), value, 0.0)


def softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def swin_qkv(x: Array, layer: Layer, heads: int, windows: Windows) -> Array:
    """q, k and v, stacked."""
    projected = layer.project(windows.cut(layer.normalise(x)))
    return projected.reshape(*projected.shape[:2], 3, heads, x.shape[-1] // heads).transpose(2, 0, 3, 1, 4)


def swin_ln_qkv_quant(
    x: Array, weight: Array, heads: int, size: Any, window: Any, shift: Any = 0, roll_first: bool = False, **layer: Any
) -> Array:
    """q, k and v, stacked. Without the scales it is the float form."""
    qkv = Layer(weight if weight.shape[1] == x.shape[-1] else weight.T, **layer)
    return swin_qkv(x, qkv, heads, Windows(size, window, shift, roll_first))


def window_attention(
    q: Array,
    k: Array,
    v: Array,
    windows: Windows,
    bias: Array | None = None,
    scale: float | None = None,
    mask: float = -100.0,
) -> Array:
    count, heads, tokens, head_size = q.shape
    masks = windows.masks(mask)[:, None]
    scores = matmul(q, k.mT, scale=head_size**-0.5 if scale is None else scale) + (0.0 if bias is None else wide(bias))
    mixed = matmul(softmax(scores + np.tile(masks, (count // len(masks), 1, 1, 1))), v)
    return windows.join(mixed.swapaxes(1, 2).reshape(count, tokens, heads * head_size))
