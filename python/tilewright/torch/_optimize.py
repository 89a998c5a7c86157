"""Makes the optimised copy of a model."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.torch._conv import Convolution, conv_obstacle
from tilewright.torch._int8 import calibrate
from tilewright.torch._linear import Linear
from tilewright.torch._replacement import Scope, replacement_of
from tilewright.torch._swin_block import SwinBlock, UnfitError
from tilewright.torch._swin_libraries import swin_replacement

#: The attribute of a module that says why it was left as it was.
KEPT = "_tilewright_kept"


def _train(model: nn.Module, mode: bool = True) -> nn.Module:
    if mode:
        raise RuntimeError("this model is optimised for inference; train the original, and optimise it again")
    return type(model).train(model, mode)


def require_optimized(function: str, model: object) -> None:
    if not isinstance(model, nn.Module) or not any(map(_is_optimized, model.modules())):
        raise TypeError(f"{function}: model must be what tilewright.torch.optimize returned")


def _is_optimized(module: nn.Module) -> bool:
    return getattr(vars(module).get("train"), "func", None) is _train


def _copy(model: nn.Module) -> nn.Module:
    # deepcopy refuses a tensor with a history, such as the weight that pruning or the older weight_norm computes.
    computed = [v for m in model.modules() for v in vars(m).values() if isinstance(v, Tensor) and not v.is_leaf]
    result = copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in computed})
    for module in result.modules():
        vars(module).pop(KEPT, None)
        if replacement_of(module):
            del module.forward
        if _is_optimized(module):
            del module.train
    result.eval()
    for parameter in result.parameters():
        parameter.requires_grad = False
    return result


def _replace_convolutions(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
            if reason := conv_obstacle(module):
                setattr(module, KEPT, reason)
            else:
                module.forward = Convolution(module, name)


def _replace_swin_blocks(model: nn.Module) -> None:
    for name, module in reversed(list(model.named_modules())):  # A stage comes after its blocks.
        try:
            if replacement := swin_replacement(module, name):
                module.forward = replacement
        except UnfitError as reason:
            setattr(module, KEPT, str(reason))


def _replace_linear_layers(model: nn.Module) -> None:
    """Those between and after Swin blocks, which would otherwise take a good part of the time that is left."""
    blocks = [module for module in model.modules() if isinstance(replacement_of(module), SwinBlock)]
    inside = {inner for block in blocks for inner in block.modules()}
    for name, module in model.named_modules():
        if blocks and type(module) is nn.Linear and module not in inside and "forward" not in vars(module):
            module.forward = Linear(module, name)


def _open_scopes(model: nn.Module, fuse: bool) -> None:
    """Any module above a convolution may be the outermost one that is called."""
    for name, module in model.named_modules():
        if "forward" in vars(module) or type(module).forward is nn.Module.forward:
            continue
        has_convolution = any(isinstance(replacement_of(inner), Convolution) for inner in module.modules())
        if has_convolution or module is model:
            module.forward = Scope(module, name, fuse and has_convolution)


def optimize(model: nn.Module, *, calibration: Iterable[Any] | None = None, fuse: bool = True) -> nn.Module:
    """A copy of `model` for inference, whose 3-D convolutions and Swin blocks run on Tilewright.

    With `calibration`, the Swin blocks run in int8. Each of its batches is a tensor, a tuple or list of positional
    arguments, or a mapping of keyword arguments. With `fuse=False` each convolution runs by itself, at once.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize: model must be a torch.nn.Module, got {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            "optimize: the layers of a TorchScript module cannot be replaced; pass the module it was made of"
        )
    # Tensors made in inference mode have no version counter.
    with torch.inference_mode(False), torch.no_grad():
        result = _copy(model)
        _replace_convolutions(result)
        _replace_swin_blocks(result)
        _replace_linear_layers(result)
        _open_scopes(result, fuse)
        result.train = partial(_train, result)
        if calibration is not None:
            calibrate(result, calibration)
    return result
