"""Tilewright and PyTorch in one process: the thread count, and fork."""

import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("torch")

USE = """
import os, signal, threading
import numpy as np

def threads_started_by_a_product():
    a = np.ones((512, 512), "f4")
    before = set(os.listdir("/proc/self/task"))
    assert (tw.matmul(a, a) == 512).all()
    return len(set(os.listdir("/proc/self/task")) - before)

def in_new_thread(function):
    thread = threading.Thread(target=lambda: print(function()))
    thread.start()
    thread.join()
"""


def run_script(*parts):
    script = "\n".join(map(textwrap.dedent, parts))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("imports", ["import torch, tilewright as tw", "import tilewright as tw, torch"])
@pytest.mark.linux
def test_pytorchs_count_holds_in_every_thread_until_ours_is_set(imports):
    script = """
        torch.set_num_threads(1)
        in_new_thread(threads_started_by_a_product)
        torch.set_num_threads(5)
        in_new_thread(tw.get_num_threads)
        tw.set_num_threads(3)
        in_new_thread(lambda: f"{tw.get_num_threads()} {torch.get_num_threads()}")
        tw.set_num_threads(0)
        print(tw.get_num_threads())
    """
    assert run_script(imports, USE, script) == ["0", "5", "3", "5", "5"]


@pytest.mark.linux
def test_a_count_that_pytorch_keeps_in_another_runtime():
    script = """
        import torch
        torch.get_num_threads = lambda: 5  # our OpenMP hears nothing of this
        import tilewright as tw
        in_new_thread(threads_started_by_a_product)
    """
    assert run_script(USE, script) == ["4"]


@pytest.mark.linux
def test_a_first_import_in_a_child_whose_parent_used_pytorchs_threads():
    script = """
        import torch
        torch.set_num_threads(3)
        torch.ones(1 << 22).exp()
        if (child := os.fork()) == 0:
            signal.alarm(120)
            import tilewright as tw
            tw.set_num_threads(3)
            os._exit(threads_started_by_a_product())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_script(USE, script) == ["2"]
