"""Times whole networks at each power of two of threads, up to OMP_NUM_THREADS. Run it with the rivals' Python:

OMP_NUM_THREADS=16 PYTHONPATH=python build-rivals/bin/python -m bench.scaling [NETWORK...]
"""

import statistics
import sys
import time
from typing import Any

import torch

import tilewright as tw
from bench.families import model
from bench.workers import networks

NETWORKS = "nnunet", "segresnet", "swinunetr", "r3d-18", "resnet-50", "swin-t"
#: The calls of one timing go on for this long, and are at least two.
SECONDS = 0.5


def milliseconds(network: Any, x: Any, threads: int) -> float:
    torch.set_num_threads(threads)
    network(x)
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS:
        start = time.perf_counter()
        network(x)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    most = tw.get_num_threads()
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    shapes = {str(case.options["network"]): case.inputs["x"].shape for case in reversed(model.cases())}
    print("| Network | One thread, ms |", *(f"{count} |" for count in counts[1:]), f"Against PyTorch at {most} |")
    print("|---|" + "--:|" * (len(counts) + 1))
    for name in sys.argv[1:] or NETWORKS:
        plain, x = networks.build(name), torch.rand(shapes[name])
        fast = tw.torch.optimize(plain)
        with torch.inference_mode():
            rival = milliseconds(plain, x, most)
            torch.testing.assert_close(fast(x), plain(x), rtol=1e-2, atol=1e-2)
            times = [milliseconds(fast, x, count) for count in counts]
        gains = (f"{times[0] / each:.1f}x |" for each in times[1:])
        print(f"| {name} | {times[0]:.0f} |", *gains, f"{rival / times[-1]:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
