"""Layers, the operators on them, and calibration."""

import gc

import numpy as np
import pytest

import tilewright as tw
from support import ACTIVATIONS, FLOATS, MAPS, assert_close, draw, draw_layer, draw_rows, ones, packed, scatter
from tilewright import _expected
from tilewright import _reference as reference


def assert_within_rounding(result, expected, weight_dtype):
    assert reference.relative_error(result, expected) <= max(2e-5, _expected.rounded_tolerance([weight_dtype]))


def block_layers(rng, dtype="float32", channels=24):
    return {
        "qkv": draw_layer(rng, channels, 3 * channels, dtype, norm=True),
        "projection": draw_layer(rng, channels, channels, dtype),
        "first": draw_layer(rng, channels, 70, dtype, norm=True),
        "second": draw_layer(rng, 70, channels, dtype),
    }


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("weight", ["float32", "float16", "int8"])
@pytest.mark.parametrize("norm", [False, True])
def test_linear(rng, dtype, weight, norm):
    layer = draw_layer(rng, 37, 70, weight, norm)
    x, residual = scatter(rng, draw_rows(rng, (2, 30, 37), dtype, layer)), scatter(rng, draw(rng, (2, 30, 70)))
    for activation in ACTIVATIONS:
        arguments = {"x": x, "layer": layer, "activation": activation, "residual": residual}
        assert_close(tw.linear(**packed(arguments)), _expected.linear(**arguments), dtype)


@pytest.mark.parametrize("weight", [*FLOATS, "int8"])
def test_mlp_in_place(rng, weight):
    x = draw(rng, (300, 24))
    layers = {"first": draw_layer(rng, 24, 99, weight, norm=True), "second": draw_layer(rng, 99, 24, weight)}
    expected = _expected.mlp(x, **layers, residual=x)
    assert tw.mlp(x, **packed(layers), residual=x, out=x) is x
    assert_within_rounding(x, expected, weight)


@pytest.mark.parametrize("weight", [*FLOATS, "int8"])
@pytest.mark.parametrize("windows", MAPS, ids=str)
def test_swin_block(rng, weight, windows):
    tokens = reference.Windows(**windows).masks().shape[1]
    x = draw(rng, (3, *windows["size"], 24))
    arguments = block_layers(rng, weight) | windows | {"heads": 3, "bias": draw(rng, (3, tokens, tokens))}
    result = tw.swin_block(scatter(rng, x), **packed(arguments))
    assert_within_rounding(result, _expected.swin_block(x, **arguments), weight)
    assert (tw.swin_block(x, **packed(arguments), out=x) == result).all()


@pytest.mark.parametrize("weight", ["float32", "float16"])
@pytest.mark.parametrize("windows", MAPS, ids=str)
def test_swin_block_of_version_2(rng, weight, windows):
    cut = reference.Windows(**windows)
    tokens = cut.masks().shape[1]
    x, bias, scales, norms = (
        draw(rng, shape) for shape in [(3, *windows["size"], 24), (3, tokens, tokens), (3,), (4, 24)]
    )
    widths = {"qkv": (24, 72), "projection": (24, 24), "first": (24, 70), "second": (70, 24)}
    layers = {name: draw_layer(rng, *each, weight) for name, each in widths.items()}
    common = {**windows, "heads": 3, "bias": bias, "eps": (0.1, 0.2)}
    expected = _expected.swin_block(x, **layers, **common, head_scales=scales, norms=norms)
    extra = {"head_scales": scatter(rng, scales), "norms": scatter(rng, norms)}
    assert_close(tw.swin_block(x, **packed(layers), **common, **extra), expected, "float32")
    with pytest.raises(ValueError, match="norms"):
        tw.swin_block(x, **packed(layers), **common, **extra | {"norms": norms[:3]})


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("windows", MAPS, ids=str)
def test_blocks_in_a_graph_between_layers_whose_channels_come_first(rng, version, windows):
    tokens = reference.Windows(**windows).masks().shape[1]
    x, layers = draw(rng, (2, 24, *windows["size"])), block_layers(rng)
    settings = windows | {"heads": 3, "bias": draw(rng, (3, tokens, tokens))}
    if version == 2:
        layers = {name: draw_layer(rng, *layer.weight.shape[::-1]) for name, layer in layers.items()}
        settings |= {"head_scales": draw(rng, (3,)), "norms": draw(rng, (4, 24)), "eps": (0.1, 0.2)}
    first = _expected.swin_block(np.moveaxis(x, 1, -1), **layers, **settings)
    last = _expected.swin_block(_expected.swin_block(first, **layers, **settings), **layers, **settings)
    graph = tw.Graph()
    values = [graph.permute(graph.input(x), (0, *range(2, x.ndim), 1))]
    for _ in range(3):
        values.append(graph.swin_block(values[-1], **packed(layers), **settings))
    total = graph.activate(graph.add(values[3], values[1]), "relu")
    graph.output(graph.permute(total, (0, x.ndim - 1, *range(1, x.ndim - 1))))
    network = tw.Network(graph)
    settings["bias"][...] = 0
    del graph
    assert_close(network(x), np.moveaxis(np.maximum(first + last, 0), -1, 1), "float32")
    assert [step.operation for step in network.steps].count("swin_block") == 3


