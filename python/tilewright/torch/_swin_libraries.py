"""The Swin blocks of timm, Hugging Face Transformers, torchvision and MONAI. None of these is imported."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.torch._replacement import replacement_of
from tilewright.torch._swin_block import Parts, Probed, SwinBlock, UnfitError, short_name


def _cut_down(size: Sequence[int], window: Sequence[int], shift: Sequence[int]) -> tuple[list[int], list[int]]:
    """On an axis that one window covers, the window is the map and there is no shift."""
    axes = list(zip(size, window, shift, strict=True))
    return [min(n, w) for n, w, _ in axes], [s if n > w else 0 for n, w, s in axes]


def _padded(size: Sequence[int], window: Sequence[int]) -> list[int]:
    return [(n + w - 1) // w * w for n, w in zip(size, window, strict=True)]


def _probe_size(window: Sequence[int]) -> list[int]:
    """Two windows on each of two axes. A third axis is short, which keeps the trial cheap."""
    return [*[2] * (len(window) - 2), window[-2] + 1, window[-1] + 2]


class Timm(SwinBlock):
    frame_classes = ("timm.WindowAttention", "timm.Mlp", "torch.Softmax")
    roll_first = True

    def find_parts(self) -> Parts:
        block, attention, mlp = self.module, self.module.attn, self.module.mlp
        linears = attention.qkv, attention.proj, mlp.fc1, mlp.fc2
        return Parts((block.norm1, block.norm2), linears, mlp.act, attention, (attention, attention.softmax, mlp))

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        block = self.module
        size = _probe_size(block.window_size) if self._fits_any_size() else block.input_resolution
        return (self.noise(size, generator),)

    def _fits_any_size(self) -> bool:
        return getattr(self.module, "dynamic_mask", False) or not any(self.module.shift_size)

    def _wrong_mask(self, x: Tensor) -> str | None:
        window = self.module.window_size
        if self._fits_any_size() or _padded(x.shape[1:3], window) == _padded(self.module.input_resolution, window):
            return None
        return "its stored mask is for another size"

    def __call__(self, x: Tensor) -> Tensor:
        if self.declines(self.obstacle(x, 4) or self._wrong_mask(x)):
            return self.original(x)
        return self.run(x, x.shape[1:3], self.module.window_size, self.module.shift_size, self.parts.positions.scale)


class Torchvision(SwinBlock):
    frame_classes = ("torchvision.ShiftedWindowAttention", "torchvision.ShiftedWindowAttention3d", "torchvision.MLP")

    def find_parts(self) -> Parts:
        block, attention, mlp = self.module, self.module.attn, self.module.mlp
        linears = attention.qkv, attention.proj, mlp[0], mlp[3]
        return Parts((block.norm1, block.norm2), linears, mlp[1], attention, (attention, mlp))

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        return (self.noise(_probe_size(self.parts.positions.window_size), generator),)

    def __call__(self, x: Tensor) -> Tensor:
        attention = self.parts.positions
        if self.declines(self.obstacle(x, len(attention.window_size) + 2)):
            return self.original(x)
        size = x.shape[1:-1]
        window, shift = _cut_down(size, attention.window_size, attention.shift_size)
        if len(size) == 2:  # A small image is padded instead.
            window = attention.window_size
        return self.run(x, size, window, shift, (attention.qkv.in_features // attention.num_heads) ** -0.5)


class _Transformers(SwinBlock):
    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        size = _probe_size([math.isqrt(self._window_tokens())] * 2)
        return self.noise([math.prod(size)], generator), tuple(size)

    def _window_tokens(self) -> int:
        return math.isqrt(self.parts.positions.relative_position_index.numel())

    def try_run(self, x: Tensor, size: Sequence[int], always_partition: bool, needs_scores: bool) -> Tensor | None:
        block = self.module
        if not always_partition:
            block.set_shift_and_window_size(size)
        window, shift = int(block.window_size), int(block.shift_size)
        reason = "the attention scores are asked for or masked" if needs_scores else self.obstacle(x, 3)
        if not reason and (window * window != self._window_tokens() or x.shape[1] != size[0] * size[1]):
            reason = "its input does not fit its window"
        if self.declines(reason):
            return None
        head_size = x.shape[-1] // self.parts.positions.relative_position_bias_table.shape[1]
        return self.run(x, size, [window] * 2, [shift] * 2, head_size**-0.5)


class Transformers(_Transformers):
    frame_classes = ("transformers.SwinAttention", "transformers.SwinRelativePositionBias", "transformers.SwinMLP")

    def find_parts(self) -> Parts:
        block, attention, mlp = self.module, self.module.attention, self.module.mlp
        linears = attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj, mlp.fc1, mlp.fc2
        norms, positions = (block.layernorm_before, block.layernorm_after), attention.relative_position_bias
        return Parts(norms, linears, mlp.activation_fn, positions, (attention, positions, mlp))

    def __call__(
        self, hidden_states: Tensor, input_dimensions: Sequence[int], always_partition: bool = False, **kwargs: Any
    ) -> Any:
        needs_scores = kwargs.get("output_attentions") or self.module.attention.config.output_attentions
        if (y := self.try_run(hidden_states, input_dimensions, always_partition, needs_scores)) is None:
            return self.original(hidden_states, input_dimensions, always_partition, **kwargs)
        return y, None


class OlderTransformers(_Transformers):
    """The block whose attention has a child named `self`, as in version 4."""

    frame_classes = tuple(
        f"transformers.Swin{name}" for name in ("Attention", "SelfAttention", "SelfOutput", "Intermediate", "Output")
    )

    def find_parts(self) -> Parts:
        block, outer, inner = self.module, self.module.attention, self.module.attention.self
        linears = inner.query, inner.key, inner.value, outer.output.dense, block.intermediate.dense, block.output.dense
        norms = block.layernorm_before, block.layernorm_after
        frame = outer, inner, outer.output, block.intermediate, block.output
        return Parts(norms, linears, block.intermediate.intermediate_act_fn, inner, frame)

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__(module, name)
        self.names = list(self.__signature__.parameters)  # They differ between versions.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.names, args, strict=False)) | kwargs
        needs_scores = given.get("output_attentions", False) or given.get("head_mask") is not None
        x, size, always_partition = given["hidden_states"], given["input_dimensions"], given.get("always_partition")
        y = self.try_run(x, size, bool(always_partition), needs_scores)
        return self.original(*args, **kwargs) if y is None else (y,)


#: In the place of a mask, it stands for the one that MONAI computes for the map. That is never stored.
_USUAL_MASK = "usual"


class Monai(SwinBlock):
    frame_classes = ("monai.WindowAttention", "monai.MLPBlock", "torch.Softmax")

    def find_parts(self) -> Parts:
        block, attention, mlp = self.module, self.module.attn, self.module.mlp
        linears = attention.qkv, attention.proj, mlp.linear1, mlp.linear2
        return Parts((block.norm1, block.norm2), linears, mlp.fn, attention, (attention, attention.softmax, mlp))

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        x = self.noise(_probe_size(self.module.window_size), generator)
        return x, self._usual_mask(x)

    def _windows(self, x: Tensor) -> tuple[list[int], list[int]]:
        return _cut_down(x.shape[1:-1], self.module.window_size, self.module.shift_size)

    def _usual_mask(self, x: Tensor) -> Tensor:
        window, shift = self._windows(x)
        library = sys.modules[type(self.module).__module__]
        return library.compute_mask(_padded(x.shape[1:-1], window), window, shift, x.device)

    def _other_mask(self, x: Tensor, mask: Any) -> str | None:
        if isinstance(mask, str) or not any(self._windows(x)[1]):
            return None
        if mask is None or torch.compiler.is_compiling() or not torch.equal(mask, self._usual_mask(x)):
            return "it was given a mask of its own"
        return None

    def __call__(self, x: Tensor, mask_matrix: Any) -> Tensor:
        if self.declines(self.obstacle(x, len(self.module.window_size) + 2) or self._other_mask(x, mask_matrix)):
            return self.original(x, self._usual_mask(x) if isinstance(mask_matrix, str) else mask_matrix)
        return self.run(x, x.shape[1:-1], *self._windows(x), self.parts.positions.scale)


class MonaiStage(Probed):
    """The original builds the mask on every call, which takes longer than its blocks then do."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__(module, name)
        if reason := self._obstacle():
            raise UnfitError(reason)

    def describe(self) -> str:
        return "its blocks, without the stored mask"

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        x = self.module.blocks[0].forward.noise(_probe_size(self.module.window_size), generator)
        return (x.movedim(-1, 1),)

    def _obstacle(self) -> str | None:
        stage = self.module
        if stage.downsample is None or not len(stage.blocks):
            return "it has no blocks or no downsampling"
        for block in stage.blocks:
            if not isinstance(replacement_of(block), Monai) or block._forward_pre_hooks:
                return "a block of it needs the stored mask"
            if block.window_size != stage.window_size or block.shift_size not in (stage.shift_size, stage.no_shift):
                return "a block of it has another window"
        return None

    def __call__(self, x: Tensor) -> Tensor:
        if self.declines(self._obstacle()):
            return self.original(x)
        x = x.movedim(1, -1)
        for block in self.module.blocks:
            x = block(x, _USUAL_MASK)
        return self.module.downsample(x).movedim(-1, 1)


