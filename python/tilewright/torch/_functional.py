"""Modules with no layers to replace: exported programs, the graphs of torch.compile, TorchScript, and layers that call
PyTorch's convolutions by themselves.

They run as they are, while their calls of PyTorch's convolutions and linear layers are intercepted. From there on they
are recorded as any model is.
"""

import copy
import inspect
import re
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

from tilewright.torch._ambient import privately
from tilewright.torch._calls import READERS, Taking, take
from tilewright.torch._deferred import RULES, intercepting, resolve
from tilewright.torch._replacement import Operator, Replacement, Scope
from tilewright.torch._settings import Settings
from tilewright.torch._swin_graph import Rewritten, with_swin_blocks
from tilewright.torch._tensors import carries_metadata, tensors_in


def calls_operators(module: nn.Module) -> bool:
    """Whether it is a graph that has calls to intercept."""
    if isinstance(module, torch.jit.ScriptModule):
        graph = module.inlined_graph if module._c._has_method("forward") else ""
        return bool(re.search(r"aten::(_?convolution(_mode)?|conv(_transpose)?[23]d|linear)\(", str(graph)))
    nodes = module.graph.nodes if isinstance(getattr(module, "graph", None), torch.fx.Graph) else ()
    return any(node.op == "call_function" and node.target in READERS for node in nodes)


class Intercepted(Scope, Operator):
    """The forward of a module that calls_operators()."""

    purity = None
    rewritten: Rewritten | None = None

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        # TorchScript's tolist() reads a tensor behind the dispatcher's back.
        is_read_raw = isinstance(module, torch.jit.ScriptModule) and "prim::tolist" in str(module.inlined_graph)
        super().__init__(module, name, replace(settings, fuse=False) if is_read_raw else settings, settings.fuse)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rewritten"}

    def describe(self) -> str:
        count = sum(block.has_run for block in self.rewritten.blocks) if self.rewritten else 0
        return "its convolutions and linear layers" + f", and {count} Swin blocks" * bool(count)

    def _graph_forward(self) -> Callable[..., Any]:
        forward: Callable[..., Any] = type(self.module).forward
        if not isinstance(self.module, torch.fx.GraphModule):
            return forward
        if self.rewritten is None or self.rewritten.source is not forward:  # The graph may have been edited.
            self.rewritten = privately(with_swin_blocks, self.module, self.settings)
        return self.rewritten.forward

    def install(self) -> None:
        super().install()
        if isinstance(self.module, torch.jit.ScriptModule | torch.fx.GraphModule):
            vars(self.module)["__deepcopy__"] = self.copy_module  # Their own copy only the attributes that they know.

    def copy_module(self, memo: dict[int, Any]) -> nn.Module:
        script = getattr(self.module, "_actual_script_module", self.module)  # A traced module only wraps it.
        other = memo[id(self.module)] = type(script).__deepcopy__(script, memo)
        Intercepted(other, self.name, copy.deepcopy(self.settings, memo)).install()
        return other

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """A TorchScript module lets a tensor subclass act on the whole call, which must be outside the recording."""
        call, tensors = super().__call__, list(tensors_in((args, kwargs)))
        if isinstance(self.module, torch.jit.ScriptModule) and any(map(carries_metadata, tensors)):
            subclassed = [resolve(tensor) for tensor in tensors]
            if torch.overrides.has_torch_function(subclassed):
                return torch.overrides.handle_torch_function(call, subclassed, *args, **kwargs)
        return call(*args, **kwargs)

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        self.note(None)
        if not isinstance(self.module, torch.jit.ScriptModule):
            if torch.compiler.is_compiling():
                return type(self.module).forward(self.module, *args, **kwargs)
            with Taking(partial(take, self.settings, self)):
                return self._graph_forward()(self.module, *args, **kwargs)
        # Its optimiser would make kernels of its own, which read tensors behind the dispatcher's back.
        with torch.jit.optimized_execution(False):
            return intercepting(
                partial(take, self.settings, self), partial(self.module._c._get_method("forward"), *args, **kwargs)
            )


