"""The operators for scans, and the sliding window, against sums over the whole volume in float64."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

import tilewright as tw
from tilewright.scan import SlidingWindow, _pieces


def line(values, dtype=np.float32):
    return np.array(values, dtype)[None, None]


def test_linear_zoom_takes_the_centres_of_voxels():
    assert tw.zoom(line([0, 4, 8]), (1, 1, 6)).ravel().tolist() == [0, 1, 3, 5, 7, 8]
    assert tw.zoom(line([0, 4, 8]), (1, 1, 5), align_corners=True).ravel().tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize(
    ("method", "expected"), [("nearest", [1, 5, 8, 11, 15, 18]), ("nearest-floor", [1, 4, 8, 11, 14, 18])]
)
def test_nearest_zoom_breaks_ties_as_asked(method, expected):
    assert tw.zoom(line(range(20), np.int16), (1, 1, 6), method).ravel().tolist() == expected


def test_pooling_in_ceil_mode_starts_no_window_in_the_padding():
    x = line(range(1, 6))[None]
    options = {"stride": (1, 2), "padding": (0, 1), "ceil_mode": True}
    assert tw.max_pool(x, (1, 2), **options).ravel().tolist() == [1, 3, 5]
    assert tw.avg_pool(x, (1, 2), **options, count_include_pad=False).ravel().tolist() == [1, 2.5, 4.5]


def test_labels_get_a_type_that_holds_them():
    scores = np.array([[[[1, -1, -1]]], [[[2, 1, -2]]]], np.float32)
    labels = tw.zoom_labels(scores, (1, 1, 3), labels=[7, 300], regions=True)
    assert (labels.dtype, labels.ravel().tolist()) == (np.uint16, [300, 300, 0])


def test_accumulate_takes_a_mirrored_view():
    sums = np.ones((2, 3), np.float32)
    tw.accumulate(sums[:, 1:], np.array([[1, 2], [3, 4]], np.float32)[:, ::-1], np.array([[10], [1]], np.float32))
    assert sums.tolist() == [[1, 21, 11], [1, 5, 4]]


@pytest.mark.parametrize("operator", [tw.zoom, tw.zoom_labels])
@pytest.mark.parametrize(
    "spoilt",
    [
        {"size": (2, 2)},
        {"size": (2, -1, 2)},
        {"size": 1 << 40},
        {"method": "sinc"},
        {"method": ["linear"] * 2},
        {"part": (0, 1, 0, 9)},
        {"part": (3, 9, 0, 9)},
        {"part": (-1, 9, 0, 1 << 62)},
        {"out_dtype": "float64"},
        {"out": np.zeros((3, 3), np.float32)},
    ],
    ids=str,
)
def test_a_bad_zoom_is_refused(operator, spoilt):
    with pytest.raises((TypeError, ValueError), match=f"{operator.__name__}: "):
        operator(np.ones((2, 2, 2, 2), np.float32), **{"size": 3, **spoilt})


def make_network(rng, patch, channels, classes):
    """Its result depends on the place in the patch, so that a wrong start, weight or mirror shows."""
    mix, ramp = rng.normal(size=(classes, channels)), rng.normal(size=(classes, *patch))
    return lambda x: np.einsum("kc,nc...->nk...", mix, x) * ramp + np.roll(x[:, :1], 1, -1)


def expected_scores(volume, networks, patch, step, mirror):
    if len(patch) == 2:
        lifted = [lambda x, network=network: network(x[:, :, 0])[:, :, None] for network in networks]
        return expected_scores(volume, lifted, (1, *patch), (1, step, step), [axis + 1 for axis in mirror])
    lacking = [max(p - n, 0) for p, n in zip(patch, volume.shape[1:], strict=True)]
    padded = np.pad(volume.astype(float), [(0, 0), *((n // 2, n - n // 2) for n in lacking)])
    squares = sum(((at - p // 2) * 8 / p) ** 2 for at, p in zip(np.indices(patch), patch, strict=True))
    weights = (10 * np.exp(-squares / 2)).astype(np.float16).astype(float)
    weights[weights == 0] = weights[weights > 0].min()
    starts = []
    for n, p, s in zip(padded.shape[1:], patch, np.broadcast_to(step, 3), strict=True):
        count = math.ceil((n - p) / (p * s)) + 1
        starts.append([round((n - p) / max(count - 1, 1) * index) for index in range(count)])
    flips = [flip for count in range(4) for flip in itertools.combinations([axis + 2 for axis in mirror], count)]
    sums, totals = None, np.zeros(padded.shape[1:])
    for corner in itertools.product(*starts):
        box = ..., *(slice(c, c + p) for c, p in zip(corner, patch, strict=True))
        mean = np.mean([np.flip(f(np.flip(padded[box][None], axes)), axes) for f in networks for axes in flips], 0)[0]
        sums = np.zeros((len(mean), *totals.shape)) if sums is None else sums
        sums[box] += mean * weights
        totals[box] += weights
    return (sums / totals)[(..., *(slice(m // 2, m // 2 + n) for m, n in zip(lacking, volume.shape[1:], strict=True)))]


def zoomed(scores, size):
    for axis, m in enumerate(size, 1):
        n = scores.shape[axis]
        matrix = np.array([np.interp((np.arange(m) + 0.5) * n / m - 0.5, np.arange(n), row) for row in np.eye(n)])
        scores = np.moveaxis(np.tensordot(scores, matrix, (axis, 0)), -1, axis)
    return scores


@pytest.mark.parametrize("seed", range(60))
def test_random_windows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(_pieces, "_PIECE_BYTES", int(rng.choice([1, 5000, 1 << 20])))
    patch = tuple(rng.integers(1, 9, rng.choice([2, 3, 3])).tolist())
    volume = rng.normal(size=(rng.integers(1, 3), *rng.integers(1, 15, 3))).astype(np.float32)
    step, mirror = float(rng.choice([0.5, 0.8, 1])), [axis for axis in range(len(patch)) if rng.random() < 0.3]
    networks = [make_network(rng, patch, len(volume), 4) for _ in range(rng.integers(1, 3))]
    window, expected = SlidingWindow(patch, step, mirror=mirror), expected_scores(volume, networks, patch, step, mirror)
    np.testing.assert_allclose(window.scores(volume, *networks), expected, atol=1e-5 * np.abs(expected).max())

    size = rng.integers(1, 30, 3).tolist()
    labels, expected = window.labels(volume, *networks, size=size), zoomed(expected, size)
    assert labels.dtype == np.uint8
    assert (expected.max(0) - np.take_along_axis(expected, labels[None], 0)).max() < 1e-4


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 70, 9), (40, 33, 50)])
def test_constant_scores_give_one_label_even_in_the_corners(shape):
    def network(x):
        return np.array([100, 99]).reshape(1, 2, 1, 1, 1) + 0 * x

    labels = SlidingWindow((32, 32, 32)).labels(np.ones((1, *shape), np.float32), network)
    assert (labels.shape, labels.max()) == (shape, 0)


@pytest.mark.parametrize("axis", range(3))
def test_memory_grows_only_by_the_labels(axis):
    def peak(length):
        volume = np.broadcast_to(np.float32(1), (1, *np.roll([length, 24, 24], axis)))
        tracemalloc.start()
        SlidingWindow((16, 16, 16)).labels(volume, lambda x: np.repeat(x, 20, 1))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(640) - peak(64) < 1.5 * (640 - 64) * 24 * 24


def test_progress_counts_every_call():
    seen = []
    window = SlidingWindow((4, 4), mirror=[1])
    window.scores(np.ones((1, 2, 4, 6), np.int16), lambda x: x, progress=lambda *counts: seen.append(counts))
    assert seen == [(done, 8) for done in range(9)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SlidingWindow((4,)), "two or three positive extents"),
        (lambda: SlidingWindow((4, 4), 1.5), "step must be"),
        (lambda: SlidingWindow((4, 4), mirror=[2]), "mirror must list"),
        (lambda: SlidingWindow((4, 4), weights=np.zeros((4, 4))), "weights must be positive"),
        (lambda: SlidingWindow((4, 4)).scores(np.ones((4, 4, 4)), abs), r"must be \[C,D,H,W\]"),
        (lambda: SlidingWindow((4, 4)).scores(np.ones((1, 1, 4, 4)), lambda x: x[0]), r"must return \[1,K,4,4\]"),
        (lambda: SlidingWindow((4, 4)).labels(np.ones((1, 1, 4, 4)), abs, size=(0, 1, 1)), "size must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
