"""Swin-T's LayerNorm + int8 QKV, float32 in and out, with oneDNN's bare int8 product as its floor."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bench.case import Array, Case, Expected, Family, Target, Tensor, sample
from bench.families.matmul import product

CONTENDERS = ("tilewright", "onednn", "pytorch", "onnxruntime")
WINDOW, HEAD_SIZE = 7, 32
STAGES = ((56, 96), (28, 192), (14, 384), (7, 768))


def reference(case: Case, inputs: Mapping[str, Array]) -> Expected:
    index = part, window, head, token, element = sample(case.output.shape)
    batch, side, _, channels = inputs["x"].shape
    item, down, across = np.unravel_index(window, (batch, side // WINDOW, side // WINDOW))
    x = inputs["x"][item, down * WINDOW + token // WINDOW, across * WINDOW + token % WINDOW].astype(np.float64)
    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * inputs["gamma"] + inputs["beta"]
    levels = np.clip(np.rint(normal * inputs["quant_scale"] + inputs["quant_offset"]), -128, 127)
    column = part * channels + head * HEAD_SIZE + element
    return index, ((levels * inputs["weight"][column]).sum(1) + inputs["bias"][column]) * inputs["dequant_scale"][
        column
    ]


def cases() -> list[Case]:
    result = []
    for (side, channels), batch in itertools.product(STAGES, (1, 8)):
        name, tokens, columns = f"ln-qkv/{side}x{side}x{channels}/batch{batch}", batch * side * side, 3 * channels
        inputs = {
            "x": Tensor("float32", (batch, side, side, channels)),
            "gamma": Tensor("float32", (channels,), low=0.5, high=1.5),
            "beta": Tensor("float32", (channels,), low=-0.2, high=0.2),
            # With more than 7 bits the rivals overflow on a CPU without VNNI.
            "weight": Tensor("int8", (columns, channels), low=-63, high=63),
            "bias": Tensor("int32", (columns,), low=-5000, high=5000),
            "quant_scale": Tensor("float32", (channels,), low=30, high=45),
            "quant_offset": Tensor("float32", (channels,), low=-3, high=3),
            "dequant_scale": Tensor("float32", (columns,), low=1e-5, high=2e-5),
        }
        bare = replace(
            product(f"{name}/product", (tokens, channels, columns), "int8"),
            inputs={
                "a": Tensor("uint8", (tokens, channels), low=0, high=127),
                "b": replace(inputs["weight"], shape=(channels, columns)),
            },
            output=Tensor("int32", (tokens, columns)),
            contenders=["onednn"],
            options={"packed": 1},
        )
        # q, k and v, stacked. A value next to a tie may be quantised either way, which the tolerance allows for.
        y = Tensor("float32", (3, tokens // WINDOW**2, channels // HEAD_SIZE, WINDOW**2, HEAD_SIZE))
        fused = Case(
            name, "ln_qkv", inputs, y, reference, CONTENDERS, {"window": WINDOW}, bare.operations, "int8", 1e-3
        )
        result += [bare, replace(fused, baseline=bare)]
    return result


LN_QKV = Family(
    "ln-qkv",
    "Swin LayerNorm + int8 QKV, packed weights",
    cases,
    (
        Target("against oneDNN's bare int8 product", r"/batch\d$", "slowdown", mean=1.25),
        Target("against PyTorch and ONNX Runtime", r"/batch\d$", "speedup over frameworks", mean=2.2),
    ),
)
