"""`tilewright run`: an operator on the user's files."""

import time
from typing import Annotated

import numpy as np
import typer

import tilewright as tw
from tilewright._cli.inputs import Problem
from tilewright._cli.notation import parse_location
from tilewright._cli.signature import Request
from tilewright._cli.terminal import AsJson, Force, Threads, print_json, progress
from tilewright._cli.writing import choose_destination

Output = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="A .npy, .npz, .safetensors or .bin file to write.")
]


def run(request: Request, output: Output, force: Force = False, threads: Threads = 0, as_json: AsJson = False) -> None:
    tw.set_num_threads(threads)
    operator, problem = request.operator, Problem(request)
    destination = choose_destination(
        parse_location(output), operator.result_names(request.settings), problem.paths, force
    )
    keywords = operator.keywords(problem.arguments())
    with progress(f"Running {operator.name}"):
        start = time.perf_counter()
        returned = operator.function(**keywords)
        seconds = time.perf_counter() - start
    results = [np.asarray(each) for each in (returned if isinstance(returned, tuple) else [returned])]
    destination.write(results)
    problem.note_conversions()
    if as_json:
        print_json({"operator": operator.name, "seconds": seconds, "outputs": destination.facts(results)})
    else:
        print(destination.describe(results))
