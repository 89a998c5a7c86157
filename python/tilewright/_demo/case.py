"""One problem to time and check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright._reference import Array


@dataclass(frozen=True)
class Case:
    operator: str
    title: str
    dtype: str
    #: Takes `out=`.
    run: Callable[..., Any]
    #: The relative error of a result against the reference.
    error: Callable[[Array], float] | None
    #: Multiplies and adds of the direct method; 0 for an operator bound by memory, which gives its input's bytes.
    operations: int = 0
    bytes_read: int = 0
    constant: bool = False
    #: An error that passes even if the result's dtype promises less.
    least_tolerance: float = 0.0
