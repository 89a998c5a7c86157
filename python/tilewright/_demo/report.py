"""The demo's table."""

from itertools import groupby

from rich import box
from rich.table import Table

from tilewright._demo.measure import LEAST_RUNS_PER_ROUND, ROUNDS, Measurement

NOTES = f"""\
* The weight is a tw.constant, packed before timing. Other rows pack inside the timed call.
Times are the best of {ROUNDS * LEAST_RUNS_PER_ROUND} or more calls with out=; peaks are the best of {ROUNDS}.
GOP counts the multiplies and adds of the direct method; GB counts bytes read plus written.
"x copy" is the time over that of a plain copy with the same traffic.
Error is relative L2 against float64 (for matmul, on sampled rows)."""


def speed_cells(each: Measurement, peaks: dict[str, float]) -> tuple[str, str]:
    if not each.case.operations:
        return f"{each.bytes_moved / each.seconds / 1e9:.1f} GB", f"{each.seconds / each.copy_seconds:.1f}x copy"
    rate = each.case.operations / each.seconds
    return f"{rate / 1e9:.0f} GOP", f"{rate / peaks[each.case.dtype]:.0%} peak"


def table(measurements: list[Measurement], peaks: dict[str, float]) -> Table:
    result = Table("Case", "Type", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("ms", "Per second", "Against", "Error"):
        result.add_column(heading, justify="right", no_wrap=True)
    for operator, group in groupby(measurements, lambda each: each.case.operator):
        result.add_row(operator, style="bold")
        for each in group:
            result.add_row(
                f"  {each.case.title}{' *' if each.case.constant else ''}",
                each.case.dtype,
                f"{each.seconds * 1e3:.2f}",
                *speed_cells(each, peaks),
                f"{f'{each.error:.0e}' if each.error else 'exact'} {'ok' if each.correct else 'WRONG'}",
                style=None if each.correct else "red",
            )
    return result
