"""nn.Linear: the registered operator, and the replacement of the module."""

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._deferred import ordinary
from tilewright.torch._derived import derived
from tilewright.torch._library import register, runs_directly
from tilewright.torch._replacement import Operator, obstacle


def _new_result(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    layer = derived("linear", (weight, bias), lambda: tw.Layer(weight, bias))
    return tw.linear(x, layer, out=_new_result(x, weight, bias))


register("linear", "(Tensor x, Tensor weight, Tensor? bias) -> Tensor", _linear, _new_result)


class Linear(Operator):
    def describe(self) -> str:
        return "linear"

    def __call__(self, input: Tensor) -> Tensor:
        x, weight, bias = ordinary(input), self.module.weight, self.module.bias
        self.require_inference((x, weight, bias))
        fits = x.shape[-1:] == weight.shape[1:] and weight.shape[0] > 0
        if self.declines(obstacle(x, weight) or (None if fits else "its input does not fit its weight")):
            return self.original(x)
        return (_linear if runs_directly(x) else torch.ops.tilewright.linear)(x, weight, bias)
