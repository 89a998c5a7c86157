"""Puts Tilewright's operators into a model."""

import copy
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.torch._conv import CONVOLUTIONS, Convolution, conv_obstacle
from tilewright.torch._functional import (
    SHY_FORWARDS,
    Intercepted,
    Resizer,
    Unwatched,
    Watched,
    calls_operators,
    convolves_by_itself,
    own_methods,
    resizes,
)
from tilewright.torch._gelu import Gelu
from tilewright.torch._geometry import Algorithm
from tilewright.torch._int8 import calibrate
from tilewright.torch._linear import Linear
from tilewright.torch._merging import Merging, normalises_first
from tilewright.torch._replacement import EntryPoint, Operator, Scope, replacement_of, uninstall
from tilewright.torch._sealed import seal
from tilewright.torch._settings import FallbackWarning, Settings
from tilewright.torch._swin_block import Probed, SwinBlock, UnfitError
from tilewright.torch._swin_choice import swin_replacement

#: The attribute of a module that says why it was left as it was.
KEPT = "_tilewright_kept"
_OPTIMIZED = "_tilewright_optimized"
#: The names of the methods that are taken for entry points. Under any other, each child fuses by itself.
_ENTRY_POINTS = re.compile(r"(tiled_)?(forward_|encode|decode|predict|infer|embed|extract|reconstruct|segment)\w*")


def _train(model: nn.Module, mode: bool = True) -> nn.Module:
    """Pickles from version 0.1 name this as the model's `train`, which also marks it as optimised."""
    return type(model).train(model, mode)


def is_optimized(module: nn.Module) -> bool:
    if isinstance(replacement_of(module), Intercepted):
        return True
    return _OPTIMIZED in vars(module) or getattr(vars(module).get("train"), "func", None) is _train


def require_optimized(function: str, model: object) -> None:
    if not isinstance(model, nn.Module) or not any(map(is_optimized, model.modules())):
        raise TypeError(f"{function}: model must be what tilewright.torch.optimize returned")


def copy_model(model: nn.Module, share_weights: bool = False) -> nn.Module:
    """With `share_weights`, the copy has parameters of its own in the memory of the model's."""
    # deepcopy refuses a tensor with a history, such as the weight that pruning or the older weight_norm computes.
    computed = [v for m in model.modules() for v in vars(m).values() if isinstance(v, Tensor) and not v.is_leaf]
    memo: dict[int, Any] = {id(tensor): tensor.detach().clone() for tensor in computed}
    if share_weights:
        plain = [p for p in model.parameters() if type(p) is nn.Parameter]
        memo |= {id(parameter): nn.Parameter(parameter.detach(), requires_grad=False) for parameter in plain}
    # The fake tensors that describe a graph's nodes are shared: copying them can crash PyTorch.
    graphs = [m.graph for m in model.modules() if isinstance(m, torch.fx.GraphModule)]
    memo |= {id(fact): fact for graph in graphs for node in graph.nodes for fact in node.meta.values()}
    try:
        return copy.deepcopy(model, memo)
    except (TypeError, RuntimeError) as error:
        raise type(error)(f"optimize: the model cannot be copied ({error}); pass inplace=True") from error


@contextmanager
def _undone_on_error(model: nn.Module) -> Iterator[None]:
    modules = [(module, vars(module).copy(), copy.copy(module._modules)) for module in model.modules()]
    parameters = [(parameter, parameter.requires_grad) for parameter in model.parameters()]
    try:
        yield
    except BaseException:
        for module, attributes, children in modules:
            module.__dict__ = attributes | {"_modules": children}
        for parameter, requires_grad in parameters:
            parameter.requires_grad = requires_grad
        raise


def _prepare_for_inference(model: nn.Module) -> None:
    for module in model.modules():
        vars(module).pop(KEPT, None)
        uninstall(module)
    try:
        model.eval()
    except NotImplementedError:  # An exported program refuses, since it has one mode.
        for module in model.modules():
            module.training = False
    for parameter in model.parameters():
        parameter.requires_grad = False


def _replace_convolutions(model: nn.Module, settings: Settings) -> None:
    for name, module in model.named_modules():
        is_convolution = isinstance(module, CONVOLUTIONS)
        if is_convolution and not (reason := conv_obstacle(module)):
            Convolution(module, name, settings).install()
        elif "forward" in vars(module) or isinstance(module, nn.modules.lazy.LazyModuleMixin | torch.jit.ScriptModule):
            if is_convolution:
                setattr(module, KEPT, reason)
        elif is_convolution or (convolves_by_itself(type(module)) and type(module).forward is not nn.Module.forward):
            Watched(module, name, settings).install()


def _replace_swin_blocks(model: nn.Module, settings: Settings) -> None:
    for name, module in reversed(list(model.named_modules())):  # A stage comes after its blocks.
        try:
            if replacement := swin_replacement(module, name, settings):
                replacement.install()
        except UnfitError as reason:
            setattr(module, KEPT, str(reason))


def _replace_linear_layers_and_gelus(model: nn.Module, settings: Settings) -> None:
    blocks = [module for module in model.modules() if isinstance(replacement_of(module), SwinBlock)]
    inside = {inner for block in blocks for inner in block.modules()}
    mergings = {m.reduction: m for m in model.modules() if blocks and normalises_first(m)}
    for name, module in model.named_modules():
        kind = {nn.Linear: Linear, nn.GELU: Gelu}.get(type(module))
        if kind and module not in inside and "forward" not in vars(module):
            arguments = module, name, settings
            (Merging(*arguments, mergings[module]) if module in mergings else kind(*arguments)).install()


