"""CUDA arrays through DLPack. ctest runs this on an extension whose GPU is the host."""

import ctypes

import _core as tw
import numpy as np
import pytest

CPU, CUDA = 1, 2
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Relabelled:
    """Another producer's memory, said to be on `device`."""

    def __init__(self, source, device=CUDA, number=0):
        self.source = source
        self.device = (device, number)
        self.streams = []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, max_version=None, **_):
        self.streams.append(stream)
        capsule = self.source.__dlpack__(max_version=max_version)
        name, offset = (b"dltensor_versioned", 40) if max_version else (b"dltensor", 8)
        device = (ctypes.c_int32 * 2).from_address(capsule_pointer(capsule, name) + offset)
        device[:] = self.device
        return capsule


class Unversioned(Relabelled):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream)


def fetch(result):
    assert result.__dlpack_device__() == (CUDA, 0)
    return np.from_dlpack(Relabelled(result, CPU))


def integers(*shape):
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype(np.float32)


def test_a_result_is_on_the_device_of_its_inputs():
    a, b = integers(3, 5, 7), integers(9, 7).T
    left = Relabelled(a)
    np.testing.assert_array_equal(fetch(tw.matmul(left, Unversioned(b))), a.astype(float) @ b)
    assert left.streams == [1]
    np.testing.assert_array_equal(tw.matmul(a, b), a.astype(float) @ b)


def test_out_and_a_volume_with_no_batch():
    x, weight, out = integers(2, 3, 4, 5), integers(6, 2, 1, 1, 1), np.zeros((6, 3, 4, 5), np.float32)
    tw.conv3d(Relabelled(x), Relabelled(weight), out=Relabelled(out))
    np.testing.assert_array_equal(out, np.einsum("cdhw,oc->odhw", x.astype(float), weight[..., 0, 0, 0]))


def test_a_constant_is_a_snapshot_on_the_device():
    a, b = integers(5, 7), integers(7, 18)[::-1, ::2]
    expected = a.astype(float) @ b
    weight = tw.constant(Relabelled(b))
    b[...] = 0
    np.testing.assert_array_equal(fetch(tw.matmul(Relabelled(a), weight)), expected)


def test_a_read_only_array_is_an_input_but_no_output():
    a = integers(2, 2)
    fixed = Relabelled(np.broadcast_to(a, a.shape))
    np.testing.assert_array_equal(fetch(tw.matmul(fixed, fixed)), a.astype(float) @ a)
    with pytest.raises(ValueError, match="out is read-only"):
        tw.matmul(Relabelled(a.copy()), Relabelled(a.copy()), out=fixed)


def test_an_out_that_is_exported_as_a_copy_is_refused():
    class Copying(Relabelled):
        def __dlpack__(self, **options):
            return Relabelled(self.source.copy()).__dlpack__(**options)

    a = integers(2, 2)
    with pytest.raises(ValueError, match="out is exported through DLPack as a copy"):
        tw.matmul(Relabelled(a), Relabelled(a), out=Copying(a))


def test_mistakes_name_the_device():
    a = integers(2, 2)
    with pytest.raises(ValueError, match="a and b must be on one device"):
        tw.matmul(Relabelled(a), a)
    with pytest.raises(ValueError, match="a must be on the current CUDA device, 0, got device 1"):
        tw.matmul(Relabelled(a, number=1), a)
    with pytest.raises(ValueError, match="weight must be on the CPU"):
        tw.Layer(Relabelled(a))
    with pytest.raises(ValueError, match="does not run on a GPU"):
        tw.group_norm(Relabelled(integers(1, 2, 2, 2, 2)))
