"""The problems that the demo runs."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from typing import Any, Literal

import numpy as np

import tilewright as tw
from tilewright import _expected
from tilewright import _reference as reference
from tilewright._demo.case import Case
from tilewright._demo.unet import unet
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


def swin_windows(side: int) -> dict[str, Any]:
    return {"size": side, "window": 7, "shift": 3 if side > 7 else 0}


def swin_case(operator: Callable[..., Any], title: str, dtype: str, operations: int, arguments: dict[str, Any]) -> Case:
    """The weight and the layers among the arguments are packed before the timing."""
    packed = {name: tw.Layer(**each._asdict()) for name, each in arguments.items() if isinstance(each, reference.Layer)}
    weight = {"weight": tw.constant(arguments["weight"])} if "weight" in arguments else {}
    return Case(
        operator.__name__,
        f"Swin-T {title}",
        dtype,
        partial(operator, **(arguments | packed | weight)),
        against(lambda: getattr(_expected, operator.__name__)(**arguments)),
        operations,
        constant=bool(packed or weight),
        least_tolerance=_expected.rounded_tolerance([dtype]),
    )


def draw_layer(inputs: int, outputs: int, norm: bool = False) -> reference.Layer:
    gamma, beta = draw((2, inputs), "float32", 0.1)
    layer = reference.Layer(draw((outputs, inputs), "float32", inputs**-0.5), draw((outputs,), "float32", 0.1))
    return layer._replace(gamma=1 + gamma, beta=beta) if norm else layer


def swin_stage(side: int, channels: int, batch: int) -> Case:
    x = draw((batch, side * side, channels), "float16")
    gamma, beta, offset = draw((3, channels), "float16", 0.1)
    layer = reference.Layer(
        draw((3 * channels, channels), "int8"),
        draw((3 * channels,), "int32", 1000),
        1 + gamma,
        beta,
        quant_scale=np.full(channels, 32, np.float16),
        quant_offset=offset,
        dequant_scale=np.full(3 * channels, 1e-4, np.float32),
    )
    title = f"{side}x{side}x{channels}, batch {batch}, float16 in and out"
    arguments = {"x": x, **layer._asdict(), "heads": channels // 32, **swin_windows(side)}
    return swin_case(tw.swin_ln_qkv_quant, title, "int8", 2 * x.size * 3 * channels, arguments)


def swin_block_and_its_parts(side: int, channels: int) -> Iterator[Case]:
    title, heads, windows = f"{side}x{side}x{channels}, batch 1", channels // 32, swin_windows(side)
    x, bias = draw((1, side * side, channels), "float32"), draw((heads, 49, 49), "float32")
    q, k, v = draw((3, (side // 7) ** 2, heads, 49, 32), "float32")
    qkv, projection = draw_layer(channels, 3 * channels, norm=True), draw_layer(channels, channels)
    first, second = draw_layer(channels, 4 * channels, norm=True), draw_layer(4 * channels, channels)
    square, attention = 2 * x.size * channels, 4 * x.size * 49

    front = {"x": x, "gamma": qkv.gamma, "beta": qkv.beta, "weight": qkv.weight, "bias": qkv.bias, "heads": heads}
    yield swin_case(tw.swin_ln_qkv, title, "float32", 3 * square, front | windows)
    yield swin_case(tw.window_attention, title, "float32", attention, {"q": q, "k": k, "v": v, "bias": bias, **windows})
    yield swin_case(tw.linear, title, "float32", square, {"x": x, "layer": projection, "residual": x})
    yield swin_case(tw.mlp, title, "float32", 8 * square, {"x": x, "first": first, "second": second, "residual": x})

    layers = {"qkv": qkv, "projection": projection, "first": first, "second": second}
    block = {"x": x, "bias": bias, "heads": heads, **windows}
    floats = swin_case(tw.swin_block, title, "float32", 12 * square + attention, block | layers)
    yield floats
    calibrations = [tw.Calibration(layer.weight.shape[1]) for layer in layers.values()]
    floats.run(observe=calibrations)
    for (name, layer), calibration in zip(layers.items(), calibrations, strict=True):
        block[name] = layer._replace(**calibration.quantize(layer.weight, layer.bias))
    yield swin_case(tw.swin_block, f"{title}, calibrated", "int8", floats.operations, block)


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
    yield unet(48, (16, 32, 64, 128), draw)

    for side, channels in ((56, 96), (28, 192), (14, 384), (7, 768)):
        yield swin_stage(side, channels, batch=8)
    yield from swin_block_and_its_parts(28, 192)

    yield conversion("MRI scan", mri, "NCDHW", "NDC1HWC0")
    yield conversion("R3D", video, "NCDHW", "NDHWC")
    yield conversion("R3D", video.astype(np.float16), "NDC1HWC0", "NCDHW")
    yield conversion("matrix", draw((2048, 2048), "float16"), "ND", "NZ")
