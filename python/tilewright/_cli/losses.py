"""What an output file holds besides the tensors that are about to replace those in it."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import safetensors

from tilewright._cli.notation import ARCHIVES, Location
from tilewright._cli.reading import blaming, list_archive, parse_npy_header, tensor_name


def extras_of_npz(path: Path) -> Iterator[str]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if tensor_name(member) is None and not (member.is_dir() and member.file_size == 0):
                yield f"members that are not tensors, such as '{member.filename}'"
        if archive.comment or any(member.comment for member in archive.infolist()):
            yield "its comment"


def extras_of_safetensors(path: Path) -> Iterator[str]:
    with safetensors.safe_open(path, "numpy", backend="pread") as file:
        for key in sorted(file.metadata() or {}):
            yield f"its metadata, such as '{key}'"


def extras_of_npy(path: Path) -> Iterator[str]:
    try:
        shape, _, dtype, offset = parse_npy_header(lambda: path.open("rb"))
    except ValueError:
        # numpy.savez writes an archive to an open file of any name, and numpy.load reads it.
        if zipfile.is_zipfile(path):
            yield "the archive that it really is"
        return
    if dtype.hasobject:
        yield "the Python objects that it holds"
    # numpy.save adds to an open file, and numpy.load reads the arrays in turn.
    elif (rest := path.stat().st_size - offset - math.prod(shape) * dtype.itemsize) > 0:
        yield f"the {rest} bytes that follow its first array"


EXTRAS = {".npz": extras_of_npz, ".safetensors": extras_of_safetensors, ".npy": extras_of_npy}


def first_loss(location: Location, names: Sequence[str]) -> str | None:
    """In words. It raises ValueError for an archive that cannot be read, since that may hold anything."""
    path = location.path
    if location.suffix not in EXTRAS or path.stat().st_size == 0:
        return None
    if location.suffix in ARCHIVES and (others := [name for name in list_archive(path) if name not in names]):
        return f"other tensors, such as '{others[0]}'"
    with blaming(path):
        return next(EXTRAS[location.suffix](path), None)
