"""torch.ops.tilewright.swin_block, which takes a block's weights as the model holds them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilewright as tw
from tilewright.torch._derived import Cache
from tilewright.torch._int8_tensors import INT8_FIELDS, checksum, int8_names
from tilewright.torch._library import register
from tilewright.torch._nodes import Node, Source, Step
from tilewright.torch._sealed import to_read

LAYERS = ("qkv", "projection", "first", "second")
INT8_NAMES = int8_names(LAYERS)


class Weights(NamedTuple):
    name: str  #: of the block, for errors
    matrices: list[Tensor]  #: of the four layers; qkv may come in three
    biases: list[Tensor | None]
    norms: list[Tensor | None]  #: gamma and beta of the attention's branch, then of the MLP's
    eps: list[float]
    int8: list[Tensor]  #: as in INT8_NAMES, or none
    head_scales: Tensor | None = None  #: of a block of version 2, whose norms come after the branches

    def float_layers(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        matrices, biases = self.matrices[:-3], self.biases[:-3]
        biases = [w.new_zeros(len(w)) if bias is None else bias for w, bias in zip(matrices, biases, strict=True)]
        yield torch.cat(matrices), torch.cat(biases)
        yield from zip(self.matrices[-3:], self.biases[-3:], strict=True)

    def checksum(self) -> int:
        return checksum((*self.matrices, *self.biases, *self.norms))


class Attention(NamedTuple):
    table: Tensor  #: [relative positions, heads]
    index: Tensor  #: for each pair of a whole window's tokens, its row of the table
    size: Sequence[int]
    window: Sequence[int]
    shift: Sequence[int]
    scale: float
    roll_first: bool
    mask: float = -100.0


def _norm(gamma: Tensor | None, beta: Tensor | None, eps: float, like: Tensor) -> dict[str, Any]:
    ones = like.new_ones(like.shape[1])
    return {"gamma": ones if gamma is None else gamma, "beta": 0 * ones if beta is None else beta, "eps": eps}


def _pack(weights: Weights) -> list[tw.Layer]:
    weights = weights._replace(matrices=to_read(weights.matrices), int8=to_read(weights.int8))
    if not weights.int8:
        fields = [{"weight": weight, "bias": bias} for weight, bias in weights.float_layers()]
    elif weights.checksum() != weights.int8[-1].item():
        raise ValueError(f"{weights.name}: its weights have changed since it was calibrated; calibrate it again")
    else:
        int8 = dict(zip(INT8_NAMES, weights.int8, strict=True))
        fields = [{field: int8[f"{layer}_{field}"] for field in INT8_FIELDS} for layer in LAYERS]
    for i in range(2 if weights.head_scales is None else 0):
        fields[2 * i] |= _norm(weights.norms[2 * i], weights.norms[2 * i + 1], weights.eps[i], weights.matrices[0])
    layers = []
    for name, arguments in zip(LAYERS, fields, strict=True):
        try:
            layers.append(tw.Layer(**arguments))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{weights.name}, layer {name}: {error}") from None
    return layers


def packed_layers(weights: Weights, cache: Cache) -> tuple[tw.Layer, ...]:
    tensors = (*weights.matrices, *weights.biases, *weights.norms, *weights.int8)
    return cache.get("swin", tensors, lambda: tuple(_pack(weights)), tuple(weights.eps))


@dataclass(eq=False)
class Packed:
    """All that a block takes from its weights. Nothing in it changes."""

    arguments: Mapping[str, Any]  #: of tw.swin_block

    @staticmethod
    def of(weights: Weights, attention: Attention, cache: Cache) -> Packed:
        table, index, tokens = attention.table, attention.index, math.prod(attention.window)

        def make() -> Packed:
            # The libraries give a window that was cut down to a small map the bias of a whole window's first tokens.
            rows = index.reshape(math.isqrt(index.numel()), -1)[:tokens, :tokens]
            arguments = {"heads": table.shape[1], "bias": tw.constant(table.detach().T[:, rows].float())}
            if weights.head_scales is not None:
                pairs = (_norm(weights.norms[at], weights.norms[at + 1], 0, weights.matrices[0]) for at in (0, 2))
                norms = torch.stack([pair[name].float() for pair in pairs for name in ("gamma", "beta")])
                arguments |= {"head_scales": tw.constant(weights.head_scales), "norms": norms, "eps": weights.eps}
            return Packed(arguments | dict(zip(LAYERS, layers, strict=True)))

        # The layers are new whenever a norm has changed.
        layers = packed_layers(weights, cache)
        return cache.get(("packed", tokens), [table, weights.head_scales], make, layers, [index])


def _options(attention: Attention, activation: str | None) -> dict[str, Any]:
    return dict(zip(Attention._fields[2:], attention[2:], strict=True), activation=activation)


def swin_block(
    x: Tensor, weights: Weights, attention: Attention, activation: Any, cache: Cache, observe: Any = None
) -> Tensor:
    packed = Packed.of(weights, attention, cache)
    options = _options(attention, activation)
    return tw.swin_block(x.contiguous(), **packed.arguments, **options, observe=observe)


def _add(graph: tw.Graph, value: tw.Value, packed: Packed, *options: tuple[str, Any]) -> tw.Value:
    return graph.swin_block(value, **packed.arguments, **dict(options))


def block_step(x: Node, weights: Weights, attention: Attention, activation: Any, source: Source, cache: Cache) -> Step:
    """The attention's sizes are tuples."""
    return Step([x], _add, (Packed.of(weights, attention, cache), *_options(attention, activation).items()), source)


def _compute(x: Tensor, *arguments: Any, frozen: bool = False) -> Tensor:
    """The dispatcher leaves out the last two arguments where they have their defaults."""
    weights, attention = Weights(*arguments[:6], *arguments[14:15]), Attention(*arguments[6:13], *arguments[15:])
    return swin_block(x, weights, attention, arguments[13], Cache(weights.matrices[0], frozen))


register(
    "swin_block",
    "(Tensor x, str name, Tensor[] matrices, Tensor?[] biases, Tensor?[] norms, float[] eps, Tensor[] int8, "
    "Tensor table, Tensor index, SymInt[] size, SymInt[] window, SymInt[] shift, float scale, bool roll_first, "
    "str activation, Tensor? head_scales=None, float mask=-100.0, *, bool frozen=False) -> Tensor",
    _compute,
    lambda x, *_, **__: x.new_empty(x.shape),
)
