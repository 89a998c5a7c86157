"""The Swin blocks of timm, Hugging Face Transformers, torchvision and MONAI. None of these is imported."""

import math
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor

from tilewright.torch._ambient import privately
from tilewright.torch._library import marked_constant
from tilewright.torch._modules import has_hooks, short_name
from tilewright.torch._replacement import replacement_of
from tilewright.torch._replay import replayed
from tilewright.torch._settings import Settings
from tilewright.torch._swin_block import Parts, Probed, SwinBlock, UnfitError
from tilewright.torch._tensors import tensor_obstacle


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
    purity = "own"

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
        block, window = self.module, self.module.window_size
        if not self._fits_any_size() and _padded(x.shape[1:3], window) != _padded(block.input_resolution, window):
            return "its stored mask is for another size"
        return None if getattr(block, "dynamic_mask", False) or self._has_usual_mask() else "its mask was changed"

    @marked_constant
    def _has_usual_mask(self) -> bool:
        block, mask = self.module, self.module.attn_mask
        if mask is None or not any(block.shift_size):
            return mask is None and not any(block.shift_size)
        if tensor_obstacle(mask) or isinstance(mask, FakeTensor):  # torch.export has hidden its values.
            return bool(torch.compiler.is_compiling())

        def compare() -> bool:
            return bool(torch.equal(mask, block.get_attn_mask(device=mask.device, dtype=mask.dtype)))

        settings = block.input_resolution, block.window_size, block.shift_size
        table = self.position_weights()[0]  # A parameter comes first, for a frozen model.
        return privately(self.cache.get, "mask", [table], compare, str(settings), [mask])

    @staticmethod
    def skip_path(x: Tensor) -> Tensor:
        tokens = SwinBlock.skip_path(x).reshape(x.shape[0], -1, x.shape[-1])
        return SwinBlock.skip_path(tokens).reshape(x.shape)

    @replayed
    def __call__(self, x: Tensor) -> Tensor:
        if reason := self.block_obstacle(x, 4) or self._wrong_mask(x):
            return self.fall_back(reason, x)
        return self.run(x, x.shape[1:3], self.module.window_size, self.module.shift_size, self.scale(x))

    def scale(self, x: Tensor) -> Any:
        return self.parts.positions.scale


class Torchvision(SwinBlock):
    frame_classes = ("torchvision.ShiftedWindowAttention", "torchvision.ShiftedWindowAttention3d", "torchvision.MLP")
    purity = "own"

    def find_parts(self) -> Parts:
        block, attention, mlp = self.module, self.module.attn, self.module.mlp
        linears = attention.qkv, attention.proj, mlp[0], mlp[3]
        return Parts((block.norm1, block.norm2), linears, mlp[1], attention, (attention, mlp))

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        return (self.noise(_probe_size(self.parts.positions.window_size), generator),)

    @replayed
    def __call__(self, x: Tensor) -> Tensor:
        attention = self.parts.positions
        if reason := self.block_obstacle(x, len(attention.window_size) + 2):
            return self.fall_back(reason, x)
        size = x.shape[1:-1]
        window, shift = _cut_down(size, attention.window_size, attention.shift_size)
        if len(size) == 2:  # A small image is padded instead.
            window = attention.window_size
        return self.run(x, size, window, shift, self.scale(x))


class _Transformers(SwinBlock):
    """Its models each have a copy of the block, whose classes start with the model's name."""

    frame_names: ClassVar[Sequence[str]]

    def allowed_frame(self) -> Sequence[str]:
        return [short_name(type(self.module)).removesuffix("Layer") + part for part in self.frame_names]

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        size = _probe_size([math.isqrt(self._window_tokens())] * 2)
        return self.noise([math.prod(size)], generator), tuple(size)

    def _window_tokens(self) -> int:
        return math.isqrt(self.parts.positions.relative_position_index.numel())

    def call_obstacle(self, x: Tensor, size: Sequence[int], always_partition: bool, needs_scores: bool) -> str | None:
        if reason := "the attention scores are asked for or masked" if needs_scores else self.block_obstacle(x, 3):
            return reason
        if not always_partition and hasattr(self.module, "set_shift_and_window_size"):
            self.module.set_shift_and_window_size(size)
        fits = int(self.module.window_size) ** 2 == self._window_tokens() and x.shape[1] == size[0] * size[1]
        return None if fits else "its input does not fit its window"

    def run_on_map(self, x: Tensor, size: Sequence[int]) -> Tensor:
        window, shift = int(self.module.window_size), int(self.module.shift_size)
        return self.run(x, size, [window] * 2, [shift] * 2, self.scale(x))


