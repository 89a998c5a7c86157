"""Large weights are checked without being read, and yet every write shows."""

import copy
import ctypes
import gc
import io
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, torch

nn = torch.nn
pytestmark = THIRD_PARTY_WARNINGS

X = torch.randn(1, 128, 5, 5)
CAN_SEAL = tw._core._sealed_copy(np.zeros(1, np.float32)) is not None


def build():
    return nn.Sequential(nn.Conv2d(128, 128, 3), nn.ReLU(), nn.Conv2d(128, 4, 1)).eval()


def assert_follows_its_weights(fast):
    expected = X.double()
    for layer in fast[0], fast[2]:
        result = nn.functional.conv2d(expected, layer.weight.detach().double(), layer.bias.detach().double())
        expected = result.relu()
    torch.testing.assert_close(fast(X).double(), result, rtol=1e-4, atol=1e-4)


def warmed(calls=3):
    fast = tw.torch.optimize(build())
    for _ in range(calls):
        assert_follows_its_weights(fast)
    return fast


def mappings():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("memfd:tilewright") if CAN_SEAL else 0


@pytest.mark.parametrize("loads", [False, True])
def test_a_large_weight_is_not_read_to_check_it(loads, monkeypatch, tmp_path):
    fast = tw.torch.optimize(build())
    if loads:
        tw.torch.save(fast, tmp_path / "model.safetensors")
        fast = tw.torch.load(build(), tmp_path / "model.safetensors")
    sizes, fingerprint = [], tw._core._fingerprint
    monkeypatch.setattr(
        "tilewright.torch._derived._fingerprint", lambda *all: sizes.extend(t.nbytes for t in all) or fingerprint(*all)
    )
    for _ in range(4):
        assert_follows_its_weights(fast)
    assert (max(sizes) < fast[0].weight.nbytes) == CAN_SEAL


def read_a_file_into(weight, tmp_path):
    (tmp_path / "ones").write_bytes(np.ones(2000, np.float32).tobytes())
    with open(tmp_path / "ones", "rb", buffering=0) as file:
        file.readinto(weight.numpy().ravel()[5000:7000])


WRITES = {
    "data": lambda w, _: w.data.mul_(2),
    "first element": lambda w, _: w.numpy().ravel()[:1].fill(50),
    "last element": lambda w, _: w.numpy().ravel()[-1:].fill(5000),
    "pointer": lambda w, _: ctypes.memset(w.data_ptr() + 70_000, 0, 9000),
    "system call": read_a_file_into,
    "other strides": lambda w, _: setattr(w, "data", w.data.transpose(0, 1)),
    "shared memory": lambda w, _: w.share_memory_().data.neg_(),
}


@pytest.mark.parametrize("calls", [0, 1, 3])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_shows(write, calls, tmp_path):
    fast = warmed(calls)
    write(fast[0].weight, tmp_path)
    for _ in range(3):
        assert_follows_its_weights(fast)
    fast[0].weight.data.add_(0.01)
    assert_follows_its_weights(fast)


def test_a_write_within_the_call_comes_after_the_use():
    class Overwrites(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(128, 128, 3)

        def forward(self, x):
            y = self.conv(x)
            self.conv.weight.data.zero_()
            return y

    model = Overwrites()
    expected = copy.deepcopy(model).double()(X.double())
    torch.testing.assert_close(tw.torch.optimize(model)(X).double(), expected, rtol=1e-4, atol=1e-4)


def write_and_check(fast):
    torch.set_num_threads(1)
    assert_follows_its_weights(fast)
    fast[0].weight.data.neg_()
    assert_follows_its_weights(fast)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_another_process_may_write(method):
    fast = warmed()
    child = torch.multiprocessing.get_context(method).Process(target=write_and_check, args=(fast,))
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert_follows_its_weights(fast)


def test_copies_have_the_same_values():
    fast, file = warmed(), io.BytesIO()
    torch.save(fast, file)
    file.seek(0)
    for other in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), torch.load(file, weights_only=False):
        assert torch.equal(other(X), fast(X))


def test_the_memory_goes_with_the_model():
    before = mappings()
    fast = warmed()
    assert (mappings() > before) == CAN_SEAL
    del fast
    assert mappings() == before


def test_a_model_that_is_changed_in_place_keeps_its_memory():
    model = build()
    view = model[0].weight.detach().numpy()
    fast = tw.torch.optimize(model, inplace=True)
    view *= 2
    assert np.array_equal(fast[0].weight.numpy(), view)
    assert_follows_its_weights(fast)


def test_a_view_that_the_copy_makes_follows_its_weight():
    class Viewing(nn.Sequential):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.view = self[0].weight.data.flatten()

    fast = tw.torch.optimize(Viewing(*build()))
    fast[0].weight.data.add_(1)
    assert torch.equal(fast.view, fast[0].weight.flatten())


def test_weights_that_no_call_checks_are_left_alone():
    before = mappings()
    fast = tw.torch.optimize(nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512)))
    fast[0].weight.data.resize_(1024, 512)
    assert mappings() == before
