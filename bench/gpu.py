"""The CUDA back end against PyTorch in float16: python -m bench.gpu. Each result is first checked against float64.

Times are of a Python loop, in which a small call is bound by the host. Those in brackets are of a CUDA graph.
"""

import argparse
import itertools
import math
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch.nn import functional
from torch.utils.benchmark import Timer

import tilewright as tw
from bench.families.conv import LAYERS
from bench.families.matmul import PRODUCTS
from bench.families.swin import STAGES
from bench.workers.windows import shift_mask

WINDOW, SHIFT, HEAD_SIZE = 7, 3, 32
Layout = Literal["NCDHW", "NDHWC", "NDC1HWC0"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
#: In one timing.
CALLS = 20


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[[], Any]
    expected: Any
    #: Each rival's call, and the speed-up on it that is aimed at.
    rivals: Mapping[str, tuple[Callable[[], Any], float]]
    tolerance: float = 1e-3


def noise(*shape: int, size: float = 1) -> Any:
    return (size * torch.randn(shape)).half()


def wide(*tensors: Any) -> list[Any]:
    return [tensor.double() for tensor in tensors]


def layouts(batch: int) -> Iterator[Case]:
    def stored(x: Any, layout: Layout) -> Any:
        if layout == "NDC1HWC0":
            return x.unflatten(1, (-1, 16)).permute(0, 3, 1, 4, 5, 2).contiguous()
        return x.permute(0, 2, 3, 4, 1).contiguous() if layout == "NDHWC" else x

    for name, shape in {"even": (64, 16, 56, 56), "odd": (63, 15, 57, 57), "video": (3, 16, 224, 224)}.items():
        x = noise(batch, *shape)
        copy = {"copy": (partial(torch.empty_like(x).copy_, x), 0.8)}
        for source, target in itertools.permutations(LAYOUTS if name == "even" else LAYOUTS[:2], 2):
            ours = partial(tw.trans_data, stored(x, source), source, target, shape=x.shape)
            yield Case(f"layout/{name}/{source}-{target}", ours, stored(x, target), copy, 0)


def products() -> Iterator[Case]:
    def stored(order: tuple[int, ...], *shape: int) -> Any:
        """Both orders are their own inverses."""
        return noise(*(shape[axis] for axis in order)).permute(order) if order else noise(*shape)

    for (batch, m, k, n), (a_order, b_order, _), _ in PRODUCTS:
        a, b = stored(a_order, batch, m, k), stored(b_order, batch, k, n)
        rivals = {"eager": (partial(torch.matmul, a, b), 0.95)}
        yield Case(f"matmul/{batch}x{m}x{k}x{n}", partial(tw.matmul, a, b), torch.matmul(*wide(a, b)), rivals)


def convolutions() -> Iterator[Case]:
    orders = {"ndhwc": torch.channels_last_3d, "ncdhw": torch.contiguous_format}
    for (name, order), layer in itertools.product(orders.items(), LAYERS):
        inputs, outputs = layer.channels
        x = noise(layer.batch, inputs, *layer.extents).contiguous(memory_format=order)
        weight = noise(outputs, inputs // layer.groups, *layer.kernel).contiguous(memory_format=order)
        tensors = x, weight, noise(outputs)
        padding = (0, 0, 0) if layer.kernel == layer.stride else tuple(n // 2 * layer.dilation for n in layer.kernel)
        options = layer.stride, padding, layer.dilation, layer.groups
        rivals = {"eager": (partial(functional.conv3d, *tensors, *options), 0.95)}
        expected = functional.conv3d(*wide(*tensors), *options)
        yield Case(f"conv/{name}/{layer.name}", partial(tw.conv3d, *tensors, *options), expected, rivals)


def ln_qkv(shift: int, x: Any, gamma: Any, beta: Any, weight: Any, bias: Any, scale: Any | None = None) -> Any:
    """[3, windows, heads, tokens, head size]. With a scale, the normalised values are rounded to its steps."""
    batch, side, _, channels = x.shape
    normal = functional.layer_norm(x, [channels], gamma, beta).roll((-shift, -shift), (1, 2))
    if scale is not None:
        normal = (normal * scale).round().clamp(-128, 127) / scale
    windows = normal.reshape(batch, side // WINDOW, WINDOW, side // WINDOW, WINDOW, channels).transpose(2, 3)
    mixed = functional.linear(windows.reshape(-1, WINDOW**2, channels), weight, bias)
    return mixed.unflatten(2, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4).contiguous()


def attention(side: int, shift: int, q: Any, k: Any, v: Any, added: Any) -> Any:
    mixed = functional.scaled_dot_product_attention(q, k, v, added)
    grid = mixed.unflatten(0, (-1, side // WINDOW)).unflatten(3, (WINDOW, WINDOW)).permute(0, 3, 1, 4, 2, 5)
    return grid.reshape(-1, side, side, q.shape[1] * HEAD_SIZE).roll((shift, shift), (1, 2)).flatten(1, 2)


def swin(batch: int) -> Iterator[Case]:
    def rivals(function: Callable[..., Any], *arguments: Any) -> dict[str, tuple[Callable[[], Any], float]]:
        compiled = torch.compile(function, dynamic=False)
        return {"eager": (partial(function, *arguments), 3), "compiled": (partial(compiled, *arguments), 1.5)}

    for side, channels in STAGES:
        heads, shift = channels // HEAD_SIZE, SHIFT if side > WINDOW else 0
        windows: dict[str, Any] = {"size": side, "window": WINDOW, "shift": shift}
        norm = noise(batch, side, side, channels), noise(channels, size=0.1) + 1, noise(channels, size=0.1)
        levels = torch.randint(-127, 128, (3 * channels, channels), dtype=torch.int8)
        sums = torch.randint(-1000, 1000, (3 * channels,), dtype=torch.int32)
        scale, step = torch.full((channels,), 32.0), 2.0**-15
        floats = (levels * 32.0 * step).half(), (sums * step).half()
        scales = scale, torch.zeros(channels), torch.full((3 * channels,), step)
        ours = partial(tw.swin_ln_qkv_quant, *norm, levels, sums, *scales, heads=heads, **windows)
        expected = ln_qkv(shift, *wide(*norm, *floats, scale))
        yield Case(f"ln-qkv/{side}x{side}x{channels}", ours, expected, rivals(ln_qkv, shift, *norm, *floats))

        qkv = [noise(batch * (side // WINDOW) ** 2, heads, WINDOW**2, HEAD_SIZE) for _ in range(3)]
        bias = noise(heads, WINDOW**2, WINDOW**2)
        added = (bias.double() + torch.tensor(shift_mask(side, WINDOW, shift))).repeat(batch, 1, 1, 1)
        yield Case(
            f"attention/{side}x{side}x{channels}",
            partial(tw.window_attention, *qkv, bias=bias, **windows),
            attention(side, shift, *wide(*qkv, added)),
            rivals(attention, side, shift, *qkv, added.half()),
        )


def microseconds(calls: list[Callable[[], Any]], repeats: int) -> list[float]:
    """The median of nine turns, which the calls take one after another."""
    timers = [Timer("call()", globals={"call": call}) for call in calls]
    turns = [[timer.timeit(repeats).mean for timer in timers] for _ in range(9)]
    return [1e6 * statistics.median(times) for times in zip(*turns, strict=True)]


def in_a_graph(call: Callable[[], Any]) -> Any:
    """Makes CALLS calls with no work on the host."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    return graph.replay


def report(case: Case, timed: bool) -> bool:
    """Prints a line, and returns whether the result is right."""
    result = case.ours()
    result, expected = wide(torch.stack(result) if isinstance(result, tuple) else result, case.expected)
    error = float((result - expected).norm() / expected.norm()) if result.shape == expected.shape else math.inf
    right = error <= case.tolerance
    line = f"{case.name:36} error {error:.1e}" + ("" if right else " WRONG")
    if right and timed:
        calls = [case.ours, *(call for call, _ in case.rivals.values())]
        ours, *others = microseconds(calls, CALLS)
        ours_replayed, *replayed = microseconds([in_a_graph(call) for call in calls], 2)
        line += f" {ours:6.1f} us [{ours_replayed / CALLS:6.1f}]"
        for (name, (_, target)), time, again in zip(case.rivals.items(), others, replayed, strict=True):
            verdict = "met" if time / ours >= target else "NOT MET"
            line += f"  {time / ours:5.2f}x [{again / ours_replayed:5.2f}x] {name} ({verdict}: {target}x)"
    print(line, flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=32, help="of the layout and Swin cases")
    parser.add_argument("--only", default="", help="the cases whose names hold one of these words, with commas between")
    parser.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()
    words = options.only.split(",")
    torch.manual_seed(0)
    families = layouts(options.batch), products(), convolutions(), swin(options.batch)
    cases = (case for family in families for case in family if any(word in case.name for word in words))

    def make_case() -> Case | None:
        """Nothing is timed in here, because this mode adds to the cost of reading a tensor's attributes."""
        with torch.device(options.device):
            return next(cases, None)

    verdicts = [report(case, not options.no_timing) for case in iter(make_case, None)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
