import numpy as np
import pytest

import tilewright as tw


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    tw.set_num_threads(0)
