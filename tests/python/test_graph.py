"""Graphs, networks and the layers as functions. The C++ tests cover random graphs; these cover the arguments."""

import gc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw
from tilewright import _reference as reference

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 6, 7, 9)).astype(np.float32)
WEIGHT = RNG.standard_normal((4, 6, 3, 3)).astype(np.float32)
VECTOR = RNG.standard_normal(6).astype(np.float32)
PER_CHANNEL = VECTOR[:, None, None]


def assert_close(got, expected):
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) <= 2e-5 * np.linalg.norm(expected)


def padded(x, sides, *arguments, **options):
    return np.pad(x, [(0, 0), (0, 0), *sides], *arguments, **options)


def windows(x, side):
    return sliding_window_view(x, (side, side), (2, 3))


def convolved(x, weight=WEIGHT):
    return np.einsum("nchwij,ocij->nohw", windows(x.astype(float), 3), weight)


def spread(x):
    """With a zero between neighbours."""
    result = np.zeros((*x.shape[:2], 2 * x.shape[2] - 1, 2 * x.shape[3] - 1))
    result[..., ::2, ::2] = x
    return result


def stretched(x, places):
    return np.apply_along_axis(lambda line: np.interp(places, range(len(line)), line), 3, x)


LAYERS = {
    "conv2d": (
        lambda x: tw.conv2d(x, WEIGHT, VECTOR[:4], (1, 2), [(1, 0), 2], padding_mode="reflect", activation="relu"),
        lambda x: np.maximum(convolved(padded(x, [(1, 0), (2, 2)], "reflect"))[..., ::2] + PER_CHANNEL[:4], 0),
    ),
    "conv_transpose2d": (
        lambda x: tw.conv_transpose2d(x, WEIGHT.swapaxes(0, 1), stride=2, padding=1, output_padding=(0, 1)),
        lambda x: convolved(padded(spread(x), [(1, 1), (1, 2)]), WEIGHT[..., ::-1, ::-1]),
    ),
    "max_pool": (
        lambda x: tw.max_pool(x, 3, 2, 1),
        lambda x: windows(padded(x, [(1, 1)] * 2, constant_values=-np.inf), 3)[:, :, ::2, ::2].max((4, 5)),
    ),
    "avg_pool": (
        lambda x: tw.avg_pool(x, 2, ceil_mode=True),
        lambda x: np.nanmean(windows(padded(x, [(0, 1)] * 2, constant_values=np.nan), 2)[:, :, ::2, ::2], (4, 5)),
    ),
    "adaptive_max_pool": (lambda x: tw.adaptive_max_pool(x, (7, 1)), lambda x: x.max(3, keepdims=True)),
    "adaptive_avg_pool": (lambda x: tw.adaptive_avg_pool(x, 1), lambda x: x.mean((2, 3), keepdims=True)),
    "nearest": (lambda x: tw.resize(x, (14, 27)), lambda x: x.repeat(2, 2).repeat(3, 3)),
    "linear": (lambda x: tw.resize(x, (7, 18), "linear"), lambda x: stretched(x, np.arange(18) / 2 - 0.25)),
    "corners": (lambda x: tw.resize(x, (7, 4), "bilinear", True), lambda x: stretched(x, np.linspace(0, 8, 4))),
    "pad": (lambda x: tw.pad(x, [(1, 2), 3], "circular"), lambda x: padded(x, [(1, 2), (3, 3)], "wrap")),
    "pad with a value": (lambda x: tw.pad(x, 1, value=5), lambda x: padded(x, [(1, 1)] * 2, constant_values=5)),
    "layer_norm": (
        lambda x: tw.layer_norm(x, VECTOR, VECTOR, 0.5),
        lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5) * PER_CHANNEL + PER_CHANNEL,
    ),
    "rms_norm": (lambda x: tw.rms_norm(x, axis=-1), lambda x: x / np.sqrt((x * x).mean(3, keepdims=True) + 1e-5)),
    "softmax": (tw.softmax, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "activate": (lambda x: tw.activate(x, ("elu", 0.5)), lambda x: reference.activate(x, ("elu", 0.5))),
    "prelu": (lambda x: tw.prelu(x, VECTOR), lambda x: np.where(x < 0, x * PER_CHANNEL, x)),
    "add": (lambda x: tw.add(x, PER_CHANNEL), lambda x: x + PER_CHANNEL),
    "multiply": (lambda x: tw.multiply(x, X[:1, :1]), lambda x: x * X[:1, :1]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    ours, expected = LAYERS[name]
    assert_close(first := ours(X), expected(X.astype(float)))
    assert_close(last := ours(np.moveaxis(np.moveaxis(X, 1, 3).copy(), 3, 1)), expected(X.astype(float)))
    assert first.flags.c_contiguous
    assert np.moveaxis(last, 1, 3).flags.c_contiguous


def test_a_layer_writes_any_view_and_type():
    out = np.zeros((2, 12, 7, 9), np.float16)
    assert tw.softmax(X, out=(view := out[:, ::-2])) is view
    assert np.allclose(view.sum(1), 1, atol=2e-3)
    assert not out[:, ::2].any()


def test_a_constant_is_packed_once():
    weight = tw.constant(WEIGHT)
    assert_close(tw.conv2d(X, weight), convolved(X))
    assert_close(tw.conv2d(X[:1], weight), convolved(X[:1]))
    assert weight.packed_nbytes >= WEIGHT.nbytes
    assert weight._store.packings == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tw.conv2d(X[0], WEIGHT), ValueError, r"conv2d: x must be \[N, C, H, W\]"),
        (lambda: tw.conv2d(X, WEIGHT[:, :5]), ValueError, "conv2d.*5 channels"),
        (lambda: tw.conv2d(X, WEIGHT, padding_mode="edge"), ValueError, "padding_mode must be"),
        (lambda: tw.max_pool(X, (2, 2, 2)), ValueError, "max_pool.*1 or 2 values"),
        (lambda: tw.max_pool(X, 2.5), TypeError, "kernel_size must be an integer"),
        (lambda: tw.resize(X, 3, "cubic"), ValueError, "mode must be"),
        (lambda: tw.add(X, VECTOR), ValueError, "add.*broadcast"),
        (lambda: tw.softmax(X.astype(np.int8)), TypeError, "int8"),
        (lambda: tw.softmax(X, out=X[:1].copy()), ValueError, "must have shape"),
        (lambda: tw.softmax(X, out=X), ValueError, "overlap"),
    ],
)
def test_a_layer_refuses(call, error, message):
    with pytest.raises(error, match=message):
        call()


