"""`tilewright plan`: how a problem would be computed."""

from typing import Annotated

import numpy as np
import typer

import tilewright as tw
from tilewright._cli.inputs import Problem
from tilewright._cli.notation import TensorType, format_bytes, parse_dtype
from tilewright._cli.signature import Request, parsed
from tilewright._cli.terminal import AsJson, Threads, print_json

ShapeDType = Annotated[
    str, typer.Option("--dtype", metavar="DTYPE", help="Of the data and the weights that are given as bare shapes.")
]


def plan(request: Request, dtype: ShapeDType = "float32", threads: Threads = 0, as_json: AsJson = False) -> None:
    tw.set_num_threads(threads)
    problem = Problem(request, parsed(parse_dtype, dtype, "--dtype"))
    facts, names = problem.plan, request.operator.result_names(request.settings)
    inputs = {each.parameter.name: each.type for each in problem.inputs}
    outputs = {
        name: TensorType(np.dtype(each["dtype"]), tuple(each["shape"]))
        for name, each in zip(names, facts["results"], strict=True)
    }
    problem.note_conversions()
    if as_json:
        print_json(
            {
                "operator": request.operator.name,
                "inputs": [{"name": name, **each.facts()} for name, each in inputs.items()],
                "outputs": [{"name": name, **each.facts()} for name, each in outputs.items()],
                "isa": facts["isa"],
                "threads": tw.get_num_threads(),
                "algorithm": facts["algorithm"],
                "tiles": facts["tiles"] or None,
                "workspace": {"least": facts["least_workspace"], "most": facts["most_workspace"]},
            }
        )
        return
    print(f"{request.operator.name} on {facts['isa']}, threads: {tw.get_num_threads()}")
    for heading, tensors in (("Input", inputs), ("Output", outputs)):
        for name, each in tensors.items():
            print(f"{heading + ':':<11}{name}, {each} ({format_bytes(each.nbytes)})")
    print(f"Algorithm: {facts['algorithm']}")
    print(f"Tiles:     {facts['tiles'] or 'none of a fixed size'}")
    print(f"Workspace: least {format_bytes(facts['least_workspace'])}, most {format_bytes(facts['most_workspace'])}")
