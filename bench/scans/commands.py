"""Runs a command as a user would, and measures its time and the memory of all its processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
import psutil

SECONDS_BETWEEN_SAMPLES = 0.25

NNUNET = "nnunetv2.inference.predict_from_raw_data import predict_entry_point_modelfolder"
TOTALSEGMENTATOR = "totalsegmentator.bin.TotalSegmentator import main"


def stock_command(entry: str, float32: bool = False) -> list[str]:
    """What its installed script does, with a decorator that timm needs and PyTorch 2.16 lacks.

    nnU-Net names the type of its sums `torch.half`, which `float32` changes.
    """
    lines = ["import torch", "vars(torch.jit).setdefault('interface', lambda cls: cls)", f"from {entry} as main"]
    return [sys.executable, "-c", "\n".join([*lines, *["torch.half = torch.float32"] * float32, "main()"])]


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def _held_bytes(process: Any) -> int:
    """Pages that forked processes share count once."""
    total = 0
    with suppress(psutil.Error):
        family = [process, *process.children(recursive=True)]
        for each in family:
            with suppress(psutil.Error):
                total += each.memory_full_info().pss if len(family) > 1 else each.memory_info().rss
    return total


def measure(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Measured:
    """A bare name is that of a program installed beside this Python."""
    program = Path(sys.executable).parent / str(command[0])
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        arguments = [str(each) for each in (program, *command[1:])]
        process = psutil.Popen(arguments, env={**os.environ, **(environment or {})}, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, _held_bytes(process))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(SECONDS_BETWEEN_SAMPLES)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(f"{output}\n{program.name} failed")
    return Measured(seconds, peak, output)


def agreement(first: Path, second: Path) -> float:
    """The share of equal labels, or 0 if the geometry differs."""
    images: list[Any] = [nibabel.load(path) for path in (first, second)]
    if images[0].shape != images[1].shape or not np.allclose(images[0].affine, images[1].affine, atol=1e-4):
        return 0
    return float(np.mean(np.asanyarray(images[0].dataobj) == np.asanyarray(images[1].dataobj)))
