"""Finished scores on their way to another grid, a few slices at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright._reference import Array
from tilewright.scan._band import Band, Box, along

_PIECE_BYTES = 48 << 20
#: The last slices of one piece are also the first of the next, for the outputs that lie between the two.
_SEAM = 2


class Head(NamedTuple):
    """A network's last layer, taken off it because it is linear: scores = features @ weight + bias."""

    weight: Array
    bias: Array | None


@dataclass(frozen=True)
class Piece:
    """It is valid until the next one is made."""

    scores: Array  #: [K, slices, A, B], with `axis` moved to the front
    axis: int
    size: Sequence[int]  #: of its output, in that order too
    part: tuple[int, int, int, int]  #: as for tw.zoom

    @property
    def box(self) -> Box:
        """Its place in the whole output."""
        return along(self.axis, slice(self.part[2], self.part[2] + self.size[0]))

    def _in_order(self, method: Any) -> Any:
        if isinstance(method, str):
            return method
        return method[self.axis], *method[: self.axis], *method[self.axis + 1 :]

    def zoom(self, method: Any) -> Array:
        """[K,d,h,w], for `box`."""
        zoomed: Array = tw.zoom(self.scores, self.size, self._in_order(method), part=self.part)
        return np.moveaxis(zoomed, 1, self.axis + 1)

    def label(self, whole: Array, method: Any, **options: Any) -> None:
        out = np.moveaxis(whole[self.box], self.axis, 0)
        tw.zoom_labels(self.scores, self.size, self._in_order(method), part=self.part, out=out, **options)


class Cutter:
    """Empties a band, over a volume of `extent` slices, into pieces of an output of `size`."""

    def __init__(self, band: Band, extent: int, size: Sequence[int], head: Head | None) -> None:
        self.band, self.extent, self.head = band, extent, head
        self.size = size[band.axis], *size[: band.axis], *size[band.axis + 1 :]
        *plane, features = np.moveaxis(band.sums, band.axis, 0).shape[1:]
        classes = head.weight.shape[1] if head else features
        self.most = min(band.depth, max(_SEAM, _PIECE_BYTES // (4 * plane[0] * plane[1] * classes)))
        self.scores = np.empty((_SEAM + self.most, *plane, classes), np.float32)
        self.features = np.empty((self.most if head else 0, *plane, features), np.float32)
        self.held = self.taken = self.given = 0  #: slices in `scores`, taken from the band, and of the output

    def _take(self, count: int) -> None:
        kept = min(self.held, _SEAM)
        self.scores[:kept] = self.scores[self.held - kept : self.held]
        fresh = self.scores[kept : kept + count]
        self.band.take(self.taken, self.features[:count] if self.head else fresh)
        if self.head:
            features, out = (each.reshape(-1, each.shape[-1]) for each in (self.features[:count], fresh))
            tw.matmul(features, self.head.weight, bias=self.head.bias, out=out)
        self.held, self.taken = kept + count, self.taken + count

    def _outputs_ready(self) -> int:
        """Those that lie before the last slice taken, so that no rounding can make them need the next."""
        n, m = self.extent, self.size[0]
        if self.taken == n:
            return m
        return 0 if self.taken < 2 else max(0, -((n - m * (2 * self.taken - 1)) // (2 * n)))

    def until(self, end: int) -> Iterator[Piece]:
        """No patch will touch the slices before `end` again."""
        while self.taken < end:
            self._take(min(self.most, end - self.taken))
            if (ready := self._outputs_ready()) > self.given:
                scores = np.moveaxis(self.scores[: self.held], -1, 0)
                part = self.taken - self.held, self.extent, self.given, self.size[0]
                yield Piece(scores, self.band.axis, (ready - self.given, *self.size[1:]), part)
                self.given = ready
