import numpy as np
import pytest

import tilewright as tw
from support import FLOATS, assert_close, ones, scatter, swin_arguments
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
        (ValueError, "window", {"window": 3}),
        (ValueError, "size must have 1 or 2 values", {"size": (2, 2, 6)}),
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
