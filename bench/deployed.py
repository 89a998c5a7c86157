"""Video VAEs, 2-D networks and Swin V2 against PyTorch: speed, peak memory, and the share of the time left in PyTorch.

Each way to run a model has a process of its own. `make bench-deployed` calls this.
"""

import argparse
import gc
import multiprocessing
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from bench.workers import networks

#: A VAE's latent channels, and how many frames and pixels one of its latents stands for.
VAES = {"Wan": (16, 4, 8), "HunyuanVideo": (16, 4, 8), "CogVideoX": (16, 4, 8), "LTXVideo": (128, 8, 32)}
IMAGES = {
    "nnunet-2d": (1, 1, 512, 512),
    "sd-decoder": (1, 4, 32, 32),
    **dict.fromkeys(("resnet-50", "mobilenet-v2", "convnext-t"), (1, 3, 224, 224)),
    "swin2-t": (1, 3, 256, 256),
    "swin2sr": (1, 3, 64, 64),
}
WAYS = {"pytorch": None, "default": {}, "frozen": {"freeze": True, "inplace": True}}
SECONDS = 2
#: If their calls are shorter, the processes take turns for this long, so that all meet the machine's quiet moments.
SECONDS_IN_TURNS = 15


class Outcome(NamedTuple):
    seconds: float
    peak_bytes: int
    outside: float  #: the share of the time that is not Tilewright's
    result: Any


#: In a model's process, the call that run() has timed.
_last: list[Callable[[], Any]] = []


def run_again() -> float:
    time.sleep(0.05)  # until the threads of the process before have stopped spinning
    with torch.inference_mode():
        start = time.perf_counter()
        _last[0]()
        return time.perf_counter() - start


def prepare(name: str, shape: tuple[int, ...], options: Mapping[str, Any] | None) -> tuple[Callable[..., Any], Any]:
    """The function to call, and its input."""
    model = networks.build(name)
    if options is not None:
        import tilewright.torch

        model = tilewright.torch.optimize(model, **options)
    return model.decode if name in VAES else model, torch.randn(shape, generator=torch.Generator().manual_seed(1))


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run(name: str, shape: tuple[int, ...], options: Mapping[str, Any] | None) -> Outcome:
    """The least time of the calls that fit in SECONDS. A first call that takes five times that is the only one."""
    (call, x), times, outside = prepare(name, shape, options), list[float](), 1.0
    _last.append(lambda: call(x))
    with torch.inference_mode():
        while not times or (sum(times[1:]) < SECONDS and times[0] < 5 * SECONDS):
            start, result = time.perf_counter(), call(x)
            times.append(time.perf_counter() - start)
        peak = networks.peak_bytes()
        if options == {}:
            import tilewright.torch

            gc.collect()  # A full collection takes 0.4 s, and must not fall within the call.
            profile = tilewright.torch.profile(call, x)
            outside = 1 - profile.tilewright_seconds / profile.seconds
    return Outcome(min(times), peak, outside, (result if isinstance(result, torch.Tensor) else result[0]).numpy())


def run_ways(name: str, shape: tuple[int, ...]) -> list[Outcome]:
    with ExitStack() as stack:
        pools = [stack.enter_context(new_process()) for _ in WAYS]
        outcomes = [pool.submit(run, name, shape, WAYS[way]).result() for pool, way in zip(pools, WAYS, strict=True)]
        end = time.perf_counter() + SECONDS_IN_TURNS
        while time.perf_counter() + sum(each.seconds for each in outcomes) < end:
            times = [pool.submit(run_again).result() for pool in pools]
            outcomes = [each._replace(seconds=min(each.seconds, t)) for each, t in zip(outcomes, times, strict=True)]
    return [each._replace(result=torch.from_numpy(each.result).double()) for each in outcomes]


def latents(name: str, frames: int, side: int) -> tuple[int, ...]:
    channels, length, pixels = VAES[name]
    return 1, channels, 1 + (frames - 1) // length, side // pixels, side // pixels


def row(name: str, shape: tuple[int, ...]) -> list[str]:
    theirs, ours, frozen = run_ways(name, shape)
    error = max(float((each.result - theirs.result).norm() / theirs.result.norm()) for each in (ours, frozen))
    if not error <= 1e-4:
        raise SystemExit(f"{name}: the result is off by {error:.1e}")
    times = [f"{theirs.seconds * 1e3:.0f}", *(f"{theirs.seconds / each.seconds:.2f}x" for each in (ours, frozen))]
    peaks = [f"{each.peak_bytes / 1e6:.0f}" for each in (theirs, frozen)]
    return [name, *times, f"{ours.outside:.1%}", *peaks, f"{error:.0e}"]


def peak_of_one_call(name: str, shape: tuple[int, ...], options: Mapping[str, Any] | None) -> int:
    call, x = prepare(name, shape, options)
    with torch.inference_mode():
        call(x)
    return networks.peak_bytes()


def growth(name: str, side: int) -> list[str]:
    """Both lengths get one call, since further calls raise a peak too."""

    def peak(way: str, frames: int) -> int:
        with new_process() as pool:
            return pool.submit(peak_of_one_call, name, latents(name, frames, side), WAYS[way]).result()

    peaks = [(peak(way, 9), peak(way, 89)) for way in ("pytorch", "frozen")]
    return [name, *(f"{short / 1e6:.0f} + {(long - short) / 1e6:.0f}" for short, long in peaks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the models' names")
    parser.add_argument("--long", type=int, metavar="SIDE", help="print what 89 frames add to the peak of 9 instead")
    arguments = parser.parse_args()
    columns = ["PyTorch, ms", "Speed-up", "Frozen", "Left in PyTorch", "PyTorch's peak MB", "Frozen peak MB", "Error"]
    shapes = {name: latents(name, 9, 128) for name in VAES} | ({} if arguments.long else IMAGES)
    columns = columns[4:6] if arguments.long else columns
    print("| Model |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name, shape in shapes.items():
        if re.search(arguments.only, name):
            print(
                "|", " | ".join(growth(name, arguments.long) if arguments.long else row(name, shape)), "|", flush=True
            )


if __name__ == "__main__":
    main()
