"""`tilewright totalsegmentator` against TotalSegmentator's own command."""

import os
import subprocess

import nibabel
import numpy as np
import pytest

from command import call, error_of, spawn
from scan_support import assert_same_labels, commands, models, read, voxels, write_scan

pytest.importorskip("totalsegmentator")


def test_labels_and_masks(folder):
    environment = models.write_totalsegmentator_home(folder / "home", (16, 16, 16), (8, 16))
    write_scan("scan.nii.gz", voxels((50, 41, 30)), (-1.3, 1.7, 2.5))
    flags = "-i scan.nii.gz --fast -d cpu"
    stock = [*commands.stock_command(commands.TOTALSEGMENTATOR, True), *flags.split(), "--ml", "-o", "stock.nii.gz"]
    subprocess.run(stock, env=os.environ | environment, check=True, timeout=300)
    without_stock = "import nnunetv2.inference.sliding_window_prediction as s; s.compute_gaussian = None"
    done = spawn(f"totalsegmentator {flags} -o ours", without_stock, **environment)
    assert done.returncode == 0, done.stderr

    from totalsegmentator.map_to_binary import class_map

    labels = sum(value * read(f"ours/{name}.nii.gz") for value, name in class_map["total"].items())
    assert len(list((folder / "ours").iterdir())) == 117
    assert_same_labels(labels, read("stock.nii.gz"))
    np.testing.assert_array_equal(nibabel.load("ours/liver.nii.gz").affine, nibabel.load("scan.nii.gz").affine)


@pytest.mark.usefixtures("folder")
def test_a_damaged_scan_is_refused_at_once():
    os.truncate(write_scan("scan.nii"), 1000)
    assert "scan.nii: it is cut short" in error_of(call("totalsegmentator -i scan.nii -o out"))
