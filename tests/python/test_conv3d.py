from itertools import product

import numpy as np
import pytest

import tilewright as tw
from support import FLOATS, LAYOUTS, assert_close, channels_last, draw, ones, scatter
from tilewright import _reference as reference


@pytest.fixture
def layer(rng):
    return draw(rng, (2, 5, 6, 7, 8)), draw(rng, (19, 5, 2, 3, 4)), draw(rng, 19)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("seed", range(12))
def test_random_layers(dtype, seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = rng.integers(1, [4, 20, 20])
    kernel, stride, dilation = rng.integers(1, 4, (3, 3))
    x = scatter(rng, draw(rng, (2, groups * inputs, *rng.integers(7, 11, 3)), dtype))
    weight, bias = draw(rng, (groups * outputs, inputs, *kernel), dtype), draw(rng, groups * outputs, dtype)
    arguments = (x, scatter(rng, weight), scatter(rng, bias), stride, rng.integers(0, 3, (3, 2)), dilation, groups)
    assert_close(tw.conv3d(*arguments), reference.conv3d(*arguments), dtype)


@pytest.mark.parametrize(
    ("padding", "pairs"),
    [
        ("valid", [(0, 0)] * 3),
        ("same", [(0, 1), (1, 1), (1, 2)]),
        (2, [(2, 2)] * 3),
        ((1,), [(1, 1)] * 3),
        ([0, 1, 2], [(0, 0), (1, 1), (2, 2)]),
        (((2, 0), 1, (0, 3)), [(2, 0), (1, 1), (0, 3)]),
    ],
)
@pytest.mark.parametrize("algorithm", ["auto", "direct"])
def test_padding(layer, padding, pairs, algorithm):
    result = tw.conv3d(*layer, padding=padding, algorithm=algorithm)
    assert_close(result, reference.conv3d(*layer, padding=pairs), "float32")


@pytest.mark.parametrize(("layout", "out_layout"), list(product(LAYOUTS, [None, *LAYOUTS])))
def test_layouts(layer, layout, out_layout):
    x, weight, bias = layer
    result = tw.conv3d(reference.store(x, layout).copy(), weight, bias, layout=layout, out_layout=out_layout)
    assert result.flags.c_contiguous
    assert_close(result, reference.store(reference.conv3d(*layer), out_layout or layout), "float32")


@pytest.mark.parametrize("weight_layout", ["NDHWC", "FRACTAL_Z_3D"])
def test_weight_layouts_with_same_padding(layer, weight_layout):
    x, weight, bias = layer
    shape = weight.shape if weight_layout == "FRACTAL_Z_3D" else None
    stored = reference.store(weight, weight_layout)
    result = tw.conv3d(x, stored, bias, padding="same", dilation=2, weight_layout=weight_layout, weight_shape=shape)
    assert_close(result, reference.conv3d(*layer, padding=[(1, 1), (2, 2), (3, 3)], dilation=[2] * 3), "float32")


@pytest.mark.parametrize(("c0", "used"), [(None, 8), (4, 4)])
def test_channel_block_follows_the_input_unless_given(layer, c0, used):
    result = tw.conv3d(reference.store(layer[0], "NDC1HWC0", 8), *layer[1:], layout="NDC1HWC0", c0=c0)
    assert_close(result, reference.store(reference.conv3d(*layer), "NDC1HWC0", used), "float32")


@pytest.mark.parametrize("layout", ["NCDHW", "NDHWC"])
def test_unbatched(rng, layer, layout):
    x, expected = reference.store(layer[0], layout)[1], reference.store(reference.conv3d(*layer), layout)[1]
    assert_close(tw.conv3d(x, *layer[1:], layout=layout), expected, "float32")
    out = scatter(rng, np.zeros(expected.shape, "float32"))
    assert tw.conv3d(x, *layer[1:], layout=layout, out=out) is out
    assert_close(out, expected, "float32")


def test_channels_last_input_gives_channels_last_result(layer):
    x = channels_last(layer[0])
    result = tw.conv3d(x, *layer[1:])
    assert np.moveaxis(result, 1, -1).flags.c_contiguous
    assert_close(result, reference.conv3d(*layer), "float32")
    assert tw.conv3d(x, *layer[1:], out_layout="NCDHW").flags.c_contiguous


@pytest.mark.parametrize("x", [ones(1, 1, 4, 4, 4), ones(4, 4, 4)[None, None], ones(1, 1, 1, 1, 1)])
def test_one_plain_channel_gives_a_plain_result(x):
    assert tw.conv3d(x, ones(3, 1, 1, 1, 1), padding=1).flags.c_contiguous


@pytest.mark.parametrize("dtype", FLOATS)
def test_winograd(rng, dtype):
    x, weight = draw(rng, (2, 5, 6, 7, 9), dtype), draw(rng, (19, 5, 3, 3, 3), dtype)
    result = tw.conv3d(x, weight, padding=1, algorithm="winograd")
    assert_close(result, reference.conv3d(x, weight, padding=[(1, 1)] * 3), dtype)
    assert (tw.conv3d(x, tw.constant(weight), padding=1, algorithm="winograd") == result).all()


def test_the_algorithm_reaches_the_plan(rng):
    x, weight = draw(rng, (1, 32, 8, 16, 16)), draw(rng, (32, 32, 3, 3, 3))
    direct, winograd = (tw.conv3d(x, weight, algorithm=name) for name in ("direct", "winograd"))
    assert (direct != winograd).any()
    x[0, 0, 3, 5, 6] = np.nan
    assert np.isnan(tw.conv3d(x, weight, algorithm="direct")).sum() == 32 * 27


def test_empty_batch():
    assert tw.conv3d(ones(0, 2, 4, 4, 4), ones(3, 2, 3, 3, 3)).shape == (0, 3, 2, 2, 2)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "stride", {"stride": 0}),
        (ValueError, "stride must have 1 or 3 values", {"stride": (1, 1)}),
        (TypeError, "stride must be an integer, got float", {"stride": 1.0}),
        (ValueError, "conv3d", {"dilation": 3046875451}),
        (ValueError, "padding", {"padding": -1}),
        (ValueError, "padding must be 'same', 'valid' or numbers", {"padding": "full"}),
        (ValueError, "padding must have 1 or 2 values", {"padding": [(1, 1, 1)] * 3}),
        (ValueError, "needs a stride of 1", {"padding": "same", "stride": 2}),
        (ValueError, "groups", {"groups": 0}),
        (ValueError, "groups", {"groups": 3}),
        (ValueError, "algorithm must be 'auto', 'direct' or 'winograd'", {"algorithm": "fft"}),
        (ValueError, "winograd algorithm needs", {"algorithm": "winograd", "stride": 5}),
        (ValueError, "layout is not a format", {"layout": "NWHC"}),
        (TypeError, "layout must be a string", {"layout": 3}),
        (ValueError, "NCHW", {"out_layout": "NCHW"}),
        (ValueError, "weight_shape", {"weight_layout": "FRACTAL_Z_3D", "weight": ones(27, 1, 16, 16)}),
        (ValueError, "weight", {"weight": ones(4, 2, 3), "padding": "same"}),
        (ValueError, "input", {"x": ones(4, 4)}),
        (ValueError, "input", {"x": ones(), "layout": "NDC1HWC0"}),
        (ValueError, "bias", {"bias": ones(5)}),
        (ValueError, "(?i)c0", {"out_layout": "NDC1HWC0", "c0": 0}),
        (ValueError, "c0 is 8", {"out_layout": "NDC1HWC0", "c0": 8, "out": ones(1, 2, 1, 2, 2, 16)}),
        (TypeError, "int8", {"x": ones(1, 2, 4, 4, 4, dtype="int8")}),
    ],
)
def test_refuses(error, message, options):
    with pytest.raises(error, match=message):
        tw.conv3d(**{"x": ones(1, 2, 4, 4, 4), "weight": ones(4, 2, 3, 3, 3), **options})
