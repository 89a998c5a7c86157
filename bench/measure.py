"""Checks and times cases. Contenders take turns for several rounds, so that a slow spell hits all of them."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.case import TOLERANCES, Case, Expected
from bench.contenders import CONTENDERS, FailedError, UnsupportedError, Worker, Workers
from bench.results import Result, Timing

#: Rivals may round twice, or sum in another order.
RIVAL_SLACK = 3
#: A sample is made of enough calls to last this long, which hides the cost of reading the clock.
SAMPLE_SECONDS = 50e-6
#: A longer call needs no warming up.
LONG_SECONDS = 0.03
#: A longer call may be judged by its one cold run.
HOPELESS_SECONDS = 0.5
#: A route is far behind when its best time is this many times another's.
MARGIN = 1.4


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float  #: of one turn


@dataclass
class Entry:
    """One route of one contender on one case."""

    case: Case
    contender: str
    worker: Worker
    address: str
    timing: Timing
    least: float  #: the shortest time so far, at first that of the cold call that was checked

    def take_turn(self, seconds: float) -> None:
        times = self._time(seconds / 4)
        if self.least < LONG_SECONDS:  # Those calls only woke the threads and filled the caches.
            times = self._time(seconds)
        self.timing.rounds.append(statistics.median(times))
        self.timing.seconds = statistics.median(self.timing.rounds)

    def _time(self, seconds: float) -> list[float]:
        calls = math.ceil(SAMPLE_SECONDS / self.least)
        times = list(map(float, self.worker.ask("time", self.address, math.ceil(seconds / self.least / calls), calls)))
        self.least = min(self.least, *times)
        return times


def describe(case: Case) -> str:
    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)

    arrays = (
        f"array {name} {t.dtype} {t.numpy_dtype.itemsize} {text(t.shape)} {text(t.strides)}"
        for name, t in {**case.inputs, "y": case.output}.items()
    )
    return " ".join([case.operator, *arrays, *(f"option {name} {text(v)}" for name, v in case.options.items())])


def write_inputs(case: Case, job: int, workers: Workers) -> Expected:
    inputs = {}
    for name, tensor in case.inputs.items():
        flat = tensor.random(name)
        flat.view(np.uint8).tofile(workers.folder / f"{job}.{name}")
        inputs[name] = tensor.view(flat)
    if callable(case.reference):
        return case.reference(case, inputs)
    worker = workers.get(case.reference, plain=case.plain_environment)
    worker.ask("prepare", job, describe(case))
    worker.ask("check", job, 0)
    return ..., case.output.view(np.fromfile(workers.folder / f"{job}.y", case.output.numpy_dtype))


def error_of(case: Case, job: int, workers: Workers, expected: Expected) -> float:
    """The relative L2 error where the reference has values. An element left unwritten anywhere makes it infinite."""
    index, values = expected
    path = workers.folder / f"{job}.y"
    flat = np.memmap(path, case.output.numpy_dtype, "r")
    path.unlink()
    if case.output.dtype in TOLERANCES and flat.view(f"u{flat.itemsize}").max() == 256**flat.itemsize - 1:
        return math.inf
    got, wanted = case.output.view(flat)[index].astype(np.float64), values.astype(np.float64)
    # numpy.linalg.norm would wake BLAS threads, which then spin.
    error = math.sqrt(np.square(got - wanted).sum() / (np.square(wanted).sum() or 1))
    return math.inf if math.isnan(error) else error


def enter(case: Case, job: int, name: str, workers: Workers, expected: Expected) -> list[Entry]:
    """Prepares and checks each route of a contender. One wrong route fails the contender."""
    contender, worker = CONTENDERS[name], workers.get(name, case.avx2, case.plain_environment)
    tolerance = TOLERANCES.get(case.output.dtype, 0) if case.tolerance is None else case.tolerance
    tolerance = max(tolerance * (1 if contender.role == "ours" else RIVAL_SLACK), contender.tolerance)
    fields = worker.ask("prepare", job, describe(case))
    if not fields:
        raise UnsupportedError("no optimised kernel on this CPU")
    entries = []
    for number, (route, workspace) in enumerate(zip(fields[::2], fields[1::2], strict=True)):
        seconds = float(worker.ask("check", job, number)[0])
        error = error_of(case, job, workers, expected)
        if error > tolerance:
            raise FailedError(f"wrong result from {route}: error {error:.1e}, allowed {tolerance:.1e}")
        timing = Timing(seconds, route, error, int(workspace))
        entries.append(Entry(case, name, worker, f"{job} {number}", timing, seconds))
    return entries


def has_a_chance(entry: Entry, entries: Sequence[Entry]) -> bool:
    """Whether a route is worth another turn. The dearer its calls, the sooner a route that is far behind drops out."""
    if len(entry.timing.rounds) < (0 if entry.least > HOPELESS_SECONDS else 1 if entry.least > LONG_SECONDS else 2):
        return True
    others = [other for other in entries if other.case is entry.case]
    margin = MARGIN if entry.timing.rounds else 3 * MARGIN
    if entry.least > margin * min(other.least for other in others if other.contender == entry.contender):
        return False
    rivals = [other.least for other in others if CONTENDERS[other.contender].role == "rival"]
    cheap_or_ours = entry.least < LONG_SECONDS or CONTENDERS[entry.contender].role == "ours"
    return entry.case.thorough or cheap_or_ours or entry.least <= margin * min(rivals, default=math.inf)


def measure(group: Mapping[Case, Sequence[str]], workers: Workers, effort: Effort) -> list[Result]:
    """Runs cases, each with the contenders given for it, interleaved with each other."""
    results = {case: Result(case.name, case.operations) for case in group}
    entries: list[Entry] = []
    for job, (case, names) in enumerate(group.items()):
        expected = None
        for name in names:
            try:
                expected = expected or write_inputs(case, job, workers)
                entries += enter(case, job, name, workers, expected)
            except UnsupportedError as reason:
                results[case].skipped[name] = str(reason)
            except FailedError as reason:
                results[case].failed[name] = str(reason)
        # Files that stayed would be written back to the disk during the timing.
        for path in workers.folder.iterdir():
            path.unlink()
    for _ in range(effort.rounds):
        for entry in [entry for entry in entries if has_a_chance(entry, entries)]:
            try:
                entry.take_turn(effort.seconds * entry.case.effort)
            except FailedError as reason:
                results[entry.case].failed[entry.contender] = str(reason)
                entries.remove(entry)
    workers.clear()
    for entry in sorted(entries, key=lambda entry: entry.timing.seconds):
        if entry.contender not in results[entry.case].failed:
            results[entry.case].timings.setdefault(entry.contender, entry.timing)
    for case, result in results.items():
        if case.baseline is None or case.baseline not in results:
            continue
        if timing := results[case.baseline].timings.get(case.baseline.contenders[0]):
            result.baseline_seconds = timing.seconds * case.baseline_factor
            result.baseline_workspace = timing.workspace
    return list(results.values())
