"""The problems that the demo runs."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from typing import Any, Literal

import numpy as np

import tilewright as tw
from tilewright import _reference as reference
from tilewright._demo.case import Case
from tilewright._reference import Array

SAMPLED_ROWS = slice(None, None, 13)


def draw(shape: tuple[int, ...], dtype: str, spread: float = 1.0) -> Array:
    rng = np.random.default_rng(shape)
    if dtype == "int8":
        return rng.integers(-128, 128, shape, dtype=np.int8)
    return (rng.standard_normal(shape, dtype=np.float32) * spread).astype(dtype)


def against(expected: Callable[[], Array]) -> Callable[[Array], float]:
    return lambda result: reference.relative_error(result, expected())


def load_mri() -> Array:
    """nibabel's sample of a functional brain scan: two int16 frames of 24x96x128 voxels, as [1,2,D,H,W]."""
    import nibabel  # here, because it takes longer than most commands

    image = nibabel.nifti1.Nifti1Image.from_filename(str(files("nibabel") / "tests/data/example4d.nii.gz"))
    return np.asarray(image.dataobj).T[None]


def square_product(size: int, dtype: str, constant: bool = False) -> Case:
    a, b = draw((2, size, size), dtype)
    return Case(
        "matmul",
        f"{size}x{size}x{size}",
        dtype,
        partial(tw.matmul, a, tw.constant(b) if constant else b),
        lambda result: reference.relative_error(result[SAMPLED_ROWS], reference.matmul(a[SAMPLED_ROWS], b)),
        2 * size**3,
        constant=constant,
    )


def attention_scores(model: str, batch: int, tokens: int, depth: int) -> Case:
    q, k = draw((2, batch, tokens, depth), "float32")
    return Case(
        "batch_matmul",
        f"{model} scores, {batch} of {tokens}x{depth}x{tokens}, adj_y",
        "float32",
        partial(tw.batch_matmul, q, k, adj_y=True),
        against(lambda: reference.matmul(q, k.swapaxes(1, 2))),
        2 * batch * tokens * tokens * depth,
    )


def head_projection(batch: int, rows: int, dtype: str) -> Case:
    depth, columns = 512, 128
    x, weight = draw((rows, batch, depth), dtype), draw((batch, depth, columns), dtype)
    return Case(
        "transpose_batch_matmul",
        f"{batch} heads of {rows}x{depth}x{columns}, rows first",
        dtype,
        partial(tw.transpose_batch_matmul, x, tw.constant(weight), perm_x1=(1, 0, 2)),
        against(lambda: reference.matmul(x.swapaxes(0, 1), weight).swapaxes(0, 1)),
        2 * batch * rows * depth * columns,
        constant=True,
    )


def convolutions(
    name: str, x: Array, channels: int, *variants: tuple[Literal["NCDHW", "NDHWC"], Literal["auto", "direct"]]
) -> Iterator[Case]:
    """One 3x3x3 layer with bias and "same" padding, in each (layout, algorithm)."""
    dtype = x.dtype.name
    weight, bias = draw((channels, x.shape[1], 3, 3, 3), dtype, 0.05), draw((channels,), dtype)
    whole = cache(lambda: reference.conv3d(x, weight, bias, padding=[(1, 1)] * 3))

    def error(layout: str, result: Array) -> float:
        return reference.relative_error(result, reference.store(whole(), layout))

    for layout, algorithm in variants:
        stored = np.ascontiguousarray(reference.store(x, layout))
        yield Case(
            "conv3d",
            f"{name} {x.shape[1]}>{channels} on {'x'.join(map(str, x.shape[2:]))}, {layout}, {algorithm}",
            dtype,
            partial(tw.conv3d, stored, tw.constant(weight), bias, padding="same", layout=layout, algorithm=algorithm),
            partial(error, layout),
            2 * weight.size * x[:, 0].size,
            constant=True,
        )


