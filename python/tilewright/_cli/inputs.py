"""The tensors of a request: read from files, or made up from shapes."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tilewright import _core
from tilewright._cli.notation import DType, TensorType, is_shape, parse_location, parse_type
from tilewright._cli.reading import StoredTensor, blaming, find_tensor
from tilewright._cli.signature import Holds, Request, Tensor, parsed
from tilewright._cli.terminal import tell
from tilewright._reference import Array

FLOAT32, INT32, INT8 = np.dtype("float32"), np.dtype("int32"), np.dtype("int8")


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iub"


def placeholder(of: TensorType, value: Any = 0) -> Array:
    """What _describe_plan needs of a tensor. It takes no memory."""
    return np.broadcast_to(np.asarray(value, of.dtype), of.shape)


def converted(values: Array, dtype: DType) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        result = values.astype(dtype)
    if np.any(result != values if is_integer(dtype) else np.isinf(result) != np.isinf(values)):
        raise ValueError(f"it must be {dtype}, and its {values.dtype} values do not fit that")
    return result


@dataclass(frozen=True)
class Input:
    parameter: Tensor
    #: As the operator gets it.
    type: TensorType
    #: None if only a shape was given.
    stored: StoredTensor | None

    def values(self, rng: np.random.Generator) -> Array:
        if self.stored is None:
            return self.draw(rng, self.type.shape)
        values = self.stored.load()
        if values.dtype == self.type.dtype:
            return values
        with blaming(self.stored.location):
            return converted(values, self.type.dtype)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        dtype, holds = self.type.dtype, self.parameter.holds
        if holds in (Holds.SCALES, Holds.MOMENTS):
            # A quantisation scale spreads a unit normal over int8, and the others bring sums back from there.
            middle = {"quant_scale": 32.0, "dequant_scale": 2e-5, "scale": 1e-3}.get(
                self.parameter.name.rpartition(".")[2], 1.0
            )
            scales = (rng.uniform(0.5, 1.5, shape) * middle).astype(np.float32)
            return (scales.view(np.uint32) if is_integer(dtype) else scales).astype(dtype)
        if is_integer(dtype):
            return rng.integers(-128, 128, shape, dtype=np.int8).astype(dtype)
        # As in a model, a weight keeps the size of the values that pass through it.
        spread = math.prod(shape[1:]) ** -0.5 if self.parameter.weight and all(shape) else 1.0
        return (rng.standard_normal(shape, dtype=np.float32) * spread).astype(dtype)


def dtype_to_read(holds: Holds, stored: DType, int8_weight: bool) -> DType:
    """NumPy saves float64 and int64 unless told otherwise, and scans are integers. The operators take none of those."""
    stored = stored.newbyteorder("=") if not stored.isnative else stored
    if holds is Holds.BITS:
        return stored
    if not is_integer(stored):
        return FLOAT32 if stored == np.float64 or holds is Holds.MOMENTS else stored
    bias = INT32 if int8_weight else FLOAT32
    return {Holds.FLOATS: FLOAT32, Holds.BIAS: bias, Holds.INT8: INT8}.get(holds, stored)


def dtype_to_draw(holds: Holds, chosen: DType, int8_weight: bool) -> DType:
    floats = FLOAT32 if is_integer(chosen) else chosen
    bias = INT32 if int8_weight else floats
    fixed: dict[Holds, DType] = {Holds.SCALES: FLOAT32, Holds.MOMENTS: FLOAT32, Holds.INT8: INT8}
    return (fixed | {Holds.FLOATS: floats, Holds.BIAS: bias}).get(holds, chosen)


class Problem:
    """A request whose files have been found and whose plan has been made. No values have been read yet."""

    def __init__(self, request: Request, shape_dtype: DType | None = None) -> None:
        """`shape_dtype` is the dtype of a tensor given as a bare shape. Without it, every tensor must be a file."""
        self.operator, self.settings = request.operator, request.settings
        self.inputs: list[Input] = []
        for parameter, text in request.tensors.items():
            int8_weight = any(
                each.type.dtype == INT8 for each in self.weights if each.parameter.bundle == parameter.bundle
            )
            if shape_dtype is not None and is_shape(text):
                dtype = dtype_to_draw(parameter.holds, shape_dtype, int8_weight)
                self.inputs.append(
                    Input(parameter, parsed(partial(parse_type, default=dtype), text, parameter.label), None)
                )
            else:
                stored = find_tensor(parse_location(text))
                dtype = dtype_to_read(parameter.holds, stored.type.dtype, int8_weight)
                self.inputs.append(Input(parameter, TensorType(dtype, stored.type.shape), stored))
        # A Layer packs its placeholders and checks its scales, so they hold a valid value.
        rng = np.random.default_rng(0)
        blanks = {each.parameter.name: placeholder(each.type, each.draw(rng, ())) for each in self.inputs}
        self.plan = _core._describe_plan(self.operator.function, self.operator.keywords({**blanks, **self.settings}))

    @property
    def weights(self) -> list[Input]:
        return [each for each in self.inputs if each.parameter.weight]

    @property
    def paths(self) -> list[Path]:
        return [each.stored.location.path for each in self.inputs if each.stored is not None]

    def arguments(self) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        return {**{each.parameter.name: each.values(rng) for each in self.inputs}, **self.settings}

    def note_conversions(self) -> None:
        for each in self.inputs:
            if each.stored is not None and each.stored.type.dtype.name != each.type.dtype.name:
                tell("note", f"{each.stored.location} is {each.stored.type.dtype.name}, taken as {each.type.dtype}")
