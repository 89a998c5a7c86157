"""Shared by the tests that need nnU-Net. Importing it skips them where that is missing."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import nibabel
import numpy as np
import pytest

from command import succeed
from torch_support import torch

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    stock = pytest.importorskip("nnunetv2.inference.predict_from_raw_data")
    sys.path.append(str(Path(__file__).parents[2]))
    from bench.scans import commands, models  # noqa: F401

SMALL = models.Design((16, 16, 16), (1.5, 1.5, 1.5), (8, 16))
QUICK = "-m model -f 0 --disable_tta --disable_progress_bar"


def write_model(folder="model", train=None, **changes):
    return replace(SMALL, **changes).write(Path(folder), train)


def voxels(shape=(37, 30, 26), seed=0):
    """Smooth, with a rim and a hole of zeros for the crop and the mask."""
    rng = np.random.default_rng(seed)
    grid = np.indices(shape).T
    values = sum(300 * np.sin(grid @ rng.normal(0, 0.3, 3) + phase).T for phase in range(3))
    values = (values + rng.normal(0, 20, shape)).astype(np.int16)
    if min(shape) > 8:
        values[:2] = values[:, -3:] = values[:5, :5] = values[8:11, 8:11, 4:7] = 0
    return values


def write_scan(path, values=None, spacing=(0.9, 1.1, 2)):
    Path(path).parent.mkdir(exist_ok=True)
    nibabel.Nifti1Image(voxels() if values is None else values, np.diag([*spacing, 1])).to_filename(path)
    return Path(path)


def read(path):
    return np.asanyarray(nibabel.load(path, mmap=False).dataobj)


def segment(scan, out="labels.nii.gz", more=""):
    succeed(f"segment -i {scan} -o {out} {QUICK} {more}")
    return read(out)


def load(kind=stock.nnUNetPredictor, folds=(0,), **options):
    predictor = kind(device=torch.device("cpu"), allow_tqdm=False, **{"use_mirroring": False, **options})
    predictor.initialize_from_trained_model_folder("model", folds)
    return predictor


def in_float32():
    """nnU-Net names the type of its sums `torch.half`."""
    return patch.object(torch, "half", torch.float32)


def assert_same_labels(ours, theirs):
    assert ours.shape == theirs.shape
    assert len(np.unique(theirs)) > 1
    assert np.mean(ours == theirs) >= 0.9999
