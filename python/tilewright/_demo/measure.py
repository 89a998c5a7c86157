"""Times and checks cases. Every figure is the best of several, because other load on a machine only ever adds time."""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._demo.cases import Case
from tilewright._reference import tolerance

#: The cases take turns, so that a slow spell cannot spoil all the runs of one.
ROUNDS = 4
LEAST_RUNS_PER_ROUND = 2
SECONDS_PER_ROUND = 0.08


@dataclass
class Measurement:
    case: Case
    result: Any
    seconds: float = math.inf
    copy_seconds: float = math.inf
    error: float = math.nan
    correct: bool = False

    @property
    def bytes_moved(self) -> int:
        return self.case.bytes_read + int(self.result.nbytes)


def best_time(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < LEAST_RUNS_PER_ROUND or sum(times) < SECONDS_PER_ROUND:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def copy_time(bytes_moved: int) -> float:
    """A plain copy with the same traffic, on one thread or on all, whichever is faster."""
    threads = tw.get_num_threads()
    source = np.ones((threads, bytes_moved // (2 * threads)), np.uint8)
    target = source.copy()
    with ThreadPoolExecutor(threads) as pool:
        return min(
            best_time(partial(np.copyto, target, source)),
            best_time(lambda: list(pool.map(np.copyto, target, source))),
        )


def raise_peaks(peaks: dict[str, float]) -> dict[str, float]:
    """Measures each dtype's peak once more, and keeps the higher figure."""
    return {dtype: max(peak, tw.measure_peak(dtype)) for dtype, peak in peaks.items()}


def measure(cases: Iterable[Case], report: Callable[[str], None]) -> tuple[list[Measurement], dict[str, float]]:
    """Returns the measurements, and the peak operations per second by dtype. `report` is told of each step."""
    measurements = [Measurement(case, case.run()) for case in cases]
    peaks = {each.case.dtype: 0.0 for each in measurements if each.case.operations}
    for turn in range(ROUNDS):
        report(f"Timing, round {turn + 1} of {ROUNDS}")
        for each in measurements:
            each.seconds = min(each.seconds, best_time(partial(each.case.run, out=each.result)))
            if not each.case.operations:
                each.copy_seconds = min(each.copy_seconds, copy_time(each.bytes_moved))
        peaks = raise_peaks(peaks)
    # The checks come last, because the threads of NumPy's BLAS keep spinning for a while after a product.
    for each in measurements:
        report(f"Checking {each.case.operator}")
        result = np.asarray(each.result)
        each.error = each.case.error(result)
        each.correct = each.error <= tolerance(result.dtype)
    return measurements, peaks
