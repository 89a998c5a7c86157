"""Registers operators as torch.ops.tilewright.*, which torch.compile and torch.export keep as single calls."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def _refuse_gradients(name: str, *_: Any) -> None:
    raise RuntimeError(f"tilewright::{name} is for inference, and has no gradient")


def register(name: str, schema: str, compute: Callable[..., Any], new_result: Callable[..., Any]) -> None:
    """`new_result` takes the arguments of `compute`, and makes a tensor of its result's shape, type and strides."""
    qualified = f"tilewright::{name}"
    torch.library.define(qualified, schema, tags=torch.Tag.needs_fixed_stride_order)
    torch.library.impl(qualified, "cpu", compute)
    torch.library.register_fake(qualified, new_result)
    torch.library.register_autograd(qualified, partial(_refuse_gradients, name))


def marked_constant(method: T) -> T:
    """torch.compile then calls it while it traces, and does not look inside.

    This is torch.compiler.assume_constant_result, without the seconds that it takes to import the compiler.
    """
    method._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return method