#: A method that has one of these names in its code may convolve.
_CONVOLVING = {"conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d", "_conv_forward"}


def own_methods(cls: type) -> dict[str, Any]:
    """Those that are not PyTorch's, by name."""
    bases = [base for base in reversed(cls.__mro__) if not base.__module__.startswith("torch.")]
    return {name: value for base in bases for name, value in vars(base).items() if inspect.isfunction(value)}


def _names_in(cls: type) -> set[str]:
    codes = [getattr(inspect.unwrap(method), "__code__", None) for method in own_methods(cls).values()]
    return {name for code in codes if code for name in code.co_names}


def convolves_by_itself(cls: type) -> bool:
    return not _CONVOLVING.isdisjoint(_names_in(cls))


def resizes(module: nn.Module) -> bool:
    """Whether it is a small layer that calls `interpolate`. To watch a large one would slow all that it calls."""
    return "interpolate" in _names_in(type(module)) and sum(weight.ndim > 3 for weight in module.parameters()) <= 2


def _take_resizing(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    is_map = function is functional.interpolate and args and getattr(args[0], "ndim", 0) in (4, 5)
    return RULES[function](args, kwargs, adopts=True) if is_map else NotImplemented


class Resizer(Scope):
    """The forward of a module that resizes(), as a norm does with the latents that steer it. Those are not deferred."""

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return super().original(*args, **kwargs)
        with Taking(_take_resizing):
            return super().original(*args, **kwargs)


class Watched(Scope, Operator):
    """The forward of a subclass of a convolution, or of a module that convolves_by_itself()."""

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        super().__init__(module, name, settings, settings.fuse)

    @property
    def step_name(self) -> str:
        return self.name

    def describe(self) -> str:
        return "the convolutions that its forward calls"

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        self.note(None)
        if torch.compiler.is_compiling() or self.module.training:
            return super().original(*args, **kwargs)
        with Taking(partial(take, self.settings, self)):
            return super().original(*args, **kwargs)


#: These take another path if a mode or a tensor subclass is watching, and give padded tokens other values there.
SHY_FORWARDS = nn.TransformerEncoder.forward, nn.TransformerEncoderLayer.forward, nn.MultiheadAttention.forward


class Unwatched(Replacement):
    """One of the SHY_FORWARDS. It sees neither Tilewright's modes nor its deferred tensors."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.original(*args, **kwargs)
        for tensor in tensors_in((args, kwargs)):
            resolve(tensor)
        with ExitStack() as popped:
            while isinstance(torch.overrides._get_current_function_mode(), Taking):
                popped.enter_context(torch.overrides._pop_mode_temporarily())
            return self.original(*args, **kwargs)


#: By options. A model may come as many graphs, between breaks and for other sizes, and nothing tells whose they are. So
#: all share one limit, for as long as a graph holds it.
_compiled: weakref.WeakValueDictionary[Any, Settings] = weakref.WeakValueDictionary()
_weights = WeakIdKeyDictionary()  #: by Settings, a set of the weights that they serve


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """For `torch.compile(model, backend="tilewright")`. `options` may hold `optimize`'s `algorithm`, `weight_memory`,
    `freeze` and `fuse`. Every `mode` is the same."""
    defaults = {"fuse": True, "algorithm": "auto", "freeze": False, "weight_memory": None}
    if unknown := (options or {}).keys() - defaults.keys():
        raise TypeError(f"the tilewright back end has no option {min(unknown)!r}")
    values: tuple[Any, ...] = tuple((defaults | (options or {})).values())
    if not calls_operators(graph):
        return graph.forward
    settings = _compiled.setdefault(values, Settings(*values))
    weights = _weights.setdefault(settings, WeakIdKeyDictionary())
    weights.update({each: None for each in (*example_inputs, *graph.parameters()) if isinstance(each, nn.Parameter)})
    settings.count_weights(weights)
    settings.warned = set()
    # The compiler would take the object itself for the graph's own forward, and call that in its place.
    return Intercepted(graph, "a compiled graph", settings).__call__
