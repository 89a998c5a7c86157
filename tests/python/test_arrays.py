"""How arrays get in and out, whatever the operator."""

import ctypes
import pickle
import sys
import tracemalloc
from enum import IntEnum
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
from support import Producer, assert_close, draw, ones, scatter
from tilewright import _reference as reference

SQUARE = ones(2, 2)

# Each operator with the shapes of its inputs, and its reference.
OPERATORS = [
    (tw.matmul, [(5, 7), (7, 3)], reference.matmul),
    (tw.batch_matmul, [(2, 5, 7), (7, 3)], reference.matmul),
    (partial(tw.transpose_batch_matmul, perm_y=(0, 1, 2)), [(2, 5, 7), (2, 7, 3)], reference.matmul),
    (tw.conv3d, [(1, 2, 4, 5, 6), (3, 2, 2, 2, 2)], reference.conv3d),
    (partial(tw.trans_data, src="ND", dst="NZ"), [(5, 7)], partial(reference.store, layout="NZ")),
]


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("wrap", [np.asarray, Producer])
@pytest.mark.parametrize(("operator", "shapes", "expect"), OPERATORS)
def test_read_only_inputs_and_strided_out(rng, wrap, operator, shapes, expect):
    inputs = [read_only(scatter(rng, draw(rng, shape))) for shape in shapes]
    expected = expect(*inputs)
    out = scatter(rng, np.zeros(expected.shape, "float32"))
    wrapped = wrap(out)
    assert operator(*map(wrap, inputs), out=wrapped) is wrapped
    assert_close(out, expected, "float32")
    assert np.isnan(out.base).sum() == out.base.size - out.size


@pytest.mark.parametrize(("operator", "shapes", "expect"), OPERATORS)
def test_out_of_the_wrong_shape_is_left_alone(operator, shapes, expect):
    inputs = [ones(*shape) for shape in shapes]
    out = np.zeros([extent + 1 for extent in expect(*inputs).shape], "float32")
    with pytest.raises(ValueError, match="output"):
        operator(*inputs, out=out)
    assert not out.any()


def test_results_are_aligned_and_writable():
    results = [tw.matmul(ones(rows, 2), SQUARE) for rows in range(1, 40)]
    assert all(each.ctypes.data % 64 == 0 and each.flags.writeable and each.flags.c_contiguous for each in results)


@pytest.mark.parametrize("wrap", [np.asarray, Producer])
def test_inputs_are_not_copied(wrap):
    a, b, out = ones(512, 1024)[::-1, ::2], np.broadcast_to(ones(512), (512, 512)), ones(512, 512)
    tracemalloc.start()
    tw.matmul(wrap(a), wrap(b), out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 10
    assert (out == 512).all()


@pytest.mark.parametrize("wrap", [np.asarray, Producer])
def test_no_reference_is_kept(wrap):
    a, out = ones(2, 2), ones(2, 2)
    before = [sys.getrefcount(each) for each in (a, out)]
    for _ in range(10):
        tw.matmul(wrap(a), tw.constant(wrap(a)), out=wrap(out))
    assert [sys.getrefcount(each) for each in (a, out)] == before


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float16")])
def test_out_dtype(dtype):
    assert_close(tw.matmul(SQUARE, SQUARE, out_dtype=dtype), 2 * SQUARE, "float16")


def test_out_sets_the_dtype():
    assert_close(tw.matmul(SQUARE, SQUARE, out=ones(2, 2, dtype="bfloat16")), 2 * SQUARE, "bfloat16")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_unpickled_arrays(dtype):
    a = pickle.loads(pickle.dumps(SQUARE.astype(dtype)))
    assert_close(tw.matmul(a, a), 2 * SQUARE, dtype)


def test_a_producer_gets_its_own_kind_back():
    class Named(Producer):
        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=lambda lent: Named(np.from_dlpack(lent)))

    result = tw.matmul(Named(SQUARE), SQUARE)
    assert type(result) is Named
    assert_close(result.array, 2 * SQUARE, "float32")
    assert type(tw.matmul(SQUARE, Named(SQUARE))) is np.ndarray
    assert type(tw.matmul(Producer(SQUARE), SQUARE)) is np.ndarray


class CopiesUnlessForbidden(Producer):
    def __dlpack__(self, copy=None, **options):
        return self.array.__dlpack__(copy=copy is not False, **options)


