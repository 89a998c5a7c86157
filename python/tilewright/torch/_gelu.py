"""The replacement of nn.GELU. Between a transformer's linear layers it is the slowest step that needs no product."""

from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch._deferred import Deferred
from tilewright.torch._replacement import Operator, Replacement, run_now

#: For fewer elements, PyTorch is done before a network is planned.
_LEAST_ELEMENTS = 1 << 16


class Gelu(Replacement):
    """A deferred input goes to the module's own forward, which records it."""

    purity = "module"

    def _takes(self, x: Any) -> bool:
        if torch.compiler.is_compiling() or isinstance(x, Deferred) or Operator.operand_obstacle(x, ()):
            return False
        is_usual = self.module.approximate == "none" and type(self.module).forward is nn.GELU.forward
        return bool(is_usual and x.numel() >= _LEAST_ELEMENTS and x.is_contiguous() and 1 not in x.shape[1:])

    def __call__(self, input: Tensor) -> Tensor:
        if not self._takes(input):
            return self.original(input)
        return run_now(lambda: tw.activate(input, "gelu", out=input.new_empty(input.shape)), [input])
