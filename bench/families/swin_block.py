"""Window attention and whole blocks at the four stages of Swin-T, float32 in and out."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from bench.case import Array, Case, Expected, Family, Target, Tensor
from bench.families.swin import HEAD_SIZE, STAGES, WINDOW
from bench.workers.windows import shift_mask

TOKENS, SHIFT = WINDOW**2, WINDOW // 2
RIVALS = ("pytorch", "onnxruntime", "openvino")


def attend(q: Array, k: Array, v: Array, bias: Array, side: int, shift: int) -> Array:
    """One map, from [windows, heads, tokens, head size] to [side, side, channels]."""
    scores = q @ k.swapaxes(2, 3) / math.sqrt(HEAD_SIZE) + bias + shift_mask(side, WINDOW, shift)
    shares = np.exp(scores - scores.max(3, keepdims=True))
    mixed = (shares / shares.sum(3, keepdims=True) @ v).swapaxes(1, 2)
    rolled = mixed.reshape(side // WINDOW, side // WINDOW, WINDOW, WINDOW, -1).swapaxes(1, 2).reshape(side, side, -1)
    result: Array = np.roll(rolled, (shift, shift), (0, 1))
    return result


def attention_reference(case: Case, inputs: Mapping[str, Array]) -> Expected:
    side = case.output.shape[1]
    q, k, v = (inputs[name][-((side // WINDOW) ** 2) :].astype(np.float64) for name in "qkv")
    return -1, attend(q, k, v, inputs["bias"], side, SHIFT)


def block_shift(side: int) -> int:
    """The model does not shift a map that is one window."""
    return SHIFT if side > WINDOW else 0


def block_reference(case: Case, inputs: Mapping[str, Array]) -> Expected:
    def layer(x: Array, name: str) -> Array:
        if f"{name}_gamma" in inputs:
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            x = x * inputs[f"{name}_gamma"] + inputs[f"{name}_beta"]
        result: Array = x @ inputs[f"{name}_weight"].T.astype(np.float64) + inputs[f"{name}_bias"]
        return result

    x = inputs["x"][-1].astype(np.float64)
    side = len(x)
    shift, across = block_shift(side), side // WINDOW
    joined = layer(np.roll(x, (-shift, -shift), (0, 1)), "qkv").reshape(across, WINDOW, across, WINDOW, -1)
    q, k, v = joined.swapaxes(1, 2).reshape(across**2, TOKENS, 3, -1, HEAD_SIZE).transpose(2, 0, 3, 1, 4)
    x = x + layer(attend(q, k, v, inputs["bias"], side, shift), "projection")
    hidden = layer(x, "first")
    return -1, x + layer(hidden / 2 * (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))), "second")


def attention_cases() -> list[Case]:
    result = []
    for (side, channels), batch in itertools.product(STAGES, (1, 8)):
        heads = Tensor("float32", (batch * (side // WINDOW) ** 2, channels // HEAD_SIZE, TOKENS, HEAD_SIZE))
        inputs = {"q": heads, "k": heads, "v": heads, "bias": Tensor("float32", (heads.shape[1], TOKENS, TOKENS))}
        name, y = f"attention/{side}x{side}x{channels}/batch{batch}", Tensor("float32", (batch, side, side, channels))
        options, operations = {"window": WINDOW, "shift": SHIFT}, 4 * y.size * TOKENS
        contenders = ("tilewright", "pytorch")
        result.append(
            Case(name, "window_attention", inputs, y, attention_reference, contenders, options, operations, "float32")
        )
    return result


def block_cases() -> list[Case]:
    result = []
    for dtype, (side, channels), batch in itertools.product(("float32", "int8"), STAGES, (1, 8)):
        x = Tensor("float32", (batch, side, side, channels))
        inputs = {"x": x, "bias": Tensor("float32", (channels // HEAD_SIZE, TOKENS, TOKENS))}
        for layer, rows, columns in (("qkv", 3, 1), ("projection", 1, 1), ("first", 4, 1), ("second", 1, 4)):
            gain = math.sqrt(2 / (columns * channels))
            inputs[f"{layer}_weight"] = Tensor("float32", (rows * channels, columns * channels), low=-gain, high=gain)
            inputs[f"{layer}_bias"] = Tensor("float32", (rows * channels,), low=-0.2, high=0.2)
        for layer in ("qkv", "first"):
            inputs[f"{layer}_gamma"] = Tensor("float32", (channels,), low=0.5, high=1.5)
            inputs[f"{layer}_beta"] = Tensor("float32", (channels,), low=-0.2, high=0.2)
        int8 = dtype == "int8"
        result.append(
            Case(
                f"block/{side}x{side}x{channels}/batch{batch}/{'int8' if int8 else 'f32'}",
                "swin_block_int8" if int8 else "swin_block",
                inputs,
                x,
                block_reference,
                ("tilewright", *RIVALS),
                {"window": WINDOW, "shift": block_shift(side)},
                x.size * (24 * channels + 4 * TOKENS),
                dtype,
                0.02 if int8 else None,
            )
        )
    return result


ATTENTION = Family(
    "attention",
    "Shifted window attention with a relative-position bias",
    attention_cases,
    (Target("against PyTorch", "", mean=3),),
)
BLOCK = Family(
    "block",
    "One Swin block, packed weights; against int8, a rival may use any precision",
    block_cases,
    (Target("float32", "/f32", each=1.5), Target("int8", "/int8", each=1.5)),
)
