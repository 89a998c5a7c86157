"""Saves and loads an optimised model's tensors, as safetensors.

The file holds the state dict, with a shared tensor under its first name only. Its metadata has "tilewright.version",
and "tilewright.int8", a JSON list of the names of the modules that run in int8. In version 1 those are all Swin
blocks, and in version 2 some are patch mergings. A file has the lowest version that fits it.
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
from tilewright.torch._int8 import Quantizable, attach, clear, quantizable
from tilewright.torch._int8_tensors import INT8, int8_names
from tilewright.torch._merging import Merging
from tilewright.torch._optimize import optimize, require_optimized, seal_weights

_VERSIONS = "1", "2"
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
    int8 = {name: part for name, part in quantizable(model).items() if INT8 in part.module._modules}
    for part in int8.values():  # Refuses what load would refuse.
        part.pack()
    version = "2" if any(isinstance(part, Merging) for part in int8.values()) else "1"
    metadata = {"format": "pt", _VERSION_KEY: version, _INT8_KEY: json.dumps(list(int8))}
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"save: there is no folder for {path}")
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, metadata))


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors, and the names of the int8 modules."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if _VERSION_KEY not in metadata:
                raise ValueError("it was not written by tilewright.torch.save")
            if (version := metadata[_VERSION_KEY]) not in _VERSIONS:
                raise ValueError(
                    f"it has format version {version}, and this Tilewright reads {' and '.join(_VERSIONS)}"
                )
            int8 = json.loads(metadata.get(_INT8_KEY, "null"))
            if not isinstance(int8, list) or not all(isinstance(name, str) for name in int8):
                raise ValueError(f"its {_INT8_KEY} is not a list of names")
            return file.get_tensors(), int8
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is not a safetensors file ({error})") from None


def _restore_int8(part: Quantizable, name: str, tensors: Mapping[str, Tensor]) -> None:
    layers = part.float_layers()
    keys = {field: f"{name}.{INT8}.{field}".removeprefix(".") for field in int8_names(layers)}
    if missing := [key for key in keys.values() if key not in tensors]:
        raise ValueError(f"it lacks {missing[0]}")
    shapes = {"source": (), **{f"{layer}_weight": weight.shape for layer, (weight, _) in layers.items()}}
    for field, shape in shapes.items():
        if tensors[keys[field]].shape != shape:
            raise ValueError(f"{keys[field]} has shape {tuple(tensors[keys[field]].shape)}, not {tuple(shape)}")
    attach(part, {field: tensors[key].clone() for field, key in keys.items()})


def _restore(model: nn.Module, tensors: Mapping[str, Tensor], int8: list[str], freeze: bool) -> None:
    parts = quantizable(model)
    clear(parts.values(), for_int8=bool(int8))
    for name in int8:
        if name not in parts:
            raise ValueError(
                f"it has int8 weights for {name}, which is not a Swin block that Tilewright can run, nor a merging"
            )
        _restore_int8(parts[name], name, tensors)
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
        parts[name].pack()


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
