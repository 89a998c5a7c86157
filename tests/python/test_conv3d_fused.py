"""The layers that conv3d computes around its convolution."""

import numpy as np
import pytest

import tilewright as tw
from support import ACTIVATIONS, FLOATS, LAYOUTS, assert_close, channels_last, draw, ones, scatter
from tilewright import _core
from tilewright import _reference as reference

SAME = [(1, 1)] * 3


@pytest.fixture
def layer(rng):
    return draw(rng, (2, 6, 4, 5, 7)), draw(rng, (18, 6, 3, 3, 3)) / 8, draw(rng, 18)


def convolve(*arguments):
    return reference.conv3d(*arguments, padding=SAME)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_residual_comes_before_the_activation(rng, layer, activation):
    residual = scatter(rng, draw(rng, (2, 18, 4, 5, 7)))
    expected = reference.activate(convolve(*layer) + residual, activation)
    assert_close(tw.conv3d(*layer, padding=1, residual=residual, activation=activation), expected, "float32")
    assert tw.conv3d(*layer, padding=1, residual=residual, activation=activation, out=residual) is residual
    assert_close(residual, expected, "float32")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_all_layers_at_once(rng, layer, dtype, layout, algorithm):
    x, weight, bias = (tensor.astype(dtype) for tensor in layer)
    (gamma, beta), residual = draw(rng, (2, 6), dtype), draw(rng, (2, 18, 4, 5, 7), dtype)
    result, statistics = tw.conv3d(
        reference.store(x, layout),
        weight,
        bias,
        padding=1,
        input_norm=tw.Norm(3, gamma, beta, 0.1, activation="gelu"),
        residual=reference.store(residual, layout),
        activation="silu",
        statistics=True,
        layout=layout,
        algorithm=algorithm,
    )
    normal = reference.activate(reference.group_norm(x, 3, gamma, beta, 0.1), "gelu")
    expected = reference.activate(convolve(normal, weight, bias) + reference.wide(residual), "silu")
    assert_close(result, reference.store(expected, layout), dtype)
    assert_close(statistics, reference.statistics(reference.load(result, layout, expected.shape)), "float32")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("inputs", "groups"), [(1, 1), (32, 32)])
def test_the_norm_of_a_constant_volume_is_zero(rng, dtype, layout, inputs, groups):
    x = reference.store(np.full((1, inputs, 5, 6, 7), -1024, dtype), layout)
    weight, bias = draw(rng, (32, 1, 1, 1, 1), dtype), draw(rng, 32, dtype)
    y, statistics = tw.conv3d(x, weight, bias, groups=groups, statistics=True, layout=layout)
    assert (tw.group_norm(y, statistics=statistics, layout=layout) == 0).all()
    assert (tw.conv3d(y, ones(4, 32, 1, 1, 1), input_norm=tw.Norm(statistics=statistics), layout=layout) == 0).all()


def test_a_norm_holds_the_arguments_of_group_norm(rng, layer):
    x, weight, bias = layer
    norm = tw.Norm(2, *draw(rng, (2, 6)), 0.5, ones(2, 6, 2), ("leaky_relu", 0.2))
    stored = tw.group_norm(x, **norm._asdict())
    assert_close(tw.conv3d(*layer, padding=1, input_norm=norm), convolve(stored, weight, bias), "float32")


def test_statistics_fill_a_given_array(rng, layer):
    given = scatter(rng, ones(2, 18, 2))
    assert tw.conv3d(*layer, padding=1, statistics=given)[1] is given
    assert_close(given, reference.statistics(convolve(*layer)), "float32")


@pytest.mark.parametrize("off", [False, None])
def test_without_statistics_the_result_comes_alone(layer, off):
    assert_close(tw.conv3d(*layer, padding=1, statistics=off), convolve(*layer), "float32")


