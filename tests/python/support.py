"""What the tests share."""

import numpy as np

from tilewright import _reference as reference

FLOATS = ["float32", "float16", "bfloat16"]
LAYOUTS = ["NCDHW", "NDHWC", "NDC1HWC0"]
ACTIVATIONS = [None, "relu", "leaky_relu", ("leaky_relu", 0.3), "silu", "gelu"]


def draw(rng, shape, dtype="float32"):
    if np.issubdtype(dtype, np.integer):
        return np.asarray(rng.integers(-128, 128, shape)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def scatter(rng, values):
    """An equal array with its axes in random order, gaps and reversals. The gaps of a float array hold NaN."""
    order = rng.permutation(values.ndim)
    steps = rng.choice([1, 2, -1, -3], values.ndim)
    gap = 99 if np.issubdtype(values.dtype, np.integer) else np.nan
    buffer = np.full([values.shape[axis] * abs(steps[axis]) for axis in order], gap, values.dtype)
    view = buffer.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = values
    return view


def channels_last(x):
    """An equal [N,C,D,H,W] array whose channels lie side by side."""
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def assert_close(result, expected, dtype):
    result = np.asarray(result)
    assert (result.dtype, result.shape) == (np.dtype(dtype), expected.shape)
    assert reference.relative_error(result, expected) <= reference.tolerance(result.dtype)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def swin_arguments(rng, dtype="float32", batch=2, tokens=24, channels=24):
    """The positional arguments, with no value so near a tie that float32 and float64 could round it differently."""
    x = draw(rng, (batch, tokens, channels), dtype)
    gamma, beta, offset = draw(rng, (3, channels), dtype)
    scale = rng.uniform(10, 50, channels).astype(dtype)
    while (near := (abs(reference.swin_levels(x, gamma, beta, scale, offset, 1e-5) % 1 - 0.5) < 1e-3).any(-1)).any():
        x[near] = draw(rng, x[near].shape, dtype)
    return {
        "x": x,
        "gamma": gamma,
        "beta": beta,
        "weight": draw(rng, (3 * channels, channels), "int8"),
        "bias": 50 * draw(rng, 3 * channels, "int32"),
        "quant_scale": scale,
        "quant_offset": offset,
        "dequant_scale": rng.uniform(1e-4, 1e-3, 3 * channels).astype("float32"),
    }


class Producer:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def memory_cap(spare_megabytes):
    """Statements that limit a process to the address space that it has, and so much more."""
    return (
        "import pathlib, resource\n"
        "used = int(pathlib.Path('/proc/self/statm').read_text().split()[0]) * resource.getpagesize()\n"
        f"resource.setrlimit(resource.RLIMIT_AS, (used + ({spare_megabytes} << 20), resource.RLIM_INFINITY))\n"
    )
