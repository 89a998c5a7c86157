"""How the command line spells numbers, shapes, types and the place of a tensor. Each parser raises ValueError."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

MAX_RANK = 12
MAX_ELEMENTS = 2**48

ARCHIVES = (".npz", ".safetensors")
RAW = (".bin", ".raw")
SUFFIXES = (".npy", *ARCHIVES, *RAW)
PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib")

# These come before NumPy's own short names, which count bytes: its "i8" is int64.
SHORT_DTYPES = {"bf16": "bfloat16", "bool": "bool"}
SHORT_DTYPES |= {f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)}
SHORT_DTYPES |= {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
DTYPES = tuple(dict.fromkeys(SHORT_DTYPES.values()))


def parse_integers(text: str) -> tuple[int, ...]:
    """Takes 1x2x3, 1,2,3 and (1, 2, 3)."""
    bare = re.sub(r"\s", "", text).strip("()[]").removesuffix(",")
    if not re.fullmatch(r"-?[0-9]{1,19}([x,]-?[0-9]{1,19})*", bare):
        raise ValueError(f"expected integers such as 2 or 1,2,2, got '{text}'")
    return tuple(map(int, re.split("[x,]", bare)))


def parse_reals(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def parse_padding(text: str) -> str | tuple[int, ...] | tuple[tuple[int, ...], ...]:
    if text in ("same", "valid"):
        return text
    values = parse_integers(text)
    return (values[:2], values[2:4], values[4:]) if len(values) == 6 else values


def parse_activation(text: str) -> str | tuple[str, float]:
    name, colon, slope = text.partition(":")
    return (name, float(slope)) if colon else name


def parse_dtype(text: str) -> DType:
    """A name, after an optional < or > for the byte order."""
    order, name = (text[0], text[1:]) if text.startswith(("<", ">")) else ("<", text)
    name = SHORT_DTYPES.get(name.lower(), name.lower())
    if name not in DTYPES:
        raise ValueError(f"unknown dtype '{text}'; the dtypes are {', '.join(DTYPES)}")
    return np.dtype(name).newbyteorder(">") if order == ">" else np.dtype(name)


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def format_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:.1f} {' KMGTP'[power]}iB" if power else f"{count} bytes"


@dataclass(frozen=True)
class TensorType:
    """What a header says of a tensor. One past the library's limits cannot be made."""

    dtype: DType
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK:
            raise ValueError(f"a tensor may have at most {MAX_RANK} axes, got {len(self.shape)}")
        if any(extent < 0 or isinstance(extent, bool) for extent in self.shape):
            raise ValueError(f"extents must be numbers from 0 up, got {format_shape(self.shape)}")
        if math.prod(extent or 1 for extent in self.shape) > MAX_ELEMENTS:
            raise ValueError(f"a tensor may have at most 2^48 elements, got {format_shape(self.shape)}")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def facts(self) -> dict[str, Any]:
        return {"dtype": self.dtype.name, "shape": list(self.shape)}

    def __str__(self) -> str:
        return f"{self.dtype.name} {format_shape(self.shape)}"


def parse_type(text: str, default: DType | None = None) -> TensorType:
    """DTYPE:SHAPE, where a default may stand for the first part."""
    name, colon, shape = text.rpartition(":")
    dtype = parse_dtype(name) if colon else default
    if dtype is None:
        raise ValueError(f"expected a dtype and a shape, such as float16:2x3, got '{text}'")
    return TensorType(dtype, parse_integers(shape))


def is_shape(text: str) -> bool:
    """Whether the text is [DTYPE:]SHAPE rather than a file, whose name has a suffix."""
    return re.fullmatch(r"([<>]?\w+:)?[-0-9x,()\[\] ]+", text) is not None


@dataclass(frozen=True)
class Location:
    """FILE, ARCHIVE:NAME or RAW:DTYPE:SHAPE."""

    path: Path
    detail: str | None = None

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def __str__(self) -> str:
        return str(self.path) if self.detail is None else f"{self.path}:{self.detail}"


def parse_location(text: str) -> Location:
    """The file's name ends at the first known suffix that a colon or the end follows. Both parts may hold colons."""
    suffixes = "|".join(map(re.escape, SUFFIXES + PICKLES))
    match = re.fullmatch(rf"(.*?[^/](?:{suffixes}))(?::(.*))?", text, re.IGNORECASE | re.DOTALL)
    if match is None:
        raise ValueError(f"{text}: a tensor file's name must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}")
    location = Location(Path(match[1]), match[2])
    if location.suffix in PICKLES:
        raise ValueError(f"{text}: such files are pickles, which can run code and are never used; use .safetensors")
    if location.suffix == ".npy" and location.detail is not None:
        raise ValueError(f"{text}: a .npy file holds one tensor, which has no name")
    return location