def upsampling(side: int, channels: int) -> Case:
    x, weight = draw((1, channels, side, side, side), "float32"), draw((channels, channels // 2, 2, 2, 2), "float32")
    return Case(
        "conv_transpose3d",
        f"U-Net {channels}>{channels // 2} on {side}x{side}x{side}, stride 2, NCDHW",
        "float32",
        partial(tw.conv_transpose3d, x, tw.constant(weight), stride=2),
        against(lambda: reference.conv_transpose3d(x, weight, stride=(2, 2, 2))),
        2 * weight.size * side**3,
        constant=True,
    )


def instance_norm(side: int, channels: int) -> Case:
    x, (weight, bias) = draw((1, channels, side, side, side), "float32"), draw((2, channels), "float32")
    return Case(
        "group_norm",
        f"U-Net {channels} on {side}x{side}x{side}, InstanceNorm and LeakyReLU",
        "float32",
        partial(tw.group_norm, x, None, weight, bias, activation="leaky_relu"),
        against(lambda: reference.activate(reference.group_norm(x, None, weight, bias), "leaky_relu")),
        bytes_read=x.nbytes,
    )


def swin_stage(side: int, channels: int, batch: int) -> Case:
    x = draw((batch, side * side, channels), "float16")
    gamma, beta, offset = draw((3, channels), "float16", 0.1)
    weight = draw((3 * channels, channels), "int8")
    norm = (x, 1 + gamma, beta)
    bias = draw((3 * channels,), "int32", 1000)
    rest = (bias, np.full(channels, 32, np.float16), offset, np.full(3 * channels, 1e-4, np.float32))
    shift = 3 if side > 7 else 0
    geometry: dict[str, Any] = {
        "heads": channels // 32,
        "size": (side, side),
        "window": (7, 7),
        "shift": (shift, shift),
    }
    return Case(
        "swin_ln_qkv_quant",
        f"Swin-T {side}x{side}x{channels}, batch {batch}, float16 in and out",
        "int8",
        partial(tw.swin_ln_qkv_quant, *norm, tw.constant(weight), *rest, **geometry),
        against(lambda: reference.swin_ln_qkv_quant(*norm, weight, *rest, **geometry)),
        2 * x.size * 3 * channels,
        constant=True,
    )


def conversion(name: str, logical: Array, src: Any, dst: Any) -> Case:
    stored = np.ascontiguousarray(reference.store(logical, src))
    return Case(
        "trans_data",
        f"{name} {'x'.join(map(str, logical.shape))}, {src} to {dst}",
        logical.dtype.name,
        partial(tw.trans_data, stored, src, dst, shape=logical.shape),
        against(lambda: reference.store(logical, dst)),
        bytes_read=stored.nbytes,
    )


def all_cases() -> Iterator[Case]:
    yield square_product(2048, "float32")
    yield square_product(1024, "bfloat16")
    yield square_product(1024, "int8", constant=True)
    yield attention_scores("BERT", 12, 384, 64)
    yield attention_scores("Swin", 192, 49, 32)
    yield head_projection(16, 512, "float32")
    yield head_projection(128, 32, "float16")

    video, mri = draw((1, 64, 16, 56, 56), "float32"), load_mri()
    yield from convolutions("R3D", video, 64, ("NDHWC", "direct"), ("NCDHW", "direct"), ("NCDHW", "auto"))
    yield from convolutions("U-Net", draw((1, 128, 16, 16, 16), "bfloat16"), 128, ("NDHWC", "auto"))
    yield from convolutions("MRI scan", mri[:, :1].astype(np.float32), 32, ("NCDHW", "auto"))
    yield upsampling(16, 128)
    yield instance_norm(48, 32)

    for side, channels in ((56, 96), (28, 192), (14, 384), (7, 768)):
        yield swin_stage(side, channels, batch=8)

    yield conversion("MRI scan", mri, "NCDHW", "NDC1HWC0")
    yield conversion("R3D", video, "NCDHW", "NDHWC")
    yield conversion("R3D", video.astype(np.float16), "NDC1HWC0", "NCDHW")
    yield conversion("matrix", draw((2048, 2048), "float16"), "ND", "NZ")