def _transformers(module: nn.Module, name: str) -> Probed:
    return (OlderTransformers if hasattr(module.attention, "self") else Transformers)(module, name)


_REPLACEMENTS = {
    "timm.SwinTransformerBlock": Timm,
    "torchvision.SwinTransformerBlock": Torchvision,
    "transformers.SwinLayer": _transformers,
    "monai.SwinTransformerBlock": Monai,
    "monai.BasicLayer": MonaiStage,
}


def swin_replacement(module: nn.Module, name: str) -> Probed | None:
    """None for a module that is no Swin block. Raises UnfitError for one that must stay as it is."""
    cls = type(module)
    if short_name(cls) not in _REPLACEMENTS:
        if "Swin" in cls.__name__ and cls.__name__.removesuffix("V2").endswith(("Block", "Layer")):
            raise UnfitError("it is not the version 1 block of timm, Transformers, torchvision or MONAI")
        if any(short_name(base) in _REPLACEMENTS for base in cls.__mro__):
            raise UnfitError("it is a subclass, which may compute something else")
        return None
    if "forward" in vars(module):
        raise UnfitError("it has its own forward")
    try:
        replacement: Probed = _REPLACEMENTS[short_name(cls)](module, name)
        replacement.verify()
    except (AttributeError, IndexError, TypeError) as error:
        raise UnfitError(f"it is not built as Tilewright expects ({error})") from None
    return replacement
