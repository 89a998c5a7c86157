"""The linear layer of Swin's patch merging, which calibration turns to int8, and torch.ops.tilewright.int8_linear."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch._ambient import privately
from tilewright.torch._clock import timed
from tilewright.torch._convolve import dense_strides
from tilewright.torch._deferred import Recording, resolve, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._int8_tensors import INT8, INT8_FIELDS, Int8Tensors, checksum, int8_names
from tilewright.torch._library import register
from tilewright.torch._linear import Linear
from tilewright.torch._modules import has_hooks
from tilewright.torch._nodes import Node, Source, Step
from tilewright.torch._record import new_result
from tilewright.torch._replacement import run_now
from tilewright.torch._sealed import to_read
from tilewright.torch._settings import Settings

_LAYER = "reduction"
_NAMES = int8_names([_LAYER])


def normalises_first(module: nn.Module) -> bool:
    """Whether it merges patches as version 1 does. Version 2 normalises last, and its outliers need floats."""
    norm, reduction = module._modules.get("norm"), module._modules.get(_LAYER)
    is_merging = "PatchMerging" in type(module).__name__ and type(reduction) is nn.Linear
    return is_merging and isinstance(norm, nn.LayerNorm) and tuple(norm.normalized_shape) == (reduction.in_features,)


def follow_state_dict(linear: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """A hook that makes the layer int8 or float, as it is in a calibrated model's state. In version 0.1 it is float."""
    keys = {name: f"{prefix}{INT8}.{name}" for name in _NAMES}
    found = [key in state for key in keys.values()]
    if f"{prefix}weight" in state and not any(found):
        linear._modules.pop(INT8, None)
    elif all(found) and INT8 not in linear._modules:
        with torch.inference_mode(False):
            linear.add_module(INT8, Int8Tensors({name: state[key].detach().clone() for name, key in keys.items()}))


def _packed(floats: Sequence[Any], int8: Sequence[Tensor], cache: Cache) -> tw.Layer:
    """`floats` are the weight, the bias, and the norm's two. Any but the calibrated ones give a float layer."""

    def pack() -> tw.Layer:
        weight, *fields, source = to_read([floats[0], *int8])
        if checksum([weight, *floats[1:]]) != source.item():
            return tw.Layer(weight, floats[1])
        return tw.Layer(**dict(zip(INT8_FIELDS, fields, strict=True)))

    return cache.get("int8", (*floats, *int8), pack)


def _new_result(x: Tensor, floats: Sequence[Tensor], *_: object, **__: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], floats[0].shape[0]))


def _int8_linear(x: Tensor, floats: Sequence[Tensor], int8: Sequence[Tensor], frozen: bool) -> Tensor:
    return tw.linear(x, _packed(floats, int8, Cache(floats[0], frozen)), out=_new_result(x, floats))


register("int8_linear", "(Tensor x, Tensor?[] floats, Tensor[] int8, bool frozen) -> Tensor", _int8_linear, _new_result)


class Merging(Linear):
    def __init__(self, module: nn.Module, name: str, settings: Settings, parent: nn.Module) -> None:
        super().__init__(module, name, settings)
        self.parent = parent
        self.observers: Sequence[tw.Calibration] | None = None  #: during calibration
        self.was_observed = False

    def describe(self) -> str:
        """Programs find the blocks in a report by the word "int8"."""
        return "linear in 8 bits" if self._may_use_int8() and self.checksum() == self._int8()[-1].item() else "linear"

    def _may_use_int8(self) -> bool:
        """A hook or another kind of norm could take the input out of its calibrated range."""
        norm = self.parent.norm
        is_plain = isinstance(norm, nn.LayerNorm) and not has_hooks(norm) and not self.module._forward_pre_hooks
        return INT8 in self.module._modules and is_plain

    def _floats(self) -> list[Tensor | None]:
        norm = self.parent.norm
        return [self.module.weight, self.module.bias, getattr(norm, "weight", None), getattr(norm, "bias", None)]

    def _int8(self) -> list[Tensor]:
        return [self.module._modules[INT8]._parameters[name] for name in _NAMES]

    def float_layers(self) -> dict[str, tuple[Tensor, Tensor | None]]:
        return {_LAYER: (self.module.weight, self.module.bias)}

    def checksum(self) -> int:
        return checksum(self._floats())

    def pack(self) -> tw.Layer:
        """Raises for int8 tensors that cannot be used."""
        try:
            return _packed(self._floats(), self._int8(), self.cache)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.name}, layer {_LAYER}: {error}") from None

    def _defer(self, recording: Recording, x: Tensor) -> tuple[Node, Sequence[int]]:
        recording.note_weight(self.module.weight)
        shape, channels = (*x.shape[:-1], len(self.module.weight)), x.ndim - 1
        step = Step([recording.node_of(x, channels)], tw.Graph.layer, (self.pack(),), Source("", self.settings, None))
        return Node(shape, x.dtype, step, channels), dense_strides(shape, torch.contiguous_format)

    def run(self, x: Tensor) -> Tensor:
        if self.observers:
            self.was_observed = True
            privately(self.observers[0].observe, resolve(x))
        if not self._may_use_int8():
            return super().run(x)
        if torch.compiler.is_compiling():
            return torch.ops.tilewright.int8_linear(x, self._floats(), self._int8(), self.settings.frozen)
        if (recording := this_thread.recording) and type(self.module.weight) is nn.Parameter:
            with recording.lock:
                if recording.owns(x):
                    node, strides = timed(privately, self._defer, recording, x)
                    return timed(new_result, recording, node, strides, [x], least_axes=3)
        return run_now(lambda: tw.linear(x, self.pack(), out=_new_result(x, self._floats())), [x])
