"""Times and checks cases. Rates come from the best time, because other load on a machine only ever adds time."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._demo.case import Case
from tilewright._reference import tolerance

#: The cases take turns, so that a slow spell cannot spoil all the runs of one.
ROUNDS = 4
LEAST_RUNS_PER_ROUND = 2
SECONDS_PER_ROUND = 0.08


@dataclass
class Measurement:
    case: Case
    result: Any
    times: list[float] = field(default_factory=list)
    copy_seconds: float = math.inf
    error: float = math.nan
    #: None if the case has no check.
    correct: bool | None = None

    @property
    def seconds(self) -> float:
        return min(self.times)

    @property
    def median_seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def bytes_moved(self) -> int:
        parts = self.result if isinstance(self.result, tuple) else [self.result]
        return self.case.bytes_read + sum(int(part.nbytes) for part in parts)


def time_round(run: Callable[[], object]) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + SECONDS_PER_ROUND
    while len(times) < LEAST_RUNS_PER_ROUND or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def copy_time(bytes_moved: int) -> float:
    """A plain copy with the same traffic, on one thread or on all, whichever is faster."""
    threads = tw.get_num_threads()
    source = np.ones((threads, bytes_moved // (2 * threads)), np.uint8)
    target = source.copy()
    with ThreadPoolExecutor(threads) as pool:
        alone = time_round(partial(np.copyto, target, source))
        return min(alone + time_round(lambda: list(pool.map(np.copyto, target, source))))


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
            each.times += time_round(partial(each.case.run, out=each.result))
            if not each.case.operations:
                each.copy_seconds = min(each.copy_seconds, copy_time(each.bytes_moved))
        peaks = raise_peaks(peaks)
    # The checks come last, because the threads of NumPy's BLAS keep spinning for a while after a product.
    for each in measurements:
        if each.case.error is None:
            continue
        report(f"Checking {each.case.operator}")
        result = np.asarray(each.result)
        each.error = each.case.error(result)
        each.correct = each.error <= max(tolerance(result.dtype), each.case.least_tolerance)
    return measurements, peaks
