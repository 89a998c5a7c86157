"""Convolutions of many shapes against PyTorch, and the cost model's choice against the algorithms that can be forced.

Run it with a Python that has PyTorch, on two threads:

OMP_NUM_THREADS=2 .venv-torch/bin/python -m bench.conv_sweep [--count 500] [--seed 0]
"""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import tilewright as tw

Triple = tuple[int, ...]
LEAST_MULTIPLIES, MOST_MULTIPLIES, MOST_ELEMENTS = 2e7, 2e9, 1e7


class Layer(NamedTuple):
    inputs: int
    outputs: int
    size: Triple
    kernel: Triple = (3, 3, 3)
    stride: Triple = (1, 1, 1)
    dilation: Triple = (1, 1, 1)
    groups: int = 1

    def __str__(self) -> str:
        size, kernel, stride, dilation = ("x".join(map(str, each)) for each in self[2:6])
        window = f"kernel {kernel}, stride {stride}, dilation {dilation}, groups {self.groups}"
        return f"{self.inputs}>{self.outputs} on {size}, {window}"


def layers(seed: int) -> Iterator[Layer]:
    """Windows and widths that real networks have, in any combination."""
    rng = random.Random(seed)
    cubes = [(k,) * 3 for k in (3, 3, 3, 3, 1, 2, 4, 5, 5, 7)]
    while True:
        kernel = rng.choice([*cubes, (1, 3, 3), (1, 3, 3), (3, 1, 1), (3, 7, 7), (1, 7, 7), (5, 1, 1), (1, 1, 9)])
        stride = rng.choice([(1, 1, 1)] * 4 + [(2, 2, 2), (1, 2, 2)])
        dilation = (rng.choice([1] * 6 + [2, 4]) if stride == (1, 1, 1) else 1,) * 3
        inputs = rng.choice([1, 3, 4, 8, 16, 24, 32, 32, 48, 54, 64, 64, 96, 128, 256, 320, 512, 1024])
        outputs = rng.choice([inputs, inputs, 2 * inputs, max(1, inputs // 2), 3, 32])
        groups = rng.choice([1] * 8 + [inputs, math.gcd(inputs, outputs, 8)])
        outputs = inputs if groups == inputs > 1 else outputs
        side = rng.choice([4, 7, 8, 12, 14, 16, 24, 28, 32, 48, 56, 64, 96, 112])
        size = rng.choice([side, side, 1, 4, 5, 8, 16]), side, side
        positions = math.prod(size) / math.prod(stride)
        is_small = max(math.prod(size) * inputs, positions * outputs) <= MOST_ELEMENTS
        multiplies = positions * outputs * inputs / groups * math.prod(kernel)
        if is_small and LEAST_MULTIPLIES <= multiplies <= MOST_MULTIPLIES:
            yield Layer(inputs, outputs, size, kernel, stride, dilation, groups)


def time_layer(layer: Layer) -> dict[str, float]:
    """The best of three turns, or of ten where that is needed to tell a loss from a hiccup.

    PyTorch gets the faster of its two layouts, and Tilewright channels last.
    """
    plain = (
        torch.randn(1, layer.inputs, *layer.size),
        torch.randn(layer.outputs, layer.inputs // layer.groups, *layer.kernel),
    )
    x, weight = (each.contiguous(memory_format=torch.channels_last_3d) for each in plain)
    padding = tuple(k // 2 * d for k, d in zip(layer.kernel, layer.dilation, strict=True))
    options: Any = {"stride": layer.stride, "padding": padding, "dilation": layer.dilation, "groups": layer.groups}
    expected = functional.conv3d(x, weight, **options)
    out, constant = torch.empty_like(expected), tw.constant(weight)
    calls: dict[str, Callable[[], Any]] = {
        "last": partial(functional.conv3d, x, weight, **options),
        "first": partial(functional.conv3d, *plain, **options),
    }
    algorithms: Any = ["auto", "direct", *["winograd"] * (1 < max(layer.kernel) <= 8 and layer.groups < layer.inputs)]
    for algorithm in algorithms:
        calls[algorithm] = partial(tw.conv3d, x, constant, **options, algorithm=algorithm, out=out)
        if not (calls[algorithm]() - expected).norm() <= 1e-4 * expected.norm():
            raise SystemExit(f"{layer}: {algorithm} gives a wrong result")
    seconds = dict.fromkeys(calls, math.inf)
    for turn in range(10):
        if turn >= 3 and seconds["auto"] <= 1.15 * min(seconds.values()):
            break
        for name, call in calls.items():
            if turn < 2 or name == "auto" or seconds[name] < 3 * min(seconds.values()):
                if turn > 0 and seconds[name] < 3 * min(seconds.values()):
                    call()  # So that each finds its own data in the caches, whichever ran before.
                start = time.perf_counter()
                call()
                seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    speedups, regrets = [], []
    for _, layer in zip(range(arguments.count), layers(arguments.seed), strict=False):
        seconds = time_layer(layer)
        speedups.append(min(seconds.pop("first"), seconds.pop("last")) / seconds["auto"])
        regrets.append(seconds["auto"] / min(seconds.values()))
        if speedups[-1] < 0.8 or regrets[-1] > 1.2:
            times = ", ".join(f"{name} {1e3 * each:.2f}" for name, each in seconds.items())
            print(f"{layer}: {speedups[-1]:.2f}x PyTorch; {times} ms", flush=True)
    print(f"Speed-up on PyTorch: geometric mean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")
    print(f"Under 0.8x: {sum(each < 0.8 for each in speedups)} of {len(speedups)}")
    close = statistics.mean(each <= 1.2 for each in regrets)
    print(f"Within 1.2x of the best algorithm: {close:.1%}; worst {max(regrets):.2f}x")


if __name__ == "__main__":
    main()
