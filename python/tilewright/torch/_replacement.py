"""What takes the place of a module's `forward`.

It is set on the instance, so the module keeps its class, its attributes and the keys of its state dict.
"""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.torch._deferred import deferring, scope, with_ordinary_tensors
from tilewright.torch._rules import FLOATS


class Replacement:
    def __init__(self, module: nn.Module, name: str) -> None:
        self.module = module
        self.name = name or type(module).__name__

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.module).forward.__get__(self.module))

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return type(self.module).forward.__code__

    def original(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.module).forward(self.module, *args, **kwargs)

    def require_inference(self, tensors: Iterable[Any]) -> None:
        if self.module.training:
            raise RuntimeError(f"{self.name} is optimised for inference, but is in training mode; call eval() on it")
        if torch.is_grad_enabled() and any(isinstance(t, Tensor) and t.requires_grad for t in tensors):
            raise RuntimeError(
                f"{self.name} is optimised for inference and records no gradients, but its input or a weight requires "
                "them; call it under torch.no_grad(), or use the original model"
            )


class Operator(Replacement):
    """Runs a layer on Tilewright, and any call that Tilewright cannot take on the module's own forward."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__(module, name)
        self.declined: str | None = None  #: why the last call ran on PyTorch

    def describe(self) -> str:
        """For the report."""
        raise NotImplementedError

    def declines(self, reason: str | None) -> bool:
        if not torch.compiler.is_compiling():
            self.declined = reason
        return reason is not None


def obstacle(x: Tensor, weight: Tensor) -> str | None:
    """Why no operator can take this input and weight."""
    if torch.jit.is_tracing():
        return "torch.jit.trace cannot record the operators"
    if not x.is_cpu or not weight.is_cpu:
        return "it is not on the CPU"
    if weight.dtype not in FLOATS or x.dtype != weight.dtype:
        return f"its input is {x.dtype} and its weight {weight.dtype}"
    if x.layout != torch.strided or x.is_nested or weight.layout != torch.strided:
        return "a tensor is not strided"
    if x.numel() == 0:
        return "its input is empty"
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    return None


def replacement_of(module: nn.Module) -> Replacement | None:
    forward = vars(module).get("forward")
    return forward if isinstance(forward, Replacement) else None


class Scope(Replacement):
    """The forward of a module with replaced layers inside. They defer their work until the outermost one returns."""

    def __init__(self, module: nn.Module, name: str, fuse: bool) -> None:
        super().__init__(module, name)
        self.fuse = fuse

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.require_inference((*args, *kwargs.values()))
        if torch.compiler.is_compiling() or not self.fuse or scope.is_open:
            return self.original(*args, **kwargs)
        with deferring():
            return with_ordinary_tensors(self.original(*args, **kwargs))
