"""`tilewright convert`: a tensor in another format, another kind of file, or both."""

from typing import Annotated, Any

import numpy as np
import typer

import tilewright as tw
from tilewright import _core
from tilewright._cli.inputs import placeholder
from tilewright._cli.notation import (
    RAW,
    DType,
    Location,
    TensorType,
    parse_dtype,
    parse_integers,
    parse_location,
)
from tilewright._cli.operators import FORMATS
from tilewright._cli.reading import StoredTensor, find_raw, find_tensor
from tilewright._cli.signature import parsed
from tilewright._cli.terminal import AsJson, Force, Threads, print_json, progress
from tilewright._cli.writing import choose_destination
from tilewright._reference import Array

PLAIN_OF_RANK = {4: "NCHW", 5: "NCDHW"}


def word_of(dtype: DType) -> DType:
    """trans_data moves at most 4 bytes as one, so a wider element goes as several words."""
    return np.dtype(f"u{min(dtype.itemsize, 4)}")


def converted_shape(of: TensorType, conversion: dict[str, Any]) -> tuple[int, ...]:
    blank = placeholder(TensorType(word_of(of.dtype), of.shape))
    return tuple(_core._describe_plan(tw.trans_data, {"x": blank, **conversion})["results"][0]["shape"])


def rearranged(values: Array, shape: tuple[int, ...], conversion: dict[str, Any]) -> Array:
    result = np.empty(shape, values.dtype)
    source, target = (each[..., None].view(word_of(values.dtype)) for each in (values, result))
    for word in range(source.shape[-1]):
        tw.trans_data(source[..., word], **conversion, out=target[..., word])
    return result


def find_input(location: Location, dtype: DType | None, conversion: dict[str, Any]) -> StoredTensor:
    if location.suffix not in RAW or location.detail is not None:
        if dtype is not None:
            raise ValueError(f"{location}: it states its own dtype; --dtype is for a raw file that does not")
        return find_tensor(location)
    shape, src = conversion["shape"], conversion["src"]
    if dtype is None or shape is None:
        raise ValueError(f"{location}: a raw file needs --dtype and --shape, or to be written {location}:float16:2x3")
    plain = "ND" if src in ("ND", "NZ", "FRACTAL_NZ") else PLAIN_OF_RANK.get(len(shape), "ND")
    stored = converted_shape(TensorType(dtype, shape), conversion | {"src": plain, "dst": src})
    return find_raw(location.path, TensorType(dtype, stored))


def convert(
    source: Annotated[str, typer.Argument(metavar="IN", help="FILE, ARCHIVE:NAME or RAW:DTYPE:SHAPE")],
    target: Annotated[str, typer.Argument(metavar="OUT", help="FILE or ARCHIVE:NAME")],
    src: Annotated[str | None, typer.Option("--from", metavar="FORMAT", help=f"{FORMATS}.")] = None,
    dst: Annotated[
        str | None, typer.Option("--to", metavar="FORMAT", help="A format of the same logical rank.")
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option("--shape", metavar="SHAPE", help="The logical, channels-first shape, for a blocked or raw IN."),
    ] = None,
    dtype: Annotated[str | None, typer.Option("--dtype", metavar="DTYPE", help="The dtype of a raw IN.")] = None,
    c0: Annotated[
        int | None,
        typer.Option("--c0", metavar="N", help="The channel block: by default 32 for 1-byte types, else 16."),
    ] = None,
    groups: Annotated[int, typer.Option(metavar="N", help="The groups of a FRACTAL_Z weight.")] = 1,
    force: Force = False,
    threads: Threads = 0,
    as_json: AsJson = False,
) -> None:
    """Copy a tensor, bit for bit, to another format or kind of file.

    Without --from and --to, only the kind of file changes.
    """
    tw.set_num_threads(threads)
    if (src is None) != (dst is None) or (src is None and (c0 is not None or groups != 1)):
        raise typer.BadParameter("a change of format needs both --from and --to")
    conversion = {
        "src": "ND" if src is None else src.upper(),
        "dst": "ND" if dst is None else dst.upper(),
        "shape": None if shape is None else parsed(parse_integers, shape, "--shape"),
        "c0": c0,
        "groups": groups,
    }
    stored = find_input(
        parse_location(source), None if dtype is None else parsed(parse_dtype, dtype, "--dtype"), conversion
    )
    result_shape = converted_shape(stored.type, conversion)
    name = stored.location.detail or "output"
    destination = choose_destination(parse_location(target), [name], [stored.location.path], force)
    values = stored.load()
    if src is not None:
        with progress("Converting"):
            values = rearranged(values, result_shape, conversion)
    destination.write([values])
    if as_json:
        print_json({"input": stored.type.facts(), "outputs": destination.facts([values])})
    else:
        print(destination.describe([values]))
