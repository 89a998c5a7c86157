"""Spreads scans over a Dask cluster whose workers see the same files."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import distributed

from tilewright.scan._cases import Case
from tilewright.scan._errors import ScanError, blaming, cause_of
from tilewright.scan._model import Model

_SECONDS_TO_CONNECT = 10
#: A scan takes all of a worker's cores, and much of its memory.
_one_at_a_time = threading.Lock()


@lru_cache(maxsize=1)
def _loaded(model: Model, threads: int, _versions: tuple[int, ...]) -> Any:
    return model.load(threads)


def _segment(model: Model, threads: int, case: Case) -> ScanError | None:
    """Runs on a worker, which keeps the model until another is asked for, or its files change."""
    with _one_at_a_time:
        model.describe()
        versions = tuple(path.stat().st_mtime_ns for path in [*model.checkpoints(), *model.folder.glob("*.json")])
        segmenter = _loaded(model, threads or distributed.get_worker().state.nthreads, versions)
        outcomes: list[tuple[Case, ScanError | None]] = list(segmenter.run([case]))
    return outcomes[0][1]


def run(address: str, model: Model, threads: int, cases: Sequence[Case]) -> Iterator[tuple[Case, ScanError | None]]:
    """Each worker gets one scan at a time. The scheduler gives the scan of a worker that dies to another."""
    with blaming(f"{address}: cannot reach this scheduler"):
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    waiting, running = deque(cases), dict[Any, tuple[Case, str | None]]()
    with client:
        while waiting or running:
            # An adaptive cluster has no worker until it has a task.
            for worker in set(client.nthreads() or [None]) - {worker for _, worker in running.values()}:
                if waiting:
                    place = {"workers": [worker], "allow_other_workers": True} if worker else {}
                    case = waiting.popleft()
                    running[client.submit(_segment, model, threads, case, pure=False, **place)] = case, worker
            with suppress(distributed.TimeoutError), client.as_current():
                distributed.wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
            for future in [each for each in running if each.done()]:
                case, _ = running.pop(future)
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = ScanError(f"{case.channels[0]}: {cause_of(error)}")
                yield case, outcome
