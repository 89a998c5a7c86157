"""Puts Tilewright's operators into a model."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.torch._conv import Convolution, conv_obstacle
from tilewright.torch._geometry import Algorithm
from tilewright.torch._int8 import calibrate
from tilewright.torch._linear import Linear
from tilewright.torch._replacement import FallbackWarning, Operator, Scope, Settings, replacement_of, uninstall
from tilewright.torch._swin_block import SwinBlock, UnfitError
from tilewright.torch._swin_libraries import swin_replacement

#: The attribute of a module that says why it was left as it was.
KEPT = "_tilewright_kept"
_OPTIMIZED = "_tilewright_optimized"


def _train(model: nn.Module, mode: bool = True) -> nn.Module:
    """Pickles from version 0.1 name this as the model's `train`, which also marks it as optimised."""
    return type(model).train(model, mode)


def _is_optimized(module: nn.Module) -> bool:
    return _OPTIMIZED in vars(module) or getattr(vars(module).get("train"), "func", None) is _train


def require_optimized(function: str, model: object) -> None:
    if not isinstance(model, nn.Module) or not any(map(_is_optimized, model.modules())):
        raise TypeError(f"{function}: model must be what tilewright.torch.optimize returned")


def _copy(model: nn.Module) -> nn.Module:
    # deepcopy refuses a tensor with a history, such as the weight that pruning or the older weight_norm computes.
    computed = [v for m in model.modules() for v in vars(m).values() if isinstance(v, Tensor) and not v.is_leaf]
    try:
        return copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in computed})
    except (TypeError, RuntimeError) as error:
        raise type(error)(f"optimize: the model cannot be copied ({error}); pass inplace=True") from error


@contextmanager
def _undone_on_error(model: nn.Module) -> Iterator[None]:
    modules = [(module, vars(module).copy(), module._modules.copy()) for module in model.modules()]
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


def _is_graph(module: nn.Module) -> bool:
    """Whether it calls PyTorch's operators itself, with no layers left to replace."""
    nodes = module.graph.nodes if isinstance(getattr(module, "graph", None), torch.fx.Graph) else ()
    return any(isinstance(node.target, torch._ops.OpOverload) for node in nodes)


def _replace_convolutions(model: nn.Module, settings: Settings) -> None:
    for name, module in model.named_modules():
        if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
            if reason := conv_obstacle(module):
                setattr(module, KEPT, reason)
            else:
                Convolution(module, name, settings).install()


def _replace_swin_blocks(model: nn.Module, settings: Settings) -> None:
    for name, module in reversed(list(model.named_modules())):  # A stage comes after its blocks.
        try:
            if replacement := swin_replacement(module, name, settings):
                replacement.install()
        except UnfitError as reason:
            setattr(module, KEPT, str(reason))


def _replace_linear_layers(model: nn.Module, settings: Settings) -> None:
    """Those between and after Swin blocks, which would otherwise take a good part of the time that is left."""
    blocks = [module for module in model.modules() if isinstance(replacement_of(module), SwinBlock)]
    inside = {inner for block in blocks for inner in block.modules()}
    for name, module in model.named_modules():
        if blocks and type(module) is nn.Linear and module not in inside and "forward" not in vars(module):
            Linear(module, name, settings).install()


def _mark_graphs(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):
            vars(module)[KEPT] = "it is a TorchScript module, whose layers cannot be replaced"
        elif _is_graph(module):
            vars(module)[KEPT] = "it is an exported or traced graph, which has no layers to replace"


def _open_scopes(model: nn.Module, settings: Settings) -> None:
    """Any module above a convolution may be the outermost one that is called."""
    for name, module in model.named_modules():
        if "forward" in vars(module) or KEPT in vars(module) or type(module).forward is nn.Module.forward:
            continue
        fuses = settings.fuse and any(isinstance(replacement_of(inner), Convolution) for inner in module.modules())
        if fuses or module is model:
            Scope(module, name, settings, fuses).install()


def _warn_if_nothing_is_replaced(model: nn.Module) -> None:
    if any(isinstance(replacement_of(module), Operator) for module in model.modules()):
        return
    kept = [(name or "the model", vars(module)[KEPT]) for name, module in model.named_modules() if KEPT in vars(module)]
    cause = "{} was kept because {}".format(*kept[0]) if kept else "it has no Conv3d, ConvTranspose3d or Swin block"
    warnings.warn(f"optimize replaced nothing, so the model runs on PyTorch: {cause}", FallbackWarning, 3)


def optimize(
    model: nn.Module,
    *,
    calibration: Iterable[Any] | None = None,
    fuse: bool = True,
    algorithm: Algorithm = "auto",
    freeze: bool = False,
    inplace: bool = False,
) -> nn.Module:
    """A copy of `model` for inference, whose 3-D convolutions and Swin blocks run on Tilewright.

    With `calibration`, the Swin blocks run in int8. Each of its batches is a tensor, a tuple or list of positional
    arguments, or a mapping of keyword arguments. With `fuse=False` each convolution runs by itself, at once.

    The "auto" `algorithm` uses Winograd's method, which turns an exact zero beside large values into about 1e-5 of
    them, overflows on inputs from about 1e36, and spreads a NaN over its tile. The slower "direct" does none of this.

    `freeze=True` promises that the weights will not change, so calls do not check them and no second copy is kept.
    `inplace=True` changes and returns `model` itself. If this raises, it is left as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize: model must be a torch.nn.Module, got {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            "optimize: the layers of a TorchScript module cannot be replaced; pass the module it was made of"
        )
    if algorithm not in ("auto", "direct"):
        raise ValueError(f"optimize: algorithm must be 'auto' or 'direct', got {algorithm!r}")
    settings = Settings(bool(fuse), algorithm, bool(freeze))
    # Tensors made in inference mode have no version counter.
    with torch.inference_mode(False), torch.no_grad(), _undone_on_error(model) if inplace else nullcontext():
        result = model if inplace else _copy(model)
        _prepare_for_inference(result)
        _mark_graphs(result)
        _replace_convolutions(result, settings)
        _replace_swin_blocks(result, settings)
        _replace_linear_layers(result, settings)
        _open_scopes(result, settings)
        vars(result)[_OPTIMIZED] = True
        if calibration is not None:
            calibrate(result, calibration)
        _warn_if_nothing_is_replaced(result)
    return result
