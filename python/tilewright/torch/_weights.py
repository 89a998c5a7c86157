"""The weights of convolutions and norms, as they were when the model used them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tilewright._core import _packed_only
from tilewright.torch._derived import Cache


def _copy(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach().clone()


@dataclass(frozen=True, eq=False)
class Normalization:
    """GroupNorm, InstanceNorm (no groups), or BatchNorm (`running` statistics, float32 [C,2])."""

    groups: int | None
    weight: Tensor | None
    bias: Tensor | None
    eps: float
    running: Tensor | None = None
    origin: int = 0  #: tells apart the BatchNorms that follow one convolution

    @staticmethod
    def of(
        groups: int | None, weight: Tensor | None, bias: Tensor | None, eps: float, running: Sequence[Tensor]
    ) -> Normalization:
        """`running` is the mean and the variance, or nothing."""
        statistics = (torch.stack([vector.float() for vector in running], 1), id(running[0])) if running else ()
        return Normalization(groups, _copy(weight), _copy(bias), eps, *statistics)


def _scaled(weight: Tensor, gain: Tensor) -> Tensor:
    """In float32 for any weight: a small gain would leave the range of float16, and bfloat16 would round twice."""
    result = weight.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    result.unflatten(0, (len(gain), -1)).mul_(gain.float())
    return result


class Filters:
    """A convolution's weight and bias, which nothing changes. The weight is packed on first use."""

    def __init__(self, plain: Tensor, bias: Tensor | None, gain: Tensor | None = None) -> None:
        """`gain` multiplies `plain`, with its first axis split into groups, each time that it is packed."""
        self._plain, self._gain, self.bias = plain, gain, bias
        if gain is None:
            self.weight = _packed_only(plain, lambda: plain)
        else:
            like = torch.empty(plain.shape, dtype=torch.float32, device="cpu")
            self.weight = _packed_only(like, partial(_scaled, plain, gain))

    @staticmethod
    def of(weight: Tensor, bias: Tensor | None, cache: Cache) -> Filters:
        """The model may change a weight before the work is done, so that is copied unless it is frozen."""

        def make() -> Filters:
            return Filters(weight.detach() if cache.trusts(weight) else _copy(weight), _copy(bias))

        return cache.get("filters", (weight, bias), make)

    def followed_by(self, norm: Normalization, transposed: bool, groups: int) -> Filters:
        """The filters that give this convolution and then a BatchNorm."""

        def make() -> Filters:
            assert norm.running is not None
            mean, variance = norm.running.double().unbind(1)
            gain = (variance + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
            bias = ((0 if self.bias is None else self.bias) - mean) * gain + (0 if norm.bias is None else norm.bias)
            gain = gain.view(groups, 1, -1, 1, 1, 1) if transposed else gain.view(groups, -1, 1, 1, 1, 1)
            return Filters(self._plain, bias.float(), gain if self._gain is None else gain * self._gain)

        vectors = norm.running, norm.weight, norm.bias
        return Cache(self, frozen=False).get(norm.origin, vectors, make, (norm.eps, transposed, groups))
