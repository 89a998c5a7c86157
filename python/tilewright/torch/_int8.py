"""Gives Swin's blocks and patch mergings their int8 weights and scales."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch._int8_tensors import INT8, INT8_FIELDS, Int8Tensors
from tilewright.torch._merging import Merging, follow_state_dict
from tilewright.torch._replacement import replacement_of
from tilewright.torch._swin_block import SwinBlock

Quantizable = SwinBlock | Merging


def quantizable(model: nn.Module) -> dict[str, Quantizable]:
    replacements = {name: replacement_of(module) for name, module in model.named_modules()}
    return {name: part for name, part in replacements.items() if isinstance(part, Quantizable)}


def attach(part: Quantizable, tensors: Mapping[str, Tensor]) -> None:
    part.module.add_module(INT8, Int8Tensors(tensors))


def clear(parts: Iterable[Quantizable], for_int8: bool) -> None:
    for part in parts:
        part.module._modules.pop(INT8, None)
        if for_int8 and isinstance(part, Merging):
            part.module.register_load_state_dict_pre_hook(follow_state_dict)


def _observe(model: nn.Module, batches: Iterable[Any]) -> None:
    if isinstance(batches, Tensor | Mapping) or not isinstance(batches, Iterable):
        raise TypeError("optimize: calibration must be an iterable of batches; pass a single batch as [batch]")
    count = 0
    for batch in batches:
        if isinstance(batch, Mapping):
            model(**batch)
        else:
            model(*batch) if isinstance(batch, tuple | list) else model(batch)
        count += 1
    if not count:
        raise ValueError("optimize: calibration has no batches")


def _quantize(part: Quantizable, observers: Iterable[tw.Calibration]) -> None:
    tensors: dict[str, Tensor] = {}
    for observer, (name, (weight, bias)) in zip(observers, part.float_layers().items(), strict=True):
        try:
            fields = observer.quantize(weight, bias)
        except ValueError as error:
            raise ValueError(f"{part.name}, layer {name}: {error}") from None
        tensors |= {f"{name}_{field}": torch.tensor(fields[field], device="cpu") for field in INT8_FIELDS}
    attach(part, tensors | {"source": torch.tensor(part.checksum(), device="cpu")})
    part.pack()


def calibrate(model: nn.Module, batches: Iterable[Any]) -> None:
    """Runs the batches in float, and turns the parts that they reach to int8."""
    parts = quantizable(model).values()
    clear(parts, for_int8=True)
    for part in parts:
        part.observers = [tw.Calibration(weight.shape[1]) for weight, _ in part.float_layers().values()]
    _observe(model, batches)
    for part in parts:
        observers, part.observers = part.observers, None
        if observers and part.was_observed:
            _quantize(part, observers)
