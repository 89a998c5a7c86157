"""Makes a CUDA build share PyTorch's NVIDIA libraries. It must be imported before the extension.

A process holds one library of each name: the first that is loaded. The extension's own search path leads to the toolkit
that it was built with, whose libraries PyTorch may refuse or fail to link with. So where PyTorch is installed with its
own, those are loaded first. PyTorch itself is not imported.
"""

import ctypes
import mmap
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

SHARED = ("libcudart.so", "libcublasLt.so", "libcudnn.so")
SHT_DYNAMIC, DT_NEEDED = 6, 1


def needed_libraries(path: str) -> list[str]:
    """The names of the libraries that a 64-bit ELF file is linked with. Any other file has none."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf:
        if elf[:5] != b"\x7fELF\x02":
            return []
        table, entry_size, count = struct.unpack_from("=40xQ10xHH", elf)
        sections = [struct.unpack_from("=4xI16xQQI", elf, table + index * entry_size) for index in range(count)]
        starts = [
            sections[strings][1] + value
            for kind, offset, size, strings in sections
            if kind == SHT_DYNAMIC
            for tag, value in struct.iter_unpack("=qQ", elf[offset : offset + size])
            if tag == DT_NEEDED
        ]
        return [os.fsdecode(elf[start : elf.find(b"\0", start)]) for start in starts]


def torch_library_folders() -> Iterator[Path]:
    """Where PyTorch's libraries may lie, in the order that it looks."""
    spec = None if "torch" in sys.modules else find_spec("torch")
    if spec is None or not spec.submodule_search_locations:
        return
    package = Path(spec.submodule_search_locations[0])
    yield from sorted(package.parent.glob("nvidia/*/lib"))
    yield package / "lib"
    yield from (prefix / "lib" for prefix in package.parents if (prefix / "conda-meta").is_dir())
    for entry in sys.path:
        yield from sorted(Path(entry).glob("nvidia/*/lib"))


def is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def share_with_torch(extension: str) -> None:
    needed = needed_libraries(extension)
    names = [name for name in needed if name.startswith(SHARED)]
    if not names:
        return
    # A search path in the extension also hides the interpreter's, by which conda finds its newer C++ library.
    for name in needed:
        if name not in names and Path(sys.base_prefix, "lib", name).is_file():
            with suppress(OSError):
                ctypes.CDLL(name)
    folders = list(torch_library_folders())
    for name in names:
        found = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if found is not None and not is_loaded(name):
            # One that does not load is of no use to PyTorch either, and the toolkit's then serves.
            with suppress(OSError):
                ctypes.CDLL(str(found))


if (_extension := find_spec("tilewright._core")) is not None and _extension.origin is not None:
    share_with_torch(_extension.origin)
