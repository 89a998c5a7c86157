"""Reads tensor files. A header is believed only as far as the file's size bears it out, and nothing is unpickled."""

import io
import json
import stat
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Literal, TypeAlias

import numpy as np
import psutil
import safetensors

from tilewright._cli.notation import (
    ARCHIVES,
    DTYPES,
    DType,
    Location,
    TensorType,
    format_bytes,
    parse_dtype,
    parse_type,
)
from tilewright._cli.terminal import progress
from tilewright._reference import Array

MAX_FILE_BYTES = 1 << 40
MAX_NPY_HEADER_BYTES = 10_000
MAX_SAFETENSORS_HEADER_BYTES = 16 << 20
CHUNK_BYTES = 4 << 20

#: The first bytes of what users mistake for a tensor file.
SIGNATURES = {
    b"\x93NUMPY": "a .npy file",
    b"PK\x03\x04": "a zip archive, such as a .npz file or a PyTorch pickle",
    b"\x1f\x8b\x08": "compressed with gzip",
    b"version https://git-lfs": "a Git LFS pointer, whose content has not been pulled",
    **{bytes([0x80, protocol]): "a pickle, which can run code and is never loaded" for protocol in range(2, 6)},
}

Opener: TypeAlias = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class StoredTensor:
    """A tensor whose header has been checked, and whose values have not been read."""

    location: Location
    type: TensorType
    open: Opener
    offset: int = 0
    order: Literal["C", "F"] = "C"

    def load(self) -> Array:
        """The values, row-major and in native byte order, so that how they were stored cannot change a result."""
        size, memory = self.type.nbytes, psutil.virtual_memory().total
        with blaming(self.location), self.open() as file, progress(f"Reading {self.location}", size) as report:
            if size > memory:
                raise ValueError(f"{self.type} takes {format_bytes(size)}, and this machine has {format_bytes(memory)}")
            file.seek(self.offset)
            # The buffer grows with what really arrives, because only unpacking shows whether a zip's sizes are true.
            data = bytearray()
            while chunk := file.read(min(CHUNK_BYTES, size - len(data))):
                data += chunk
                report(advance=len(chunk))
            check_size(self.type, len(data))
            values = np.frombuffer(data, self.type.dtype).reshape(self.type.shape, order=self.order)
            return np.asarray(values, self.type.dtype.newbyteorder("="), order="C")


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Turns whatever a bad file can raise into a ValueError that names it."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"{culprit}: {error.strerror or error}") from error
    except MemoryError as error:
        raise ValueError(f"{culprit}: there is not enough memory for it") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, safetensors.SafetensorError) as error:
        raise ValueError(f"{culprit}: it is truncated or damaged ({str(error) or 'its data ends early'})") from error
    except ValueError as error:
        raise ValueError(f"{culprit}: {error}") from error


def check_size(expected: TensorType, size: int) -> None:
    if size != expected.nbytes:
        fault = "it is truncated, or not of that type" if size < expected.nbytes else "it holds more than that"
        raise ValueError(f"{expected} takes {expected.nbytes} bytes, but there are {size}: {fault}")


def size_of_file(path: Path) -> int:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"a file may have at most {format_bytes(MAX_FILE_BYTES)}, got {status.st_size} bytes")
    return status.st_size


def wrong_kind(head: bytes, expected: str) -> ValueError:
    found = next((kind for signature, kind in SIGNATURES.items() if head.startswith(signature)), None)
    return ValueError(f"it is not {expected}" + (f", but {found}" if found else "" if head else ", but empty"))


def parse_npy_header(opener: Opener) -> tuple[tuple[int, ...], bool, DType, int]:
    """The shape, whether it is column-major, the dtype, and where the values start."""
    # NumPy would allocate whatever length the header claims for itself, so it gets only the start of the file.
    with opener() as file:
        head = io.BytesIO(file.read(MAX_NPY_HEADER_BYTES))
    if not head.getvalue().startswith(np.lib.format.MAGIC_PREFIX):
        raise wrong_kind(head.getvalue(), "a .npy file")
    try:
        major, _ = np.lib.format.read_magic(head)
        if major not in (1, 2, 3):
            raise ValueError(f"unknown version {major}")
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of headers that Python 2 wrote
            shape, fortran_order, dtype = read(head)
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError) as error:
        limit = f"longer than {MAX_NPY_HEADER_BYTES} bytes"
        raise ValueError(f"its header is truncated, damaged or {limit} ({str(error)[:100]})") from error
    return shape, fortran_order, dtype, head.tell()


