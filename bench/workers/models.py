"""The work on a network that is done in a process of its own: networks.py is that program."""

import os
import subprocess
import sys
from pathlib import Path

from bench.workers.serve import Job


def _run(command: str, job: Job, form: str) -> str:
    # The malloc settings of a worker keep every page that was ever used, which would distort a peak.
    env = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    cores = os.sched_getaffinity(os.getppid())  # OpenMP has bound this thread to one.
    arguments = [command, job.options["network"], form, *map(str, job["x"].shape)]
    return subprocess.check_output(
        [sys.executable, "-m", "bench.workers.networks", *arguments],
        env=env,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def peak_memory(job: Job, form: str) -> int:
    """The most resident bytes of a process that builds the network and calls it twice."""
    return int(_run("memory", job, form).split()[-1])


def onnx_file(job: Job, form: str) -> str:
    """The contenders of a case share it. The folder is emptied between cases."""
    if form != "float32":
        onnx_file(job, "float32")
    if not Path(name := f"{form}.onnx").exists():
        _run("export", job, form)
    return name
