"""What the replacements of every library's Swin block share."""

import copy
import types
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from tilewright.torch._ambient import privately
from tilewright.torch._clock import timed
from tilewright.torch._deferred import Recording, this_thread
from tilewright.torch._int8_tensors import INT8
from tilewright.torch._library import marked_constant
from tilewright.torch._modules import IDLE_AT_INFERENCE, has_hooks, short_name
from tilewright.torch._nodes import Node, Source
from tilewright.torch._record import new_result, resolve_others
from tilewright.torch._replacement import Operator, run_now
from tilewright.torch._settings import Settings
from tilewright.torch._swin_operator import (
    INT8_NAMES,
    LAYERS,
    Attention,
    Weights,
    block_step,
    packed_layers,
    swin_block,
)
from tilewright.torch._tensors import tensor_obstacle

_ACTIVATIONS = {
    "torch.GELU": "gelu",
    "torch.ReLU": "relu",
    "torch.SiLU": "silu",
    "timm.GELU": "gelu",
    "transformers.GELUActivation": "gelu",
    "transformers.SiLUActivation": "silu",
}
_NORMS = ("torch.LayerNorm", "timm.LayerNorm")

#: Attributes that each call reads, and that some libraries' own calls change.
_READ_ON_EACH_CALL = ("training", "window_size", "shift_size")
_PLAIN_VALUES = (bool, int, float, str, tuple, type(None), types.FunctionType, types.BuiltinFunctionType)


class UnfitError(Exception):
    """Says why a module cannot be replaced."""


class Parts(NamedTuple):
    norms: Sequence[nn.Module]
    linears: Sequence[nn.Module]  #: qkv in one or three, the projection, and the two of the MLP
    activation: nn.Module
    positions: nn.Module  #: has the relative position index, and the table or what that is made from
    frame: Sequence[nn.Module]  #: the library's other modules whose work the operator does


@cache
def _methods_of(cls: Any) -> frozenset[str]:
    """Those that a forward may call."""
    return frozenset(name for name in dir(cls) if callable(getattr(cls, name, None))) - {*dir(nn.Module)} | {"forward"}


def agree(got: Tensor, expected: Tensor, x: Tensor) -> bool:
    """The input passes through a block unchanged, and would hide an error in what is added to it."""
    added = expected - x if expected.shape == x.shape else expected
    return got.shape == expected.shape and bool((got - expected).norm() <= 1e-4 * added.norm() + 1e-6 * expected.norm())


@lru_cache(maxsize=1024)
def _result_strides(
    skip_path: Callable[[Tensor], Tensor], shape: Sequence[int], strides: Sequence[int]
) -> Sequence[int]:
    x = torch.empty_strided(shape, strides, device="cpu")
    return tuple((torch.empty(shape, device="cpu") if x.is_contiguous() else skip_path(x)).stride())


class Probed(Operator):
    """A replacement that restates a library's forward, and so is tried against the installed version before use."""

    def probe_arguments(self, generator: torch.Generator) -> tuple[Any, ...]:
        """Small float32 arguments, with a map that needs padding."""
        raise NotImplementedError

    def verify(self) -> None:
        trial = copy.deepcopy(self)  # A forward may change its module.
        trial.settings.warned = None
        trial.module.to("cpu", torch.float32).eval()
        for module in trial.module.modules():
            module._modules.pop(INT8, None)
        with torch.autocast("cpu", enabled=False), torch.device("cpu"), torch.no_grad():
            arguments = trial.probe_arguments(torch.Generator().manual_seed(0))
            results = trial.original(*arguments), trial(*arguments)  # type: ignore[operator]
        if trial.declined:
            raise UnfitError(trial.declined)
        expected, got = (result[0] if isinstance(result, tuple) else result for result in results)
        if not agree(got, expected, arguments[0]):
            raise UnfitError("its result on a trial input differs from Tilewright's")


