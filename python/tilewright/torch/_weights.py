"""Snapshots of the weights of convolutions and norms."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._derived import derived


@dataclass(frozen=True, eq=False)
class Normalization:
    """GroupNorm, InstanceNorm (no groups), or BatchNorm (`running` statistics, float32 [C,2])."""

    groups: int | None
    weight: Tensor | None
    bias: Tensor | None
    eps: float
    running: Tensor | None = None


def _copy(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach().clone()


def measuring_norm(groups: int | None, weight: Tensor | None, bias: Tensor | None, eps: float) -> Normalization:
    return Normalization(groups, _copy(weight), _copy(bias), eps)


def running_norm(
    mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Normalization:
    """The same object for as long as the tensors are unchanged, which lets Filters keep what they fold it into."""

    def make() -> Normalization:
        return Normalization(None, _copy(weight), _copy(bias), eps, torch.stack([mean, variance], 1).float())

    return derived(("running norm", eps), (mean, variance, weight, bias), make)


class Filters:
    """A convolution's weight and bias. The weight is packed on first use."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = tw.constant(weight)
        self.bias = _copy(bias)
        self._folded: WeakKeyDictionary[Normalization, Filters] = WeakKeyDictionary()

    @staticmethod
    def of(weight: Tensor, bias: Tensor | None) -> "Filters":
        return derived("filters", (weight, bias), lambda: Filters(weight, bias))

    def followed_by(self, norm: Normalization, transposed: bool, groups: int) -> "Filters":
        """The filters that give this convolution and then a BatchNorm."""
        if (folded := self._folded.get(norm)) is None:
            assert norm.running is not None
            mean, variance = norm.running.double().unbind(1)
            gain = (variance + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
            bias = ((0 if self.bias is None else self.bias) - mean) * gain + (0 if norm.bias is None else norm.bias)
            weight = tw.trans_data(self.weight, "NCDHW", "NCDHW")
            if transposed:
                weight.unflatten(0, (groups, -1)).mul_(gain.float().view(groups, 1, -1, 1, 1, 1))
            else:
                weight.mul_(gain.float().view(-1, 1, 1, 1, 1))
            folded = self._folded[norm] = Filters(weight, bias.float())
        return folded
