"""A sliding window that keeps only the slices it can still touch."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from tilewright._reference import Array
from tilewright.scan._band import Band, Box, band_axis
from tilewright.scan._pieces import Cutter, Head, Piece

Network: TypeAlias = Callable[[Array], Any]
Progress: TypeAlias = Callable[[int, int], object]


def gaussian(patch: Sequence[int]) -> Array:
    """nnU-Net's weights. They are rounded to float16 as its are, which changes those near the corners a lot."""
    lines = [np.exp(-0.5 * ((np.arange(n) - n // 2) / (n / 8)) ** 2) for n in patch]
    rounded = (10 * reduce(np.multiply.outer, lines)).astype(np.float32).astype(np.float16).astype(np.float32)
    weights: Array = np.maximum(rounded, rounded[rounded > 0].min())
    return weights


def label_type(labels: Sequence[int]) -> np.dtype[Any]:
    return np.dtype(np.int32 if min(labels) < 0 or max(labels) > 0xFFFF else np.min_scalar_type(max(labels)))


class SlidingWindow:
    """The weighted mean of a network's scores over overlapping patches of a [C,D,H,W] volume, summed in float32.

    `patch` has three extents, or two for a 2-D network, which gets the slices along D. Patches are evenly spread, at
    most `step` of a patch apart. `weights` is "gaussian", "constant", or a positive array of a patch's shape. Each
    patch is also run mirrored in every combination of the axes in `mirror`. A volume that is smaller than a patch
    lies in the middle of zeros.

    A network takes a float32 NumPy array [1,C,*patch] and returns anything that NumPy can read as [1,K,*patch]. Both
    may be overwritten after the call. With several networks, the result is their mean. `progress` is called with the
    number of calls made and of all calls.
    """

    def __init__(
        self,
        patch: Sequence[int],
        step: float = 0.5,
        *,
        weights: Literal["gaussian", "constant"] | Array = "gaussian",
        mirror: Sequence[int] = (),
    ) -> None:
        self.patch, self.step, self.mirror = tuple(map(operator.index, patch)), step, tuple(mirror)
        if len(self.patch) not in (2, 3) or min(self.patch) < 1:
            raise ValueError(f"SlidingWindow: patch must be two or three positive extents, got {self.patch}")
        if not 0 < step <= 1:
            raise ValueError(f"SlidingWindow: step must be above 0 and at most 1, got {step}")
        if len(set(self.mirror) & set(range(len(self.patch)))) != len(self.mirror):
            raise ValueError(f"SlidingWindow: mirror must list different axes of the patch, got {self.mirror}")
        if isinstance(weights, str):
            if weights not in ("gaussian", "constant"):
                raise ValueError(f"SlidingWindow: weights must be 'gaussian', 'constant' or an array, got {weights!r}")
            weights = gaussian(self.patch) if weights == "gaussian" else np.ones(self.patch, np.float32)
        self.weights = np.asarray(weights, np.float32)
        if self.weights.shape != self.patch or not (np.isfinite(self.weights) & (self.weights > 0)).all():
            raise ValueError(f"SlidingWindow: weights must be positive and finite, in the shape {self.patch}")

    def starts(self, axis: int, extent: int) -> Sequence[int]:
        """Where patches begin along one of their axes, in rising order. `extent` is longer than the patch."""
        room = extent - self.patch[axis]
        gaps = math.ceil(room / (self.patch[axis] * self.step))
        return [round(room / gaps * index) for index in range(gaps + 1)]

    def scores(self, volume: Any, *networks: Network, progress: Progress | None = None) -> Array:
        """[K,D,H,W] in float32. `volume` needs only a `shape` and slicing, so it may be a file's mapping."""
        whole = None
        for piece in self.pieces(volume, networks, progress=progress):
            if whole is None:
                whole = np.empty((len(piece.scores), *volume.shape[1:]), np.float32)
            whole[(slice(None), *piece.box)] = piece.zoom("nearest")
        assert whole is not None
        return whole

    def labels(
        self,
        volume: Any,
        *networks: Network,
        size: Sequence[int] | None = None,
        method: str | Sequence[str] = "linear",
        labels: Sequence[int] | None = None,
        regions: bool = False,
        progress: Progress | None = None,
    ) -> Array:
        """tw.zoom_labels of the scores, which are never whole. `size` is by default the volume's."""
        whole, size = None, tuple(volume.shape[1:] if size is None else size)
        for piece in self.pieces(volume, networks, size, progress=progress):
            if whole is None:
                whole = np.empty(size, label_type([len(piece.scores) - 1] if labels is None else labels))
            piece.label(whole, method, labels=labels, regions=regions)
        assert whole is not None
        return whole

    def pieces(
        self,
        volume: Any,
        networks: Sequence[Network],
        size: Sequence[int] | None = None,
        head: Head | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Piece]:
        """The scores for an output of `size`, each part as soon as it is final."""
        if len(volume.shape) != 4 or 0 in volume.shape:
            raise ValueError(f"SlidingWindow: the volume must be [C,D,H,W] and not empty, got {tuple(volume.shape)}")
        if size is not None and (len(size) != 3 or min(size) < 1):
            raise ValueError(f"SlidingWindow: size must be three positive extents, got {tuple(size)}")
        if not networks:
            raise TypeError("SlidingWindow: there is no network")
        channels, *extents = volume.shape
        patch, starts = (1, *self.patch)[-3:], self._all_starts(extents)
        axis, weights = band_axis(extents, patch), self.weights.reshape(*patch, 1)
        axes = [each + 3 - len(self.patch) for each in self.mirror]
        flips = [flip for count in range(len(axes) + 1) for flip in itertools.combinations(axes, count)]
        calls, total = itertools.count(1), math.prod(map(len, starts)) * len(networks) * len(flips)
        cutter, given = None, np.empty((channels, *patch), np.float32)
        if progress:
            progress(0, total)
        for start, finished in zip(starts[axis], [*starts[axis][1:], extents[axis]], strict=True):
            for corner in itertools.product(*starts[:axis], [start], *starts[axis + 1 :]):
                box, inside = _overlap(corner, patch, extents)
                values = np.zeros_like(given)
                values[(slice(None), *inside)] = volume[(slice(None), *box)]
                for network, flip in itertools.product(networks, flips):
                    given[...] = np.flip(values, tuple(each + 1 for each in flip))
                    scores = np.flip(self._call(network, given), flip)
                    if cutter is None:
                        band = Band(extents, scores.shape[-1], axis, patch[axis])
                        cutter = Cutter(band, extents[axis], extents if size is None else size, head)
                    cutter.band.add(box, scores[inside], weights[inside])
                    del scores  # or it would be held during the next call
                    if progress:
                        progress(next(calls), total)
            assert cutter is not None
            yield from cutter.until(finished)

    def _all_starts(self, extents: Sequence[int]) -> list[Sequence[int]]:
        """A start is negative where the volume is padded."""
        starts: list[Sequence[int]] = [range(extents[0])] * (3 - len(self.patch))
        for axis, (n, p) in enumerate(zip(extents[len(starts) :], self.patch, strict=True)):
            starts.append(self.starts(axis, n) if n > p else [-((p - n) // 2)])
        return starts

    def _call(self, network: Network, given: Array) -> Array:
        """[d,h,w,K]."""
        scores = np.asarray(network(given.reshape(1, -1, *self.patch)))
        if scores.shape[:1] != (1,) or scores.shape[2:] != self.patch:
            wanted = ",".join(map(str, self.patch))
            raise ValueError(f"SlidingWindow: the network must return [1,K,{wanted}], got {list(scores.shape)}")
        return np.moveaxis(scores[0] if len(self.patch) == 3 else scores[0, :, None], 0, -1).astype("f4", copy=False)


def _overlap(corner: Sequence[int], patch: Sequence[int], extents: Sequence[int]) -> tuple[Box, Box]:
    """What a patch and the volume share, as a box of the volume and as one of the patch."""
    box = tuple(slice(max(c, 0), min(c + p, n)) for c, p, n in zip(corner, patch, extents, strict=True))
    return box, tuple(slice(part.start - c, part.stop - c) for part, c in zip(box, corner, strict=True))
