"""Hypothesis strategies for valid calls. Each gives an operator's keyword arguments, with plain NumPy arrays."""

import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tilewright as tw
from support import ACTIVATIONS, FLOATS, LAYOUTS, draw, draw_layer, draw_rows, swin_arguments
from tilewright import _reference as reference


class Drawer:
    """Hypothesis chooses the shapes and the parameters. The values come from a seed, which it chooses too."""

    def __init__(self, data):
        self.draw = data.draw
        self.rng = np.random.default_rng(self.integer(0, 255))

    def integer(self, least, most):
        return self.draw(st.integers(least, most))

    def integers(self, least, most, count):
        return tuple(self.integer(least, most) for _ in range(count))

    def flag(self):
        return self.draw(st.booleans())

    def choice(self, *values):
        return self.draw(st.sampled_from(values))

    def extent(self, least=1):
        """Small, or on either side of a vector's or a panel's width."""
        return self.choice(1, 2, 3, 5, 16, 17, 49, *([0] if least == 0 else []))

    def array(self, shape, dtype=None, spread=1.0):
        dtype = dtype or self.choice(*FLOATS)
        return (draw(self.rng, shape) * spread).astype(dtype) if dtype in FLOATS else draw(self.rng, shape, dtype)

    def some(self, **makers):
        """Any of these optional arguments."""
        return {name: make() for name, make in makers.items() if self.flag()}


def operands(d, left, right):
    int8 = d.flag()
    a, b = d.array(left, "int8" if int8 else None), d.array(right, "int8" if int8 else None)
    return a, b, "int32" if int8 else None


def scales(d, shape):
    values = d.rng.uniform(0.01, 0.1, shape).astype("float32")
    return values if d.flag() else np.asarray(values.view("uint32").astype(d.choice("int64", "uint64")))


def batches(d):
    return d.draw(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3)).input_shapes


def matmul(d):
    (left, right), (m, k, n) = batches(d), (d.extent(0) for _ in range(3))
    columns = d.choice(True, True, False)
    a, b, bias = operands(d, d.choice((*left, m, k), (k,)), (*right, k, n) if columns else (k,))
    per_column = (n if columns else 1,)
    return {"a": a, "b": b} | d.some(bias=lambda: d.array(per_column, bias), scale=lambda: scales(d, per_column))


def batch_matmul(d):
    (left, right), (m, k, n), adj_x, adj_y = batches(d), (d.extent(0) for _ in range(3)), d.flag(), d.flag()
    a, b, _ = operands(d, (*left, m, k), (*right, k, n))
    return {"lhs": a.mT if adj_x else a, "rhs": b.mT if adj_y else b, "adj_x": adj_x, "adj_y": adj_y}


def transpose_batch_matmul(d):
    batch, (m, k, n) = d.integer(0, 3), (d.extent(0) for _ in range(3))
    a, b, bias = operands(d, (batch, m, k), (batch, k, n))
    first, second, result = (d.draw(st.permutations(range(3))) for _ in range(3))
    columns = (d.choice(n, batch * n),)
    form = d.choice(
        lambda: {"perm_y": result}, lambda: {"scale": scales(d, columns)}, lambda: {"batch_split_factor": batch or 1}
    )
    stored = {"x1": a.transpose(np.argsort(first)), "x2": b.transpose(np.argsort(second))}
    return stored | {"perm_x1": first, "perm_x2": second} | form() | d.some(bias=lambda: d.array(columns, bias))


class Volumes:
    """The layouts of one call, and whether its arrays have a batch axis."""

    def __init__(self, d):
        self.d, self.layout, self.out_layout = d, d.choice(*LAYOUTS), d.choice(*LAYOUTS)
        self.batched = "NDC1HWC0" in (self.layout, self.out_layout) or d.flag()
        self.batch, self.c0 = d.integer(1, 2) if self.batched else 1, d.choice(16, 4)

    def item(self, values):
        return values if self.batched else values[0]

    def input(self, channels, extents):
        self.x = self.d.array((self.batch, channels, *extents))
        stored = self.item(reference.store(self.x, self.layout, self.d.choice(16, 3)))
        blocks = {"c0": self.c0} if self.out_layout == "NDC1HWC0" else {}
        return {"x": stored, "layout": self.layout, "out_layout": self.out_layout, **blocks}

    def residual(self, channels, extents):
        return self.item(reference.store(self.d.array((self.batch, channels, *extents)), self.out_layout, self.c0))

    def norm(self):
        d, channels = self.d, self.x.shape[1]
        return {"weight": d.array((channels,)), "eps": d.choice(0.01, 1.0)} | d.some(
            num_groups=lambda: d.choice(*(n for n in range(1, channels + 1) if channels % n == 0)),
            bias=lambda: d.array((channels,)),
            statistics=lambda: self.item(reference.statistics(self.x).astype("float32")),
            activation=lambda: d.choice(*ACTIVATIONS),
        )


