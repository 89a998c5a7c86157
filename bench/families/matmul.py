"""Matrix products. `b` is an ordinary operand for every contender, except in the cases named "packed"."""

import itertools
import random
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from bench.case import SHORT, Array, Case, Expected, Family, Shape, Target, Tensor, sample
from bench.families.layout import copy_of

CONTENDERS = ("tilewright", "onednn", "libxsmm", "tilewright-python", "pytorch", "numpy", "onnxruntime")
OURS = CONTENDERS[:1]

#: How a, b and the result are stored.
PLAIN: tuple[Shape, Shape, Shape] = ((), (), ())
ROWS_FIRST = ((1, 0, 2), (), (1, 0, 2))
B_TRANSPOSED = ((), (0, 2, 1), ())

#: B, M, K, N; the storage; and whether a model would hold b constant.
PRODUCTS = (
    ((128, 1, 128, 512), ROWS_FIRST, True),
    ((128, 32, 512, 128), ROWS_FIRST, True),
    ((16, 512, 512, 128), ROWS_FIRST, True),
    ((192, 49, 32, 49), B_TRANSPOSED, False),
    ((192, 49, 49, 32), PLAIN, False),
    ((12, 384, 64, 384), B_TRANSPOSED, False),
    ((4096, 8, 8, 8), PLAIN, False),
    ((1, 2048, 2048, 2048), PLAIN, True),
)
SIZES = sorted({2**power + step for power in range(11) for step in (-1, 0, 1)} - {0, 1025})


def reference(case: Case, inputs: Mapping[str, Array]) -> Expected:
    index = *batch, row, column = sample(case.output.shape)
    rows, columns = inputs["a"][(*batch, row)], inputs["b"].swapaxes(-1, -2)[(*batch, column)]
    total = (rows.astype(np.float64) * columns.astype(np.float64)).sum(1)
    if "scale" in inputs:
        total = np.clip(np.rint(total * inputs["scale"][(*batch, 0, column)]), -128, 127)
    return index, total


def product(name: str, sizes: Shape, dtype: str = "float32", orders: tuple[Shape, ...] = PLAIN) -> Case:
    """`name` has a place for the sizes, which are M, K, N or B, M, K, N."""
    *batch, m, k, n = sizes
    a, b, y = (Tensor(dtype, (*batch, *s), order) for s, order in zip([(m, k), (k, n), (m, n)], orders, strict=True))
    name = name.format("x".join(map(str, sizes)))
    return Case(name, "matmul", {"a": a, "b": b}, y, reference, CONTENDERS, {"packed": 0}, 2 * y.size * k, dtype)


def quantised(case: Case) -> Case:
    """The same product, scaled to int8. A sum next to a tie may round either way, so the check is not exact."""
    (batch, _, n), spread = case.output.shape, case.inputs["a"].shape[-1] ** 0.5 / 3
    inputs = {**case.inputs, "scale": Tensor("float32", (batch, 1, n), low=20 / spread, high=40 / spread)}
    output = replace(case.output, dtype="int8")
    return replace(case, name=f"{case.name}-i8", inputs=inputs, output=output, contenders=OURS, tolerance=2e-3)


def cases() -> list[Case]:
    result = []
    for sizes, orders, constant in PRODUCTS:
        single, brain, half = (product(f"matmul/{{}}/{short}", sizes, dtype, orders) for dtype, short in SHORT.items())
        halves = [replace(case, baseline=single) for case in (half, quantised(half))]
        narrow = replace(single, name=f"{single.name}/avx2", contenders=CONTENDERS[:2], avx2=True)
        result += [single, brain, *halves, narrow]
        result += [replace(c, name=f"{c.name}/avx2", contenders=OURS, avx2=True, baseline=narrow) for c in halves]
        for case in (single, brain) if constant else ():
            result.append(replace(case, name=f"{case.name}/packed", contenders=CONTENDERS[:3], options={"packed": 1}))
    large = product("matmul/{}/f32/strassen", (1, 4096, 4096, 4096))
    return [
        *result,
        replace(large, contenders=[*CONTENDERS[:3], *CONTENDERS[4:]], options={"packed": 0, "strassen": 1}),
    ]


