"""nn.Linear: the registered operator, and the replacement of the module.

The weight is read as it lies. Checking that a packed copy is still current would take as long as packing saves.
"""

from functools import partial

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch._library import register
from tilewright.torch._replacement import Operator, run_now


def _new_result(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return tw.matmul(x, weight.T, bias=bias, out=_new_result(x, weight))


register("linear", "(Tensor x, Tensor weight, Tensor? bias) -> Tensor", _linear, _new_result)


def linear_misfit(x: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    fits = 0 < x.ndim <= 12 and x.shape[-1:] == weight.shape[1:] and (bias is None or bias.shape == weight.shape[:1])
    return None if fits else "its input or weights are not of the usual shape"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The call has no obstacle and no misfit."""
    if torch.compiler.is_compiling():
        return torch.ops.tilewright.linear(x, weight, bias)
    return run_now(partial(_linear, x, weight, bias), (x, weight, bias))


class Linear(Operator):
    def describe(self) -> str:
        return "linear"

    def __call__(self, input: Tensor) -> Tensor:
        x, weight, bias = input, self.module.weight, self.module.bias
        own = None if type(self.module).forward is nn.Linear.forward else "it has its own forward"
        if reason := self.obstacle(x, (weight, bias)) or own or linear_misfit(x, weight, bias):
            return self.fall_back(reason, x)
        self.note(None)
        return linear(x, weight, bias)
