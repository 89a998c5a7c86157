"""Proves that a module's call does nothing but compute from its arguments and its state, and watches that state.

The proof reads bytecode, on every branch that no flag of the module turns off. Code may only load and call: it stores
nothing but local variables, and each name that it loads leads to a submodule, a tensor, a plain value, one of PyTorch's
operators, or more such code. What operators can still do, such as drawing random numbers or changing a weight, is for
the caller to observe.
"""

import builtins
import gc
import inspect
import math
import operator
from collections.abc import Iterable, Sequence
from enum import Enum, EnumMeta
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tilewright._core import _contents, _have_contents
from tilewright.torch._bytecode import loads_of
from tilewright.torch._deferred import RULES
from tilewright.torch._int8_tensors import Int8Tensors
from tilewright.torch._modules import GLOBAL_HOOKS, IDLE_AT_INFERENCE, has_hooks, short_name
from tilewright.torch._strides import SCALARS

_PURE_CALLABLES = (
    *(abs, all, any, bool, enumerate, float, int, isinstance, len, list, max, min, range, reversed, sum, tuple, zip),
    *(AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError),
    *(Tensor, torch._assert, torch.jit.is_scripting, torch.jit.is_tracing),
)
#: The last two may differ between an input and the tensor that stands for it in a trial.
_UNTAPED_NAMES = {"backward", "grad", "is_inference", "storage_offset"}
_TENSOR_NAMES = {name for name in dir(Tensor) if not name.startswith(("_", "register_"))} - _UNTAPED_NAMES
_MODULE_TABLES = "_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"
#: A class may override these, since no call reaches them.
_NEVER_CALLED = {
    *("__init__", "__repr__", "__getstate__", "__setstate__", "extra_repr", "reset_parameters", "train"),
    *("_load_from_state_dict", "load_state_dict", "state_dict", "__annotate__", "__annotate_func__"),
}
_MISSING = object()
_PARTS_OF_A_FUNCTION = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
#: Of the tensors outside replaced layers, which are checked even if they go unused. More would cost what replay saves.
_MOST_BYTES_PER_MODULE = 256 << 10


class ImpureError(Exception):
    """There is no proof."""


def _require(holds: object) -> None:
    if not holds:
        raise ImpureError


def _is_pytorchs(cls: type) -> bool:
    return cls.__module__.startswith("torch.nn.modules.")


def _is_unpatched(value: Any) -> bool:
    """Of what one of PyTorch's namespaces holds."""
    if isinstance(value, FunctionType):
        return bool(value.__globals__.get("__name__", "").partition(".")[0] == "torch")
    return not callable(value) or isinstance(value, type) or type(value).__module__ in ("builtins", "typing")


def _may_be_called(cls: type, name: str) -> bool:
    """By PyTorch's own code, or on a value that is not known. Libraries add methods to Module that neither reaches."""
    values = (value for base in cls.__mro__ if _is_pytorchs(base) for value in vars(base).values())
    named = (each.__code__.co_names for each in values if isinstance(each, FunctionType))
    return name.startswith("_") or name in _TENSOR_NAMES or any(name in names for names in named)


def _is_builtin(value: Any) -> bool:
    return inspect.isgetsetdescriptor(value) or isinstance(value, WrapperDescriptorType | MethodDescriptorType)


def _is_plain_enum(cls: type) -> bool:
    """Whether one of an enumeration's classes adds no code to Python's."""
    if cls.__module__ in ("enum", "builtins"):
        return True
    members = getattr(cls, "__members__", ())
    code = (value for name, value in vars(cls).items() if hasattr(type(value), "__get__") and name not in members)
    functions = (getattr(each, "__func__", each) for each in code if not _is_builtin(each))
    return type(cls) is EnumMeta and all(type(each) is FunctionType and each.__module__ == "enum" for each in functions)


def _runs_own_method(value: Any, module: nn.Module, name: str) -> bool:
    """Whether it is a replacement that only opens a recording around the method of that name."""
    return getattr(type(value), "purity", None) == "module" and value.module is module and value.method == name


def _is_operator(value: Any) -> bool:
    if isinstance(value, BuiltinFunctionType):
        homes = torch._C._VariableFunctions, torch._C._nn, math
        return any(getattr(home, value.__name__, None) is value for home in homes)
    return isinstance(value, FunctionType) and value.__globals__ is vars(functional)


