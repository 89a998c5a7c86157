"""Saves and loads an optimised model's tensors, as safetensors.

The file holds the state dict, with a shared tensor under its first name only. Its metadata has "tilewright.version",
and "tilewright.int8", a JSON list of the names of the blocks that run in int8.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from tilewright._replacing import replacing
from tilewright.torch._geometry import Algorithm
from tilewright.torch._int8 import attach, swin_blocks
from tilewright.torch._optimize import optimize, require_optimized, seal_weights
from tilewright.torch._swin_block import INT8, SwinBlock
from tilewright.torch._swin_operator import INT8_NAMES

FORMAT_VERSION = "1"
_VERSION_KEY, _INT8_KEY = "tilewright.version", "tilewright.int8"


def _first_names(state: Mapping[str, Tensor]) -> dict[str, str]:
    """For each entry, the first name under which its tensor appears."""
    first: dict[int, str] = {}
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"safetensors holds only tensors, but the model's {name} is a {type(value).__name__}")
        first.setdefault(id(value), name)
    return {name: first[id(value)] for name, value in state.items()}


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes the weights and scales of a result of `optimize`. The file appears whole or not at all."""
    require_optimized("save", model)
    state = model.state_dict(keep_vars=True)
    names = set(_first_names(state).values())
    tensors = {name: state[name].detach().clone(memory_format=torch.contiguous_format) for name in names}
    int8 = {name: block for name, block in swin_blocks(model).items() if INT8 in block.module._modules}
    for block in int8.values():  # Refuses what load would refuse.
        block.pack()
    metadata = {"format": "pt", _VERSION_KEY: FORMAT_VERSION, _INT8_KEY: json.dumps(list(int8))}
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"save: there is no folder for {path}")
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, metadata))


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors, and the names of the int8 blocks."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if _VERSION_KEY not in metadata:
                raise ValueError("it was not written by tilewright.torch.save")
            if (version := metadata[_VERSION_KEY]) != FORMAT_VERSION:
                raise ValueError(f"it has format version {version}, and this Tilewright reads {FORMAT_VERSION}")
            int8 = json.loads(metadata.get(_INT8_KEY, "null"))
            if not isinstance(int8, list) or not all(isinstance(name, str) for name in int8):
                raise ValueError(f"its {_INT8_KEY} is not a list of names")
            return file.get_tensors(), int8
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is not a safetensors file ({error})") from None


def _restore_int8(block: SwinBlock, name: str, tensors: Mapping[str, Tensor]) -> None:
    keys = {field: f"{name}.{INT8}.{field}".removeprefix(".") for field in INT8_NAMES}
    if missing := [key for key in keys.values() if key not in tensors]:
        raise ValueError(f"it lacks {missing[0]}")
    linears = block.parts.linears
    shapes = {"qkv": (3 * linears[0].in_features, linears[0].in_features), "projection": linears[-3].weight.shape}
    shapes |= {"first": linears[-2].weight.shape, "second": linears[-1].weight.shape}
    for field, shape in {"source": (), **{f"{layer}_weight": shape for layer, shape in shapes.items()}}.items():
        if tensors[keys[field]].shape != shape:
            raise ValueError(f"{keys[field]} has shape {tuple(tensors[keys[field]].shape)}, not {tuple(shape)}")
    attach(block, {field: tensors[key].clone() for field, key in keys.items()})


def _restore(model: nn.Module, tensors: Mapping[str, Tensor], int8: list[str], freeze: bool) -> None:
    blocks = swin_blocks(model)
    for block in blocks.values():
        block.module._modules.pop(INT8, None)
    for name in int8:
        if name not in blocks:
            raise ValueError(f"it has int8 weights for {name}, which is not a Swin block that Tilewright can run")
        _restore_int8(blocks[name], name, tensors)
    state = model.state_dict(keep_vars=True)
    stored_as = _first_names(state)
    if extra := tensors.keys() - stored_as.values():
        raise ValueError(f"the model has no {min(extra)}")
    for name in dict.fromkeys(stored_as.values()):
        if name not in tensors:
            raise ValueError(f"it lacks {name}")
        stored, wanted = (f"{t.dtype} {tuple(t.shape)}" for t in (tensors[name], state[name]))
        if stored != wanted:
            raise ValueError(f"its {name} is {stored}, but the model's is {wanted}")
    model.load_state_dict({name: tensors[first] for name, first in stored_as.items()})
    if not freeze:
        seal_weights(model)
    for name in int8:
        blocks[name].pack()


def load(
    model: nn.Module,
    path: str | os.PathLike[str],
    *,
    fuse: bool = True,
    algorithm: Algorithm = "auto",
    weight_memory: float | None = None,
    freeze: bool = False,
) -> nn.Module:
    """An optimised copy of `model`, which gives only the architecture, with the tensors that `save` wrote."""
    result = optimize(model, fuse=fuse, algorithm=algorithm, weight_memory=weight_memory, freeze=freeze)
    try:
        with torch.inference_mode(False), torch.no_grad():
            _restore(result, *_read(path), freeze)
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
    return result
