"""PyTorch models after tilewright.torch.optimize."""

from functools import partial

import torch

import tilewright as tw
from bench.workers import networks
from bench.workers.models import peak_memory
from bench.workers.serve import THREADS, Job, Routes, serve


def model(job: Job) -> Routes:
    x = torch.from_numpy(job["x"])
    calibration = networks.calibration(x.shape) if "int8" in job.options else None
    fast = tw.torch.optimize(networks.build(job.options["network"]), calibration=calibration)
    if "memory" in job.options:
        job.peak_memory = peak_memory(job, "optimized")
    return {"optimize": partial(fast, x)}


torch.set_num_threads(THREADS)
with torch.inference_mode():
    serve(f"{tw.__version__} {tw.default_isa()}", {"model": model}, torch.Tensor.numpy)
