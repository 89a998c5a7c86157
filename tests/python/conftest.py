import numpy as np
import pytest

import tilewright as tw
from tilewright._demo import measure

pytest.register_assert_rewrite("command", "support")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    tw.set_num_threads(0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def one_run(monkeypatch):
    """Makes the benchmark as short as it can be."""
    for name, value in {"ROUNDS": 1, "LEAST_RUNS_PER_ROUND": 1, "SECONDS_PER_ROUND": 0}.items():
        monkeypatch.setattr(measure, name, value)