def _intercept_graphs(model: nn.Module, name: str, settings: Settings) -> None:
    """TorchScript calls its own children, so only its outermost module is seen from Python."""
    is_script = isinstance(model, torch.jit.ScriptModule)
    if (is_script or "forward" not in vars(model)) and calls_operators(model):
        Intercepted(model, name, settings).install()
    for key, child in () if is_script else model.named_children():
        _intercept_graphs(child, f"{name}.{key}".removeprefix("."), settings)


def _open_scopes(model: nn.Module, settings: Settings) -> None:
    """Any module above a convolution may be the outermost one that is called."""
    for name, module in model.named_modules():
        if KEPT in vars(module) or isinstance(module, torch.jit.ScriptModule):
            continue
        fuses = settings.fuse and any(
            isinstance(replacement_of(m), Convolution | Intercepted | Watched | SwinBlock) for m in module.modules()
        )
        for method in own_methods(type(module)) if fuses and not isinstance(replacement_of(module), Probed) else ():
            is_plain = inspect.isfunction(inspect.getattr_static(module, method)) and method not in vars(module)
            if is_plain and _ENTRY_POINTS.fullmatch(method):
                EntryPoint(module, name, settings, method).install()
        has_forward = "forward" not in vars(module) and type(module).forward is not nn.Module.forward
        if has_forward and module is not model and type(module).forward in SHY_FORWARDS:
            Unwatched(module, name, settings).install()
        elif has_forward and (fuses or module is model):
            (Resizer if fuses and resizes(module) else Scope)(module, name, settings, fuses).install()


def seal_weights(model: nn.Module) -> None:
    """Those that calls check. A linear layer's are among them only where it can join a graph of other layers."""
    layers = [module for module in model.modules() if isinstance(replacement_of(module), Operator)]
    others = [module for module in layers if not isinstance(replacement_of(module), Linear)]
    seal(dict.fromkeys(each for layer in (layers if len(others) > 1 else others) for each in layer.parameters()))


def _warn_if_nothing_is_replaced(model: nn.Module) -> None:
    """Linear layers do not count beside a convolution or a Swin block that had to be kept."""
    replaced = [replacement for m in model.modules() if isinstance(replacement := replacement_of(m), Operator)]
    kept = [(name or "the model", vars(module)[KEPT]) for name, module in model.named_modules() if KEPT in vars(module)]
    if any(not kept or not isinstance(replacement, Linear) for replacement in replaced):
        return
    cause = "{} was kept because {}".format(*kept[0]) if kept else "it has no convolution, linear layer or Swin block"
    what = "only linear layers, so most of the model" if replaced else "nothing, so the model"
    warnings.warn(f"optimize replaced {what} runs on PyTorch: {cause}", FallbackWarning, 3)


def optimize(
    model: nn.Module | torch.export.ExportedProgram,
    *,
    calibration: Iterable[Any] | None = None,
    fuse: bool = True,
    algorithm: Algorithm = "auto",
    weight_memory: float | None = None,
    freeze: bool = False,
    inplace: bool = False,
) -> nn.Module:
    """A copy of `model` for inference, whose convolutions, linear layers and Swin blocks run on Tilewright.

    An exported program gives a copy of its module.

    With `calibration`, Swin's blocks and patch mergings run in int8. Each of its batches is a tensor, a tuple or list
    of positional arguments, or a mapping of keyword arguments. With `fuse=False` each convolution runs by itself, at
    once.

    The "auto" `algorithm` uses Winograd's method, which turns an exact zero beside large values into about 1e-5 of
    them, overflows on inputs from about 1e36, and spreads a NaN over its tile. The slower "direct" does none of this.

    `weight_memory` is the most bytes that the convolutions' packed weights take, for all input sizes together. By
    default it is the size of their plain weights plus 300 MB. With `freeze` and `inplace`, a model whose plain weights
    pass 300 MB keeps none, and packs them as it runs.

    `freeze=True` promises that the weights will not change, so calls do not check them and no second copy is kept.
    `inplace=True` changes and returns `model` itself. If this raises, it is left as it was.
    """
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize: model must be a torch.nn.Module, got {type(model).__name__}")
    settings = Settings(bool(fuse), algorithm, bool(freeze), weight_memory, is_lean=bool(freeze and inplace))
    # Tensors made in inference mode have no version counter.
    with torch.inference_mode(False), torch.no_grad(), _undone_on_error(model) if inplace else nullcontext():
        result = model if inplace else copy_model(model)
        _prepare_for_inference(result)
        settings.count_weights(result.parameters())
        _intercept_graphs(result, "", settings)
        _replace_convolutions(result, settings)
        _replace_swin_blocks(result, settings)
        _replace_linear_layers_and_gelus(result, settings)
        _open_scopes(result, settings)
        vars(result)[_OPTIMIZED] = True
        if calibration is not None:
            calibrate(result, calibration)
        if not (freeze or inplace):
            seal_weights(result)
        _warn_if_nothing_is_replaced(result)
    return result