def two_heads(weight):
    graph = tw.Graph()
    y = graph.name(graph.conv(graph.input(X.shape), weight), "stem")
    ones = np.ones(4, np.float32)
    y = graph.activate(graph.batch_norm(y, ones, 4 * ones, eps=0), "relu")
    graph.output(graph.linear(y, np.ones((1, 4), np.float32)))
    graph.output(
        graph.divide(graph.subtract(graph.concatenate([y, y]), graph.constant(ones[:1])), graph.constant(2 * ones[:1]))
    )
    return graph


def test_a_network():
    weight = WEIGHT.copy()
    graph = two_heads(weight)
    weight[:] = np.nan
    network = tw.Network(graph)
    del graph
    gc.collect()
    y = np.maximum((convolved(X) - 1) / 2, 0)
    first, second = network(X)
    assert_close(first, y.sum(1, keepdims=True))
    assert_close(second, (np.concatenate([y, y], 1) - 1) / 2)
    outs = [np.empty_like(first), np.empty_like(second)]
    assert all(got is out for got, out in zip(network(X, out=outs), outs, strict=True))
    assert np.array_equal(outs[1], second)

    stem = network.steps[0]
    assert (stem.name, stem.shape, stem.fused) == ("stem", y.shape, ["activation", "BatchNorm", "concatenation"])
    assert len(modelled := network.time_steps(X, modelled_threads=16)) == len(network.steps)
    assert min(modelled) > 0
    assert len(seconds := network.time_steps(X)) == len(network.steps)
    assert "ms" in network.describe(seconds).split()
    assert "stem" in str(network)
    assert network.arena_nbytes >= network.live_nbytes > 0


def test_networks_share_a_store():
    store = tw.WeightStore(WEIGHT.nbytes)
    networks = [tw.Network(two_heads(WEIGHT.copy()), store=store) for _ in range(2)]
    assert (store.packings, store.nbytes, store.limit) == (2, networks[0].packed_nbytes, WEIGHT.nbytes + 300e6)
    del networks
    store.release()
    assert store.nbytes == tw.Network(two_heads(WEIGHT), weight_memory=0).packed_nbytes == 0


def test_a_network_refuses():
    with pytest.raises(ValueError, match=r"node 'stem'.*5 channels"):
        tw.Network(two_heads(WEIGHT[:, :5]))
    with pytest.raises(ValueError, match="weight_memory must not be negative"):
        tw.Network(two_heads(WEIGHT), weight_memory=-1)
    network = tw.Network(two_heads(WEIGHT))
    with pytest.raises(ValueError, match="input 0 must be as planned"):
        network(X[:1])
    with pytest.raises(ValueError, match="takes 1 inputs, got 2"):
        network(X, X)
    with pytest.raises(ValueError, match="out must be 2 arrays"):
        network(X, out=X.copy())
