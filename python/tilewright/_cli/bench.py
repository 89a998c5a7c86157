"""`tilewright bench` and `tilewright demo`: times, shares of the peak, and checks against float64."""

import re
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console

import tilewright as tw
from tilewright import _expected
from tilewright._cli.inputs import Problem
from tilewright._cli.notation import format_shape, parse_dtype
from tilewright._cli.plan import ShapeDType
from tilewright._cli.signature import Request, parsed
from tilewright._cli.terminal import AsJson, Threads, print_json, progress, tell
from tilewright._demo import cases, measure, report
from tilewright._demo.case import Case
from tilewright._reference import Array

Only = Annotated[
    str, typer.Option("--only", metavar="REGEX", help="Only the built-in cases whose operator, title or dtype matches.")
]
Check = Annotated[bool, typer.Option(help="Compare the result with float64, which is slow for a large problem.")]
Constant = Annotated[bool, typer.Option(help="Pack the weights before timing, as tw.constant does.")]


def show(chosen: Iterable[Case], as_json: bool) -> None:
    machine = {"tilewright": tw.__version__, "isa": tw.default_isa(), "threads": tw.get_num_threads()}
    # The display is redrawn rarely, so that it does not disturb the timings.
    with progress("Preparing", redraws_per_second=1) as update:
        measurements, peaks = measure.measure(chosen, lambda step: update(description=step))
    if as_json:
        print_json({**machine, "peaks": peaks, "cases": [report.facts(each, peaks) for each in measurements]})
    else:
        print("Tilewright {tilewright}, {isa}, threads: {threads}".format(**machine))
        # A log or a pipe has no width to fit.
        Console(width=None if sys.stdout.isatty() else 140).print(report.table(measurements, peaks))
        print(f"\nPeak: {report.describe_peaks(peaks)}\n{report.NOTES}" if peaks else f"\n{report.NOTES}")
    wrong = sum(each.correct is False for each in measurements)
    if wrong:
        tell("error", f"{wrong} of {len(measurements)} results differ from the reference")
        raise typer.Exit(1)
    if not as_json and all(each.correct for each in measurements):
        count = len(measurements)
        print(f"All {count} results agree" if count > 1 else "The result agrees", "with the reference.")


def demo(only: Only = "", threads: Threads = 0, as_json: AsJson = False) -> None:
    """Time and check every operator at real model sizes."""
    tw.set_num_threads(threads)
    try:
        pattern = re.compile(only)
    except re.error as error:
        raise typer.BadParameter(str(error), param_hint="--only") from error
    with progress("Preparing"):
        chosen = [each for each in cases.all_cases() if pattern.search(f"{each.operator} {each.title} {each.dtype}")]
    if not chosen:
        raise ValueError(f"no built-in case matches '{only}'")
    show(chosen, as_json)


def built_in(context: typer.Context, only: Only = "", threads: Threads = 0, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        demo(only, threads, as_json)
    elif only or threads or as_json:
        raise typer.BadParameter(f"options for {context.invoked_subcommand} go after its name")


def case_of(problem: Problem, check: bool, constant: bool) -> Case:
    operator, arguments = problem.operator, problem.arguments()
    weights, weight_dtypes = problem.weights, {each.type.dtype.name for each in problem.weights}
    packed = {each.parameter.name: tw.constant(arguments[each.parameter.name]) for each in weights if constant}
    keywords = operator.keywords(arguments | packed)

    def run(out: Any = None) -> Any:
        returned = operator.function(**keywords, out=out)
        if len(operator.results) > 1:
            return returned
        return np.asarray(returned[0] if isinstance(returned, tuple) else returned)

    def error(result: Array) -> float:
        with np.errstate(all="ignore"):
            expected = operator.expected(arguments)
            if not np.isfinite(expected.astype(result.dtype) if result.dtype.kind == "f" else expected).all():
                raise ValueError("the exact result holds NaN or infinity, so its error is undefined; pass --no-check")
            return _expected.error(result, expected)

    data = problem.inputs[0].type
    shapes = ", ".join(format_shape(each.type.shape) for each in problem.inputs if each.parameter.place == "argument")
    return Case(
        operator.name,
        f"{shapes}, {problem.plan['algorithm']}",
        "int8" if "int8" in weight_dtypes else data.dtype.name,
        run,
        error if check else None,
        operator.operations(arguments, tuple(problem.plan["results"][0]["shape"])),
        sum(each.type.nbytes for each in problem.inputs),
        constant=bool(packed) or tw.Layer in operator.bundles.values(),
        least_tolerance=_expected.rounded_tolerance(weight_dtypes) if operator.rounds_activations else 0.0,
    )


def bench(
    request: Request,
    dtype: ShapeDType = "float32",
    check: Check = True,
    constant: Constant = True,
    threads: Threads = 0,
    as_json: AsJson = False,
) -> None:
    tw.set_num_threads(threads)
    problem = Problem(request, parsed(parse_dtype, dtype, "--dtype"))
    show([case_of(problem, check, constant)], as_json)
    problem.note_conversions()
