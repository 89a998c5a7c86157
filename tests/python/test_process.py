"""The operators in a process that is short of memory or cores, that has many threads, that forks or that ends."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tilewright as tw
from support import assert_close, draw, memory_cap
from tilewright import _reference as reference

PREAMBLE = """
import atexit, os, signal, threading, time
import numpy as np
import tilewright as tw

a, x, w = np.ones((256, 256), "f4"), np.ones((1, 16, 12, 12, 12), "f4"), np.ones((16, 16, 3, 3, 3), "f4")
kept = tw.constant(w)

def check():
    assert (tw.matmul(a, a) == 256).all()
    assert (tw.conv3d(x, kept, algorithm="direct") == 16 * 27).all()

def check_for_ever():
    while True:
        check()
"""


def run_script(*parts, before="", **environment):
    """Returns what the script printed. It must end by itself, with no error and no warning."""
    script = "\n".join([before, PREAMBLE, *map(textwrap.dedent, parts)])
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | environment
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_threads_share_plans_while_others_evict_them_and_change_the_count(rng):
    a, b, x, weight = (draw(rng, shape) for shape in ((99, 300), (300, 200), (1, 8, 9, 9, 9), (8, 8, 3, 3, 3)))
    constant = tw.constant(weight)
    calls = [lambda: tw.matmul(a, b), lambda: tw.conv3d(x, constant), lambda: tw.group_norm(x)]
    alone = [call() for call in calls]
    expected = reference.matmul(a, b), reference.conv3d(x, weight), reference.group_norm(x)
    for result, exact in zip(alone, expected, strict=True):
        assert_close(result, exact, "float32")

    def work(turn):
        tw.set_num_threads(1 + turn % 2)
        for rows in range(1, 30):
            tw.matmul(a[:rows, :turn], b[:turn, :2])
        return calls[turn % 3]().tobytes() == alone[turn % 3].tobytes()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(120)))


@pytest.mark.linux
def test_a_fork_while_other_threads_are_in_operators():
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of this very thing
        tw.set_num_threads(2)
        check()
        threading.Thread(target=check_for_ever, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                check()
                assert (tw.matmul(a[:77], tw.constant(a)) == 256).all()
                os._exit(0)
            print(os.waitpid(child, 0)[1])
    """
    assert run_script(script) == ["0"] * 10


@pytest.mark.linux
def test_a_first_import_in_a_child_whose_parent_used_openmp():
    fork = """
        import ctypes, os, signal
        region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
        ctypes.CDLL("libgomp.so.1").GOMP_parallel(region, None, 2, 0)
        if child := os.fork():
            os._exit(os.waitpid(child, 0)[1] != 0)
        signal.alarm(120)
    """
    script = """
        before = len(os.listdir("/proc/self/task"))
        tw.set_num_threads(3)
        check()
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_script(script, before=textwrap.dedent(fork), PYTHONWARNINGS="ignore") == ["2"]


@pytest.mark.linux
def test_a_child_ends_with_the_thread_that_forked():
    script = """
        def fork():
            if child := os.fork():
                print(os.waitpid(child, 0)[1])
            else:
                signal.alarm(120)
                check()

        tw.set_num_threads(3)
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
    """
    assert run_script(script, PYTHONWARNINGS="ignore") == ["0"]


ONE_CORE = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"


@pytest.mark.linux
def test_the_default_thread_count_follows_the_affinity(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert run_script("check(); print(tw.get_num_threads())", before=ONE_CORE) == ["1"]


@pytest.mark.parametrize("environment", [{}, {"OMP_THREAD_LIMIT": "2"}, {"OMP_DYNAMIC": "true"}])
@pytest.mark.linux
def test_more_threads_than_cores_or_than_openmp_grants(environment):
    assert run_script(ONE_CORE, "tw.set_num_threads(8); check(); check(); print('done')", **environment) == ["done"]


def test_the_interpreter_ends_while_daemon_threads_are_in_operators():
    script = """
        def pack_for_ever():
            while True:
                tw.matmul(a, tw.constant(a))

        for work in (check_for_ever, check_for_ever, pack_for_ever):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    for _ in range(3):
        assert run_script(script) == ["done"]


