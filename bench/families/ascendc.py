"""A Conv3D kernel written for Ascend C, against the native call on the same tensors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from bench.case import Array, Case, Expected, Family, Target
from bench.families import conv

NAMES = ("dense/unet-top", "dense/r3d", "dense/unet-middle", "special/many-patches")


def blocks(channels: int) -> int:
    return -(-channels // 16)


def reference(logical: Case, case: Case, inputs: Mapping[str, Array]) -> Expected:
    outputs, channels, *kernel = logical.inputs["weight"].shape
    x = inputs["x"].transpose(0, 2, 5, 1, 3, 4)
    x = x.reshape(len(x), -1, *x.shape[3:])[:, :channels]
    weight = inputs["weight"].transpose(4, 5, 1, 6, 0, 2, 3).reshape(16 * blocks(outputs), -1, *kernel)
    (n, c, d, h, w), values = conv.reference(logical, {**inputs, "x": x, "weight": weight[:outputs, :channels]})
    return (n, d, c // 16, h, w, c % 16), values


def native(layer: conv.Layer, variant: str) -> Case:
    logical = conv.conv(layer, "float16", "ncdhw")
    x, weight, y = logical.inputs["x"], logical.inputs["weight"], logical.output
    x, y = (replace(t, shape=(t.shape[0], t.shape[2], blocks(t.shape[1]), *t.shape[3:], 16)) for t in (x, y))
    outputs, channels, depth, height, width = weight.shape
    stored = replace(weight, shape=(depth, blocks(channels), height, width, blocks(outputs), 16, 16))
    return replace(
        logical,
        name=f"ascendc/{layer.name.partition('/')[2]}/{variant}/native",
        operator="blocked_conv3d",
        inputs={**logical.inputs, "x": x, "weight": stored},
        output=y,
        reference=partial(reference, logical),
        contenders=["tilewright"],
        options={**logical.options, "weight_shape": weight.shape, "constant": int(variant == "constant")},
    )


def cases() -> list[Case]:
    natives = [native(each, way) for each in conv.LAYERS if each.name in NAMES for way in ("changing", "constant")]
    kernels = [
        replace(case, name=case.name.replace("native", "kernel"), operator="ascendc_conv3d", baseline=case)
        for case in natives
    ]
    return [case for pair in zip(natives, kernels, strict=True) for case in pair]


ASCENDC = Family(
    "ascendc",
    "Ascend C's Conv3D against the native call, float16",
    cases,
    (
        Target("dense layers", "(unet|r3d).*/kernel", "slowdown", each=1.1),
        Target("1024 patches", "patches/changing/kernel", "slowdown", each=3),
        Target("1024 patches, with ConstantWeights", "patches/constant/kernel", "slowdown", each=3),
    ),
)
