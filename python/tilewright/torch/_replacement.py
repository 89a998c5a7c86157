"""What takes the place of a module's `forward`.

It is set on the instance, so the module keeps its class, its attributes and the keys of its state dict.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from tilewright.torch._ambient import ambient_obstacle, privately
from tilewright.torch._clock import timed
from tilewright.torch._deferred import recorded, resolve, this_thread
from tilewright.torch._derived import Cache
from tilewright.torch._library import marked_constant
from tilewright.torch._replay import Tapes, replay, replay_outermost
from tilewright.torch._settings import Settings
from tilewright.torch._tensors import as_result_of, have_one_subclass, tensor_obstacle


class Replacement:
    settings = Settings()  #: for one that was pickled without its own
    method = "forward"  #: that it replaces
    #: "own" if its calls follow from the module's state and do nothing else; "module" if they do as the module's do.
    purity: ClassVar[Literal["own", "module"] | None] = None

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        self.module = module
        self.name = name or type(module).__name__
        self.settings = settings

    @cached_property
    def tapes(self) -> Tapes:
        return Tapes()

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(getattr(type(self.module), self.method).__get__(self.module))

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return getattr(type(self.module), self.method).__code__

    @property
    def __self__(self) -> nn.Module:
        return self.module

    def __getattr__(self, name: str) -> Any:
        """What callers read of a bound method. A property cannot have these names."""
        if name not in ("__name__", "__qualname__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(getattr(type(self.module), self.method), name)

    def install(self) -> None:
        vars(self.module).update(forward=self, __prepare_scriptable__=self.for_torchscript)

    def for_torchscript(self) -> nn.Module:
        """What torch.jit.script compiles in the module's place."""
        self.settings.warn("the scripted model", "TorchScript cannot hold Tilewright's operators")
        return _plain_copy(self.module)

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(type(self.module), self.method)(self.module, *args, **kwargs)


def replacement_of(module: nn.Module) -> Replacement | None:
    forward = vars(module).get("forward")
    return forward if isinstance(forward, Replacement) else None


def uninstall(module: nn.Module) -> None:
    for name in [
        name for name, value in vars(module).items() if isinstance(value, Replacement) and value.method == name
    ]:
        del vars(module)[name]
    for name in ("__prepare_scriptable__", "__deepcopy__"):
        if isinstance(getattr(vars(module).get(name), "__self__", None), Replacement):
            del vars(module)[name]


def _plain_copy(module: nn.Module) -> nn.Module:
    """It shares the module's tensors."""
    if not any(map(replacement_of, module.modules())):
        return module
    plain = copy.copy(module)
    if not isinstance(module, torch.jit.ScriptModule):
        plain._modules = {
            name: child if child is None else _plain_copy(child) for name, child in module._modules.items()
        }
    uninstall(plain)
    return plain


class Operator(Replacement):
    """Runs a layer on Tilewright, and any call that Tilewright cannot take on the module's own forward."""

    declined: str | None = None  #: why the last call ran on PyTorch

    @property
    def step_name(self) -> str:
        """For the steps of its networks."""
        return ""

    def describe(self) -> str:
        """For the report."""
        raise NotImplementedError

    @property
    def cache(self) -> Cache:
        return Cache(self, self.settings.frozen)

    def obstacle(self, x: Any, weights: Sequence[Tensor | None]) -> str | None:
        """Why no operator can take this call."""
        return "it is in training mode" if self.module.training else self.operand_obstacle(x, weights)

    @staticmethod
    def operand_obstacle(x: Any, weights: Sequence[Tensor | None]) -> str | None:
        if reason := ambient_obstacle():
            return reason
        tensors = [x, *(weight for weight in weights if weight is not None)]
        for tensor in tensors:
            if reason := tensor_obstacle(tensor):
                return reason
        dtype = x.dtype
        for weight in tensors[1:]:
            if weight.dtype != dtype:
                return f"its input is {dtype} and a weight is {weight.dtype}"
        if any(tensor.numel() == 0 for tensor in tensors):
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
    return as_result_of(tensors, timed(privately, _in_mode, torch.is_inference_mode_enabled(), compute))


def _in_mode(inference: bool, compute: Callable[[], Tensor]) -> Tensor:
    with torch._C._InferenceMode(inference), torch._C._AutoDispatchBelowAutograd():
        return compute()


class Scope(Replacement):
    """The forward of a module with replaced layers inside. They defer their work until the outermost one returns."""

    purity: ClassVar[Literal["own", "module"] | None] = "module"

    def __init__(self, module: nn.Module, name: str, settings: Settings, fuse: bool) -> None:
        super().__init__(module, name, settings)
        self.fuse = fuse

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.fuse and torch.compiler.is_dynamo_compiling() and self._may_leave_the_compiler():
            return _uncompiled(self, *args, **kwargs)
        if torch.compiler.is_compiling() or not self.fuse:
            return self.original(*args, **kwargs)
        if not this_thread.recording and (result := replay_outermost(self, args, kwargs)) is not None:
            return result
        call = partial(replay, self, self.original, *args, **kwargs)
        return call() if this_thread.recording else recorded(call)

    @marked_constant
    def _may_leave_the_compiler(self) -> bool:
        """A recording fuses more than a compiler can around single operators. But some callers need a whole graph."""
        tracer = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
        is_strict = tracer.one_graph or tracer.export or getattr(tracer, "error_on_graph_break", False)
        return not is_strict and tracer.output.current_tracer.parent is None


class EntryPoint(Scope):
    """Another method that callers may use in place of `forward`, such as `decode`."""

    def __init__(self, module: nn.Module, name: str, settings: Settings, method: str) -> None:
        super().__init__(module, name, settings, True)
        self.method = method

    def install(self) -> None:
        vars(self.module)[self.method] = self


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


#: This is torch.compiler.disable, without the seconds that it takes to import the compiler.
_uncompiled = torch._disable_dynamo(_call)
