"""NumPy, with the BLAS that it ships."""

import numpy as np

from bench.contenders import UnsupportedError
from bench.workers.copies import strided_copies
from bench.workers.serve import Job, Routes, serve


def matmul(job: Job) -> Routes:
    a, b, y = job["a"], job["b"], job["y"]
    if y.dtype != np.float32:
        raise UnsupportedError("BLAS has no such type")
    routes: Routes = {"out": lambda: np.matmul(a, b, out=y)}
    return {**routes, "new": lambda: np.matmul(a, b)} if y.flags.c_contiguous else routes


def trans_data(job: Job) -> Routes:
    copies = [(to.view(f"u{to.itemsize}"), source.view(f"u{to.itemsize}")) for to, source in strided_copies(job)]

    def run() -> None:
        for target, source in copies:
            np.copyto(target, source)

    return {"copyto": run}


serve(np.__version__, {"matmul": matmul, "trans_data": trans_data})
