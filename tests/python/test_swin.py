"""The front of a Swin block, and its attention."""

import math

import numpy as np
import pytest

import tilewright as tw
from support import FLOATS, MAPS, assert_close, draw, draw_layer, ones, scatter, swin_arguments
from tilewright import _expected
from tilewright import _reference as reference

GEOMETRY = {"heads": 3, "size": (4, 6), "window": (2, 3)}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shift", [(0, 0), (1, 2)])
def test_any_strides(rng, dtype, shift):
    arguments = {name: scatter(rng, value) for name, value in swin_arguments(rng, dtype).items()}
    result = tw.swin_ln_qkv_quant(*arguments.values(), **GEOMETRY, shift=shift)
    assert type(result) is tuple
    assert_close(result, reference.swin_ln_qkv_quant(**arguments, **GEOMETRY, shift=shift), dtype)


def test_other_forms_of_the_arguments(rng):
    arguments = swin_arguments(rng, "float16", tokens=36) | {"bias": None}
    expected = reference.swin_ln_qkv_quant(**arguments, heads=2, size=(6, 6), window=(3, 3), shift=(1, 1))
    arguments |= {"x": arguments["x"].reshape(2, 6, 6, -1), "weight": tw.constant(arguments["weight"].T)}
    result = tw.swin_ln_qkv_quant(**arguments, heads=2, size=6, window=3, shift=1, out_dtype=np.float32)
    assert_close(result, expected, "float32")


def test_eps(rng):
    arguments = swin_arguments(rng, "float16")
    for eps in (1e-5, 4.0):
        expected = reference.swin_ln_qkv_quant(**arguments, **GEOMETRY, eps=eps)
        assert_close(tw.swin_ln_qkv_quant(**arguments, **GEOMETRY, eps=eps), expected, "float16")


def test_out_may_be_slices_of_one_array(rng):
    arguments = swin_arguments(rng)
    joined = np.zeros((8, 6, 3, 3, 8), "float32").transpose(2, 0, 3, 1, 4)
    out = tuple(joined)
    result = tw.swin_ln_qkv_quant(**arguments, **GEOMETRY, out=out)
    assert all(got is given for got, given in zip(result, out, strict=True))
    assert_close(joined, reference.swin_ln_qkv_quant(**arguments, **GEOMETRY), "float32")


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "heads", {"heads": 5}),
        (ValueError, "heads", {"heads": 0}),
        (ValueError, "window must be positive", {"window": 0}),
        (ValueError, "window must have 1 or 3 values", {"size": (2, 2, 6)}),
        (ValueError, "size must have 1, 2 or 3 values", {"size": (1, 2, 2, 6)}),
        (ValueError, r"x must hold a map of size \(4, 5\)", {"size": (4, 5)}),
        (TypeError, "roll_first must be a bool", {"roll_first": "yes"}),
        (ValueError, "shift", {"shift": -1}),
        (TypeError, "eps must be a number", {"eps": "small"}),
        (TypeError, "weight", {"weight": ones(72, 24)}),
        (ValueError, "quant_scale", {"quant_scale": 0 * ones(24)}),
        (TypeError, "out must be a tuple", {"out": ones(3, 8, 3, 6, 8)}),
        (ValueError, "out must hold 3 arrays", {"out": [ones(8, 3, 6, 8)]}),
        (ValueError, "overlap", {"out": [ones(8, 3, 6, 8)] * 3}),
    ],
)
def test_refuses(rng, error, message, options):
    with pytest.raises(error, match=message):
        tw.swin_ln_qkv_quant(**(swin_arguments(rng) | GEOMETRY | options))


@pytest.mark.parametrize("windows", MAPS, ids=str)
def test_padded_and_deep_maps_in_int8_and_float(rng, windows):
    arguments = swin_arguments(rng, tokens=math.prod(windows["size"])) | windows | {"heads": 3}
    assert_close(tw.swin_ln_qkv_quant(**arguments), reference.swin_ln_qkv_quant(**arguments), "float32")
    layer = draw_layer(rng, 24, 72, "float16")
    arguments = {name: value for name, value in arguments.items() if "quant" not in name}
    arguments |= {"weight": layer.weight, "bias": layer.bias}
    assert_close(tw.swin_ln_qkv(**arguments), _expected.swin_ln_qkv(**arguments), "float32")


@pytest.mark.parametrize(("roll_first", "expected"), [(False, [2, 3, 0, 1]), (True, [2, 3, 1, 0])])
def test_the_order_of_padding_and_rolling(roll_first, expected):
    """Three tokens in a row, and windows of two. The reference must agree with the order worked out on paper."""
    windows = reference.Windows((1, 3), (1, 2), (0, 1), roll_first)
    assert windows.cut(np.array([[[1], [2], [3]]])).ravel().tolist() == expected
    assert windows.masks().tolist() == [[[0, 0], [0, 0]], [[0, -100], [-100, 0]]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("windows", MAPS, ids=str)
def test_window_attention(rng, dtype, windows):
    count, tokens, _ = reference.Windows(**windows).masks().shape
    q, k, v = (scatter(rng, each) for each in draw(rng, (3, 2 * count, 3, tokens, 10), dtype))
    for options in (windows, windows | {"bias": draw(rng, (3, tokens, tokens), dtype), "scale": 0.5}):
        expected = _expected.window_attention(q, k, v, **options)
        assert_close(tw.window_attention(q, k, v, **options), expected, dtype)
    out = np.zeros((2, *windows["size"], 30), "float32")
    assert tw.window_attention(q, k, v, **options, out=out) is out
    assert_close(out, expected.reshape(out.shape), "float32")


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "q must have shape", {"window": 3}),
        (ValueError, "k must have shape", {"k": ones(4, 2, 4, 7)}),
        (TypeError, "v must be", {"v": ones(4, 2, 4, 8, dtype="int8")}),
        (ValueError, "bias must have shape", {"bias": ones(4, 4)}),
        (ValueError, "scale must be finite", {"scale": np.inf}),
    ],
)
def test_window_attention_refuses(error, message, options):
    with pytest.raises(error, match=f"window_attention: {message}"):
        tw.window_attention(**(dict.fromkeys("qkv", ones(4, 2, 4, 8)) | {"size": 4, "window": 2} | options))