def read_npy_header(location: Location, opener: Opener, size: int) -> StoredTensor:
    shape, fortran_order, dtype, offset = parse_npy_header(opener)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which can run code and are never loaded")
    if dtype == np.dtype("V2"):  # all that NumPy records of bfloat16
        dtype = np.dtype("bfloat16")
    if dtype.name not in DTYPES:
        raise ValueError(f"it has the unsupported dtype {dtype}; the dtypes are {', '.join(DTYPES)}")
    claimed = TensorType(dtype, shape)
    check_size(claimed, size - offset)
    return StoredTensor(location, claimed, opener, offset, "F" if fortran_order else "C")


@contextmanager
def open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    if member.flag_bits & 1:
        raise ValueError("it is encrypted")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed by a method other than deflate, which is NumPy's")
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file


def tensor_name(member: zipfile.ZipInfo) -> str | None:
    """None for a member of a .npz file that is no tensor."""
    name = member.filename.removesuffix(".npy")
    return None if name == member.filename or name.startswith("__MACOSX/") else name


def list_npz(path: Path, head: bytes) -> dict[str, Callable[[], StoredTensor]]:
    if not head.startswith(b"PK"):
        raise wrong_kind(head, "a .npz file")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if any(member.filename.endswith(".pkl") for member in members):
        raise ValueError("it holds a pickle, which can run code and is never loaded")
    found: dict[str, Callable[[], StoredTensor]] = {}
    for member in members:
        if (name := tensor_name(member)) is None:
            continue
        if name in found:
            raise ValueError(f"it holds two tensors named '{name}'")
        opener = partial(open_member, path, member)
        found[name] = partial(read_npy_header, Location(path, name), opener, member.file_size)
    return found


def list_safetensors(path: Path, head: bytes, size: int) -> dict[str, Callable[[], StoredTensor]]:
    length = int.from_bytes(head[:8], "little")
    if head[8:9] != b"{":
        raise wrong_kind(head, "a .safetensors file")
    if length > size - 8:
        raise ValueError(f"its header claims {length} bytes of a file of {size}: it is truncated or damaged")
    if length > MAX_SAFETENSORS_HEADER_BYTES:
        raise ValueError(f"a header may have at most {format_bytes(MAX_SAFETENSORS_HEADER_BYTES)}, got {length} bytes")
    # The library checks the header against the file. It does not read the values, since it panics if memory is short.
    with safetensors.safe_open(path, "numpy", backend="pread") as checked, path.open("rb") as file:
        names, header = checked.keys(), json.loads(file.read(8 + length)[8:])

    def read(name: str) -> StoredTensor:
        entry = header[name]
        claimed = TensorType(parse_dtype(entry["dtype"]), tuple(entry["shape"]))
        offset = 8 + length + entry["data_offsets"][0]
        return StoredTensor(Location(path, name), claimed, lambda: path.open("rb"), offset)

    return {name: partial(read, name) for name in names}


def list_archive(path: Path) -> dict[str, Callable[[], StoredTensor]]:
    """For each name, a function that reads that tensor's header. One bad tensor does not bar the others."""
    with blaming(path):
        size = size_of_file(path)
        with path.open("rb") as file:
            head = file.read(64)
        return list_npz(path, head) if path.suffix.lower() == ".npz" else list_safetensors(path, head, size)


def find_in_archive(location: Location) -> StoredTensor:
    tensors = list_archive(location.path)
    name = next(iter(tensors)) if location.detail is None and len(tensors) == 1 else location.detail
    with blaming(location):
        if name is not None and name in tensors:
            return tensors[name]()
        if not tensors:
            raise ValueError("it holds no tensor")
        known = ", ".join(list(tensors)[:6]) + (", ... (`tilewright info FILE` lists all)" if len(tensors) > 6 else "")
        fault = f"it holds {len(tensors)} tensors" if name is None else "there is no such tensor"
        raise ValueError(f"{fault}; write FILE:NAME with one of {known}")


def find_raw(path: Path, claimed: TensorType) -> StoredTensor:
    with blaming(path):
        check_size(claimed, size_of_file(path))
    return StoredTensor(Location(path), claimed, lambda: path.open("rb"))


def find_tensor(location: Location) -> StoredTensor:
    path = location.path
    if location.suffix in ARCHIVES:
        return find_in_archive(location)
    with blaming(path):
        if location.suffix == ".npy":
            return read_npy_header(location, lambda: path.open("rb"), size_of_file(path))
        if location.detail is None:
            raise ValueError(f"a raw file needs its dtype and shape, as in {path}:float16:2x3")
        claimed = parse_type(location.detail)
    return find_raw(path, claimed)