class Unversioned(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class WithoutTheCopyOption(Producer):
    def __dlpack__(self, max_version=None):
        return self.array.__dlpack__(max_version=max_version)


class MustCopy(Producer):
    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("it is stored elsewhere")
        return self.array.__dlpack__(copy=True, **options)


class FlagsItsOneCopy(Producer):
    """Every export has the same address, so only the flag tells."""

    def __init__(self, array):
        self.array = array.copy()

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if options.get("max_version"):
            get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
            ctypes.c_uint64.from_address(address + 24).value |= 2
        return capsule


class CopiesSilently(Producer):
    def __dlpack__(self, **options):
        return self.array.copy().__dlpack__(**options)


class UnversionedAndCopies(Producer):
    def __dlpack__(self, stream=None):
        return self.array.copy().__dlpack__()


@pytest.mark.parametrize("wrap", [CopiesUnlessForbidden, Unversioned, WithoutTheCopyOption])
def test_out_of_any_producer_that_can_lend_its_memory(wrap):
    out = ones(2, 2)
    tw.matmul(SQUARE, SQUARE, out=wrap(out))
    assert (out == 2).all()


@pytest.mark.parametrize("wrap", [MustCopy, FlagsItsOneCopy, CopiesSilently, UnversionedAndCopies])
@pytest.mark.parametrize(("operator", "shapes", "expect"), OPERATORS)
def test_a_producer_that_copies_is_an_input_but_no_out(wrap, operator, shapes, expect):
    inputs = [ones(*shape) for shape in shapes]
    expected = expect(*inputs)
    assert_close(operator(*map(wrap, inputs)), expected, "float32")
    with pytest.raises(ValueError, match=r"out .* DLPack .* a copy"):
        operator(*inputs, out=wrap(ones(*expected.shape)))


class OnGpu(Producer):
    def __dlpack_device__(self):
        return (IntEnum("Device", "CPU CUDA").CUDA, 0)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (TypeError, "matmul: a must be a NumPy array, .* got list", {"a": [[1.0]]}),
        (TypeError, "scale must be a NumPy array, .* got float", {"scale": 0.5}),
        (TypeError, "b has the unsupported dtype float64", {"b": np.ones((2, 2))}),
        (TypeError, "b has the unsupported dtype float64", {"b": Producer(np.ones((2, 2)))}),
        (TypeError, "unsupported dtype object", {"a": SQUARE.astype(object)}),
        (TypeError, "unsupported dtype .V2", {"a": np.zeros((2, 2), "V2")}),
        (TypeError, "unsupported dtype of DLPack code 5", {"a": Producer(SQUARE.astype("complex64"))}),
        (TypeError, "native byte order", {"a": SQUARE.astype(SQUARE.dtype.newbyteorder())}),
        (ValueError, "multiples of its element size", {"a": np.zeros((2, 2), "f4,i1")["f0"]}),
        (ValueError, "multiples of its element size", {"a": np.zeros(17, "u1")[1:].view("f4").reshape(2, 2)}),
        (ValueError, "at most 12 axes", {"a": ones(*[1] * 12, 2)}),
        (ValueError, "at most 12 axes", {"a": Producer(ones(*[1] * 12, 2))}),
        (ValueError, "a must be on the CPU", {"a": OnGpu(SQUARE)}),
        (ValueError, "could not be exported", {"a": Producer(SQUARE.astype(object))}),
        (ValueError, "out is read-only", {"out": read_only(ones(2, 2))}),
        (ValueError, "out is read-only", {"out": Producer(read_only(ones(2, 2)))}),
        (TypeError, "out must be a NumPy array", {"out": tw.constant(SQUARE)}),
        (ValueError, "overlap", {"out": SQUARE}),
        (ValueError, "output", {"out": np.lib.stride_tricks.as_strided(ones(2), (2, 2), (0, 4))}),
        (TypeError, "out is float32, but out_dtype is float16", {"out": ones(2, 2), "out_dtype": "float16"}),
        (TypeError, "out_dtype has the unsupported dtype float64", {"out_dtype": float}),
        (TypeError, "out_dtype must be a dtype", {"out_dtype": "large"}),
        (TypeError, "int32", {"out_dtype": "int32"}),
    ],
)
def test_refuses(error, message, options):
    with pytest.raises(error, match=message):
        tw.matmul(**{"a": SQUARE, "b": SQUARE, **options})


@pytest.mark.parametrize("extent", [2**28, 2**31, 2**40])
def test_a_result_too_large_is_an_error(extent):
    column = np.broadcast_to(ones(1, 1), (extent, 1))
    with pytest.raises((MemoryError, ValueError)):
        tw.matmul(column, column.T)