def test_no_array_has_a_batch_axis_if_x_has_none(rng, layer):
    x, weight, bias = layer
    residual = draw(rng, (18, 4, 5, 7))
    norm = tw.Norm(statistics=reference.statistics(x)[1].astype("float32"))
    result, statistics = tw.conv3d(x[1], weight, bias, padding=1, input_norm=norm, residual=residual, statistics=True)
    expected = convolve(reference.group_norm(x), weight, bias) + residual
    assert_close(result, expected[1], "float32")
    assert_close(statistics, reference.statistics(expected)[1], "float32")


@pytest.mark.parametrize("arrange", [np.copy, channels_last])
def test_a_unet_level_with_no_concatenation(rng, layer, arrange):
    x, first, bias = layer
    second, up, low = draw(rng, (8, 18, 3, 3, 3)), draw(rng, (3, 5, 2, 1, 1)), draw(rng, (2, 3, 2, 5, 7))
    joined = arrange(np.full((2, 13, 4, 5, 7), np.nan, "float32"))

    y, statistics = tw.conv3d(arrange(x), first, bias, padding=1, statistics=True)
    norm = tw.Norm(statistics=statistics, activation="relu")
    y, statistics = tw.conv3d(y, second, padding=1, input_norm=norm, statistics=True)
    tw.group_norm(y, 2, statistics=statistics, out=joined[:, 5:])
    tw.conv_transpose3d(low, up, stride=(2, 1, 1), out=joined[:, :5])

    middle = reference.activate(reference.group_norm(convolve(*layer)), "relu")
    halves = reference.conv_transpose3d(low, up, stride=(2, 1, 1)), reference.group_norm(convolve(middle, second), 2)
    assert_close(joined, np.concatenate(halves, 1), "float32")


def test_each_option_is_part_of_the_plan_and_no_value_is(rng, layer):
    x, weight, bias = layer
    for _ in range(2):
        plans = _core._cached_plan_count()
        gamma = draw(rng, 6)
        for norm in (
            tw.Norm(),
            tw.Norm(2),
            tw.Norm(eps=1),
            tw.Norm(weight=gamma),
            tw.Norm(bias=gamma),
            tw.Norm(activation=("leaky_relu", 0.25)),
            tw.Norm(activation=("leaky_relu", 0.5)),
        ):
            expected = convolve(reference.activate(reference.group_norm(x, *norm[:4]), norm.activation), weight, bias)
            assert_close(tw.conv3d(*layer, padding=1, input_norm=norm), expected, "float32")
    assert _core._cached_plan_count() == plans


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "activation must be 'relu'", {"activation": "tanh"}),
        (ValueError, "activation must be a name or", {"activation": ("relu", 0.1)}),
        (ValueError, "activation must be a name or", {"activation": ("leaky_relu",)}),
        (ValueError, "slope must be finite", {"activation": ("leaky_relu", np.nan)}),
        (TypeError, "activation must be a number", {"activation": ("leaky_relu", "steep")}),
        (TypeError, "activation must be a string", {"activation": np.tanh}),
        (ValueError, "residual", {"residual": ones(1, 4, 2, 2, 1)}),
        (ValueError, "statistics", {"statistics": ones(1, 2, 2)}),
        (ValueError, "statistics is read-only", {"statistics": np.broadcast_to(ones(2), (1, 4, 2))}),
        (TypeError, "statistics must be float32", {"statistics": ones(1, 4, 2, dtype="float16")}),
        (TypeError, "statistics must be a NumPy array", {"statistics": "yes"}),
        (TypeError, "input_norm must be a tilewright.Norm", {"input_norm": {"num_groups": 2}}),
        (TypeError, "input_norm must be a tilewright.Norm", {"input_norm": (2, None)}),
        (TypeError, "input_norm.weight must be", {"input_norm": tw.Norm(weight=[1.0, 1.0])}),
        (ValueError, "input_norm.num_groups must be positive", {"input_norm": tw.Norm(-1)}),
        (ValueError, "statistics", {"input_norm": tw.Norm(statistics=ones(1, 4, 2))}),
    ],
)
def test_refuses(error, message, options):
    with pytest.raises(error, match=f"conv3d: .*{message}"):
        tw.conv3d(ones(1, 2, 4, 4, 4), ones(4, 2, 3, 3, 3), **options)
