"""The promised error on every route, for long sums of equal terms, whose roundings all lean one way."""

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, channels_last, ones
from tilewright import _core, _expected
from tilewright import _reference as reference


def tenths(*shape):
    return np.full(shape, 0.1, "float32")


def check(route, operator, **arguments):
    assert _core._describe_plan(operator, arguments)["algorithm"].startswith(route)
    assert_close(operator(**arguments), getattr(_expected, operator.__name__)(**arguments), "float32")


@pytest.mark.parametrize(("rows", "columns"), [(1, 16), (3, 5), (16, 1)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_thin_product(rows, columns, order):
    depth = 262144
    a, b = tenths(rows, depth), ones(depth, columns)
    if rows > columns:
        check("thin", tw.matmul, a=np.asarray(a, order=order), b=b)
    else:
        check("thin", tw.matmul, a=a, b=np.asarray(b, order=order))


def test_dot_product_of_millions():
    check("thin", tw.matmul, a=tenths(1 << 24), b=ones(1 << 24))


@pytest.mark.parametrize("depth", [1 << 22, (1 << 25) + 5])
def test_blocked_product(depth):
    # With no contiguous axis, even so few rows and columns take the blocked route.
    a, b = np.broadcast_to(tenths(), (2, depth)), np.broadcast_to(ones(), (depth, 3))
    assert_close(tw.matmul(a, b), np.full((2, 3), reference.wide(tenths()) * depth), "float32")


@pytest.mark.parametrize(("algorithm", "inputs"), [("direct", 200000), ("winograd", 300000)])
def test_convolution_over_many_channels(algorithm, inputs):
    x, weight = channels_last(tenths(1, inputs, 1, 4, 4)), ones(2, inputs, 1, 3, 3)
    check(algorithm, tw.conv3d, x=x, weight=weight, algorithm=algorithm)


@pytest.mark.parametrize(("route", "outputs"), [("depthwise", 1), ("direct", 2)])
def test_convolution_over_many_taps(route, outputs):
    side = 256
    x, weight = tenths(1, 1, side, side, side), np.broadcast_to(ones(), (outputs, 1, side, side, side))
    assert _core._describe_plan(tw.conv3d, {"x": x, "weight": weight})["algorithm"] == route
    assert_close(tw.conv3d(x, weight), np.full((1, outputs, 1, 1, 1), x.sum(dtype=float)), "float32")


@pytest.mark.parametrize(("route", "shape"), [("planar", (2, 1000, 1, 1, 1)), ("depthwise", (1, 1, 8, 8, 8))])
def test_small_terms_on_a_large_bias(route, shape):
    x = np.full((1, shape[1], 8, 8, 71), 0.49 * 2**-23, "float32")
    check(route, tw.conv3d, x=x, weight=ones(*shape), bias=ones(shape[0]))


def test_transposed_convolution():
    inputs = 1 << 21
    check(
        "phases", tw.conv_transpose3d, x=tenths(1, inputs, 1, 1, 2), weight=ones(inputs, 1, 1, 1, 2), stride=(1, 1, 2)
    )


def test_linear_and_mlp():
    width = 1 << 22
    first, second = reference.Layer(tenths(width, 1)), reference.Layer(ones(2, width))
    packed = [tw.Layer(**layer._asdict()) for layer in (first, second)]
    assert_close(tw.linear(tenths(1, width), packed[1]), second(tenths(1, width)), "float32")
    assert_close(tw.mlp(ones(1, 1), *packed, activation=None), second(first(ones(1, 1))), "float32")


def test_layer_norm():
    width = 1 << 21
    x = np.resize(np.array([0.1, 0.1, 0.7], "float32"), (1, width))
    layer = reference.Layer(np.eye(3, width, dtype="float32"), gamma=ones(width), beta=0 * ones(width))
    assert_close(tw.linear(x, tw.Layer(**layer._asdict())), layer(x), "float32")


def test_attention_over_a_large_window():
    side = 90
    q, k, v = ones(1, 1, side**2, 1), tenths(1, 1, side**2, 1), tenths(1, 1, side**2, 1)
    k[0, 0, 0] = 0.3
    result = tw.window_attention(q, k, v, size=side, window=side)
    assert_close(result, reference.wide(v[0]), "float32")


def test_statistics_over_a_large_box():
    x = np.resize(np.array([0.1, -0.1], "float32"), (1, 1, 1, 64, 64))
    y, statistics = tw.conv3d(x, ones(1, 1, 1, 1, 1), statistics=True)
    assert_close(statistics, reference.statistics(y), "float32")