class SwinBlock(Probed):
    """A subclass has one library's signature, and its rules for small maps."""

    frame_classes: ClassVar[Sequence[str]]
    roll_first: ClassVar[bool] = False
    mask: ClassVar[float] = -100.0
    #: The plain attributes of the block's modules when it was last tried, and why it failed then, if it did.
    tried: Sequence[tuple[nn.Module, str, Any]] | None = None
    unfit: str | None = None
    shapes: Sequence[tuple[type, int]] = ()  #: each child's class and number of children

    def __init__(self, module: nn.Module, name: str, settings: Settings) -> None:
        super().__init__(module, name, settings)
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
        self._remember()
        self._check_parts()

    def find_parts(self) -> Parts:
        raise NotImplementedError

    def allowed_frame(self) -> Sequence[str]:
        return self.frame_classes

    def _shapes(self) -> list[tuple[type, int]]:
        return [(type(child), len(child._modules)) for _, _, child in self.tree]

    def _remember(self) -> None:
        self.shapes = self._shapes()
        self.tried = [
            (module, name, value)
            for module in (self.module, *(child for _, _, child in self.tree))
            for name, value in vars(module).items()
            if isinstance(value, _PLAIN_VALUES) and name[0] != "_" and name not in _READ_ON_EACH_CALL
        ]

    def _check_parts(self) -> None:
        norms, linears, activation, _, frame = self.parts
        allowed = dict.fromkeys(norms, _NORMS) | dict.fromkeys(linears, ("torch.Linear",))
        allowed |= dict.fromkeys(frame, self.allowed_frame()) | {activation: tuple(_ACTIVATIONS)}
        known = {child for _, _, child in self.tree}
        for _, key, child in self.tree:
            if not known.issuperset(child.children()):
                raise UnfitError(f"its {key} has a new child")
            if short_name(type(child)) not in allowed.get(child, IDLE_AT_INFERENCE):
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
        norms, linears = self.parts.norms, self.parts.linears  # PyTorch 2.8 cannot compile a slice of a NamedTuple.
        int8 = self.module._modules.get(INT8)
        return Weights(
            self.name,
            [linear.weight for linear in linears],
            [linear.bias for linear in linears],
            [norms[0].weight, norms[0].bias, norms[1].weight, norms[1].bias],
            [norm.eps for norm in norms],
            [] if int8 is None else [int8._parameters[name] for name in INT8_NAMES],
        )

    def position_weights(self) -> Sequence[Tensor]:
        """A parameter comes first."""
        return [self.parts.positions.relative_position_bias_table]

    def table(self) -> Tensor:
        return self.parts.positions.relative_position_bias_table

    def scale(self, x: Tensor) -> Any:
        """Of the scores."""
        return (x.shape[-1] // self.table().shape[1]) ** -0.5

    def float_layers(self) -> dict[str, tuple[Tensor, Tensor | None]]:
        return dict(zip(LAYERS, self.weights().float_layers(), strict=True))

    def checksum(self) -> int:
        return self.weights().checksum()

    def pack(self) -> None:
        """Raises ValueError for int8 tensors that cannot be used."""
        packed_layers(self.weights(), self.cache)

    @marked_constant
    def _own_method(self) -> str | None:
        if names := _methods_of(self.module.__class__).intersection(vars(self.module)) - {"forward"}:
            return f"it has its own {min(names)}"
        for _, key, child in self.tree:
            if names := _methods_of(child.__class__).intersection(vars(child)):
                return f"its {key} has its own {min(names)}"
        return None

    def _edits(self) -> str | None:
        """Why the block is no longer the one that was tried. One whose attributes were changed is tried again."""
        for parent, key, child in self.tree:
            if parent._modules.get(key) is not child:
                return f"its {key} was exchanged"
            if child.training:
                return "it is in training mode"
            if has_hooks(child):
                return f"its {key} has a hook"
        if reason := self._own_method():
            return reason
        is_as_tried = self.tried is not None and self.shapes == self._shapes()
        if not is_as_tried or any(getattr(module, name, None) != value for module, name, value in self.tried or ()):
            if torch.compiler.is_compiling():
                return "it was changed, and has not been called since without a compiler"
            self._try_again()
        return self.unfit

    def _try_again(self) -> None:
        trial = copy.copy(self)  # Other threads keep seeing the edit until there is a verdict.
        trial._remember()
        trial.unfit = None
        try:
            trial._check_parts()
            with torch.inference_mode(False):
                trial.verify()
        except Exception as error:  # The call will show whether the edit also breaks PyTorch's forward.
            trial.unfit = str(error)
        self.unfit, self.tried, self.shapes = trial.unfit, trial.tried, trial.shapes

    def block_obstacle(self, x: Any, axes: int) -> str | None:
        """Why the operator cannot take this call. `x` should have `axes` axes."""
        if reason := self.obstacle(x, ()) or self._edits():
            return reason
        for tensor in self.position_weights():  # These and the norms may be float32 in a 16-bit model.
            if reason := tensor_obstacle(tensor):
                return reason
        weights = SwinBlock.weights(self)  # Without what version 2 derives from them.
        if reason := self.obstacle(x, (*weights.matrices, *weights.biases)):
            return reason
        for tensor in weights.norms:
            if tensor is not None and (reason := tensor_obstacle(tensor)):
                return reason
        return None if x.ndim == axes and x.shape[-1] == weights.matrices[0].shape[1] else "its input does not fit"

    @staticmethod
    def skip_path(x: Tensor) -> Tensor:
        """The way that the input takes to the library's result, which decides the strides of that."""
        return x + x.new_zeros(x.shape)

    def run(self, x: Tensor, size: Sequence[int], window: Sequence[int], shift: Sequence[int], scale: float) -> Tensor:
        self.note(None)
        weights, index = self.weights(), self.parts.positions.relative_position_index
        attention = Attention(
            self.table(), index, tuple(size), tuple(window), tuple(shift), scale, self.roll_first, self.mask
        )
        if torch.compiler.is_compiling():
            # What version 2 derives from its weights is new on each call, so only its values can identify it.
            frozen = self.settings.frozen and weights.head_scales is None
            arguments = *(*weights,)[:-1], *(*attention,)[:-1], self.activation, weights.head_scales, self.mask
            y = torch.ops.tilewright.swin_block(x, *arguments, frozen=frozen)
        elif (recording := this_thread.recording) and self.settings.fuse and not self.observers:
            resolve_others(recording, [x])
            with recording.lock:
                node, strides = timed(privately, self._defer, recording, x, weights, attention)
                return timed(new_result, recording, node, strides, [x], least_axes=3)
        else:
            y = run_now(partial(self._compute, x, weights, attention), [x])
        return y if x.is_contiguous() else self.skip_path(x).copy_(y)

    def _defer(
        self, recording: Recording, x: Tensor, weights: Weights, attention: Attention
    ) -> tuple[Node, Sequence[int]]:
        if isinstance(weights.matrices[0], nn.Parameter):
            recording.note_weight(weights.matrices[0])
        source, channels = Source(self.name, self.settings, None), x.ndim - 1
        step = block_step(recording.node_of(x, channels), weights, attention, self.activation, source, self.cache)
        return Node(x.shape, x.dtype, step, channels), _result_strides(self.skip_path, x.shape, x.stride())

    def _compute(self, x: Tensor, weights: Weights, attention: Attention) -> Tensor:
        if not self.observers:
            return swin_block(x, weights, attention, self.activation, self.cache)
        self.was_observed = True
        try:
            return swin_block(x, weights, attention, self.activation, self.cache, self.observers)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None

    def noise(self, size: Sequence[int], generator: torch.Generator) -> Tensor:
        channels = self.parts.linears[0].in_features
        return torch.randn((1, *size, channels), generator=generator, dtype=torch.float32)
