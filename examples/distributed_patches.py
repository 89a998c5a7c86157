"""Spreads the patches of one large volume over torch.distributed ranks, and gets the result of a single process.

    python examples/distributed_patches.py --ranks 2

The ranks are processes on this machine. They meet through a file, and talk over the loopback interface.
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed
import torch.multiprocessing
from torch import Tensor, nn

import tilewright as tw

PATCH = 32
MARGIN = 3  #: how far the network sees around a voxel
CLASSES = 4


def build() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv3d(1, 16, 3, padding=1), nn.BatchNorm3d(16), nn.ReLU()),
        *(nn.Conv3d(16, 16, 3, padding=1), nn.BatchNorm3d(16), nn.ReLU()),
        nn.Conv3d(16, CLASSES, 3, padding=1),
    ).eval()


def predict(model: nn.Module, volume: Tensor, rank: int = 0, ranks: int = 1) -> Tensor:
    """One rank's share of the patches, and zeros elsewhere. So the shares add up without rounding."""
    scores = torch.zeros(1, CLASSES, *volume.shape[2:])
    corners = itertools.product(*(range(0, extent, PATCH) for extent in volume.shape[2:]))
    for corner in itertools.islice(corners, rank, None, ranks):
        seen = [slice(max(first - MARGIN, 0), first + PATCH + MARGIN) for first in corner]
        kept = [slice(min(first, MARGIN), min(first, MARGIN) + PATCH) for first in corner]
        place = [slice(first, first + PATCH) for first in corner]
        scores[(..., *place)] = model(volume[(..., *seen)])[(..., *kept)]
    return scores


def run_rank(rank: int, ranks: int, folder: Path, volume: Tensor, result: Tensor) -> None:
    torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=ranks)
    scores = predict(tw.torch.load(build(), folder / "model.safetensors"), volume, rank, ranks)
    torch.distributed.reduce(scores, dst=0)
    if rank == 0:
        result.copy_(scores)
    torch.distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    ranks = parser.parse_args().ranks
    if ranks < 1:
        parser.error("--ranks must be positive")

    model, volume = build(), torch.randn(1, 1, 72, 96, 112)
    fast = tw.torch.optimize(model)
    alone = predict(fast, volume)
    together = torch.zeros_like(alone).share_memory_()
    with tempfile.TemporaryDirectory() as folder:
        tw.torch.save(fast, Path(folder, "model.safetensors"))
        torch.multiprocessing.spawn(run_rank, (ranks, Path(folder), volume, together), ranks)

    with torch.no_grad():
        whole = model(volume)
    same, error = torch.equal(together, alone), (together - whole).norm() / whole.norm()
    print(f"{ranks} ranks give {'the same bits as' if same else 'ANOTHER RESULT than'} one process.")
    print(f"Against PyTorch on the whole volume, the relative L2 error is {error:.0e}.")
    raise SystemExit(0 if same and error <= 1e-4 else 1)


if __name__ == "__main__":
    main()
