from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tilewright as tw
from support import FLOATS, assert_close, draw, ones, scatter
from tilewright import _reference as reference


@settings(deadline=None, derandomize=True, max_examples=300)
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0, max_side=9),
    st.sampled_from([*FLOATS, "int8"]),
    st.integers(0, 2**32),
)
def test_follows_numpy_on_any_shapes_and_strides(shapes, dtype, seed):
    rng = np.random.default_rng(seed)
    # Small integers make every sum exact, so that cancellation cannot inflate a relative error.
    a, b = (scatter(rng, rng.integers(-4, 5, shape).astype(dtype)) for shape in shapes.input_shapes)
    assert_close(tw.matmul(a, b), reference.matmul(a, b), "int32" if dtype == "int8" else dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_bias_and_scale(rng, dtype):
    a, b, bias, scale = (draw(rng, shape, dtype) for shape in [(2, 37, 130), (130, 71), (71,), (2, 1, 71)])
    assert_close(tw.matmul(a, b, bias=bias, scale=scale), reference.matmul(a, b, bias, scale), dtype)


@pytest.mark.parametrize("sides", [(3, 261, 30, 512), (1, 301, 125, 130), (1, 63, 250, 61), (2, 77, 500, 25)])
def test_tall_products_need_no_panels(rng, sides):
    batch, m, k, n = sides
    a, b, bias = draw(rng, (batch, m, k)), draw(rng, (batch, k, n)), draw(rng, n)
    assert tw._core._describe_plan(tw.matmul, {"a": a, "b": b})["algorithm"] in ("small", "tall")
    for right in b, scatter(rng, b), tw.constant(b):
        assert_close(tw.matmul(a, right, bias=bias), reference.matmul(a, b, bias), "float32")
    np.testing.assert_array_equal(tw.matmul(a, tw.constant(b), bias=bias), tw.matmul(a, b, bias=bias))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("sides", [(1, 5, 3, 1027), (2, 13, 577, 261), (1, 24, 1024, 600), (1, 7, 33001, 260)])
def test_flat_products_give_the_bits_of_panels(rng, sides, dtype):
    batch, m, k, n = sides
    a, b, bias = draw(rng, (batch, m, k), dtype), draw(rng, (batch, k, n), dtype), draw(rng, n)
    assert tw._core._describe_plan(tw.matmul, {"a": a, "b": b})["algorithm"] == "flat"
    got = tw.matmul(a, b, bias=bias)
    assert_close(got, reference.matmul(a, b, bias), dtype)
    np.testing.assert_array_equal(tw.matmul(a, tw.constant(b), bias=bias), got)
    wider = np.full((batch, m, n + 3), 7, dtype)
    tw.matmul(scatter(rng, a), b, bias=bias, out=wider[..., :n])
    np.testing.assert_array_equal(wider, np.concatenate([got, np.full((batch, m, 3), 7, dtype)], -1))


def test_mixed_floats_give_float32(rng):
    a, b = draw(rng, (5, 9), "float16"), draw(rng, (9, 7), "bfloat16")
    assert_close(tw.matmul(a, b), reference.matmul(a, b), "float32")


def test_int8_is_exact_and_a_scale_dequantises(rng):
    a, b = np.full((3, 1024), 127, "int8"), np.full((1024, 5), -128, "int8")
    bias, scale = draw(rng, 5, "int32"), draw(rng, 5)
    assert_close(tw.matmul(a, b, bias=bias), reference.matmul(a, b, bias), "int32")
    assert_close(tw.matmul(a, b, bias=bias, scale=scale), reference.matmul(a, b, bias, scale), "float32")


def test_int8_output_rounds_to_even_and_saturates():
    a = np.array([[1], [3], [5], [-3], [1000], [-1000]], "float32")
    result = tw.matmul(a, ones(1, 1), scale=np.array([0.5], "float32"), out_dtype="int8")
    assert_close(result, np.array([[0], [2], [2], [-2], [127], [-128]]), "int8")


def test_two_vectors_give_a_scalar():
    result = tw.matmul(ones(4), ones(4))
    assert type(result) is np.float32
    assert result == 4


@pytest.mark.parametrize(("adj_x", "adj_y"), list(product([False, True], repeat=2)))
def test_batch_matmul(rng, adj_x, adj_y):
    # Square operands, so that only the flags tell the four plans apart.
    lhs, rhs = draw(rng, (2, 1, 9, 9)), draw(rng, (3, 9, 9))
    expected = reference.matmul(lhs.mT if adj_x else lhs, rhs.mT if adj_y else rhs)
    assert_close(tw.batch_matmul(lhs, rhs, adj_x, adj_y), expected, "float32")


@pytest.mark.parametrize("shapes", [((3, 5, 7), (3, 7, 4)), ((4, 4, 4), (4, 4, 4))])
def test_transpose_batch_matmul_permutations(rng, shapes):
    a, b = (draw(rng, shape) for shape in shapes)
    for perm_x1, perm_x2, perm_y in product(permutations(range(3)), repeat=3):
        x1, x2 = a.transpose(np.argsort(perm_x1)).copy(), b.transpose(np.argsort(perm_x2)).copy()
        result = tw.transpose_batch_matmul(x1, x2, perm_x1=perm_x1, perm_x2=perm_x2, perm_y=perm_y)
        assert_close(result, reference.matmul(a, b).transpose(perm_y), "float32")


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_transpose_batch_matmul_split(rng, factor):
    a, b, bias = draw(rng, (4, 5, 7)), draw(rng, (4, 7, 6)), draw(rng, 24)
    expected = reference.matmul(a, b, bias.reshape(4, 1, 6)).swapaxes(0, 1).reshape(5, factor, -1).swapaxes(0, 1)
    assert_close(tw.transpose_batch_matmul(a, b, bias=bias, batch_split_factor=factor), expected, "float32")


@pytest.mark.parametrize("words", [None, "int64", "uint64"])
def test_transpose_batch_matmul_scale_gives_int8(rng, words):
    a, b = draw(rng, (2, 5, 7), "int8").astype("float16"), draw(rng, (2, 7, 3), "int8").astype("float16")
    scale = (2.0 ** -rng.integers(5, 10, 6)).astype("float32")
    expected = reference.quantise(reference.matmul(a, b).swapaxes(0, 1).reshape(5, 1, 6) * scale)
    if words:
        scale = scale.view("uint32").astype(words) | 1 << 46
    assert_close(tw.transpose_batch_matmul(a, b, scale=scale), expected, "int8")


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "perm_x1", {"perm_x1": (0, 0, 1)}),
        (ValueError, "perm_x2", {"perm_x2": (0, 1, -1)}),
        (ValueError, "perm_y", {"perm_y": (0, 1)}),
        (ValueError, "perm_y may have at most 12", {"perm_y": range(13)}),
        (TypeError, "perm_x1 must be a sequence", {"perm_x1": 1}),
        (TypeError, "perm_x1 must be an integer, got float", {"perm_x1": (0.0, 1, 2)}),
        (ValueError, "batch_split_factor", {"batch_split_factor": 0}),
        (ValueError, "batch_split_factor", {"batch_split_factor": 3}),
        (ValueError, "must fit in 64 bits", {"batch_split_factor": 2**64}),
        (ValueError, "bias", {"bias": ones(3)}),
    ],
)
def test_transpose_batch_matmul_refuses(error, message, options):
    with pytest.raises(error, match=message):
        tw.transpose_batch_matmul(ones(2, 2, 2), ones(2, 2, 2), **options)


