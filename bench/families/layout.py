"""Layout conversion, with a plain copy of as many bytes as its floor.

For rivals that know no formats, the options also state one as steps: pad to `padded`, reshape to `split`, and order the
axes by `axes`.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bench.case import SHORT, Array, Case, Expected, Family, Shape, Target, Tensor

CONTENDERS = ("tilewright", "onednn", "pytorch", "numpy", "onnxruntime")


def steps(shape: Shape, layout: str) -> tuple[Shape, Shape, Shape]:
    n, c, d, h, w = shape
    n1, c1, h1, w1 = (-(-extent // 16) for extent in (n, c, h, w))
    return {
        "NDHWC": (shape, shape, (0, 2, 3, 4, 1)),
        "NDC1HWC0": ((n, 16 * c1, d, h, w), (n, c1, 16, d, h, w), (0, 3, 1, 4, 5, 2)),
        "NZ": ((n, c, d, 16 * h1, 16 * w1), (n, c, d, h1, 16, w1, 16), (0, 1, 2, 5, 3, 4, 6)),
        "FRACTAL_Z_3D": ((16 * n1, 16 * c1, d, h, w), (n1, 16, c1, 16, d, h, w), (4, 2, 5, 6, 0, 1, 3)),
    }[layout]


def reference(case: Case, inputs: Mapping[str, Array]) -> Expected:
    options: Mapping[str, Any] = case.options
    shape, x = options["shape"], inputs["x"]
    widths = [(0, padded - extent) for padded, extent in zip(options["padded"], shape, strict=True)]
    # Which logical element each stored one is; -1 for padding.
    places = np.pad(np.arange(math.prod(shape)).reshape(shape), widths, constant_values=-1)
    places = places.reshape(options["split"]).transpose(options["axes"])
    if options["packs"]:
        return ..., np.where(places < 0, 0, x.ravel()[places])
    result = np.empty(shape, x.dtype)
    result.ravel()[places[places >= 0]] = x[places >= 0]
    return ..., result


def copy_of(name: str, flat: Tensor) -> Case:
    return Case(name, "copy", {"x": flat}, flat, lambda _, v: (..., v["x"]), ["memcpy"], tolerance=0)


def cases() -> list[Case]:
    result = []
    volumes = itertools.product(((1, 64, 16, 56, 56), (2, 35, 9, 57, 61)), ("NDC1HWC0", "NDHWC", "NZ"))
    others = ((320, 320, 3, 3, 3), "FRACTAL_Z_3D"), ((1, 32, 96, 128, 128), "NDC1HWC0")
    for (shape, layout), dtype in itertools.product((*volumes, *others), ("float32", "bfloat16")):
        padded, split, axes = steps(shape, layout)
        plain, stored = Tensor(dtype, shape), Tensor(dtype, tuple(split[axis] for axis in axes))
        name = f"layout/{'x'.join(map(str, shape))}/{SHORT[dtype]}/{layout.lower()}"
        # Padding makes the two sides differ in size. The copy reads and writes as much as they hold together.
        flat = Tensor(dtype, ((plain.size + stored.size) // 2,))
        copy = copy_of(f"{name}/copy", flat)
        result.append(copy)
        for packs in (1, 0):
            sides = [(plain, "ND" if layout == "NZ" else "NCDHW"), (stored, layout)]
            (x, source), (y, target) = sides if packs else reversed(sides)
            options: dict[str, Any] = {"source": source, "target": target, "shape": shape, "packs": packs}
            options |= {"padded": padded, "split": split, "axes": axes}
            full = f"{name}/{'to' if packs else 'from'}"
            rivals = [each for each in CONTENDERS if (each, layout) != ("onednn", "FRACTAL_Z_3D")]
            result.append(Case(full, "trans_data", {"x": x}, y, reference, rivals, options, 0, "", 0, baseline=copy))
    return result


LAYOUT = Family(
    "layout",
    "Layout conversion to and from NCDHW",
    cases,
    [Target("against memcpy", "/(to|from)$", "slowdown", each=1.8, mean=1.25)],
)
