"""Measurements as a table and as plain data."""

import math
from itertools import groupby
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from tilewright._demo.measure import LEAST_RUNS_PER_ROUND, ROUNDS, Measurement

NOTES = f"""\
* The weights are packed before timing. Other rows pack inside the timed call.
Times are of {ROUNDS * LEAST_RUNS_PER_ROUND} or more calls with out=, and rates follow the best.
GOP counts the multiplies and adds of the direct method; GB counts bytes read plus written.
"x copy" is the time over that of a plain copy with the same traffic. Peaks are the best of {ROUNDS}.
Error is relative L2 against float64 (for the built-in matmul cases, on sampled rows)."""


def speed_cells(each: Measurement, peaks: dict[str, float]) -> tuple[str, str]:
    if not each.case.operations:
        return f"{each.bytes_moved / each.seconds / 1e9:.1f} GB", f"{each.seconds / each.copy_seconds:.1f}x copy"
    rate = each.case.operations / each.seconds
    return f"{rate / 1e9:.0f} GOP", f"{rate / peaks[each.case.dtype]:.0%} peak"


def error_cell(each: Measurement) -> str:
    if each.correct is None:
        return "unchecked"
    return f"{f'{each.error:.0e}' if each.error else 'exact'} {'ok' if each.correct else 'WRONG'}"


def facts(each: Measurement, peaks: dict[str, float]) -> dict[str, Any]:
    case, computes = each.case, each.case.operations > 0
    return {
        "operator": case.operator,
        "case": case.title,
        "dtype": case.dtype,
        "packed_before_timing": case.constant,
        "calls": len(each.times),
        "best_seconds": each.seconds,
        "median_seconds": each.median_seconds,
        "operations": case.operations if computes else None,
        "share_of_peak": case.operations / each.seconds / peaks[case.dtype] if computes else None,
        "bytes_moved": None if computes else each.bytes_moved,
        "copy_seconds": None if computes else each.copy_seconds,
        "error": each.error if math.isfinite(each.error) else None,
        "correct": each.correct,
    }


def describe_peaks(peaks: dict[str, float]) -> str:
    return ", ".join(f"{dtype} {peak / 1e9:.0f}" for dtype, peak in peaks.items()) + " GOP/s"


def table(measurements: list[Measurement], peaks: dict[str, float]) -> Table:
    result = Table("Case", "Type", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("Best ms", "Median", "Per second", "Against", "Error"):
        result.add_column(heading, justify="right", no_wrap=True)
    for operator, group in groupby(measurements, lambda each: each.case.operator):
        result.add_row(operator, style="bold")
        for each in group:
            result.add_row(
                Text(f"  {each.case.title}{' *' if each.case.constant else ''}"),
                each.case.dtype,
                f"{each.seconds * 1e3:.3f}",
                f"{each.median_seconds * 1e3:.3f}",
                *speed_cells(each, peaks),
                error_cell(each),
                style="red" if each.correct is False else None,
            )
    return result