def test_a_graph_applies_a_layer_along_the_last_axis(rng):
    x, weight, bias = draw(rng, (2, 24, 5, 7)), draw(rng, (40, 24)), draw(rng, (40,))
    graph = tw.Graph()
    channels_last = graph.permute(graph.input(x), (0, 2, 3, 1))
    graph.output(graph.activate(graph.layer(channels_last, tw.Layer(weight, bias)), "relu"))
    expected = np.maximum(np.moveaxis(x, 1, -1).astype(np.float64) @ weight.T.astype(np.float64) + bias, 0)
    assert_close(tw.Network(graph)(x), expected, "float32")
    graph.layer(graph.input(x), tw.Layer(weight))
    with pytest.raises(ValueError, match=r"node 'layer \d+': .*24"):
        tw.Network(graph)


def test_a_graph_names_a_block_that_does_not_fit(rng):
    graph = tw.Graph()
    graph.output(graph.swin_block(graph.input((1, 5, 24)), **packed(block_layers(rng)), heads=3, size=2, window=2))
    with pytest.raises(ValueError, match=r"node 'swin_block 1': .*x must"):
        tw.Network(graph)


def test_a_layer_is_a_snapshot():
    weight = ones(5, 3, dtype="float16")
    layer = tw.Layer(weight)
    weight[...] = 2
    del weight
    gc.collect()
    assert tw.linear(ones(3), layer).tolist() == [3] * 5
    assert (repr(layer), layer.packed_nbytes >= 30) == ("Layer(shape=(5, 3), dtype=float16)", True)


def test_calibration_keeps_a_layer_with_outlier_channels(rng):
    spread = np.where(np.arange(64) % 16 == 0, 100, 1).astype("float32")
    layer = draw_layer(rng, 64, 48)
    layer = layer._replace(weight=layer.weight / spread)
    calibration = tw.Calibration(64)
    for _ in range(4):
        calibration.observe((1 + draw(rng, (2, 250, 64))) * spread)
    assert (calibration.channels, calibration.rows) == (64, 2000)
    unseen = (1 + draw(rng, (100, 64))) * spread
    result = tw.linear(unseen, tw.Layer(**calibration.quantize(layer.weight, layer.bias)))
    # With one step for all channels, the small ones would be lost whole.
    assert reference.relative_error(result, layer(unseen)) < 0.02


def test_calibration_feeds_swin_ln_qkv_quant(rng):
    layer, x = draw_layer(rng, 24, 72, norm=True), draw(rng, (8, 36, 24))
    norm, windows = {"gamma": layer.gamma, "beta": layer.beta}, {"size": 6, "window": 4, "shift": 2}
    calibration = tw.Calibration(24)
    calibration.observe(x, **norm)
    result = tw.swin_ln_qkv_quant(x, **norm, **calibration.quantize(layer.weight, layer.bias), heads=3, **windows)
    expected = reference.swin_qkv(x, layer, 3, reference.Windows(**windows))
    assert reference.relative_error(np.stack(result), expected) < 0.02


