"""Segments a real brain scan with `tilewright segment` and with nnU-Net's own command, and compares them.

The scan is the MNI152 T1 template that nilearn ships. A small network first learns its maps of grey and white matter,
for about a minute. That shows the speed and the agreement; it is no clinical model.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from nilearn import datasets

from bench.scans.commands import agreement, measure
from bench.scans.models import Design

LABELS = {"background": 0, "grey matter": 1, "white matter": 2}
SPACING = 1.5
DESIGN = Design(
    (64, 64, 64), (SPACING,) * 3, (16, 32, 64), schemes=("ZScoreNormalization",), dataset={"labels": LABELS}
)


def read(path: str) -> Any:
    image: Any = nibabel.load(path)
    return torch.from_numpy(image.get_fdata(dtype=np.float32).T.copy())


def train(steps: int, network: Any) -> None:
    paths = datasets.MNI152_FILE_PATH, datasets.GM_MNI152_FILE_PATH, datasets.WM_MNI152_FILE_PATH
    volumes = torch.stack([read(path) for path in paths])
    head = volumes[(slice(None), *(slice(at.min(), at.max() + 1) for at in volumes[0].nonzero(as_tuple=True)))]
    scan, grey, white = torch.nn.functional.interpolate(head[None], scale_factor=1 / SPACING, mode="trilinear")[0]
    scan = (scan - scan.mean()) / scan.std()
    labels = torch.stack([grey.max() - grey - white, grey, white]).argmax(0)
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        box = tuple(slice(at := int(torch.randint(n - 47, ())), at + 48) for n in scan.shape)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(scan[box][None, None]), labels[box][None]).backward()
        optimizer.step()
        schedule.step()


parser = argparse.ArgumentParser("python -m bench.scans.demo", description=__doc__)
parser.add_argument("folder", type=Path, help="gets the model, the scan and the results; a model there is used again")
folder = parser.parse_args().folder
if not (folder / "model/fold_0/checkpoint_final.pth").exists():
    print("Training a small model...", flush=True)
    shutil.rmtree(folder / "model", ignore_errors=True)
    DESIGN.write(folder / "model", partial(train, 80))
(folder / "scans").mkdir(exist_ok=True)
shutil.copyfile(datasets.MNI152_FILE_PATH, folder / "scans/brain_0000.nii.gz")
flags = "-i", folder / "scans", "-m", folder / "model", "-f", 0, "-device", "cpu"
runs = []
for command in (
    ["tilewright", "segment", *flags, "-o", folder / "tilewright", "--preview"],
    ["nnUNetv2_predict_from_modelfolder", *flags, "-o", folder / "nnunet"],
):
    print(*command, flush=True)
    runs.append(run := measure(command))
    print(f"  {run.seconds:.1f} s, {run.peak_bytes / 1e9:.2f} GB", flush=True)
same = agreement(folder / "tilewright/brain.nii.gz", folder / "nnunet/brain.nii.gz")
print(f"{runs[1].seconds / runs[0].seconds:.1f} times as fast, and {same:.4%} of the labels are equal.")
print(f"The picture is {folder / 'tilewright/brain.preview.png'}")
raise SystemExit(0 if same > 0.999 else "The labels differ by more than nnU-Net's float16 sums can explain.")