def test_operators_run_while_the_interpreter_ends():
    script = """
        class Last:
            def __del__(self, matmul=tw.matmul, a=a, weight=tw.constant(a), write=os.write):
                write(1, b"%d " % matmul(a, weight)[0, 0])

        last = Last()
        atexit.register(lambda: check() or os.write(1, b"atexit "))
    """
    assert run_script(script) == ["atexit", "256"]


@pytest.mark.parametrize(
    "call",
    [
        pytest.param("tw.matmul(wide[:, :1], wide[:1])", id="result"),
        pytest.param("tw.constant(wide)", id="snapshot"),
        pytest.param("tw.matmul(wide[:64], snapshot, out=out)", id="packing"),
        pytest.param("tw.set_num_threads(1024); tw.matmul(wide[:64], wide, out=out)", id="workspace"),
    ],
)
@pytest.mark.linux
def test_an_allocation_that_fails_is_a_memory_error(call):
    prepare = """
        tw.set_num_threads(1)
        wide, out = np.zeros((4096, 4096), "f4"), np.full((64, 4096), 7, "f4")
        snapshot = tw.constant(wide)
    """
    attempt = f"""
        try:
            {call}
        except MemoryError:
            print("refused", (out == 7).all(), snapshot.packed_nbytes)
        tw.set_num_threads(1)
        check()
    """
    assert run_script(prepare, memory_cap(32), attempt) == ["refused", "True", "0"]


@pytest.mark.linux
def test_100000_calls_with_changing_shapes_leave_memory_flat():
    script = """
        import ctypes, gc, pathlib, resource
        from support import Producer

        class Heap(ctypes.Structure):
            _fields_ = [("mallinfo2", ctypes.c_size_t * 10)]

        heap = ctypes.CDLL(None).mallinfo2
        heap.restype = Heap

        def use(turn):
            # No two turns have the same three numbers.
            m, k, n = 1 + turn % 23, 1 + turn % 29, 1 + turn % 31
            volume = np.ones((1, 2, 1 + m % 3, k, n), "f4")
            tw.matmul(a[:m, :k], a[:k, :n])
            tw.batch_matmul(Producer(a[:m, :k]), tw.constant(a[:n, :k]), adj_y=True)
            tw.transpose_batch_matmul(a[None, :m, :k], a[None, :k, :n], out_dtype="bfloat16")
            tw.conv3d(volume, w[:m, :2], padding=1, statistics=True)
            tw.conv3d(x[:, :, :3, : 3 + k % 5, : 3 + n % 5], kept, padding=(m % 2, k % 2, n % 3))
            tw.conv_transpose3d(volume, w[:2, :1, :2, :2, :2], stride=2)
            tw.group_norm(volume, eps=m)
            tw.trans_data(volume, "NCDHW", "NDC1HWC0", c0=m)
            tw.swin_ln_qkv_quant(
                a[None, : m * 2, :k], a[0, :k], a[0, :k], np.ones((3 * k, k), "i1"), None, a[0, :k], a[0, :k],
                a[0, : 3 * k], heads=1, size=(m, 2), window=1, eps=n,
            )
            qkv, layer = tw.Layer(a[: 3 * k, :k]), tw.Layer(a[:k, :k])
            tw.swin_block(a[None, :m, :k], qkv, layer, layer, layer, heads=1, size=(m, 1), window=2)
            try:
                tw.matmul(a[:m, :k], a[: k + 1, :n])
            except ValueError:
                pass

        tw.set_num_threads(1)
        for turns in (range(2000), range(2000, 12000)):
            for turn in turns:
                use(turn)
            gc.collect()
            print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize())
            print(heap().mallinfo2[4] + heap().mallinfo2[7])  # in use: mapped blocks, and the others
    """
    resident, allocated, resident_after, allocated_after = map(int, run_script(script, PYTHONMALLOC="malloc"))
    # A leak of the smallest block that malloc gives, in any one of the calls, would be 320 kB.
    assert allocated_after - allocated < 200_000
    assert resident_after - resident < 4 << 20
