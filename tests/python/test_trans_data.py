from itertools import product

import numpy as np
import pytest

import tilewright as tw
from support import draw, ones, scatter
from tilewright import _reference as reference

FAMILIES = {
    (3, 35, 2, 5, 7): ["NCDHW", "NDHWC", "NDC1HWC0", "FRACTAL_Z_3D"],
    (18, 35, 3, 5): ["NCHW", "NHWC", "NC1HWC0", "FRACTAL_Z"],
    (2, 17, 40): ["ND", "NZ"],
}
PAIRS = [(shape, *pair) for shape, formats in FAMILIES.items() for pair in product(formats, repeat=2)]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bfloat16", "float32"])
@pytest.mark.parametrize(("shape", "src", "dst"), PAIRS)
def test_every_pair(rng, dtype, shape, src, dst):
    x = draw(rng, shape, dtype)
    c0 = 32 if x.itemsize == 1 else 16
    result = tw.trans_data(scatter(rng, reference.store(x, src, c0)), src, dst, shape=shape)
    np.testing.assert_array_equal(result, reference.store(x, dst, c0), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32"])
@pytest.mark.parametrize("shape", [*((2, channels, 9, 23) for channels in range(2, 6)), (1, 24, 64, 64)])
def test_few_channels_and_planes_that_share_cache_sets(rng, dtype, shape):
    planes = draw(rng, shape, dtype)
    pixels = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(tw.trans_data(planes, "NCHW", "NHWC"), pixels, strict=True)
    np.testing.assert_array_equal(tw.trans_data(pixels, "NHWC", "NCHW"), planes, strict=True)


def test_nz_off_the_block_size():
    x = np.arange(1, 17 * 18 + 1).reshape(17, 18).astype("float16")
    packed = tw.trans_data(x, "ND", "FRACTAL_NZ")
    assert packed.shape == (2, 2, 16, 16)
    assert packed.flat[561] == x[3, 17]
    assert np.count_nonzero(packed) == x.size


def test_out_gives_the_shape_and_the_block(rng):
    x = draw(rng, (2, 11, 3, 4))
    packed = tw.trans_data(x, "NCHW", "NC1HWC0", out=ones(2, 2, 3, 4, 8))
    np.testing.assert_array_equal(packed, reference.store(x, "NC1HWC0", 8))
    np.testing.assert_array_equal(packed, tw.trans_data(x, "NCHW", "NC1HWC0", c0=8))
    np.testing.assert_array_equal(tw.trans_data(packed, "NC1HWC0", "NCHW", out=np.zeros_like(x)), x)


def test_grouped_weights_are_block_diagonal(rng):
    weight = draw(rng, (8, 3, 2, 2))
    diagonal = np.zeros((8, 6, 2, 2), "float32")
    diagonal[:4, :3], diagonal[4:, 3:] = weight[:4], weight[4:]
    packed = tw.trans_data(weight, "NCHW", "FRACTAL_Z", groups=2)
    np.testing.assert_array_equal(packed, reference.store(diagonal, "FRACTAL_Z"))
    np.testing.assert_array_equal(tw.trans_data(packed, "FRACTAL_Z", "NCHW", shape=weight.shape, groups=2), weight)


@pytest.mark.parametrize(
    ("message", "src", "dst", "options"),
    [
        ("shape .* is needed to unpack NC1HWC0", "NC1HWC0", "NCHW", {}),
        ("trans_data", "NC1HWC0", "NCHW", {"shape": (1, 40, 2, 2)}),
        ("c0 is 8, but x has shape", "NC1HWC0", "NCHW", {"shape": (1, 3, 2, 2), "c0": 8}),
        ("trans_data: NCHW", "NCDHW", "NCHW", {}),
        ("dst is not a format", "NCDHW", "ndhwc", {}),
        ("(?i)c0", "NCDHW", "NDC1HWC0", {"c0": -1}),
        ("groups", "NCDHW", "FRACTAL_Z_3D", {"groups": 0}),
    ],
)
def test_refuses(message, src, dst, options):
    with pytest.raises(ValueError, match=message):
        tw.trans_data(ones(1, 1, 2, 2, 16), src, dst, **options)


def test_refuses_wide_elements():
    with pytest.raises(TypeError, match="int64"):
        tw.trans_data(ones(2, 2, dtype="int64"), "ND", "NZ")