@pytest.mark.parametrize("shapes", [((2, 3), (4, 5)), ((2, 2, 3), (3, 3, 2)), ((), (2,))])
def test_shapes_must_agree(shapes):
    for operator in (tw.matmul, tw.batch_matmul):
        with pytest.raises(ValueError, match=operator.__name__):
            operator(ones(*shapes[0]), ones(*shapes[1]))


@pytest.mark.parametrize("dtypes", [("int8", "float32"), ("int32", "int32"), ("uint8", "uint8")])
def test_types_must_suit(dtypes):
    with pytest.raises(TypeError, match=dtypes[0]):
        tw.matmul(ones(2, 2, dtype=dtypes[0]), ones(2, 2, dtype=dtypes[1]))


@pytest.mark.parametrize("flag", ["no", None, ones(2, 2)])
def test_a_flag_must_be_a_bool(flag):
    with pytest.raises(TypeError, match="adj_x"):
        tw.batch_matmul(ones(2, 2), ones(2, 2), flag)


@pytest.mark.parametrize(("sides", "low"), [((2049, 2050, 2051), -1), ((3075, 3073, 3074), 0)])
def test_strassen(rng, sides, low):
    m, k, n = sides
    a, b = (rng.uniform(low, 1, shape).astype("float32") for shape in [(m, k), (n, k)])
    y, rows = tw.matmul(a, b.T, strassen=True), [*range(0, m, 97), m - 1]
    assert_close(y[rows], a[rows].astype("float64") @ b.T.astype("float64"), "float32")
    assert (y[rows] != tw.matmul(a[rows], b.T)).any()
