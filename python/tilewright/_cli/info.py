"""`tilewright info`: what this machine can do, or what files hold."""

from collections.abc import Iterator
from typing import Annotated

import typer

import tilewright as tw
from tilewright._cli.notation import ARCHIVES, Location, format_bytes, parse_location
from tilewright._cli.reading import StoredTensor, blaming, find_tensor, list_archive
from tilewright._cli.terminal import AsJson, Threads, print_json, printable, progress, tell
from tilewright._demo import measure, report


def show_machine(as_json: bool) -> None:
    isa, available, threads = tw.default_isa(), tw.available_isas(), tw.get_num_threads()
    peaks = dict.fromkeys(("float32", "float16", "bfloat16", "int8"), 0.0)
    with progress("Measuring the peak", redraws_per_second=1):
        for _ in range(measure.ROUNDS):
            peaks = measure.raise_peaks(peaks)
    if as_json:
        print_json(
            {"tilewright": tw.__version__, "isa": isa, "available_isas": available, "threads": threads, "peaks": peaks}
        )
        return
    print(f"Tilewright {tw.__version__}")
    print(f"Instruction set: {isa} (available: {', '.join(available)})")
    print(f"Threads: {threads}")
    print(f"Peak, best of {measure.ROUNDS}: {report.describe_peaks(peaks)}")


def tensors_in(location: Location) -> Iterator[StoredTensor]:
    if location.suffix not in ARCHIVES or location.detail is not None:
        yield find_tensor(location)
        return
    for name, read in list_archive(location.path).items():
        try:
            with blaming(Location(location.path, name)):
                yield read()
        except ValueError as error:
            tell("note", str(error))


def info(
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Tensor files to list.")] = None,
    threads: Threads = 0,
    as_json: AsJson = False,
) -> None:
    """Describe this machine, or list the tensors in files."""
    tw.set_num_threads(threads)
    if not files:
        show_machine(as_json)
        return
    tensors = [tensor for text in files for tensor in tensors_in(parse_location(text))]
    if as_json:
        facts = [
            {"file": str(each.location.path), "name": each.location.detail, **each.type.facts()} for each in tensors
        ]
        print_json({"tensors": facts})
        return
    for each in tensors:
        print(printable(f"{each.location}: {each.type} ({format_bytes(each.type.nbytes)})"))
