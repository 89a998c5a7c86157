"""Prints where each 3-D network's time and memory go after optimize. Run it with the rivals' Python:

OMP_NUM_THREADS=2 PYTHONPATH=python build-rivals/bin/python -m bench.shares
"""

import statistics
import time
from functools import partial
from typing import Any

import torch

import tilewright as tw
from bench.families import model
from bench.workers import networks

CALLS = 5
#: Patch sizes beside the benchmark's, as shares of its extents. UNETR takes only the size that it was built for.
OTHER_SIZES = ((1 / 2, 1, 1), (1, 1 / 2, 1 / 2), (1 / 2, 1 / 2, 1 / 2), (1 / 4, 1 / 2, 1), (1 / 2, 1 / 4, 1 / 2))


def attention_seconds(network: Any) -> list[float]:
    """Gets, with signs, the times that add up to those of global attention without its linear layers."""
    marks: list[float] = []

    def mark(sign: int, *_: Any) -> None:
        marks.append(sign * time.perf_counter())

    for block in (module for module in network.modules() if type(module).__name__ == "SABlock"):
        block.qkv.register_forward_hook(partial(mark, -1))
        block.out_proj.register_forward_pre_hook(partial(mark, 1))
    return marks


def row(name: str, shape: tuple[int, ...]) -> str:
    fast, x = tw.torch.optimize(networks.build(name)), torch.rand(shape)
    plain = sum(weight.nbytes for weight in fast.parameters() if weight.ndim == 5)
    marks, shares = attention_seconds(fast), []
    for _ in range(1 + CALLS):
        marks.clear()
        profile = tw.torch.profile(fast, x)
        shares.append((profile.seconds - profile.tilewright_seconds - sum(marks)) / profile.seconds)
    packed = [profile.packed_nbytes]
    for factors in OTHER_SIZES * 2 * (name != "unetr"):
        step = 1 if name == "r3d-18" else 32
        size = [max(2 * step, round(n * factor / step) * step) for n, factor in zip(shape[2:], factors, strict=True)]
        packed.append(tw.torch.profile(fast, torch.rand(*shape[:2], *size)).packed_nbytes)
    cells = [f"{statistics.median(shares[1:]):.1%}", f"{profile.arena_nbytes / 1e6:.0f}"]
    cells += [f"{profile.arena_nbytes / profile.live_nbytes:.3f}x", f"{plain / 1e6:.0f}", f"{max(packed) / 1e6:.0f}"]
    return f"| {name} | {' | '.join(cells)} |"


print("| Network | Time outside Tilewright | Arena, MB | Over the live values | Plain weights, MB | Most packed, MB |")
print("|---|--:|--:|--:|--:|--:|")
with torch.inference_mode():
    for case in model.cases():
        if model.COMPILERS[0] in case.contenders:
            print(row(str(case.options["network"]), case.inputs["x"].shape), flush=True)
