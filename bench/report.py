"""Turns a run into tables, for the terminal and for Markdown."""

import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bench.case import Family, Target
from bench.contenders import CONTENDERS
from bench.families import FAMILIES
from bench.results import FIGURES, Result, Run

BEGIN, END = "<!-- bench:begin -->\n", "<!-- bench:end -->\n"


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  #: the others hold numbers

    def markdown(self) -> str:
        rule = ["---" if i < self.text_columns else "--:" for i in range(len(self.header))]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in [self.header, rule, *self.rows])


def number(value: float | None, unit: str = "", scale: float = 1) -> str:
    """Three significant digits, without an exponent."""
    if value is None:
        return ""
    value *= scale
    decimals = max(0, 2 - int(f"{value:.2e}".split("e")[1])) if value else 0
    return f"{value:.{decimals}f}{unit}"


def percent(share: float | None) -> str:
    return f"{share:.0%}" if share else ""


def time_cell(result: Result, name: str, scale: float) -> str:
    return "FAILED" if name in result.failed else number(result.seconds(name), scale=scale)


def line(result: Result) -> str:
    """One case, as it is printed during a run."""
    parts = [f"{name} {number(timing.seconds, scale=1e3)}" for name, timing in result.timings.items()]
    if ours := result.timings.get("tilewright"):
        notes = {"{} of peak": percent(result.share_of_peak()), "{} best rival": number(result.speedup(), "x")}
        notes |= {"{} baseline's time": number(result.slowdown(), "x"), "{}": ours.route}
        parts[-1] += f" ms ({', '.join(text.format(value) for text, value in notes.items() if value)})"
    elif parts:
        parts[-1] += " ms"
    parts += [f"{name} FAILED: {reason}" for name, reason in result.failed.items()]
    return f"{result.name:<40} {', '.join(parts) or 'no contender can run it'}"


def results_of(run: Run, family: Family) -> list[Result]:
    return [result for result in run.results if result.name.startswith(f"{family.name}/")]


def family_table(family: Family, results: Sequence[Result]) -> Table:
    title = family.title
    if family.worst and len(results) > family.worst:
        title += f", the worst {family.worst} of {len(results)}"
        results = sorted(results, key=lambda result: result.speedup() or 0)[: family.worst]
    longest = max((timing.seconds for result in results for timing in result.timings.values()), default=0)
    unit, scale = ("us", 1e6) if longest < 1e-3 else ("ms", 1e3)
    figures: dict[str, Callable[[Result], str]] = {
        "Share of peak": lambda result: percent(result.share_of_peak()),
        "Speed-up on best rival": lambda result: number(result.speedup(), "x"),
        "Time over baseline": lambda result: number(result.slowdown(), "x"),
        "Peak MB": lambda result: number(result.workspace("tilewright-torch") or None, scale=1e-6),
        "PyTorch's peak MB": lambda result: number(result.workspace("pytorch") or None, scale=1e-6),
    }
    columns = {"Case": [result.name.removeprefix(f"{family.name}/") for result in results]}
    columns |= {each.title: [time_cell(result, name, scale) for result in results] for name, each in CONTENDERS.items()}
    columns |= {heading: [cell(result) for result in results] for heading, cell in figures.items()}
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    return Table(f"{title} ({unit})", list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def judge(family: Family, target: Target, results: Sequence[Result]) -> list[str] | None:
    """A row of the summary, or None if nothing was measured. A target is met only if all its cases were measured."""
    figure = FIGURES[target.figure]
    chosen = [result for result in results if re.search(target.pattern, result.name)]
    values = {result.name: value for result in chosen if (value := figure.of(result)) is not None}
    failed = any(CONTENDERS[name].role == "ours" for result in chosen for name in result.failed)
    if not values:
        return [f"{family.name}: {target.label}", "", "", "FAILED"] if failed else None
    sign, relation = (1, ">=") if figure.higher_is_better else (-1, "<=")
    wanted, measured, met = [], [], True
    if target.each is not None:
        seconds = {each.name: min(t.seconds for t in each.timings.values()) for each in results if each.timings}
        excused = {name for name in values if target.excuses and target.excuses(name, seconds)}
        missed = [name for name in values if name not in excused and sign * values[name] < sign * target.each]
        name = min(missed or values, key=lambda name: sign * values[name])
        wanted.append(f"each {relation} {target.each:g}{figure.unit}")
        measured.append(f"worst {number(values[name], figure.unit)} ({name.removeprefix(f'{family.name}/')})")
        if target.excuses:
            measured.append(f"{len(values) - len(missed)} of {len(values)} pass")
        met &= not missed
    if target.mean is not None:
        mean = statistics.geometric_mean(values.values())
        wanted.append(f"geometric mean {relation} {target.mean:g}{figure.unit}")
        measured.append(f"mean {number(mean, figure.unit)}")
        met &= sign * mean >= sign * target.mean
    verdict = "FAILED" if failed else "met" if met else "not met"
    total = sum(bool(re.search(target.pattern, case.name)) for case in family.cases())
    if len(values) < total:
        verdict += f" (only {len(values)} of {total} cases measured)"
    return [f"{family.name}: {target.label}", "; ".join(wanted), "; ".join(measured), verdict]


def tables(run: Run) -> Iterator[Table]:
    summary = []
    for family in FAMILIES:
        if results := results_of(run, family):
            yield family_table(family, results)
            summary += [row for target in family.targets if (row := judge(family, target, results))]
    if summary:
        yield Table("Targets", ["Cases", "Target", "Measured", "Verdict"], summary, 4)


def setting(run: Run) -> str:
    """The machine, the libraries and the peaks."""
    libraries = [f"{CONTENDERS[name].title} {version}" for name, version in run.libraries.items() if name in CONTENDERS]
    peaks = [f"{dtype} {peak / 1e9:.0f}" for dtype, peak in run.peaks.items()]
    return f"{run.cpu}, {run.threads} threads, {run.date}.\n{'; '.join(libraries)}.\n" + (
        f"Peak GOP/s: {', '.join(peaks)}.\n" if peaks else ""
    )


def markdown(run: Run, page: str) -> str:
    """`page` with the tables between its markers, which are added at its end if it has none."""
    before, _, rest = page.partition(BEGIN)
    after = rest.split(END, 1)[-1]
    parts = [before + BEGIN, setting(run), *(table.markdown() for table in tables(run)), END + after]
    return "\n".join(parts)
