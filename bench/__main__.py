"""The command line: chooses cases, measures them, and writes the report."""

import datetime
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import rich.box
import rich.table
import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from bench import report
from bench.case import Case
from bench.chart import chart
from bench.contenders import CONTENDERS, FailedError, UnsupportedError, Workers
from bench.families import FAMILIES
from bench.measure import Effort, measure
from bench.results import Run

FULL, QUICK = Effort(rounds=5, seconds=0.03), Effort(rounds=3, seconds=0.02)
SECONDS_BETWEEN_PEAKS = 15
console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)


def choose(filters: Sequence[str], names: Sequence[str]) -> list[dict[Case, list[str]]]:
    """The cases with their contenders, in groups that share a baseline. A baseline joins the cases that need it."""
    groups: dict[Case, dict[Case, list[str]]] = {}
    for family in FAMILIES:
        if family.on_request and not any(text.lstrip("^").startswith(family.name) for text in filters):
            continue
        for case in family.cases():
            chosen = [name for name in case.contenders if name in names]
            if chosen and (not filters or any(re.search(text, case.name) for text in filters)):
                group = groups.setdefault(case.baseline or case, {})
                if case.baseline and {"tilewright", "tilewright-torch"} & set(chosen):
                    group[case.baseline] = list(
                        dict.fromkeys([case.baseline.contenders[0], *group.get(case.baseline, [])])
                    )
                group[case] = chosen
    return list(groups.values())


def cpu_name() -> str:
    """With the family and model, since a virtual machine's name often tells no generation."""
    facts = dict(
        re.findall(r"^(model name|cpu family|model)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    )
    if len(facts) < 3:
        return platform.machine()
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"


def peak_name(case: Case) -> str:
    return case.peak + " with AVX2" * case.avx2


def raise_peaks(run: Run, cases: Iterable[Case], workers: Workers) -> None:
    """Other load only ever lowers a peak, so each is measured now and then, and the highest figure is kept."""
    for name, case in {peak_name(case): case for case in cases if case.peak}.items():
        with suppress(UnsupportedError, FailedError):
            peak = float(workers.get("tilewright", case.avx2).ask("peak", case.peak)[0])
            run.peaks[name] = max(peak, run.peaks.get(name, 0))


def run_groups(run: Run, groups: Sequence[dict[Case, list[str]]], workers: Workers, effort: Effort) -> None:
    cases = {case.name: case for group in groups for case in group}
    # A thread that redrew the bar would disturb the timing.
    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, auto_refresh=False)
    peaks_due = 0.0
    with progress:
        task = progress.add_task("", total=len(cases))
        for group in groups:
            progress.update(task, description=next(iter(group)).name, refresh=True)
            if time.monotonic() > peaks_due:
                raise_peaks(run, cases.values(), workers)
                peaks_due = time.monotonic() + SECONDS_BETWEEN_PEAKS
            for result in measure(group, workers, effort):
                result.peak = run.peaks.get(peak_name(cases[result.name]))
                run.results.append(result)
                console.print(report.line(result), soft_wrap=True)
            progress.advance(task, len(group))
    raise_peaks(run, cases.values(), workers)
    for result in run.results:
        result.peak = run.peaks.get(peak_name(cases[result.name]))
    order = {
        case.name: place
        for place, case in enumerate(c for f in FAMILIES if report.results_of(run, f) for c in f.cases())
    }
    run.results.sort(key=lambda result: order[result.name])
    run.libraries = workers.versions


def show(run: Run) -> None:
    console.print("\n" + report.setting(run))
    for table in report.tables(run):
        view = rich.table.Table(title=table.title, title_justify="left", box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for place, heading in enumerate(table.header):
            view.add_column(heading, justify="left" if place < table.text_columns else "right", overflow="fold")
        for row in table.rows:
            view.add_row(*row)
        console.print(view)


def main(
    filters: Annotated[
        list[str] | None, typer.Argument(help="Run the cases whose names match one of these regexes.")
    ] = None,
    only: Annotated[str, typer.Option(help=f"Contenders, with commas: {', '.join(CONTENDERS)}.")] = ",".join(
        CONTENDERS
    ),
    quick: Annotated[bool, typer.Option("--quick", help="Take fewer and shorter turns.")] = False,
    threads: Annotated[int, typer.Option(min=1)] = 2,
    list_cases: Annotated[bool, typer.Option("--list", help="Only print the names of the cases.")] = False,
    load: Annotated[
        list[Path] | None, typer.Option(exists=True, help="Report saved results instead. Repeatable.")
    ] = None,
    json: Annotated[Path | None, typer.Option(help="Write the results here.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write the tables into this page, between its markers.")] = None,
    svg: Annotated[Path | None, typer.Option("--chart", help="Draw the speed-ups here, as SVG.")] = None,
    workers: Annotated[Path, typer.Option(help="The folder of the C++ workers.")] = Path("build/bench"),
    rivals: Annotated[Path, typer.Option(help="The rivals' conda environment.")] = Path("build-rivals"),
) -> None:
    """Times Tilewright against its rivals. Exits with 1 if one of its own results is wrong."""
    if unknown := set(only.split(",")) - set(CONTENDERS):
        raise typer.BadParameter(f"no contender is named {', '.join(sorted(unknown))}")
    for path in filter(None, (json, markdown, svg)):
        if not path.parent.is_dir():
            raise typer.BadParameter(f"there is no folder for {path}")
    try:
        groups = choose(filters or [], only.split(","))
        saved = Run.merge([Run.load(path) for path in load]) if load else None
    except (re.error, ValueError) as error:
        raise typer.BadParameter(str(error)) from None
    if not groups:
        raise typer.BadParameter("no case matches; --list shows the names")
    if list_cases:
        print(*(case.name for group in groups for case in group), sep="\n")
        return
    run = saved or Run(cpu_name(), threads, datetime.date.today().isoformat(), QUICK.rounds if quick else FULL.rounds)
    if not saved:
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Workers(workers.resolve(), rivals.resolve(), Path(folder), threads)) as pool,
        ):
            run_groups(run, groups, pool, QUICK if quick else FULL)
        json = json or (workers / "results.json" if workers.is_dir() else None)
    if json:
        run.save(json)
    show(run)
    for name in sorted({n for r in run.results for n, reason in r.skipped.items() if reason == "not installed"}):
        console.print(f"{CONTENDERS[name].title} is not installed, and took no part.")
    if markdown:
        markdown.write_text(report.markdown(run, markdown.read_text() if markdown.exists() else ""))
    if svg and (drawing := chart(run)):
        svg.write_text(drawing)
    elif svg:
        console.print("No chart: it needs operators' cases with Tilewright and a rival.")
    failures = [(result, name) for result in run.results for name in result.failed]
    for result, name in failures:
        console.print(f"FAILED: {name} on {result.name}: {result.failed[name]}")
    raise typer.Exit(any(CONTENDERS[name].role == "ours" for _, name in failures))


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(main)
app(prog_name="python -m bench")