def permutation_cases() -> list[Case]:
    """Each other order of one tensor at a time, named by its axes as stored."""
    result = []
    for sizes in ((64, 64, 64, 64), (12, 384, 64, 384), (16, 512, 512, 128)):
        plain = replace(product("permute/{}/plain", sizes), contenders=OURS)
        result.append(plain)
        for place, (tensor, axes) in enumerate({"x1": "bmk", "x2": "bkn", "y": "bmn"}.items()):
            flat = Tensor("float32", ((*plain.inputs.values(), plain.output)[place].size,))
            result.append(replace(copy_of(plain.name.replace("plain", f"{tensor}/copy"), flat), baseline=plain))
            for order in list(itertools.permutations(range(3)))[1:]:
                name = f"permute/{{}}/{tensor}-{''.join(axes[axis] for axis in order)}"
                case = product(name, sizes, orders=tuple(order if i == place else () for i in range(3)))
                result.append(replace(case, contenders=OURS, baseline=plain))
    return result


def costs_one_copy(name: str, seconds: Mapping[str, float]) -> bool:
    """Whether a permuted product is within 1.1x of the plain one plus a memcpy of the permuted tensor."""
    parts = [seconds.get(each) for each in (f"{name.rpartition('/')[0]}/plain", f"{name.rpartition('-')[0]}/copy")]
    return None not in parts and seconds[name] <= 1.1 * sum(filter(None, parts))


def batch_cases() -> list[Case]:
    result = []
    for (batch, *sizes), orders, _ in PRODUCTS[:-1]:
        usual = replace(product("batch/{}", (batch, *sizes), orders=orders), contenders=CONTENDERS[:2])
        large = product(f"{usual.name}/tenfold", (10 * batch, *sizes), orders=orders)
        result += [usual, replace(large, contenders=usual.contenders, baseline=usual, baseline_factor=10)]
    return result


def points(family: str, sizes: Iterable[Shape]) -> list[Case]:
    return [replace(product(f"{family}/{{}}", point), contenders=CONTENDERS[:2], effort=0.1) for point in sizes]


def sweep_cases() -> list[Case]:
    """Lines through the cube of all sizes, along each axis and the diagonal, and a fixed random choice of points."""
    lines = {p for n in SIZES for at in (8, 64, 512) for p in ((n, at, at), (at, n, at), (at, at, n), (n, n, n))}
    return points("sweep", sorted(lines | set(random.Random(0).sample(list(itertools.product(SIZES, repeat=3)), 200))))


MATMUL = Family(
    "matmul",
    "Matmul, BxMxKxN, unpacked unless named",
    cases,
    (
        Target("float32", "/f32$", each=1, mean=1.2),
        Target("float32 with Strassen's method", "/strassen$", each=1.15),
        Target("bfloat16", "/bf16$", each=0.95, mean=1.15),
        Target("float32 from Python, against PyTorch, NumPy and ONNX Runtime", "/f32$", "speedup in Python", mean=1.8),
        Target("float16, also to int8, against our float32", "/f16(-i8)?$", "slowdown", each=1.15),
        Target("the same with AVX2 forced", "/f16(-i8)?/avx2$", "slowdown", each=1.15),
    ),
)
PERMUTE = Family(
    "permute",
    "Matmul with one tensor permuted, float32",
    permutation_cases,
    [
        Target(
            "against the plain layout, unless within 1.1x of that plus one memcpy",
            "/(x1|x2|y)-",
            "slowdown",
            each=1.25,
            excuses=costs_one_copy,
        )
    ],
)
CALL = Family(
    "call",
    "Cost of a call, float32",
    lambda: [product("call/{}", (2, 2, 2))],
    (
        Target("a C++ plan", "", "time", each=0.3),
        Target("from Python, against numpy.matmul", "", "slowdown against NumPy", each=3),
    ),
)
BATCH = Family(
    "batch",
    "Matmul at ten times the batch, float32",
    batch_cases,
    (
        Target("time per item, against the usual batch", "/tenfold$", "slowdown", each=1.25),
        Target("growth of the workspace", "/tenfold$", "workspace growth", each=0),
    ),
)
NO_CLIFF = [Target("every point, against oneDNN", "", each=0.7)]
SWEEP = Family("sweep", "Matmul size sweep, MxKxN, float32", sweep_cases, NO_CLIFF, worst=12)
CUBE = Family(
    "cube",
    "Matmul at every size of the sweep, MxKxN, float32",
    lambda: points("cube", itertools.product(SIZES, repeat=3)),
    NO_CLIFF,
    worst=30,
    on_request=True,
)
