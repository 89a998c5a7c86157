from itertools import product

import numpy as np
import pytest

import tilewright as tw
from support import ACTIVATIONS, FLOATS, LAYOUTS, assert_close, channels_last, draw, ones, scatter
from tilewright import _reference as reference


@pytest.fixture
def x(rng):
    return draw(rng, (2, 18, 3, 4, 5)) + draw(rng, (2, 18, 1, 1, 1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("groups", [None, 1, 6, 18])
def test_groups(rng, x, dtype, groups):
    weight, bias = scatter(rng, draw(rng, (2, 18), dtype))
    arguments = (scatter(rng, x.astype(dtype)), groups, weight, bias, 0.1)
    assert_close(tw.group_norm(*arguments), reference.group_norm(*arguments), dtype)


@pytest.mark.parametrize("groups", [None, 1, 6])
@pytest.mark.parametrize(("mean", "spread"), [(1000, 1), (-1000, 0.05), (3e6, 100)])
def test_a_large_mean_and_a_small_spread(rng, groups, mean, spread):
    x = mean + spread * draw(rng, (2, 18, 5, 6, 7))
    expected = reference.group_norm(x, groups)
    assert_close(tw.group_norm(x, groups), expected, "float32")
    weight = draw(rng, (4, 18, 3, 3, 3))
    assert_close(tw.conv3d(x, weight, input_norm=tw.Norm(groups)), reference.conv3d(expected, weight), "float32")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("groups", [None, 1, 6])
@pytest.mark.parametrize("value", [0.1, -1000.1, 54321.7])
def test_a_constant_volume_gives_zero(dtype, groups, value):
    assert (tw.group_norm(np.full((1, 18, 7, 11, 13), value, dtype), groups) == 0).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_residual_comes_before_the_activation(rng, x, activation):
    residual = draw(rng, x.shape, "float16")
    expected = reference.activate(reference.group_norm(x) + residual, activation)
    assert_close(tw.group_norm(x, residual=residual, activation=activation), expected, "float32")


def test_given_statistics_are_used(x):
    statistics = reference.statistics(x).astype("float32")
    assert_close(tw.group_norm(x, 3, statistics=statistics), reference.group_norm(x, 3), "float32")
    fixed = np.broadcast_to(np.array([1, 4], "float32"), (2, 18, 2))
    assert_close(tw.group_norm(x, eps=0, statistics=fixed), (reference.wide(x) - 1) / 2, "float32")


@pytest.mark.parametrize(("layout", "out_layout"), list(product(LAYOUTS, [None, *LAYOUTS])))
@pytest.mark.parametrize("name", ["weight", "bias", "statistics"])
def test_layouts(x, layout, out_layout, name):
    neutral = {"weight": ones(18), "bias": 0 * ones(18), "statistics": reference.statistics(x).astype("float32")}
    result = tw.group_norm(reference.store(x, layout), 2, layout=layout, out_layout=out_layout, **{name: neutral[name]})
    assert_close(result, reference.store(reference.group_norm(x, 2), out_layout or layout), "float32")


def test_unbatched_and_channels_last(x):
    expected = reference.group_norm(x, 2)
    assert_close(tw.group_norm(x[1], 2), expected[1], "float32")
    result = tw.group_norm(channels_last(x), 2)
    assert np.moveaxis(result, 1, -1).flags.c_contiguous
    assert_close(result, expected, "float32")


@pytest.mark.parametrize("name", ["x", "residual"])
def test_in_place(rng, x, name):
    arrays = {"x": scatter(rng, x), "residual": scatter(rng, draw(rng, x.shape))}
    expected = reference.group_norm(x) + arrays["residual"]
    assert tw.group_norm(**arrays, out=arrays[name]) is arrays[name]
    assert_close(arrays[name], expected, "float32")


def test_empty_batch():
    assert tw.group_norm(ones(0, 4, 2, 2, 2), 2).shape == (0, 4, 2, 2, 2)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "num_groups must be positive or None", {"num_groups": 0}),
        (ValueError, "divide the 6 channels", {"num_groups": 4}),
        (TypeError, "num_groups must be an integer", {"num_groups": 2.0}),
        (ValueError, "eps", {"eps": -1}),
        (ValueError, "gamma", {"weight": ones(5)}),
        (ValueError, "statistics", {"statistics": ones(1, 3, 2)}),
        (TypeError, "statistics must be float32", {"statistics": ones(1, 6, 2, dtype="float16")}),
        (ValueError, "residual", {"residual": ones(1, 6, 1, 1, 1)}),
        (ValueError, "x must be a volume", {"x": ones(4, 6, 2)}),
        (ValueError, "x must be a volume", {"layout": "NDC1HWC0"}),
        (ValueError, "layout must be", {"layout": "NCHW"}),
        (ValueError, "number of channels", {"x": ones(1, 2, 1, 2, 2, 16), "layout": "NDC1HWC0"}),
        (ValueError, "input", {"x": ones(1, 2, 1, 2, 2, 16), "layout": "NDC1HWC0", "weight": ones(17)}),
        (TypeError, "int8", {"x": ones(1, 6, 2, 2, 2, dtype="int8")}),
    ],
)
def test_refuses(error, message, options):
    with pytest.raises(error, match=f"group_norm: .*{message}"):
        tw.group_norm(**{"x": ones(1, 6, 2, 2, 2), **options})
