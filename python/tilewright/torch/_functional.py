"""Models with no layers to replace: exported programs, the graphs of torch.compile, and TorchScript.

They run as they are, while their calls of PyTorch's convolutions and linear layers are intercepted. From there on they
are recorded as any model is.
"""

import copy
import inspect
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

from tilewright.torch._ambient import OwnMode, privately
from tilewright.torch._convolve import Call, convolve
from tilewright.torch._deferred import intercepting, resolve
from tilewright.torch._derived import Cache
from tilewright.torch._geometry import MisfitError, geometry_of, require
from tilewright.torch._linear import linear, linear_misfit
from tilewright.torch._replacement import Operator, Scope
from tilewright.torch._settings import Settings
from tilewright.torch._swin_graph import Rewritten, with_swin_blocks
from tilewright.torch._tensors import carries_metadata, tensors_in

aten = torch.ops.aten

# Each gives the input, the weight, the bias, and the arguments of geometry_of() after the kernel.


def _plain(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Any:
    return input, weight, bias, (stride, padding, dilation, groups)


def _transposed(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Any:
    return input, weight, bias, (stride, padding, dilation, groups, output_padding)


def _general(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: Any,
    output_padding: Any,
    groups: Any,
    /,
    *_: Any,
) -> Any:
    return x, weight, bias, (stride, padding, dilation, groups, output_padding if transposed else None)


def _ours(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    *others: Any,
    algorithm: Any = "auto",
    frozen: Any = False,
) -> Any:
    require(list(padding[::2]) == list(padding[1::2]))
    return x, weight, bias, (stride, padding[::2], *others)


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return input, weight, bias, None


_FUNCTIONS: list[tuple[Callable[..., Any], int | None, list[Any]]] = [
    (_plain, 4, [torch.conv2d, aten.conv2d.default, aten.conv2d.padding]),
    (_plain, 5, [torch.conv3d, aten.conv3d.default, aten.conv3d.padding]),
    (_plain, None, [aten._convolution_mode.default]),
    (_transposed, 4, [torch.conv_transpose2d, aten.conv_transpose2d.input]),
    (_transposed, 5, [torch.conv_transpose3d, aten.conv_transpose3d.input]),
    (_general, None, [aten.convolution.default, aten._convolution.default]),
    (_ours, 5, [torch.ops.tilewright.conv3d.default, torch.ops.tilewright.conv_transpose3d.default]),
    (_linear, 2, [functional.linear, aten.linear.default]),
]
#: With the rank that the weight must have, if the function has one.
_READERS = {function: (reader, rank) for reader, rank, functions in _FUNCTIONS for function in functions}
_SIGNATURES = {reader: inspect.signature(reader) for reader, _ in _READERS.values()}


def calls_operators(module: nn.Module) -> bool:
    """Whether it is a graph that has calls to intercept."""
    if isinstance(module, torch.jit.ScriptModule):
        graph = module.inlined_graph if module._c._has_method("forward") else ""
        return bool(re.search(r"aten::(_?convolution(_mode)?|conv(_transpose)?[23]d|linear)\(", str(graph)))
    nodes = module.graph.nodes if isinstance(getattr(module, "graph", None), torch.fx.Graph) else ()
    return any(node.op == "call_function" and node.target in _READERS for node in nodes)


class _Mode(OwnMode):
    def __init__(self, take: Callable[..., Any]) -> None:
        super().__init__()
        self.take = take

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.take(func, args, kwargs or {})
        return func(*args, **kwargs or {}) if result is NotImplemented else result


class Intercepted(Scope, Operator):
    """The forward of a module that calls_operators()."""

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
            with _Mode(self._take):
                return self._graph_forward()(self.module, *args, **kwargs)
        # Its optimiser would make kernels of its own, which read tensors behind the dispatcher's back.
        with torch.jit.optimized_execution(False):
            return intercepting(self._take, partial(self.module._c._get_method("forward"), *args, **kwargs))

    def _take(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result, or NotImplemented."""
        if function not in _READERS:
            return NotImplemented
        reader, rank = _READERS[function]
        try:
            _SIGNATURES[reader].bind(*args, **kwargs)
            x, weight, bias, parameters = reader(*args, **kwargs)
        except (TypeError, MisfitError):
            return NotImplemented
        if not isinstance(weight, Tensor) or weight.ndim not in ((rank,) if rank else (4, 5)):
            return NotImplemented
        if reason := self.operand_obstacle(x, (weight, bias)):
            self.note(reason)
            return NotImplemented
        if parameters is None:
            return NotImplemented if linear_misfit(x, weight, bias) else linear(x, weight, bias)
        try:
            require(rank or x.ndim == weight.ndim)
            geometry, sides = geometry_of(weight.shape[2:], *parameters)
            x = functional.pad(x, sides) if sides else x
            geometry.check(x.shape, weight.shape, None if bias is None else bias.shape)
        except MisfitError:
            return NotImplemented
        return convolve(x, Call(weight, bias, geometry, self.settings, Cache(weight, self.settings.frozen)))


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
    return Intercepted(graph, "a compiled graph", settings)
