"""The state that PyTorch keeps for each thread, and that changes what a call means: autocast, transforms and modes."""

import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

P = ParamSpec("P")
T = TypeVar("T")


class OwnMode(torch.overrides.TorchFunctionMode):
    """One of Tilewright's, which is no obstacle."""


def ambient_obstacle() -> str | None:
    """Why no call can leave PyTorch just now."""
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    if torch._C._are_functorch_transforms_active():
        return "a transform of torch.func, such as vmap, is at work"
    if forward_ad._current_level >= 0:
        return "forward-mode gradients are being recorded"
    if torch.compiler.is_dynamo_compiling():
        return None
    if (is_tracing := torch._C._is_tracing()) or torch.compiler.is_compiling():
        if (onnx := sys.modules.get("torch.onnx")) and onnx.is_in_onnx_export():
            return "ONNX export cannot record Tilewright's operators"
        # What is left is torch.export, whose modes know the registered operators.
        return "torch.jit.trace cannot record Tilewright's operators" if is_tracing else None
    if torch._C._len_torch_dispatch_stack():
        return "a TorchDispatchMode is watching PyTorch's operators"
    for index in range(torch._C._len_torch_function_stack()):
        if not isinstance(torch._C._get_function_stack_at(index), DeviceContext | OwnMode):
            return "a TorchFunctionMode is watching PyTorch's functions"
    return None


def privately(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls `function` where none of that state reaches it, and no tensor subclass sees it.

    The guards are all C++ objects, because an interrupt can stop one written in Python half way.
    """
    with (
        torch._C._DisableFuncTorch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._InferenceMode(True),
        torch._C._DisableAutocast(),
    ):
        return function(*args, **kwargs)
