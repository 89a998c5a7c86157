"""The sums of a sliding window, for only those slices that patches can still touch."""

from collections.abc import Iterator, Sequence

import numpy as np

import tilewright as tw
from tilewright._reference import Array

Box = tuple[slice, ...]


def along(axis: int, part: slice) -> Box:
    return (*[slice(None)] * axis, part)


def band_axis(size: Sequence[int], patch: Sequence[int]) -> int:
    """That of the smallest band. Slices of an earlier axis are longer runs of memory, which is worth a fifth more."""
    shares = [min(p, n) / n for n, p in zip(size, patch, strict=True)]
    return next(axis for axis, share in enumerate(shares) if share <= 1.2 * min(shares))


class Band:
    """A ring of `depth` slices along `axis` of a volume. Channels are innermost, as a network leaves them."""

    def __init__(self, size: Sequence[int], channels: int, axis: int, depth: int) -> None:
        self.axis, self.depth = axis, min(depth, size[axis])
        shape = [self.depth if each == axis else n for each, n in enumerate(size)]
        self.sums = np.zeros((*shape, channels), np.float32)
        self.weights = np.zeros((*shape, 1), np.float32)

    def _runs(self, begin: int, end: int) -> Iterator[tuple[slice, slice]]:
        """Where these slices are in the ring, and which of them those are, counted from `begin`."""
        first, count = begin % self.depth, end - begin
        before_wrap = min(count, self.depth - first)
        yield slice(first, first + before_wrap), slice(0, before_wrap)
        if before_wrap < count:
            yield slice(0, count - before_wrap), slice(before_wrap, count)

    def add(self, box: Box, values: Array, weights: Array) -> None:
        """`values` is [d,h,w,K] and `weights` is [d,h,w,1], for this box of the volume."""
        for ring, run in self._runs(box[self.axis].start, box[self.axis].stop):
            place, part = (*box[: self.axis], ring, *box[self.axis + 1 :]), along(self.axis, run)
            tw.accumulate(self.sums[place], values[part], weights[part])
            self.weights[place] += weights[part]

    def take(self, begin: int, out: Array) -> None:
        """Fills `out`, which has the band's axis first, with the means from slice `begin` on. Their room is freed."""
        for ring, run in self._runs(begin, begin + len(out)):
            sums, weights = (np.moveaxis(each, self.axis, 0)[ring] for each in (self.sums, self.weights))
            np.divide(sums, weights, out=out[run])
            sums[...] = weights[...] = 0
