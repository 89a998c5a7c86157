"""The `tilewright` command."""

import sys
from typing import Annotated

import typer
from rich.console import Console

import tilewright as tw
from tilewright._demo import cases, measure, report

app = typer.Typer(
    help="Inference operators that read any layout and write any layout.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Threads = Annotated[int, typer.Option(help="Threads to run on; 0 is OpenMP's own count.")]


def describe_peaks(peaks: dict[str, float]) -> str:
    return ", ".join(f"{dtype} {peak / 1e9:.0f}" for dtype, peak in peaks.items()) + " GOP/s"


@app.command()
def info(threads: Threads = 0) -> None:
    """Show the version, the instruction sets, the threads and this machine's measured peak."""
    tw.set_num_threads(threads)
    isa = tw.default_isa()
    peaks = dict.fromkeys(("float32", "float16", "bfloat16", "int8"), 0.0)
    for _ in range(measure.ROUNDS):
        peaks = measure.raise_peaks(peaks)
    print(f"Tilewright {tw.__version__}")
    print(f"Instruction set: {isa} (available: {', '.join(tw.available_isas())})")
    print(f"Threads: {tw.get_num_threads()}")
    print(f"Peak, best of {measure.ROUNDS}: {describe_peaks(peaks)}")


@app.command()
def demo(threads: Threads = 0) -> None:
    """Run every operator at real model sizes, check it against float64 and show its share of the peak."""
    tw.set_num_threads(threads)
    print(f"Tilewright {tw.__version__}, {tw.default_isa()}, threads: {tw.get_num_threads()}", flush=True)
    # The status line is redrawn rarely, so that it does not disturb the timings.
    with Console(stderr=True).status("Preparing", refresh_per_second=1) as status:
        measurements, peaks = measure.measure(cases.all_cases(), status.update)
    # A log or a pipe has no width to fit.
    Console(width=None if sys.stdout.isatty() else 120).print(report.table(measurements, peaks))
    print(f"\nPeak: {describe_peaks(peaks)}\n{report.NOTES}")
    wrong = sum(not each.correct for each in measurements)
    if wrong:
        print(f"error: {wrong} of {len(measurements)} results differ from the reference", file=sys.stderr)
        raise typer.Exit(1)
    print(f"All {len(measurements)} results agree with the reference.")


def main() -> None:
    try:
        app(prog_name="tilewright")
    except ValueError as error:
        sys.exit(f"error: {error}")
