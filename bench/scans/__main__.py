"""Times whole scans from the start of a command to its end, and prints the tables of docs/scans.md."""

import argparse
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from bench.scans.commands import NNUNET, TOTALSEGMENTATOR, Measured, agreement, measure, stock_command
from bench.scans.models import Design, write_totalsegmentator_home

CT_SHAPE, CT_SPACING = (512, 512, 200), (0.8, 0.8, 1.5)
FEATURES = (32, 64, 128, 256, 320, 320)
Row = tuple[str, str, str, bool | None]


def write_ct(path: Path, shape: Sequence[int] = CT_SHAPE) -> Path:
    """A body of soft tissue in air, with organs, bones and noise."""
    rng = np.random.default_rng(0)
    x, y = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape[:2]), indexing="ij")
    organs = rng.uniform([-0.5, -0.35, 0, 0.05, -700], [0.5, 0.35, 6.3, 0.25, 900], (24, 5))
    voxels = np.empty(shape, np.int16, order="F")
    for z in range(shape[2]):
        plane = np.where((x / 0.85) ** 2 + (y / 0.65) ** 2 < 1, 40, -1000)
        for at_x, at_y, phase, radius, value in organs:
            plane[(x - at_x) ** 2 + (y - at_y) ** 2 < radius**2 * np.sin(z / 30 + phase)] = value
        voxels[..., z] = plane + rng.normal(0, 15, plane.shape)
    path.parent.mkdir()
    kind: Any = nibabel.Nifti1Image
    kind(voxels, np.diag([*CT_SPACING, 1])).to_filename(path)
    return path


def text(run: Measured) -> str:
    return f"{run.seconds:.1f} s in {run.peak_bytes / 1e9:.2f} GB"


def nnunet(folder: Path, float32: bool) -> Iterator[Row]:
    model = Design((128, 128, 128), (1.5, 1.5, 1.5), FEATURES, 25).write(folder / "model")
    flags = "-i", write_ct(folder / "in/ct_0000.nii.gz").parent, "-m", model, "-f", 0, "--disable_tta", "-device", "cpu"
    ours = measure(["tilewright", "segment", *flags, "-o", folder / "ours", "--verbose"])
    outside = 1 - float(re.findall(r"([\d.]+) s in the network", ours.output)[0]) / ours.seconds
    yield "our time outside the network", f"{outside:.1%} of {ours.seconds:.1f} s", "under 15%", outside < 0.15
    yield "our memory", f"{ours.peak_bytes / 1e9:.2f} GB", "3.5 GB", ours.peak_bytes <= 3.5e9
    stock = measure([*stock_command(NNUNET, float32), *flags, "-o", folder / "stock"])
    ratio = stock.seconds / ours.seconds
    yield "speed-up", f"{ratio:.2f}x on {text(stock)}", "5x", ratio >= 5
    same = agreement(folder / "ours/ct.nii.gz", folder / "stock/ct.nii.gz")
    yield "equal labels", f"{same:.4%}", "99.99%" * float32, same >= 0.9999 if float32 else None


def totalsegmentator(folder: Path, float32: bool) -> Iterator[Row]:
    environment = write_totalsegmentator_home(folder / "home", (112, 112, 128), FEATURES[:5])
    flags = "-i", write_ct(folder / "in/ct.nii.gz"), "--fast", "-d", "cpu"
    for name, more, ending in (("one file", ["--ml"], ".nii.gz"), ("a file for each class", [], "")):
        ours = measure(["tilewright", "totalsegmentator", *flags, *more, "-o", folder / f"ours{ending}"], environment)
        stock = measure(
            [*stock_command(TOTALSEGMENTATOR, float32), *flags, *more, "-o", folder / f"stock{ending}"], environment
        )
        ratio, share = stock.seconds / ours.seconds, ours.peak_bytes / stock.peak_bytes
        yield f"{name}: speed-up", f"{ratio:.2f}x: {text(ours)} against {text(stock)}", "3x", ratio >= 3
        yield f"{name}: memory", f"{share:.2f}x", "0.7x", share <= 0.7
    yield "equal labels", f"{agreement(folder / 'ours.nii.gz', folder / 'stock.nii.gz'):.4%}", "", None


def long_scan(folder: Path, _: bool) -> Iterator[Row]:
    """With a small network, so that all else shows. Patches only abut, so their number grows as the length does."""
    model = Design((64, 64, 64), (1.5, 1.5, 1.5), (16, 32, 64), 25).write(folder / "model")
    runs, shapes = [], [(360, 360, 192), (360, 360, 1920)]
    for index, shape in enumerate(shapes):
        flags = "-i", write_ct(folder / f"{index}/ct.nii.gz", shape), "-o", folder / f"{index}.nii.gz", "-m", model
        runs.append(measure(["tilewright", "segment", *flags, "-f", 0, "--disable_tta", "-step_size", 1]))
    ratio = runs[1].seconds / runs[0].seconds
    yield "time", f"{ratio:.1f}x: {text(runs[1])} against {text(runs[0])}", "10x", ratio <= 10
    growth = (runs[1].peak_bytes - runs[0].peak_bytes) / (np.prod(shapes[1]) - np.prod(shapes[0]))
    yield "memory for each further voxel", f"{growth:.1f} bytes", "5, for float32 and a label", bool(growth <= 5)


CASES = {"nnunet": nnunet, "totalsegmentator": totalsegmentator, "long": long_scan}

parser = argparse.ArgumentParser("python -m bench.scans", description=__doc__)
parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
parser.add_argument("--float32", action="store_true", help="make nnU-Net sum in float32, to compare the labels")
options = parser.parse_args()
print("| Case | Figure | Measured | Target | Verdict |\n|---|---|---|---|---|")
for case in options.only:
    with tempfile.TemporaryDirectory() as scratch:
        for figure, measured, target, is_met in CASES[case](Path(scratch), options.float32):
            verdict = {True: "met", False: "not met", None: ""}[is_met]
            print(f"| {case} | {figure} | {measured} | {target} | {verdict} |", flush=True)
