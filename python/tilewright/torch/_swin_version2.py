"""The Swin V2 blocks of timm, torchvision and Transformers. Each keeps its library's rules for windows."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from tilewright.torch._ambient import privately
from tilewright.torch._swin_block import Parts, SwinBlock
from tilewright.torch._swin_libraries import OlderTransformers, Timm, Torchvision
from tilewright.torch._swin_operator import Weights


class _Derived(NamedTuple):
    """What the library computes from the weights on every call."""

    table: Tensor
    head_scales: Tensor
    qkv_bias: Tensor | None  #: if it is not the layer's own


class _Version2(SwinBlock):
    mlp_name: ClassVar[str] = "cpb_mlp"  #: of the small network that makes the position bias

    def find_parts(self) -> Parts:
        parts = super().find_parts()
        return parts._replace(frame=(*parts.frame, *getattr(parts.positions, self.mlp_name).modules()))

    def allowed_frame(self) -> Sequence[str]:
        version_2 = "torchvision.ShiftedWindowAttentionV2"
        return [*super().allowed_frame(), version_2, "torch.Sequential", "torch.Linear", "torch.ReLU"]

    def _mlp(self) -> nn.Module:
        return getattr(self.parts.positions, self.mlp_name)

    def _biases(self) -> list[Tensor]:
        """Those that qkv's is made from."""
        return []

    def _qkv_bias(self) -> Tensor | None:
        return None

    def position_weights(self) -> Sequence[Tensor]:
        attention, first, last = self.parts.positions, self._mlp()[0], self._mlp()[-1]
        all_of = (
            attention.logit_scale,
            attention.relative_coords_table,
            first.weight,
            first.bias,
            last.weight,
            last.bias,
        )
        return [tensor for tensor in (*all_of, *self._biases()) if tensor is not None]

    def _derive(self) -> _Derived:
        attention = self.parts.positions
        table = 16 * self._mlp()(attention.relative_coords_table).flatten(0, -2).sigmoid()
        return _Derived(table, attention.logit_scale.clamp(max=math.log(100)).exp().flatten(), self._qkv_bias())

    def _derived(self) -> _Derived:
        if torch.compiler.is_compiling():
            return self._derive()
        return privately(self.cache.get, "derived", self.position_weights(), self._derive)

    def table(self) -> Tensor:
        return self._derived().table

    def scale(self, x: Tensor) -> Any:
        return 1.0

    def weights(self) -> Weights:
        own, derived = super().weights(), self._derived()
        biases = own.biases if derived.qkv_bias is None else [derived.qkv_bias, *own.biases[1:]]
        return Weights(own.name, own.matrices, biases, own.norms, own.eps, own.int8, derived.head_scales)


class Timm2(_Version2, Timm):
    def _biases(self) -> list[Tensor]:
        attention = self.parts.positions
        return [] if attention.q_bias is None else [attention.q_bias, attention.k_bias, attention.v_bias]

    def _qkv_bias(self) -> Tensor | None:
        return torch.cat(self._biases()) if self._biases() else None


class Torchvision2(_Version2, Torchvision):
    def _biases(self) -> list[Tensor]:
        bias = self.parts.positions.qkv.bias
        return [] if bias is None else [bias]

    def _qkv_bias(self) -> Tensor | None:
        if not self._biases():
            return None
        queries, keys, values = self._biases()[0].chunk(3)
        return torch.cat([queries, torch.zeros_like(keys), values])


class Transformers2(_Version2, OlderTransformers):
    mlp_name = "continuous_position_bias_mlp"
    mask = -200.0  #: It adds its mask twice.
