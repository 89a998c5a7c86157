"""Layout conversion for array libraries, which know no formats."""

import numpy as np

from bench.case import Array
from bench.workers.serve import Job


def strided_copies(job: Job) -> list[tuple[Array, Array]]:
    """The (target, source) copies that make "y". Padding takes a second one, through a buffer that is zeroed once."""
    x, y, packs = job["x"], job["y"], job.integer("packs")
    shape, padded, split, axes = map(job.integers, ("shape", "padded", "split", "axes"))
    if padded == shape:
        return [(y, x.reshape(split).transpose(axes)) if packs else (y.reshape(split).transpose(axes), x)]
    whole = np.zeros(padded, x.dtype)
    inside, blocks = whole[tuple(map(slice, shape))], whole.reshape(split).transpose(axes)
    return [(inside, x), (y, blocks)] if packs else [(blocks, x), (y, inside)]
