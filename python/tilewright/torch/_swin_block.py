"""What the replacements of every library's Swin block share."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from tilewright.torch._deferred import ordinary, with_ordinary_tensors
from tilewright.torch._library import runs_directly
from tilewright.torch._replacement import Operator, obstacle
from tilewright.torch._swin_operator import INT8_NAMES, Attention, Weights, swin_block

#: The child of a calibrated block that holds its int8 tensors.
INT8 = "tilewright_int8"

_ACTIVATIONS = {
    "torch.GELU": "gelu",
    "torch.ReLU": "relu",
    "torch.SiLU": "silu",
    "timm.GELU": "gelu",
    "transformers.GELUActivation": "gelu",
    "transformers.SiLUActivation": "silu",
}
_NORMS = ("torch.LayerNorm", "timm.LayerNorm")
_IDLE_AT_INFERENCE = (
    *("torch.Identity", "torch.Dropout", "timm.DropPath", "monai.DropPath"),
    *("torchvision.StochasticDepth", "transformers.SwinDropPath"),
)


class UnfitError(Exception):
    """Says why a module cannot be replaced."""


class Parts(NamedTuple):
    norms: Sequence[nn.Module]
    linears: Sequence[nn.Module]  #: qkv in one or three, the projection, and the two of the MLP
    activation: nn.Module
    positions: nn.Module  #: has the relative position table and index
    frame: Sequence[nn.Module]  #: the library's other modules whose work the operator does


def short_name(cls: type) -> str:
    """The package and the class, since libraries move classes between their modules."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def _is_watched(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


class Probed(Operator):
    """A replacement that restates a library's forward, and so is tried against the installed version before use."""

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        """Small float32 arguments, with a map that needs padding."""
        raise NotImplementedError

    def verify(self) -> None:
        trial = copy.deepcopy(self)  # A forward may change its module.
        trial.module.to("cpu", torch.float32)
        for module in trial.module.modules():
            module._modules.pop(INT8, None)
        with torch.autocast("cpu", enabled=False), torch.device("cpu"):
            arguments = trial.probe_arguments(torch.Generator().manual_seed(0))
            results = trial.original(*arguments), trial(*arguments)  # type: ignore[operator]
        if trial.declined:
            raise UnfitError(trial.declined)
        expected, got = (
            result[0] if isinstance(result, tuple) else result for result in with_ordinary_tensors(results)
        )
        # The input passes through a block unchanged, and would hide an error in what is added to it.
        added = expected - arguments[0] if expected.shape == arguments[0].shape else expected
        if got.shape != expected.shape or not (got - expected).norm() <= 1e-4 * added.norm() + 1e-6 * expected.norm():
            raise UnfitError("its result on a trial input differs from Tilewright's")


class SwinBlock(Probed):
    """A subclass has one library's signature, and its rules for small maps."""

    frame_classes: ClassVar[Sequence[str]]
    roll_first: ClassVar[bool] = False

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__(module, name)
        self.parts = self.find_parts()
        self.activation = _ACTIVATIONS.get(short_name(type(self.parts.activation)))
        self.observers: Sequence[Any] | None = None  #: during calibration
        self.was_observed = False
        self.tree = [
            (parent, key, child)
            for parent in module.modules()
            for key, child in parent._modules.items()
            if key != INT8 and child is not None
        ]
        self._check_parts()

    def find_parts(self) -> Parts:
        raise NotImplementedError

    def _check_parts(self) -> None:
        norms, linears, activation, _, frame = self.parts
        allowed = dict.fromkeys(norms, _NORMS) | dict.fromkeys(linears, ("torch.Linear",))
        allowed |= dict.fromkeys(frame, self.frame_classes) | {activation: tuple(_ACTIVATIONS)}
        for _, key, child in self.tree:
            if short_name(type(child)) not in allowed.get(child, _IDLE_AT_INFERENCE):
                raise UnfitError(f"its {key} is a {type(child).__name__}")
        if getattr(activation, "approximate", "none") != "none":
            raise UnfitError("its GELU is an approximation")
        if linears[-3].in_features != linears[-3].out_features:
            raise UnfitError("its heads together are not as wide as its input")
        if linears[0].weight.is_meta:
            raise UnfitError("its weights have no values yet")

    def describe(self) -> str:
        return "swin_block in int8" if INT8 in self.module._modules else "swin_block"

    def weights(self) -> Weights:
        norms, linears = self.parts[:2]
        int8 = self.module._modules.get(INT8)
        return Weights(
            self.name,
            [linear.weight for linear in linears],
            [linear.bias for linear in linears],
            [norms[0].weight, norms[0].bias, norms[1].weight, norms[1].bias],
            [norm.eps for norm in norms],
            [] if int8 is None else [int8._parameters[name] for name in INT8_NAMES],
        )

    def obstacle(self, x: Tensor, axes: int) -> str | None:
        """Why the operator cannot take this call. `x` should have `axes` axes."""
        for parent, key, child in self.tree:
            if parent._modules.get(key) is not child:
                return f"its {key} was exchanged"
            if _is_watched(child):
                return f"its {key} has a hook"
        weight = self.parts.linears[0].weight
        self.require_inference((x, weight))
        return obstacle(x, weight) or (
            None if x.ndim == axes and x.shape[-1] == weight.shape[1] else "its input does not fit its weights"
        )

    def run(self, x: Tensor, size: Sequence[int], window: Sequence[int], shift: Sequence[int], scale: float) -> Tensor:
        x, weights, positions = ordinary(x), self.weights(), self.parts.positions
        table, index = positions.relative_position_bias_table, positions.relative_position_index
        self.require_inference((table, *weights.matrices, *weights.biases, *weights.norms))
        attention = Attention(table, index, list(size), list(window), list(shift), scale, self.roll_first)
        if self.observers:
            self.was_observed = True
            try:
                return swin_block(x, weights, attention, self.activation, self.observers)
            except ValueError as error:
                raise ValueError(f"{self.name}: {error}") from None
        if runs_directly(x):
            return swin_block(x, weights, attention, self.activation)
        return torch.ops.tilewright.swin_block(x, *weights, *attention, self.activation)

    def noise(self, size: Sequence[int], generator: torch.Generator) -> Tensor:
        channels = self.parts.linears[0].in_features
        return torch.randn((1, *size, channels), generator=generator, dtype=torch.float32)