def conv3d(d):
    volumes, groups, inputs, outputs = Volumes(d), d.integer(1, 3), d.choice(1, 2, 5, 17), d.choice(1, 3, 18)
    winograd = d.choice(False, False, True)
    kernel = (d.integer(1, 3), 3, 3) if winograd else d.integers(1, 3, 3)
    stride, dilation = ((1, 1, 1), (1, 1, 1)) if winograd else (d.integers(1, 3, 3), d.integers(1, 2, 3))
    padding = tuple(d.integers(0, 2, 2) for _ in range(3))
    reach = [step * (taps - 1) + 1 - sum(pair) for step, taps, pair in zip(dilation, kernel, padding, strict=True)]
    extents = [max(least, 1) + d.choice(0, 1, 6) for least in reach]
    result = [(extent - least) // step + 1 for extent, least, step in zip(extents, reach, stride, strict=True)]
    shape, weight_layout = (groups * outputs, inputs, *kernel), d.choice("NCDHW", "NDHWC", "FRACTAL_Z_3D")
    weight = d.array(shape, spread=math.prod(shape[1:]) ** -0.5)
    return {
        **volumes.input(groups * inputs, extents),
        "weight": reference.store(weight, weight_layout, groups=groups),
        "weight_layout": weight_layout,
        "weight_shape": shape,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "algorithm": "winograd" if winograd else d.choice("auto", "direct"),
        **d.some(
            bias=lambda: d.array(shape[:1]),
            activation=lambda: d.choice(*ACTIVATIONS),
            residual=lambda: volumes.residual(shape[0], result),
            input_norm=lambda: tw.Norm(**volumes.norm()),
        ),
    }


def conv_transpose3d(d):
    volumes, groups, inputs, outputs = Volumes(d), d.integer(1, 3), d.choice(1, 2, 17), d.choice(1, 3, 18)
    kernel, stride, dilation, extents = (d.integers(1, most, 3) for most in (3, 3, 2, 4))
    spans = [(extents[i] - 1) * stride[i] + dilation[i] * (kernel[i] - 1) for i in range(3)]
    return {
        **volumes.input(groups * inputs, extents),
        "weight": d.array((groups * inputs, outputs, *kernel), spread=inputs**-0.5),
        "stride": stride,
        "padding": tuple(d.integer(0, span // 2) for span in spans),
        "output_padding": tuple(d.integer(0, max(pair) - 1) for pair in zip(stride, dilation, strict=True)),
        "dilation": dilation,
        "groups": groups,
        **d.some(bias=lambda: d.array((groups * outputs,)), activation=lambda: d.choice(*ACTIVATIONS)),
    }


def group_norm(d):
    volumes, channels, extents = Volumes(d), d.choice(1, 6, 18), d.integers(1, 5, 3)
    arguments = volumes.input(channels, extents)
    return arguments | volumes.norm() | d.some(residual=lambda: volumes.residual(channels, extents))


def trans_data(d):
    rank, formats = d.choice(
        (5, ["NCDHW", "NDHWC", "NDC1HWC0", "FRACTAL_Z_3D"]),
        (4, ["NCHW", "NHWC", "NC1HWC0", "FRACTAL_Z"]),
        *((rank, ["ND", "NZ"]) for rank in (1, 2, 3)),
    )
    src, dst = d.choice(*formats), d.choice(*formats)
    shape = [d.extent(0) for _ in range(min(rank, 2))] + list(d.integers(1, 3, rank - 2))
    groups = d.choice(1, 2, 18) if "FRACTAL_Z" in src + dst and all(shape) else 1
    shape[0] *= groups
    x = d.array(shape, d.choice(*FLOATS, "int8", "uint16", "int32"))
    c0 = d.choice(16, 32, 3)
    stored = reference.store(x, src, c0, groups)
    return {"x": stored, "src": src, "dst": dst, "shape": tuple(shape), "groups": groups, "c0": c0}


def windows(d):
    rank = d.integer(2, 3)
    size = d.integers(1, 5, rank)
    shift = tuple(d.integer(0, extent - 1) for extent in size)
    return {"size": size, "window": d.integers(1, 3, rank), "shift": shift, "roll_first": d.flag()}


def swin_ln_qkv_quant(d):
    heads, cut = d.integer(1, 3), windows(d)
    channels = heads * d.choice(3, 8, 17)
    arguments = swin_arguments(d.rng, d.choice(*FLOATS), d.integer(0, 2), math.prod(cut["size"]), channels)
    if d.flag():
        arguments["weight"] = arguments["weight"].T
    return arguments | cut | {"heads": heads}


def swin_ln_qkv(d):
    arguments = {name: value for name, value in swin_ln_qkv_quant(d).items() if "quant" not in name}
    weight = d.array(arguments["weight"].shape, spread=0.2)
    return arguments | {"weight": weight, "bias": d.array(arguments["bias"].shape) if d.flag() else None}


def scores(d, heads, cut):
    tokens = math.prod(cut["window"])
    return cut | d.some(bias=lambda: d.array((heads, tokens, tokens)), scale=lambda: d.choice(0.0, 0.3, -0.1))


def window_attention(d):
    heads, cut = d.integer(1, 3), windows(d)
    count, tokens, _ = reference.Windows(**cut).masks().shape
    shape = (d.integer(0, 2) * count, heads, tokens, d.extent())
    return {name: d.array(shape) for name in "qkv"} | scores(d, heads, cut)


def layer(d, inputs, outputs, norm=True, dtypes=("float32", "float16")):
    """By default of a type that keeps the activations exact, so that a whole chain of layers can be held to that."""
    drawn = draw_layer(d.rng, inputs, outputs, d.choice(*dtypes), norm and inputs > 2 and d.flag())
    return drawn if d.flag() else drawn._replace(bias=None)


def rows(d, first, last):
    shape = [d.choice(0, 1, 2, 7) for _ in range(d.integer(0, 3))]
    return {"x": draw_rows(d.rng, (*shape, first.weight.shape[1]), d.choice(*FLOATS), first)} | d.some(
        activation=lambda: d.choice(*ACTIVATIONS), residual=lambda: d.array((*shape, len(last.weight)))
    )


def linear(d):
    only = layer(d, d.extent(), d.extent(), dtypes=(*FLOATS, "int8"))
    return {"layer": only} | rows(d, only, only)


def mlp(d):
    first = layer(d, d.extent(), d.extent(), dtypes=(*FLOATS, "int8"))
    second = layer(d, len(first.weight), d.extent(), norm=False)
    return {"first": first, "second": second} | rows(d, first, second)


def swin_block(d):
    heads, cut, hidden = d.integer(1, 3), windows(d), d.extent()
    channels = heads * d.choice(3, 8, 17)
    return {
        "x": d.array((d.integer(0, 2), *d.choice(cut["size"], [math.prod(cut["size"])]), channels)),
        "qkv": layer(d, channels, 3 * channels),
        "projection": layer(d, channels, channels),
        "first": layer(d, channels, hidden),
        "second": layer(d, hidden, channels, norm=False),
        "heads": heads,
        **scores(d, heads, cut),
        **d.some(activation=lambda: d.choice(*ACTIVATIONS), mask=lambda: d.choice(-1.0, -200.0)),
        **({"head_scales": d.array((heads,)), "norms": d.array((4, channels)), "eps": (0.1, 1.0)} if d.flag() else {}),
    }


PROBLEMS = [
    matmul,
    batch_matmul,
    transpose_batch_matmul,
    conv3d,
    conv_transpose3d,
    group_norm,
    trans_data,
    swin_ln_qkv,
    swin_ln_qkv_quant,
    window_attention,
    linear,
    mlp,
    swin_block,
]
