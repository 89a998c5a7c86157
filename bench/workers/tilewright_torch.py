"""PyTorch models on Tilewright. The argument is the way there: optimize, frozen, backend, compiled or exported."""

import sys
from functools import partial

import torch

import tilewright as tw
from bench.workers import networks
from bench.workers.models import peak_memory
from bench.workers.serve import THREADS, Job, Routes, serve


def model(job: Job) -> Routes:
    x = torch.from_numpy(job["x"])
    with torch.inference_mode(False), torch.no_grad():
        network, way = networks.build(job.options["network"]), sys.argv[1]
        if way == "backend":
            return {way: partial(torch.compile(network, backend=tw.torch.backend), x)}
        source = torch.export.export(network, (x.clone(),)) if way == "exported" else network
        calibration = networks.calibration(x.shape) if "int8" in job.options else None
        fast = tw.torch.optimize(source, calibration=calibration, freeze=way == "frozen")
    if "memory" in job.options and way == "optimize":
        job.peak_memory = peak_memory(job, "optimized")
    return {way: partial(torch.compile(fast) if way == "compiled" else fast, x)}


torch.set_num_threads(THREADS)
with torch.inference_mode():
    serve(f"{tw.__version__} {tw.default_isa()}", {"model": model}, torch.Tensor.numpy)
