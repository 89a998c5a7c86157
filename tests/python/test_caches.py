"""Constants, the plan cache and threads."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, draw, ones, scatter
from tilewright import _core
from tilewright import _reference as reference


def test_only_a_constant_ignores_later_changes():
    a, weight = ones(2, 3), ones(3, 4)
    used, unused = tw.constant(weight), tw.constant(weight)
    assert (tw.matmul(a, weight) == 3).all()
    assert (tw.matmul(a, used) == 3).all()
    weight *= 2
    assert (tw.matmul(a, weight) == 6).all()
    assert (tw.matmul(a, used) == 3).all()
    assert (tw.matmul(a, unused) == 3).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("operator", "shapes"),
    [
        (tw.matmul, [(9, 40), (40, 70)]),
        (tw.batch_matmul, [(2, 9, 40), (2, 40, 70)]),
        (tw.transpose_batch_matmul, [(2, 9, 40), (2, 40, 70)]),
        (tw.conv3d, [(1, 5, 4, 4, 3), (16, 5, 3, 3, 3)]),
    ],
)
def test_a_constant_gives_the_same_bits_and_is_packed_once(rng, dtype, operator, shapes):
    x, weight = (scatter(rng, draw(rng, shape, dtype)) for shape in shapes)
    constant = tw.constant(weight)
    assert constant.packed_nbytes == 0
    np.testing.assert_array_equal(operator(x, constant), operator(x, weight))
    packed = constant.packed_nbytes
    operator(x.copy(), constant)
    assert constant.packed_nbytes == packed > 0


def test_a_constant_may_be_read_transposed_as_well():
    a, constant = np.array([[1, 2], [3, 4]], "float32"), tw.constant(np.array([[5, 6], [7, 8]], "float32"))
    assert tw.batch_matmul(a, constant).tolist() == [[19, 22], [43, 50]]
    assert tw.batch_matmul(a, constant, adj_y=True).tolist() == [[17, 23], [39, 53]]


def test_a_constant_describes_itself_and_serves_as_any_input(rng):
    values = draw(rng, (3, 3), "float16")
    constant = tw.constant(values)
    assert (constant.shape, constant.dtype) == ((3, 3), np.float16)
    assert repr(constant) == "Constant(shape=(3, 3), dtype=float16)"
    assert tw.constant(constant) is constant
    result = tw.matmul(constant, constant, bias=tw.constant(values[0]))
    assert_close(result, reference.matmul(values, values, values[0]), "float16")


def test_a_broadcast_constant_is_not_expanded():
    constant = tw.constant(np.broadcast_to(ones(64, 64), (1000, 64, 64)))
    assert (tw.matmul(ones(1000, 1, 64), constant) == 64).all()
    assert constant.packed_nbytes < 10 * ones(64, 64).nbytes


def test_constant_refuses_other_things():
    with pytest.raises(TypeError, match="constant: weight must be"):
        tw.constant([1.0])


def test_a_constant_is_bounded_and_safe_among_threads(rng):
    weight = draw(rng, (48, 2, 2, 2, 2))
    constant = tw.constant(weight)
    # Each number of groups needs its own packed form, so the threads keep pushing out each other's.
    inputs = {groups: draw(rng, (1, 2 * groups, 4, 4, 4)) for groups in (1, 2, 3, 4, 6, 8, 12, 16, 24, 48)}
    sizes = []
    for groups, x in inputs.items():
        alone = tw.constant(weight)
        tw.conv3d(x, alone, groups=groups)
        sizes.append(alone.packed_nbytes)

    def check(groups):
        expected = reference.conv3d(inputs[groups], weight, groups=groups)
        assert_close(tw.conv3d(inputs[groups], constant, groups=groups), expected, "float32")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, list(inputs) * 10))
    assert constant.packed_nbytes <= sum(sorted(sizes)[-4:])


def test_plans_are_bounded():
    for depth in range(1, 1200):
        assert tw.matmul(ones(depth), ones(depth)) == depth
    assert _core._cached_plan_count() == 1024


def test_views_of_one_address_get_their_own_plans(rng):
    a = draw(rng, (6, 6))
    for view in (a, a.T, a[:3, :3], a[::2, ::2], a):
        assert_close(tw.matmul(view, view), reference.matmul(view, view), "float32")


def test_bias_and_scale_of_one_shape_get_their_own_plans():
    three = 3 * ones(1)
    assert tw.matmul(ones(1, 2), ones(2, 1), bias=three) == 5
    assert tw.matmul(ones(1, 2), ones(2, 1), scale=three) == 6


def test_other_threads_run_during_a_call():
    a, out = ones(256, 256), ones(256, 256)
    ready, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: ready.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the interpreter no longer hands the GIL over by itself
    try:
        other.start()
        ready.set()
        assert any(tw.matmul(a, a, out=out) is out and ran.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_thread_count_does_not_change_the_bits(rng):
    a, b = draw(rng, (2, 300, 300))
    results = set()
    for count in (1, 2, 5):
        tw.set_num_threads(count)
        assert tw.get_num_threads() == count
        results.add(tw.matmul(a, b).tobytes())
    assert len(results) == 1


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.linux
def test_a_forked_child_can_run_operators():
    a = ones(512, 512)

    def check():
        assert (tw.matmul(a, a) == 512).all()

    tw.set_num_threads(2)
    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(("error", "count"), [(ValueError, -1), (ValueError, 2**32 + 1), (TypeError, 2.0)])
def test_set_num_threads_refuses(error, count):
    with pytest.raises(error, match="set_num_threads"):
        tw.set_num_threads(count)
