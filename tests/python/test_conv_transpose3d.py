from itertools import product

import numpy as np
import pytest

import tilewright as tw
from support import ACTIVATIONS, FLOATS, LAYOUTS, assert_close, channels_last, draw, ones, scatter
from tilewright import _reference as reference


@pytest.fixture
def layer(rng):
    return draw(rng, (2, 5, 3, 4, 5)), draw(rng, (5, 19, 2, 3, 2)), draw(rng, 19), (2, 2, 3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("seed", range(12))
def test_random_layers(dtype, seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = rng.integers(1, [4, 20, 20])
    kernel, stride, dilation = rng.integers(1, 4, (3, 3))
    x = draw(rng, (2, groups * inputs, *rng.integers(3, 6, 3)), dtype)
    weight, bias = draw(rng, (groups * inputs, outputs, *kernel), dtype), draw(rng, groups * outputs, dtype)
    tensors = [scatter(rng, tensor) for tensor in (x, weight, bias)]
    arguments = (*tensors, stride, rng.integers(0, 2, 3), rng.integers(np.maximum(stride, dilation)), groups, dilation)
    assert_close(tw.conv_transpose3d(*arguments), reference.conv_transpose3d(*arguments), dtype)


def test_kernel_is_the_stride():
    result = tw.conv_transpose3d(ones(1, 32, 4, 4, 4), ones(32, 16, 2, 2, 2), stride=2)
    np.testing.assert_array_equal(result, 32 * ones(1, 16, 8, 8, 8), strict=True)


@pytest.mark.parametrize(("layout", "out_layout"), list(product(LAYOUTS, [None, *LAYOUTS])))
def test_layouts(layer, layout, out_layout):
    result = tw.conv_transpose3d(
        reference.store(layer[0], layout).copy(), *layer[1:], layout=layout, out_layout=out_layout
    )
    assert_close(result, reference.store(reference.conv_transpose3d(*layer), out_layout or layout), "float32")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(layer, activation):
    result = tw.conv_transpose3d(*layer, activation=activation, algorithm="direct", out_dtype="float16")
    assert_close(result, reference.activate(reference.conv_transpose3d(*layer), activation), "float16")


def test_unbatched_and_channels_last(layer):
    expected = reference.conv_transpose3d(*layer)
    assert_close(tw.conv_transpose3d(layer[0][1], *layer[1:]), expected[1], "float32")
    result = tw.conv_transpose3d(channels_last(layer[0]), *layer[1:])
    assert np.moveaxis(result, 1, -1).flags.c_contiguous
    assert_close(result, expected, "float32")


def test_one_constant_serves_both_directions_and_any_stride(rng):
    x, weight = draw(rng, (1, 8, 4, 4, 4)), draw(rng, (8, 8, 2, 2, 2))
    constant = tw.constant(weight)
    for function, stride in product((tw.conv_transpose3d, tw.conv3d), (1, 2, 3)):
        assert (function(x, constant, stride=stride) == function(x, weight, stride=stride)).all()


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "stride", {"stride": 0}),
        (ValueError, "output_padding must be less", {"output_padding": 1}),
        (ValueError, "leaves no output", {"padding": 3}),
        (TypeError, "padding must be an integer", {"padding": "same"}),
        (ValueError, "groups", {"groups": 3}),
        (ValueError, "algorithm", {"algorithm": "winograd"}),
        (ValueError, "must have 4 channels", {"weight": ones(4, 2, 3, 3, 3)}),
        (ValueError, "input", {"x": ones(4, 4)}),
        (ValueError, "bias", {"bias": ones(2)}),
        (ValueError, "output", {"out": ones(1, 4, 6, 6, 7)}),
        (TypeError, "int8", {"x": ones(1, 2, 4, 4, 4, dtype="int8")}),
    ],
)
def test_refuses(error, message, options):
    with pytest.raises(error, match=f"conv_transpose3d: .*{message}"):
        tw.conv_transpose3d(**{"x": ones(1, 2, 4, 4, 4), "weight": ones(2, 4, 3, 3, 3), **options})
