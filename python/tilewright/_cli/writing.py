"""Writes tensor files. An output appears whole or not at all, and a file that it replaces stays whole until then."""

import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tilewright._cli.losses import first_loss
from tilewright._cli.notation import ARCHIVES, RAW, Location, TensorType
from tilewright._cli.reading import blaming
from tilewright._cli.terminal import exiting_on_signals, printable, progress
from tilewright._reference import Array
from tilewright._replacing import replacing


def write_npz(path: Path, tensors: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keywords, so it cannot store one called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values, allow_pickle=False)


def write_safetensors(path: Path, tensors: dict[str, Array]) -> None:
    try:
        safetensors.numpy.save_file(tensors, path)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error


@dataclass(frozen=True)
class Destination:
    """Where results will go, and under which names."""

    location: Location
    names: Sequence[str]

    def write(self, results: Iterable[Array]) -> None:
        path, suffix = self.location.path, self.location.suffix
        with blaming(path), progress(f"Writing {path}"), exiting_on_signals(), replacing(path) as draft:
            tensors = {name: np.asarray(each, order="C") for name, each in zip(self.names, results, strict=True)}
            if suffix == ".npz":
                write_npz(draft, tensors)
            elif suffix == ".safetensors":
                write_safetensors(draft, tensors)
            else:
                (values,) = tensors.values()
                with draft.open("wb") as file:
                    if suffix not in RAW:
                        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
                    # NumPy's own writers do not say why a write failed.
                    file.write(values.reshape(-1).view(np.uint8).data)

    def facts(self, results: Iterable[Array]) -> list[dict[str, Any]]:
        return [
            {"file": str(self.location.path), "name": name, **TensorType(each.dtype, each.shape).facts()}
            for name, each in zip(self.names, results, strict=True)
        ]

    def describe(self, results: Iterable[Array]) -> str:
        named = self.location.suffix in ARCHIVES
        return "\n".join(
            printable(f"{Location(self.location.path, name if named else None)}: {TensorType(each.dtype, each.shape)}")
            for name, each in zip(self.names, results, strict=True)
        )


def check_replaceable(location: Location, names: Sequence[str], inputs: Iterable[Path]) -> None:
    path, advice = location.path, "choose another output, or pass --force"
    if any(path.samefile(each) for each in inputs):
        raise ValueError(f"{path}: it is also an input; {advice}")
    try:
        loss = first_loss(location, names)
    except ValueError as error:
        raise ValueError(f"{error}; {advice}") from error
    if loss is not None:
        raise ValueError(f"{path}: replacing it would lose {loss}; {advice}")


def choose_destination(location: Location, names: Sequence[str], inputs: Iterable[Path], force: bool) -> Destination:
    """Refuses, before any work is done, an output that cannot hold the results or that would destroy other data."""
    path = location.path
    with blaming(location):
        if location.suffix not in ARCHIVES and len(names) > 1:
            raise ValueError(f"the results {', '.join(names)} need a .npz or .safetensors file")
        if location.detail is not None:
            if location.suffix not in ARCHIVES:
                raise ValueError("a raw output takes the dtype and shape of the result")
            if location.detail in ("", "__metadata__"):
                raise ValueError(f"a tensor cannot be named '{location.detail}'")
            names = [location.detail] if len(names) == 1 else [f"{location.detail}.{name}" for name in names]
        exists = path.exists()
        if exists and not path.is_file():
            raise ValueError("it is not a regular file")
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise ValueError(f"there is no folder {folder}")
        if not os.access(folder, os.W_OK) or (exists and not os.access(path, os.W_OK)):
            raise ValueError("there is no permission to write it")
    if exists and not force:
        check_replaceable(location, names, inputs)
    return Destination(location, names)
