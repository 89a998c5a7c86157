"""Conv3D with bias and constant weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bench.case import SHORT, Array, Case, Expected, Family, Shape, Target, Tensor, sample

ORDERS = {"ndhwc": (0, 2, 3, 4, 1), "ncdhw": ()}
CONTENDERS = ("tilewright", "onednn", "pytorch", "onnxruntime", "openvino", "openvino-default")


@dataclass(frozen=True)
class Layer:
    name: str
    channels: tuple[int, int]
    extents: Shape
    kernel: Shape = (3, 3, 3)
    stride: Shape = (1, 1, 1)
    groups: int = 1
    batch: int = 1
    dilation: int = 1


LAYERS = (
    Layer("dense/unet-top", (32, 32), (64, 64, 64)),
    Layer("dense/r3d", (64, 64), (16, 56, 56)),
    Layer("dense/unet-middle", (128, 128), (16, 16, 16)),
    Layer("dense/video-vae", (128, 128), (5, 128, 128)),
    Layer("other/r3d-deep", (256, 256), (4, 14, 14)),
    Layer("other/r3d-stem", (3, 64), (16, 112, 112), (3, 7, 7), (1, 2, 2)),
    Layer("other/stride-2", (32, 64), (64, 64, 64), stride=(2, 2, 2)),
    Layer("other/dilated", (32, 32), (48, 48, 48), dilation=2),
    Layer("other/kernel-5", (32, 32), (32, 32, 32), (5, 5, 5)),
    Layer("special/unet-first", (1, 32), (64, 64, 64)),
    Layer("special/depthwise", (54, 54), (16, 56, 56), groups=54),
    Layer("special/depthwise-7", (32, 32), (32, 32, 32), (7, 7, 7), groups=32),
    Layer("special/pointwise", (256, 64), (8, 56, 56), (1, 1, 1)),
    Layer("special/patches", (3, 96), (32, 224, 224), (2, 4, 4), (2, 4, 4)),
    Layer("special/many-patches", (3, 1152), (2, 14, 14), (2, 14, 14), (2, 14, 14), batch=1024),
)


def reference(case: Case, inputs: Mapping[str, Array]) -> Expected:
    x, weight = inputs["x"], inputs["weight"]
    options: Mapping[str, Any] = case.options
    index = item, channel, *position = sample(case.output.shape)
    group = channel // (len(weight) // options["groups"])
    sources = group[:, None] * weight.shape[1] + np.arange(weight.shape[1])
    total = inputs["bias"][channel].astype(np.float64)
    origin = np.stack(position, 1) * options["stride"] - options["padding"]
    for tap in np.ndindex(weight.shape[2:]):
        at = origin + np.multiply(tap, options["dilation"])
        inside = ((at >= 0) & (at < x.shape[2:])).all(1)
        d, h, w = at[inside].T[:, :, None]
        seen = x[item[inside, None], sources[inside], d, h, w].astype(np.float64)
        total[inside] += (seen * weight[(..., *tap)][channel[inside]].astype(np.float64)).sum(1)
    return index, total


def conv(layer: Layer, dtype: str, layout: str) -> Case:
    """The padding is "same", unless the kernel is the stride."""
    padding = tuple(0 if layer.kernel == layer.stride else k // 2 * layer.dilation for k in layer.kernel)
    axes = zip(layer.extents, padding, [(k - 1) * layer.dilation + 1 for k in layer.kernel], layer.stride, strict=True)
    inputs, outputs = layer.channels
    y = Tensor(dtype, (layer.batch, outputs, *((n + 2 * p - k) // s + 1 for n, p, k, s in axes)), ORDERS[layout])
    window = (inputs // layer.groups, *layer.kernel)
    bound = math.prod(window) ** -0.5
    tensors = {
        "x": Tensor(dtype, (layer.batch, inputs, *layer.extents), ORDERS[layout]),
        "weight": Tensor(dtype, (outputs, *window), low=-bound, high=bound),
        "bias": Tensor(dtype, (outputs,), low=-0.1, high=0.1),
    }
    name = f"conv/{layer.name}/{SHORT[dtype]}/{layout}"
    options: dict[str, Any] = {"stride": layer.stride, "padding": padding, "groups": layer.groups}
    options["dilation"] = layer.dilation
    return Case(name, "conv3d", tensors, y, reference, CONTENDERS, options, 2 * y.size * math.prod(window), dtype)


def cases() -> list[Case]:
    result = []
    for layer in LAYERS:
        single = conv(layer, "float32", "ndhwc")
        result += [single, conv(layer, "float32", "ncdhw"), conv(layer, "bfloat16", "ndhwc")]
        result.append(replace(conv(layer, "float16", "ndhwc"), baseline=single, contenders=CONTENDERS[:3]))
        if layer.name.startswith("dense"):
            result.append(replace(single, name=f"{single.name}/avx2", contenders=CONTENDERS[:2], avx2=True))
    return result


def volume_cases() -> list[Case]:
    small, large = (
        replace(conv(Layer("", (32, 32), (n, n, n)), "float32", "ndhwc"), name=f"volume/{n}", contenders=CONTENDERS[:1])
        for n in (64, 256)
    )
    return [small, replace(large, baseline=small, baseline_factor=large.output.size / small.output.size)]


CONV = Family(
    "conv",
    "Conv3D, packed weights",
    cases,
    (
        Target("dense, float32, channels last", "dense/.*/f32/ndhwc$", each=3.3, mean=4.5),
        Target("dense, float32, NCDHW", "dense/.*/f32/ncdhw$", each=2),
        Target("dense, bfloat16", "dense/.*/bf16/", each=1, mean=1.25),
        Target("stride 2, float32, channels last", "stride-2/f32/ndhwc", each=1.5),
        Target("dilated, float32, channels last", "dilated/f32/ndhwc", each=2),
        Target("5x5x5, float32, channels last", "kernel-5/f32/ndhwc", each=2.5),
        Target("depthwise, float32", "depthwise.*/f32/", each=1.2),
        Target("other, float32 and bfloat16", "other/.*/(f32|bf16)/", each=0.95),
        Target("special, float32, NCDHW", "special/.*/f32/ncdhw$", each=1.3, mean=2),
        Target("float16 against our float32", "/f16/", "slowdown", each=1.15),
        Target("dense, AVX2 forced, against oneDNN", "/avx2$", mean=2),
    ),
)
VOLUME = Family(
    "volume",
    "Conv3D 32>32 on a large volume, float32, channels last",
    volume_cases,
    (
        Target("256^3, time per voxel against 64^3", "/256$", "slowdown", each=1.25),
        Target("256^3, workspace", "/256$", "workspace", each=32),
    ),
)
