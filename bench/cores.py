"""Models how well the networks' tasks would fill more cores than this machine has. Run it with the rivals' Python:

OMP_NUM_THREADS=1 PYTHONPATH=python build-rivals/bin/python -m bench.cores

One thread times each task of a plan that is cut for many, and each task then goes to the first thread that is free.
"""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

import tilewright as tw
from bench.families import model
from bench.workers import networks

NETWORKS = "nnunet", "resenc", "segresnet", "r3d-18"
THREADS = 16, 64
CALLS = 3


def modelled_seconds(fast: Any, x: Any, threads: int) -> float:
    """In the networks of one call. Each step counts with its least time."""
    seconds = []

    def run(network: tw.Network, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        calls = [network.time_steps(*inputs, out=outputs, modelled_threads=threads) for _ in range(CALLS)]
        seconds.append(sum(map(min, *calls)))

    with mock.patch("tilewright.torch._nodes.run_network", run):
        fast(x)
    return sum(seconds)


print("| Network | One thread, ms |", *(f"Busy at {count} |" for count in THREADS))
print("|---|--:|" + "--:|" * len(THREADS))
with torch.inference_mode():
    shapes = {str(case.options["network"]): case.inputs["x"].shape for case in model.cases()}
    for name in NETWORKS:
        fast, x = tw.torch.optimize(networks.build(name), freeze=True), torch.rand(shapes[name])
        alone = modelled_seconds(fast, x, 1)
        shares = [f"{alone / (count * modelled_seconds(fast, x, count)):.0%} |" for count in THREADS]
        print(f"| {name} | {alone * 1e3:.0f} |", *shares, flush=True)
