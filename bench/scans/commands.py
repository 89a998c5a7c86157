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

#: nnU-Net's command with its sums in float32. It names their type `torch.half`.
STOCK_IN_FLOAT32 = """
import torch
from nnunetv2.inference.predict_from_raw_data import predict_entry_point_modelfolder
torch.half = torch.float32
predict_entry_point_modelfolder()
"""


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
    """The command is one of those installed beside this Python."""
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
