"""What takes the place of a module's `forward`.

It is set on the instance, so the module keeps its class, its attributes and the keys of its state dict.
"""

import copy
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.torch._ambient import ambient_obstacle, privately
from tilewright.torch._deferred import recorded, resolve, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._geometry import Algorithm
from tilewright.torch._library import marked_constant
from tilewright.torch._tensors import as_result_of, have_one_subclass, tensor_obstacle


class FallbackWarning(UserWarning):
    """Work that was expected to run on Tilewright runs on PyTorch. Its result is right, but no faster."""


@dataclass
class Settings:
    """What the replacements of one model share."""

    fuse: bool = True
    algorithm: Algorithm = "auto"
    frozen: bool = False
    warned: set[str] | None = field(default_factory=set)  #: the causes so far; None keeps quiet

    def warn(self, name: str, cause: str) -> None:
        """Once for each cause."""
        if self.warned is not None and cause not in self.warned:
            self.warned.add(cause)
            advice = "tilewright.torch.report lists the layers that this affects"
            warnings.warn(f"{name} runs on PyTorch, not Tilewright, because {cause}; {advice}", FallbackWarning, 2)


class Replacement:
    settings = Settings()  #: for one that was pickled without its own

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        self.module = module
        self.name = name or type(module).__name__
        self.settings = settings

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.module).forward.__get__(self.module))

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return type(self.module).forward.__code__

    def install(self) -> None:
        vars(self.module).update(forward=self, __prepare_scriptable__=self.for_torchscript)

    def for_torchscript(self) -> nn.Module:
        """A shallow copy of the module with its own forward, which torch.jit.script compiles in its place."""
        self.settings.warn("the scripted model", "TorchScript cannot hold Tilewright's operators")
        plain = copy.copy(self.module)
        plain._modules = plain._modules.copy()
        uninstall(plain)
        return plain

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        return type(self.module).forward(self.module, *args, **kwargs)


def replacement_of(module: nn.Module) -> Replacement | None:
    forward = vars(module).get("forward")
    return forward if isinstance(forward, Replacement) else None


def uninstall(module: nn.Module) -> None:
    if replacement_of(module):
        del module.forward
    if isinstance(getattr(vars(module).get("__prepare_scriptable__"), "__self__", None), Replacement):
        del vars(module)["__prepare_scriptable__"]


class Operator(Replacement):
    """Runs a layer on Tilewright, and any call that Tilewright cannot take on the module's own forward."""

    declined: str | None = None  #: why the last call ran on PyTorch

    def describe(self) -> str:
        """For the report."""
        raise NotImplementedError

    @property
    def cache(self) -> Cache:
        return Cache(self, self.settings.frozen)

    def obstacle(self, x: Any, weights: Sequence[Tensor | None]) -> str | None:
        """Why no operator can take this call."""
        if self.module.training:
            return "it is in training mode"
        if reason := ambient_obstacle():
            return reason
        tensors = [x, *(weight for weight in weights if weight is not None)]
        for tensor in tensors:
            if reason := tensor_obstacle(tensor):
                return reason
            if tensor.dtype != x.dtype:
                return f"its input is {x.dtype} and a weight is {tensor.dtype}"
            if tensor.numel() == 0:
                return "a tensor is empty"
        return None if have_one_subclass(tensors) else "its tensors are of several subclasses"

    @marked_constant
    def note(self, reason: str | None) -> bool:
        self.declined = reason
        if reason is not None:
            self.settings.warn(self.name, reason)
        return True

    def fall_back(self, reason: str, /, *args: Any, **kwargs: Any) -> Any:
        """A call that PyTorch refuses gets its error, and no warning."""
        result = self.original(*args, **kwargs)
        self.note(reason)
        return result


def run_now(compute: Callable[[], Tensor], operands: Sequence[Tensor | None]) -> Tensor:
    """Calls an operator as the dispatcher would, but in less time. `compute` reads the operands."""
    tensors = [resolve(tensor) for tensor in operands if tensor is not None]
    return as_result_of(tensors, privately(_in_mode, torch.is_inference_mode_enabled(), compute))


def _in_mode(inference: bool, compute: Callable[[], Tensor]) -> Tensor:
    with torch._C._InferenceMode(inference), torch._C._AutoDispatchBelowAutograd():
        return compute()


class Scope(Replacement):
    """The forward of a module with replaced layers inside. They defer their work until the outermost one returns."""

    fuse = True  #: a pickle from version 0.1 may say otherwise

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not self.fuse or this_thread.recording:
            return self.original(*args, **kwargs)
        return recorded(partial(self.original, *args, **kwargs))
