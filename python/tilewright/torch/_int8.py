"""Gives Swin blocks their int8 weights and scales."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch._replacement import replacement_of
from tilewright.torch._swin_block import INT8, SwinBlock
from tilewright.torch._swin_operator import INT8_FIELDS, INT8_NAMES, LAYERS


def swin_blocks(model: nn.Module) -> dict[str, SwinBlock]:
    replacements = {name: replacement_of(module) for name, module in model.named_modules()}
    return {name: block for name, block in replacements.items() if isinstance(block, SwinBlock)}


def attach(block: SwinBlock, tensors: Mapping[str, Tensor]) -> None:
    """They become part of the block's state dict."""
    holder = nn.Module().eval()
    for name in INT8_NAMES:
        holder.register_parameter(name, nn.Parameter(tensors[name], requires_grad=False))
    block.module.add_module(INT8, holder)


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


def _quantize(block: SwinBlock, observers: Iterable[tw.Calibration]) -> None:
    weights = block.weights()
    tensors = {"source": torch.tensor(weights.checksum(), device="cpu")}
    for name, observer, (weight, bias) in zip(LAYERS, observers, weights.float_layers(), strict=True):
        try:
            fields = observer.quantize(weight, bias)
        except ValueError as error:
            raise ValueError(f"{block.name}, layer {name}: {error}") from None
        tensors |= {f"{name}_{field}": torch.tensor(fields[field], device="cpu") for field in INT8_FIELDS}
    attach(block, tensors)
    block.pack()


def calibrate(model: nn.Module, batches: Iterable[Any]) -> None:
    """Runs the batches in float, and turns the blocks that they reach to int8."""
    blocks = swin_blocks(model).values()
    for block in blocks:
        block.module._modules.pop(INT8, None)
        linears = block.parts.linears
        block.observers = [tw.Calibration(linear.in_features) for linear in (linears[0], *linears[-3:])]
    _observe(model, batches)
    for block in blocks:
        observers, block.observers = block.observers, None
        if observers and block.was_observed:
            _quantize(block, observers)