class Transformers(_Transformers):
    frame_names = ("Attention", "RelativePositionBias", "MLP")

    def find_parts(self) -> Parts:
        block, attention, mlp = self.module, self.module.attention, self.module.mlp
        linears = attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj, mlp.fc1, mlp.fc2
        norms, positions = (block.layernorm_before, block.layernorm_after), attention.relative_position_bias
        return Parts(norms, linears, mlp.activation_fn, positions, (attention, positions, mlp))

    def __call__(
        self, hidden_states: Tensor, input_dimensions: Sequence[int], always_partition: bool = False, **kwargs: Any
    ) -> Any:
        needs_scores = kwargs.get("output_attentions") or self.module.attention.config.output_attentions
        if reason := self.call_obstacle(hidden_states, input_dimensions, always_partition, needs_scores):
            return self.fall_back(reason, hidden_states, input_dimensions, always_partition, **kwargs)
        return self.run_on_map(hidden_states, input_dimensions), None


class OlderTransformers(_Transformers):
    """The block whose attention has a child named `self`, as in version 4."""

    frame_names = ("Attention", "SelfAttention", "SelfOutput", "Intermediate", "Output")

    def find_parts(self) -> Parts:
        block, outer, inner = self.module, self.module.attention, self.module.attention.self
        linears = inner.query, inner.key, inner.value, outer.output.dense, block.intermediate.dense, block.output.dense
        norms = block.layernorm_before, block.layernorm_after
        frame = outer, inner, outer.output, block.intermediate, block.output
        return Parts(norms, linears, block.intermediate.intermediate_act_fn, inner, frame)

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        super().__init__(module, name, settings)
        self.names = list(self.__signature__.parameters)  # They differ between versions.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.names, args, strict=False)) | kwargs
        needs_scores = given.get("output_attentions", False) or given.get("head_mask") is not None
        x, size, always_partition = given["hidden_states"], given["input_dimensions"], given.get("always_partition")
        if reason := self.call_obstacle(x, size, bool(always_partition), needs_scores):
            return self.fall_back(reason, *args, **kwargs)
        return (self.run_on_map(x, size),)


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
        if reason := self.block_obstacle(x, len(self.module.window_size) + 2) or self._other_mask(x, mask_matrix):
            return self.fall_back(reason, x, self._usual_mask(x) if isinstance(mask_matrix, str) else mask_matrix)
        return self.run(x, x.shape[1:-1], *self._windows(x), self.parts.positions.scale)


class MonaiStage(Probed):
    """The original builds the mask on every call, which takes longer than its blocks then do."""

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        super().__init__(module, name, settings)
        if reason := self._misfit():
            raise UnfitError(reason)

    def describe(self) -> str:
        return "its blocks, without the stored mask"

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        x = self.module.blocks[0].forward.noise(_probe_size(self.module.window_size), generator)
        return (x.movedim(-1, 1),)

    def _misfit(self) -> str | None:
        stage = self.module
        if not short_name(type(stage.downsample)).startswith("monai.PatchMerging") or not len(stage.blocks):
            return "it has no blocks or no patch merging"
        for block in stage.blocks:
            if not isinstance(replacement_of(block), Monai) or has_hooks(block):
                return "a block of it needs the stored mask"
            if block.window_size != stage.window_size or block.shift_size not in (stage.shift_size, stage.no_shift):
                return "a block of it has another window"
        return None

    def __call__(self, x: Tensor) -> Tensor:
        if reason := self.obstacle(x, ()) or self._misfit():
            return self.fall_back(reason, x)
        self.note(None)
        x = x.movedim(1, -1).contiguous()  # Patch merging leaves no trace of the layout.
        for block in self.module.blocks:
            x = block(x, _USUAL_MASK)
        return self.module.downsample(x).movedim(-1, 1)
