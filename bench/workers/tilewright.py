"""Tilewright from Python, on NumPy arrays."""

import tilewright as tw
from bench.workers.serve import Job, Routes, serve


def matmul(job: Job) -> Routes:
    a, b, y = job["a"], job["b"], job["y"]
    routes: Routes = {"out": lambda: tw.matmul(a, b, out=y)}
    return {**routes, "new": lambda: tw.matmul(a, b)} if y.flags.c_contiguous else routes


serve(f"{tw.__version__} {tw.default_isa()}", {"matmul": matmul})
