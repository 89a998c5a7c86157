"""A tensor of integers is never taken for scale words, and real words always are."""

import numpy as np
import pytest

import tilewright as tw
from support import Producer, assert_close, draw_layer, ones, swin_arguments

A = np.array([[1, 2], [3, 4]], "float32")
ONE = 0x40003F800000
BOTH_READINGS = "scale is u?int64, so it is read as scale words, but it holds the plain integer {}, .* give floats"


@pytest.mark.parametrize("wrap", [np.asarray, Producer, tw.constant])
@pytest.mark.parametrize("integer", [1, 2, -1, -128, 8192, 65536, 100_000_000, -100_000_000])
def test_an_integer_among_words_is_refused(wrap, integer):
    out = ones(2, 2)
    with pytest.raises(ValueError, match=BOTH_READINGS.format(integer)):
        tw.matmul(A, A, scale=wrap(np.array([ONE, integer])), out=out)
    assert (out == 1).all()


def test_every_element_is_looked_at_and_no_other():
    stored = np.full((3, 1, 4), 5, "uint64")
    scale = stored[::-1, :, ::2]
    scale[...] = ONE
    assert_close(tw.matmul(np.stack([A] * 3), A, scale=scale), np.stack([A.astype(float) @ A] * 3), "float32")
    for index in np.ndindex(scale.shape):
        scale[index] = 2
        with pytest.raises(ValueError, match=BOTH_READINGS.format(2)):
            tw.matmul(np.stack([A] * 3), A, scale=scale)
        scale[index] = ONE


def test_every_operator_refuses(rng):
    geometry = {"heads": 3, "size": (4, 6), "window": (2, 3)}
    for call in (
        lambda: tw.matmul(A.astype("int8"), A.astype("int8"), scale=np.array(2)),
        lambda: tw.transpose_batch_matmul(A[None], A[None], scale=np.full(2, 2)),
        lambda: tw.swin_ln_qkv_quant(**swin_arguments(rng) | {"dequant_scale": np.full(72, 2)}, **geometry),
        lambda: tw.Layer(**draw_layer(rng, 4, 3, "int8")._asdict() | {"dequant_scale": np.array([ONE, 2, ONE])}),
    ):
        with pytest.raises(ValueError, match=BOTH_READINGS.format(2)):
            call()


@pytest.mark.parametrize("scale", [[2, 2], 2, *(np.array([2, 2], dtype) for dtype in ("i1", "i2", "i4", "u4"))])
def test_other_integers_are_no_scale(scale):
    with pytest.raises(TypeError, match="scale must be"):
        tw.matmul(A, A, scale=scale)


@pytest.mark.parametrize(
    ("word", "scale"),
    [
        (1 << 46, 0),
        (0, 0),
        (0x400000800000, 2.0**-126),
        (0x7FA03F000000, 0.5),
        (0x3F000000, 0.5),  # the bits of a float alone
        (0xC0000000, -2),
        (0xC0000000 - (1 << 32), -2),  # the same, widened from int32
    ],
)
def test_words_keep_working(word, scale):
    np.testing.assert_array_equal(tw.matmul(A, A, scale=np.array([ONE, word])), A.astype(float) @ A * [1, scale])
