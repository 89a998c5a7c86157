"""nnU-Net's default resampling, in terms of tw.zoom."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from nnunetv2.preprocessing.resampling import default_resampling as stock

import tilewright as tw
from tilewright._reference import Array

_METHODS = {0: "nearest", 1: "linear", 3: "cubic"}


class Rule(NamedTuple):
    methods: tuple[str, ...]
    thick_axis: int | None


def rule_of(function: Any, spacing: Sequence[float], new_spacing: Sequence[float]) -> Rule | None:
    """What one of a configuration's resampling functions does, or None if it is a custom one."""
    usual = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": False}
    usual["separate_z_anisotropy_threshold"] = stock.ANISO_THRESHOLD
    options = usual | function.keywords
    if function.func is not stock.resample_data_or_seg_to_shape or options.keys() != usual.keys():
        return None
    if options["is_seg"] or not {options["order"], options["order_z"]} <= _METHODS.keys():
        return None
    threshold = options["separate_z_anisotropy_threshold"]
    _, thick = stock.determine_do_sep_z_and_axis(options["force_separate_z"], spacing, new_spacing, threshold)
    return Rule(tuple(_METHODS[options["order_z" if axis == thick else "order"]] for axis in range(3)), thick)


def resample(data: Array, size: Sequence[int], rule: Rule) -> Array:
    """The result stays in the range of its channel, or if the slices are thick, in that of its slice."""
    size, thick = tuple(size), rule.thick_axis
    first_size = tuple(data.shape[1 + axis] if axis == thick else n for axis, n in enumerate(size))
    if first_size != data.shape[1:]:
        axes = tuple(1 + axis for axis in range(3) if axis != thick)
        least, most = data.min(axes, keepdims=True), data.max(axes, keepdims=True)
        data = tw.zoom(data, first_size, rule.methods)
        np.clip(data, least, most, out=data)
    return data if first_size == size else tw.zoom(data, size, rule.methods)
