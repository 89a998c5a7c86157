"""What a family of cases is made of."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
#: An index into the output, and the values that belong there.
Expected: TypeAlias = tuple[Any, Array]

SHORT = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
TOLERANCES = {"float32": 2e-5, "float16": 1e-3, "bfloat16": 4e-3}


@cache
def _noise() -> Array:
    """Uniform in [0, 1). Large tensors repeat it; the length is prime, so the repeats line up with no axis."""
    return np.random.default_rng(0).random(1_000_003, np.float32)


@dataclass(frozen=True)
class Tensor:
    """A dense tensor. `order` lists its axes as stored, outermost first. An input is uniform from `low` to `high`."""

    dtype: str
    shape: Shape
    order: Shape = ()
    low: float = -1
    high: float = 1

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(ml_dtypes.bfloat16 if self.dtype == "bfloat16" else self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> Shape:
        order = self.order or range(len(self.shape))
        inner = {axis: math.prod(self.shape[i] for i in order[place + 1 :]) for place, axis in enumerate(order)}
        return tuple(inner[axis] for axis in range(len(self.shape)))

    def view(self, flat: Array) -> Array:
        return np.ndarray(self.shape, flat.dtype, flat, strides=[step * flat.itemsize for step in self.strides])

    def random(self, name: str) -> Array:
        """Flat values that depend only on the name and this description."""
        noise = _noise()
        part = noise[zlib.crc32(name.encode()) % (len(noise) - self.size) :] if self.size < len(noise) else noise
        values = (self.low + (self.high - self.low) * part[: self.size]).astype(self.numpy_dtype)
        return np.resize(values, self.size)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    operator: str  #: the function of each worker that prepares it
    inputs: Mapping[str, Tensor]
    output: Tensor
    reference: Callable[["Case", Mapping[str, Array]], Expected] | str  #: or the contender whose first route is right
    contenders: Sequence[str]
    options: Mapping[str, int | str | Shape] = field(default_factory=dict)
    operations: int = 0  #: of the plain algorithm; a multiply-add is two
    peak: str = ""  #: the dtype whose peak those are compared with
    tolerance: float | None = None  #: relative L2; by default the promise for the output's type
    avx2: bool = False  #: forces AVX2 on the contenders, which must be able to obey
    plain_environment: bool = False  #: no setting for malloc or for binding threads, as users run whole models
    effort: float = 1  #: scales the time spent on it
    thorough: bool = False  #: every contender takes every turn, however far behind it is
    #: A case whose first contender's time, times `baseline_factor`, ours is compared with. The two run interleaved.
    baseline: "Case | None" = None
    baseline_factor: float = 1


@dataclass(frozen=True)
class Target:
    """Bounds on a figure of the cases whose names match `pattern`. results.py defines the figures."""

    label: str
    pattern: str
    figure: str = "speedup"
    each: float | None = None
    mean: float | None = None  #: geometric
    #: Whether the case of that name passes by another rule, given each case's least time.
    excuses: Callable[[str, Mapping[str, float]], bool] | None = None


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    cases: Callable[[], Sequence[Case]]
    targets: Sequence[Target]
    worst: int | None = None  #: tables show only this many cases, the slowest against the rivals
    on_request: bool = False  #: runs only when a filter starts with its name


def sample(shape: Shape, count: int = 2048) -> tuple[Array, ...]:
    """Indices of elements to check: all of a small tensor; otherwise its corners and a random choice."""
    if math.prod(shape) <= count:
        return tuple(np.indices(shape).reshape(len(shape), -1))
    rng = np.random.default_rng(0)
    corners = np.indices((2,) * len(shape)).reshape(len(shape), -1)
    return tuple(np.append(ends * (n - 1), rng.integers(n, size=count)) for n, ends in zip(shape, corners, strict=True))
