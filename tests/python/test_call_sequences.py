"""Random sequences of calls that share a few constants and Layers, each judged against float64.

The shapes are square or cubic, so that many readings fit one constant. TILEWRIGHT_TEST_SEED is the first seed, and
TILEWRIGHT_TEST_CASES the number of sequences.
"""

import math
import os
from functools import partial

import numpy as np

import tilewright as tw
from support import ACTIVATIONS, FLOATS, LAYOUTS, channels_last, draw, draw_layer, scatter
from tilewright import _expected
from tilewright import _reference as reference

FIRST_SEED = int(os.environ.get("TILEWRIGHT_TEST_SEED", "0"))
CASES = int(os.environ.get("TILEWRIGHT_TEST_CASES", "200"))
CALLS = 12


class Shared:
    """What the library gets on every call, and what the reference gets in its place."""

    def __init__(self, given, plain):
        self.given, self.plain = given, plain

    def __repr__(self):
        return repr(self.given)


class Draws:
    """Each method that takes a weight gives an operator's name and arguments."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick("float32", *FLOATS)
        # Calls that differ in little are the likeliest to meet in a cache, so most of them have these sizes.
        self.rows = self.pick(1, 3, 20, 100)
        self.extents = self.pick((3, 4, 5), (4, 4, 4), (3, 8, 32))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def rarely(self, usual, *others):
        return self.pick(*others) if self.rng.integers(4) == 0 else usual

    def arranged(self, values):
        return self.rarely(values, scatter(self.rng, values))

    def array(self, *shape):
        dtype = self.dtype if self.dtype == "int8" else self.rarely(self.dtype, *FLOATS)
        return self.arranged(draw(self.rng, shape, dtype))

    def constant(self, *shape, batch_axes=0):
        distinct = [self.rarely(extent, 1) if axis < batch_axes else extent for axis, extent in enumerate(shape)]
        values = np.broadcast_to(self.arranged(draw(self.rng, distinct, self.dtype)), shape)
        return Shared(tw.constant(values), values)

    def layer(self, inputs, outputs, norm=False):
        # A bfloat16 Layer may round its input.
        layer = draw_layer(self.rng, inputs, outputs, self.pick("float32", "float16"), norm)
        return Shared(tw.Layer(**layer._asdict()), layer)

    def matmul(self, weight):
        shape = weight.plain.shape
        batch = self.rarely(shape[:-2], (), (2, *shape[:-2]))
        a = self.array(*batch, self.rarely(self.rows, 2, 70), shape[-2:][0])
        return "matmul", {
            "a": self.rarely(a, a[(0,) * (a.ndim - 1)], weight if shape[-2:][0] == shape[-1] else a),
            "b": weight,
        }

    def batch_matmul(self, weight):
        *batch, rows, columns = weight.plain.shape
        adj_x, adj_y = self.pick(False, True), self.pick(False, True)
        lhs = self.array(*batch, self.rows, columns if adj_y else rows)
        return "batch_matmul", {"lhs": lhs.mT if adj_x else lhs, "rhs": weight, "adj_x": adj_x, "adj_y": adj_y}

    def transpose_batch_matmul(self, weight):
        orders = {name: tuple(self.rng.permutation(3).tolist()) for name in ("perm_x1", "perm_x2", "perm_y")}
        batch, depth, _ = weight.plain.transpose(orders["perm_x2"]).shape
        x1 = self.array(batch, self.rows, depth).transpose(np.argsort(orders["perm_x1"]))
        return "transpose_batch_matmul", {"x1": x1, "x2": weight, **orders}

    def volume(self, channels):
        layout = self.rarely("NCDHW", *LAYOUTS)
        x = self.array(self.rarely(1, 2), channels, *self.rarely(self.extents, (5, 3, 9)))
        return {
            "x": reference.store(self.rarely(x, channels_last(x)), layout),
            "layout": layout,
            "out_layout": self.rarely(None, *LAYOUTS),
            "activation": self.rarely(None, *ACTIVATIONS),
        }

    def conv3d(self, weight, logical=None, groups=None):
        layout = "FRACTAL_Z_3D" if logical else self.pick("NCDHW", "NDHWC")
        outputs, inputs, *kernel = logical or reference.load(weight.plain, layout).shape
        groups, stride = groups or self.rarely(1, outputs), self.rarely(1, 2, (1, 2, 1))
        winograd = ["winograd"] if kernel[1:] == [3, 3] and stride == 1 else []
        return "conv3d", self.volume(inputs * groups) | {
            "weight": weight,
            "stride": stride,
            "padding": self.rarely(1, 2, (1, 2, 1), ((2, 0), (1, 1), (0, 2)), "same" if stride == 1 else 1),
            "groups": groups,
            "algorithm": self.pick("auto", "direct", *winograd),
            "weight_layout": layout,
            "weight_shape": logical,
        }

    def blocked_conv3d(self, weight, channels, kernel):
        # With two groups, twice the inputs lie along the diagonal.
        groups, inputs = self.rarely((1, 17), (1, 18), (2, 9))
        return self.conv3d(weight, (channels, inputs, *self.rng.permutation(kernel).tolist()), groups)

    def conv_transpose3d(self, weight):
        inputs, _, *kernel = weight.plain.shape
        stride = [self.pick(1, taps) for taps in kernel]
        return "conv_transpose3d", self.volume(inputs) | {
            "weight": weight,
            "stride": self.rarely(stride, 2, 3),
            "padding": self.rarely(0, 1, (0, 1, 0)),
            "dilation": self.rarely(1, 2),
            "groups": self.rarely(1, inputs),
        }

    def windows(self):
        return {"heads": self.pick(1, 2), "size": self.pick((4, 6), (6, 4)), "window": 2, "shift": self.pick(0, 1)}

    def swin_ln_qkv(self, weight):
        channels = min(weight.plain.shape)
        gamma, beta = draw(self.rng, (2, channels))
        x = self.array(1, 24, channels)
        return "swin_ln_qkv", {"x": x, "gamma": gamma, "beta": beta, "weight": weight, **self.windows()}

    def linear(self, *layers):
        layer = self.pick(*layers)
        x = self.array(self.rows, layer.plain.weight.shape[1])
        return "linear", {"x": x, "layer": layer, "activation": self.pick(*ACTIVATIONS)}

    def mlp(self, *layers):
        first, second = self.pick(*layers), self.pick(*(each for each in layers if each.plain.gamma is None))
        x = self.array(self.rows, first.plain.weight.shape[1])
        return "mlp", {"x": x, "first": first, "second": second, "activation": self.pick(*ACTIVATIONS)}

    def swin_block(self, qkv, normalised, *layers):
        x = self.array(1, 24, qkv.plain.weight.shape[1])
        projection, second = self.pick(*layers), self.pick(*layers)
        shared = {"qkv": qkv, "projection": projection, "first": normalised, "second": second}
        return "swin_block", {"x": x, **shared, **self.windows()}


def products(draws):
    draws.dtype = draws.rarely(draws.dtype, "int8")
    rank = draws.pick(1, 2, 2, 3, 3, 4)
    side = draws.pick(2, 5, 16, *([70, 130] if rank < 3 else []))
    weight = draws.constant(*[side] * rank, batch_axes=rank - 2)
    readers = [draws.matmul, *[draws.batch_matmul] * (rank > 1), *[draws.transpose_batch_matmul] * (rank == 3)]
    return [partial(reader, weight) for reader in readers]


def convolutions(draws):
    side = draws.pick(2, 3)
    weight = draws.constant(draws.pick(side, 18), *draws.rarely([side] * 4, [1] * 4, [1, side, side, 1]))
    return [partial(reader, weight) for reader in (draws.conv3d, draws.conv_transpose3d) * 2 + (draws.batch_matmul,)]


def transposed_convolutions(draws):
    return [partial(draws.conv_transpose3d, draws.constant(*[draws.pick(2, 3)] * 5))]


def blocked_convolutions(draws):
    channels, kernel = draws.pick(2, 6), draws.pick((1, 1, 2), (1, 3, 3), (1, 2, 3))
    return [partial(draws.blocked_conv3d, draws.constant(2 * math.prod(kernel), 1, 16, 16), channels, kernel)]


def projections(draws):
    # A bfloat16 weight may round the normalised input.
    draws.dtype = draws.pick("float32", "float16")
    channels = draws.pick(8, 70)
    weight = draws.constant(*draws.pick((channels, 3 * channels), (3 * channels, channels)))
    return [partial(reader, weight) for reader in (draws.swin_ln_qkv, draws.matmul, draws.batch_matmul)]


def layers(draws):
    side = draws.pick(8, 34)
    qkv, square = (
        draws.layer(side, 3 * side, norm=True),
        [draws.layer(side, side, norm) for norm in (True, False, False)],
    )
    return [partial(draws.linear, qkv, *square), partial(draws.mlp, *square), partial(draws.swin_block, qkv, *square)]


def run_sequence(seed):
    draws = Draws(seed)
    family = draws.pick(
        products,
        products,
        convolutions,
        convolutions,
        transposed_convolutions,
        blocked_convolutions,
        projections,
        layers,
    )
    callers, history = family(draws), []
    for _ in range(CALLS):
        name, arguments = draws.pick(*callers)()
        history.append(f"{name} { ({key: getattr(value, 'shape', value) for key, value in arguments.items()}) }")
        given = {key: value.given if isinstance(value, Shared) else value for key, value in arguments.items()}
        plain = {key: value.plain if isinstance(value, Shared) else value for key, value in arguments.items()}
        expected = getattr(_expected, name)(**plain)
        result = np.asarray(getattr(tw, name)(**given, out_dtype=None if draws.dtype == "int8" else "float32"))
        # A result of a few elements may be a leftover of cancellation, so the error is judged against the terms too.
        scale = max(np.linalg.norm(expected), math.sqrt(expected.size))
        report = "\n".join([f"the last call is wrong with TILEWRIGHT_TEST_SEED={seed}:", *history])
        assert result.shape == expected.shape, report
        assert np.linalg.norm(result - expected) <= reference.tolerance(result.dtype) * scale, report


def test_calls_that_share_weights_do_not_disturb_each_other():
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        run_sequence(seed)