def test_a_calibrated_block_follows_the_float_one(rng):
    layers, settings = block_layers(rng), {"heads": 3, "size": 10, "window": 4, "shift": 2}
    calibrations = [tw.Calibration(layer.weight.shape[1]) for layer in layers.values()]
    seen, unseen = draw(rng, (2, 16, 100, 24))
    observed = tw.swin_block(seen, **packed(layers), **settings, observe=calibrations)
    assert_close(observed, _expected.swin_block(seen, **layers, **settings), "float32")
    assert [each.rows for each in calibrations[1:]] == [1600] * 3
    int8 = {
        name: layer._replace(**calibration.quantize(layer.weight, layer.bias))
        for (name, layer), calibration in zip(layers.items(), calibrations, strict=True)
    }
    result = tw.swin_block(unseen, **packed(int8), **settings)
    assert reference.relative_error(result, _expected.swin_block(unseen, **layers, **settings)) < 0.03


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (ValueError, "is the model calibrated", {"quant_scale": None}),
        (ValueError, "dequant_scale must not be all zero", {"dequant_scale": 0 * ones(3)}),
        (ValueError, "quant_offset must be finite", {"quant_offset": np.nan * ones(4)}),
        (ValueError, "beta is missing", {"gamma": ones(4)}),
        (ValueError, "weight must have shape", {"weight": ones(4, dtype="int8")}),
        (TypeError, "bias must be int32", {"bias": ones(3)}),
        (TypeError, "scales go only with an int8 weight", {"weight": ones(3, 4), "bias": None}),
    ],
)
def test_layer_refuses(rng, error, message, change):
    with pytest.raises(error, match=f"Layer: .*{message}"):
        tw.Layer(**(draw_layer(rng, 4, 3, "int8")._asdict() | change))


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (TypeError, "qkv must be a tilewright.Layer", {"qkv": ones(72, 24)}),
        (TypeError, "qkv must be a tilewright.Layer", {"qkv": tw.Layer.__new__(tw.Layer)}),
        (ValueError, "projection must give 24 channels", {"projection": tw.Layer(ones(25, 24))}),
        (ValueError, "second must take 70 channels", {"second": tw.Layer(ones(24, 24))}),
        (TypeError, "observe must be a sequence of 4 Calibrations", {"observe": [tw.Calibration(24)]}),
        (TypeError, "observe must be a sequence of 4 Calibrations", {"observe": [None] * 4}),
        (ValueError, "the calibration of second must have 70 channels", {"observe": [tw.Calibration(24)] * 4}),
    ],
)
def test_swin_block_refuses(rng, error, message, change):
    out = ones(1, 4, 24)
    with pytest.raises(error, match=f"swin_block: {message}"):
        tw.swin_block(ones(1, 4, 24), **(packed(block_layers(rng)) | change), heads=3, size=2, window=2, out=out)
    assert (out == 1).all()


def test_calibration_refuses():
    with pytest.raises(ValueError, match="channels must be from 1 to 32768"):
        tw.Calibration(0)
    calibration = tw.Calibration(4)
    with pytest.raises(ValueError, match="x must have 4 channels"):
        calibration.observe(ones(2, 5))
    with pytest.raises(ValueError, match="no activations have been observed"):
        calibration.quantize(ones(3, 4))
    calibration.observe(np.inf * ones(2, 4))
    with pytest.raises(ValueError, match="activations hold a NaN or an infinity"):
        calibration.quantize(ones(3, 4))


@pytest.mark.parametrize("channels", [7, 96, 5000])
def test_layer_norm_of_rows_with_a_large_mean(rng, channels):
    layer = draw_layer(rng, channels, 8, norm=True)
    # Such rows lie among ordinary ones, and a row's result does not depend on its neighbours.
    x = draw(rng, (21, channels)) + rng.choice([0, 1000, -3e5], (21, 1)).astype("float32")
    result = tw.linear(x, tw.Layer(**layer._asdict()))
    assert_close(result, layer(x), "float32")
    np.testing.assert_array_equal([tw.linear(row, tw.Layer(**layer._asdict())) for row in x], result)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("channels", [7, 96, 1000])
def test_layer_norm_of_a_constant_row_is_zero(dtype, channels):
    layer = tw.Layer(np.eye(channels, dtype="float32"), gamma=ones(channels), beta=0 * ones(channels))
    assert (tw.linear((ones(channels) * [[0.1], [-1000.1], [54321.7]]).astype(dtype), layer) == 0).all()
