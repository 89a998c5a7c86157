"""The description of a norm that conv3d applies to its input."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tilewright._core import _Activation, _Input


class Norm(NamedTuple):
    """The arguments of group_norm, for conv3d's `input_norm`.

    `conv3d(x, w, input_norm=norm)` convolves `group_norm(x, **norm._asdict())` without storing it.
    """

    num_groups: int | None = None
    weight: _Input | None = None
    bias: _Input | None = None
    eps: float = 1e-5
    statistics: _Input | None = None
    activation: _Activation | None = None
