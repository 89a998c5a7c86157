"""What the tests share."""

import numpy as np

import tilewright as tw
from tilewright import _reference as reference
from tilewright._core import _activations

FLOATS = ["float32", "float16", "bfloat16"]
LAYOUTS = ["NCDHW", "NDHWC", "NDC1HWC0"]
ACTIVATIONS = [None, *_activations, *((name, 0.3) for name, parameter in _activations.items() if parameter)]
MAPS = [
    {"size": (14, 14), "window": 7},
    {"size": (14, 7), "window": 7, "shift": (3, 0)},
    {"size": (3, 3), "window": 2, "shift": 1},
    {"size": (9, 10), "window": (4, 3), "shift": (2, 1), "roll_first": True},
    {"size": (3, 5, 4), "window": (2, 4, 4), "shift": (1, 2, 0)},
]
OPERATOR_NAMES = {name for name in tw.__all__ if "out: " in (getattr(tw, name).__doc__ or "").partition("\n")[0]}
OPERATOR_NAMES -= {
    "zoom",
    "zoom_labels",
}  # `tilewright run` does not offer them, and test_scan_window.py has their tests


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


def draw_layer(rng, inputs, outputs, dtype="float32", norm=False):
    """A reference.Layer that keeps the size of the values that pass through it."""
    if dtype == "int8":
        layer = reference.Layer(
            draw(rng, (outputs, inputs), dtype),
            50 * draw(rng, outputs, "int32"),
            quant_scale=rng.uniform(10, 50, inputs).astype("float32"),
            quant_offset=draw(rng, inputs),
            dequant_scale=(rng.uniform(2e-4, 6e-4, outputs) * inputs**-0.5).astype("float32"),
        )
    else:
        layer = reference.Layer((draw(rng, (outputs, inputs)) * inputs**-0.5).astype(dtype), draw(rng, outputs, dtype))
    return layer._replace(gamma=draw(rng, inputs), beta=draw(rng, inputs)) if norm else layer


def draw_rows(rng, shape, dtype, layer):
    """An input of `layer`, with no value so near a tie that float32 and float64 could round it to int8 differently."""
    x = draw(rng, shape, dtype)
    while layer.quant_scale is not None and (near := abs(layer.levels(layer.normalise(x)) % 1 - 0.5) < 1e-3).any():
        x[near] = draw(rng, near.sum(), dtype)
    return x


def packed(arguments):
    """With a tw.Layer for each reference.Layer."""
    layers = {name: each for name, each in arguments.items() if isinstance(each, reference.Layer)}
    return arguments | {name: tw.Layer(**layer._asdict()) for name, layer in layers.items()}


def swin_arguments(rng, dtype="float32", batch=2, tokens=24, channels=24):
    """The positional arguments of swin_ln_qkv_quant."""
    layer = draw_layer(rng, channels, 3 * channels, "int8", norm=True)
    vectors = ("gamma", "beta", "quant_scale", "quant_offset")
    layer = layer._replace(**{name: getattr(layer, name).astype(dtype) for name in vectors})
    names = ("gamma", "beta", "weight", "bias", "quant_scale", "quant_offset", "dequant_scale")
    x = draw_rows(rng, (batch, tokens, channels), dtype, layer)
    return {"x": x} | {name: getattr(layer, name) for name in names}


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
