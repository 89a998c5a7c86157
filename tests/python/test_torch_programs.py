"""Random models give the same results after optimize. `make soak` runs many more."""

import os

import pytest

from programs.compare import difference
from torch_support import THIRD_PARTY_WARNINGS

pytestmark = THIRD_PARTY_WARNINGS

FIRST = int(os.environ.get("TILEWRIGHT_TEST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TILEWRIGHT_TEST_CASES", "1500")))


@pytest.mark.parametrize("seeds", [SEEDS[first : first + 250] for first in range(0, len(SEEDS), 250)], ids=str)
def test_programs(seeds):
    failures = [f"TILEWRIGHT_TEST_SEED={seed}: {found}" for seed in seeds if (found := difference(seed))]
    assert not failures, "\n".join(failures)
