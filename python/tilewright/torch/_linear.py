"""nn.Linear: the registered operator, and the replacement of the module."""

from functools import partial

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch._derived import Cache
from tilewright.torch._library import register
from tilewright.torch._replacement import Operator, run_now


def _new_result(x: Tensor, weight: Tensor, *_: object, **__: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, cache: Cache) -> Tensor:
    layer = cache.get("linear", (weight, bias), lambda: tw.Layer(weight, bias))
    return tw.linear(x, layer, out=_new_result(x, weight))


def _compute(x: Tensor, weight: Tensor, bias: Tensor | None, *, frozen: bool = False) -> Tensor:
    return _linear(x, weight, bias, Cache(weight, frozen))


register("linear", "(Tensor x, Tensor weight, Tensor? bias, *, bool frozen=False) -> Tensor", _compute, _new_result)


class Linear(Operator):
    def describe(self) -> str:
        return "linear"

    def _misfit(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
        if type(self.module).forward is not nn.Linear.forward:
            return "it has its own forward"
        fits = 0 < x.ndim <= 12 and x.shape[-1:] == weight.shape[1:] and (bias is None or bias.shape == weight.shape[:1])
        return None if fits else "its input or weights are not of the usual shape"

    def __call__(self, input: Tensor) -> Tensor:
        x, weight, bias = input, self.module.weight, self.module.bias
        if reason := self.obstacle(x, (weight, bias)) or self._misfit(x, weight, bias):
            return self.fall_back(reason, x)
        self.note(None)
        if torch.compiler.is_compiling():
            return torch.ops.tilewright.linear(x, weight, bias, frozen=self.settings.frozen)
        return run_now(partial(_linear, x, weight, bias, self.cache), (x, weight, bias))