class State:
    """All that a pure module's call reads, but for the values of its tensors. Raises ImpureError for another."""

    def __init__(self, root: nn.Module) -> None:
        self.modules = list(root.modules())
        self._tensors: dict[int, Tensor] = {}
        self._tables: dict[int, Tensor] = {}
        self._watched: dict[int, Any] = {}  #: containers, as `_contents` takes them
        self._orders: list[Iterable[Any]] = []  #: of those whose classes keep an order of their own
        self._lookups: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        self._functions: list[FunctionType] = []
        self._followed: set[Any] = set()
        self._replaced_bytes = 0
        self._watch_pytorch()
        for module in self.modules:
            self._watch_module(module)
        self._check_tree(root)
        others = [tensor for tensor in self._tensors.values() if id(tensor) not in self._tables]
        self.tensors = sorted(others, key=lambda tensor: not isinstance(tensor, nn.Parameter))  #: parameters first
        self.tables = list(self._tables.values())  #: buffers of replaced layers, which a frozen model does not change
        followers = {id(each) for m in self.modules if isinstance(m, Int8Tensors) for each in m.followers()}
        self.counted = [tensor for tensor in self.tensors if id(tensor) not in followers]  #: show every counted write
        loose_bytes = sum(tensor.nbytes for tensor in others) - self._replaced_bytes
        _require(loose_bytes <= _MOST_BYTES_PER_MODULE * len(self.modules))
        self._containers = list(self._watched.values())
        self._contents, self._others = _contents(self._containers), self._present_others()

    def holds(self) -> bool:
        present = self._present_others()
        are_same = len(present) == len(self._others) and all(map(operator.is_, present, self._others))
        return are_same and _have_contents(self._containers, self._contents)

    def _present_others(self) -> list[Any]:
        present = [table.get(name, _MISSING) for table, name in self._lookups.values()]
        present += chain(*map(_PARTS_OF_A_FUNCTION, self._functions), *self._orders)
        return present

    def _watch(self, container: Any) -> None:
        if isinstance(container, type):
            (container,) = gc.get_referents(vars(container))  # The dictionary behind the read-only view.
        self._watched[id(container)] = container
        if isinstance(container, dict) and type(container) is not dict and container:
            self._orders.append(container)

    def _watch_pytorch(self) -> None:
        """What its layers call in turn."""
        for container in (*GLOBAL_HOOKS, vars(functional), Tensor):
            self._watch(container)
        names = {getattr(function, "__name__", "") for function in RULES}
        operators = [self._look_up(vars(torch), name) for name in names & vars(torch).keys()]
        methods = [value for name, value in vars(Tensor).items() if name in names]
        _require(all(map(_is_unpatched, (*vars(functional).values(), *operators, *methods))))

    def _watch_module(self, module: nn.Module) -> None:
        _require(not module.training and not has_hooks(module))
        for name in _MODULE_TABLES:
            table: Any = vars(module).get(name)
            _require(isinstance(table, dict))
            self._watch(table)
        for container in (module, *type(module).__mro__[:-1]):
            self._watch(container)
        for value in (*module._parameters.values(), *module._buffers.values(), *vars(module).values()):
            self._watch_value(value)

    def _watch_value(self, value: Any) -> None:
        if isinstance(value, Tensor):
            _require(type(value) in (Tensor, nn.Parameter) and not vars(value).keys() & _TENSOR_NAMES)
            self._tensors[id(value)] = value
        elif isinstance(value, list | tuple) and id(value) not in self._watched:
            if isinstance(value, list):
                self._watch(value)
            for item in value:
                self._watch_value(item)

    def _check_tree(self, module: nn.Module) -> None:
        """A replacement's `purity` says whose code runs in the place of the module's."""
        cls, own = type(module), vars(module)
        purity = getattr(own["forward"], "purity", None) if "forward" in own else "module"
        _require(purity and ("forward" not in own or own["forward"].module is module))
        _require(not any(callable(own[name]) and name != "forward" and self._overrides(cls, name) for name in own))
        for base in cls.__mro__[:-1]:
            for name, value in vars(base).items():
                if name in (*_NEVER_CALLED, "__dict__", "__weakref__"):
                    continue
                if _is_pytorchs(base):
                    _require(
                        _is_unpatched(value) or (isinstance(value, FunctionType) and not _may_be_called(cls, name))
                    )
                elif name != "forward" and hasattr(type(value), "__get__"):
                    _require(isinstance(value, FunctionType | staticmethod | classmethod))
                    _require(not name.startswith("__") and not self._overrides(cls, name))
        if purity == "module" and short_name(cls) not in IDLE_AT_INFERENCE:
            forward = inspect.getattr_static(cls, "forward")
            _require(isinstance(forward, FunctionType))
            if not forward.__globals__.get("__name__", "").startswith("torch.nn.modules."):
                self._check_function(forward, module)
        if purity == "own":
            self._tables |= {id(buffer): buffer for buffer in module.buffers()}
            self._replaced_bytes += sum(weight.nbytes for weight in module.parameters())
            return
        for child in module.children():
            self._check_tree(child)

    @staticmethod
    def _overrides(cls: type, name: str) -> bool:
        return any(name in vars(base) for base in cls.__mro__ if _is_pytorchs(base))

    def _check_function(self, function: FunctionType, bound: nn.Module | None) -> None:
        if (function, id(bound)) in self._followed:
            return
        self._followed.add((function, id(bound)))
        self._functions.append(function)
        self._watch(named := function.__kwdefaults__ or {})
        for default in (*(function.__defaults__ or ()), *named.values()):
            self._check_value(default, ())
        off = () if bound is None else (name for name, value in vars(bound).items() if value is False)
        loads = loads_of(function.__code__, frozenset(off))
        _require(loads is not None)
        for scope, names in loads or ():
            if scope == "global":
                value = self._look_up(function.__globals__, names[0])
                self._check_value(getattr(builtins, names[0], _MISSING) if value is _MISSING else value, names[1:])
            elif scope == "first" and bound is not None:
                self._check_value(bound, names)
            else:
                self._check_names_of_anything(names)

    def _look_up(self, table: dict[str, Any], name: str) -> Any:
        self._lookups[id(table), name] = table, name
        return table.get(name, _MISSING)

    def _check_names_of_anything(self, names: Sequence[str]) -> None:
        """They are read from a tensor, a plain value, or one of the modules."""
        for name in names:
            _require(name in _TENSOR_NAMES)
            if name not in self._followed and not hasattr(nn.Module, name):
                self._followed.add(name)
                for module in self.modules:
                    self._check_attribute(module, name, ())

    def _check_attribute(self, module: nn.Module, name: str, rest: Sequence[str]) -> None:
        value = inspect.getattr_static(module, name, _MISSING)
        if value is _MISSING:  # If it is in none of these, reading it raises.
            value = {**module._modules, **module._buffers, **module._parameters}.get(name)
        if is_entry_point := _runs_own_method(value, module, name):
            value = inspect.getattr_static(type(module), name)
        if isinstance(value, FunctionType) and (is_entry_point or name not in vars(module)):
            _require(not rest)
            self._check_function(value, module)
        else:
            self._check_value(value, rest)

    def _check_value(self, value: Any, names: Sequence[str]) -> None:
        """`names` are the attributes that are read from it in turn."""
        if isinstance(value, nn.Module):
            _require(any(value is module for module in self.modules))
            if names:
                self._check_attribute(value, names[0], names[1:])
        elif isinstance(value, ModuleType):
            _require(names)
            self._check_value(self._look_up(vars(value), names[0]), names[1:])
        elif isinstance(value, Enum | EnumMeta):
            cls = value if isinstance(value, EnumMeta) else type(value)
            _require(not names or (len(names) == 1 and names[0] in cls.__members__))
            _require(all(map(_is_plain_enum, cls.__mro__)))
        elif isinstance(value, Tensor) or type(value) in (*SCALARS, list, tuple, torch.Size):
            self._watch_value(value)
            self._check_names_of_anything(names)
            if isinstance(value, list | tuple) and id(value) not in self._followed:
                self._followed.add(id(value))
                for item in value:
                    self._check_value(item, ())
        else:
            _require(not names)
            if not _is_operator(value) and not any(value is each for each in _PURE_CALLABLES):
                _require(isinstance(value, FunctionType))
                self._check_function(value, None)
