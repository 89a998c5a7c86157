"""The Python side of the protocol that bench/contenders.py describes."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from bench.case import Array, Shape, Tensor
from bench.contenders import UnsupportedError

THREADS = int(os.environ["OMP_NUM_THREADS"])
PAGE = 4096


def integers(text: str) -> Shape:
    return tuple(map(int, text.split(",")))


def order_of(array: Array) -> Shape:
    """The axes as stored, outermost first."""
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    return tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def stored(array: Array) -> Array:
    return array.transpose(order_of(array))


class Job(dict[str, Array]):
    """The arrays and options of one case. The output is "y"."""

    def __init__(self, name: str, words: Iterator[str]) -> None:
        self.options: dict[str, str] = {}
        self.peak_memory = 0  #: bytes, where a contender measures it
        for kind in words:
            key = next(words)
            if kind == "option":
                self.options[key] = next(words)
                continue
            dtype, size = Tensor(next(words), ()).numpy_dtype, int(next(words))
            shape, strides = integers(next(words)), integers(next(words))
            memory = np.empty(math.prod(shape) * size + PAGE, np.uint8)
            memory = memory[-memory.ctypes.data % PAGE :][: len(memory) - PAGE]
            if key != "y":
                memory[:] = np.memmap(f"{name}.{key}", mode="r")
            self[key] = np.ndarray(shape, dtype, memory, strides=[stride * size for stride in strides])

    def integers(self, name: str) -> Shape:
        return integers(self.options[name])

    def integer(self, name: str) -> int:
        return int(self.options[name])


#: The ways to compute a job, by name. Each fills "y", or returns a result of the same shape and layout.
Routes: TypeAlias = Mapping[str, Callable[[], Any]]


def seconds_per_call(run: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in repeat(None, calls):
        run()
    return (time.perf_counter() - start) / calls


def check(name: str, y: Array, run: Callable[[], Any], to_numpy: Callable[[Any], Array | None]) -> float:
    stored(y).view(np.uint8).fill(0xFF)
    start = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - start
    if result is None or (result := to_numpy(result)) is None:
        result = y
    if (result.shape, result.dtype) != (y.shape, y.dtype) or not result.transpose(order_of(y)).flags.c_contiguous:
        raise ValueError("the result has the wrong shape, type or layout")
    result.transpose(order_of(y)).ravel().view(np.uint8).tofile(f"{name}.y")
    return seconds


def serve(
    version: str, operators: Mapping[str, Callable[[Job], Routes]], to_numpy: Callable[[Any], Array | None] = np.asarray
) -> None:
    """Answers requests until the standard input ends. `to_numpy` converts what a route returns; None stands for "y"."""
    jobs: dict[str, tuple[Job, list[Callable[[], Any]]]] = {}

    def answer(words: list[str]) -> list[object]:
        match words:
            case ["version"]:
                return [version]
            case ["clear"]:
                jobs.clear()
                return []
            case ["prepare", name, operator, *items] if operator in operators:
                job = Job(name, iter(items))
                routes = operators[operator](job)
                jobs[name] = job, list(routes.values())
                return [field for route in routes for field in (route, job.peak_memory)]
            case ["check", name, route]:
                return [check(name, jobs[name][0]["y"], jobs[name][1][int(route)], to_numpy)]
            case ["time", name, route, samples, calls]:
                return [seconds_per_call(jobs[name][1][int(route)], int(calls)) for _ in range(int(samples))]
        raise UnsupportedError("no such operator")

    # What a library prints must not be taken for an answer.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            fields = ["ok", *answer(line.split())]
        except Exception as error:
            fields = ["unsupported" if isinstance(error, UnsupportedError) else "failed", " ".join(str(error).split())]
        print(*fields, sep="\t", file=replies, flush=True)
