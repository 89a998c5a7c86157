"""The Python examples. Each checks its own result, and sets its exit status by it."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments, needs=()):
    if missing := [package for package in ("torch", *needs) if find_spec(package) is None]:
        pytest.skip(f"{missing[0]} is not installed")
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True, timeout=900)


def test_distributed_patches():
    assert "2 ranks give the same bits as one process" in run("distributed_patches.py")


def test_segment_mri(tmp_path):
    picture = tmp_path / "segmentation.png"
    assert "replaced" in run("segment_mri.py", picture, "--steps", "5", needs=("monai", "matplotlib"))
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_pretrained_swin_in_int8():
    """It downloads 110 MB from the Hugging Face Hub."""
    output = run("swin_int8.py", needs=("transformers", "torchvision", "skimage", "sklearn"))
    cosines = [float(line.split()[1]) for line in output.splitlines() if ".blocks." in line]
    assert len(cosines) == 12
    assert min(cosines) >= 0.999
