"""The `tilewright` command."""

import atexit
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence

import typer

from tilewright._cli import bench, convert, info, plan, run, scans
from tilewright._cli.operators import CONV3D, MATMUL, OPERATORS
from tilewright._cli.signature import Operator, add_command
from tilewright._cli.terminal import examples, on_signals, tell

FILES = (
    "A tensor is FILE.npy, FILE.npz:NAME, FILE.safetensors:NAME or FILE.bin:DTYPE:SHAPE. "
    "An archive of one tensor needs no name."
)
SHAPES = "A tensor is a shape such as 2x3 or float16:2x3, or a file as for `tilewright run`."


def show_help(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(2)


def example(command: str, operator: Operator) -> str:
    return f"{command} {operator.name} {operator.examples[command != 'run']}"


def add_group(action: Callable[..., None], summary: str, alone: Callable[..., None] = show_help, *more: str) -> None:
    """Adds a command with a subcommand for each operator. `alone` runs first, with or without one."""
    name, notation = action.__name__, FILES if action is run.run else SHAPES
    group = typer.Typer(callback=alone, invoke_without_command=True, subcommand_metavar="OPERATOR [ARGS]...")
    for operator in OPERATORS:
        add_command(group, operator, action, f"{notation}\n\n{examples(example(name, operator))}")
    epilog = examples(*more, example(name, MATMUL), example(name, CONV3D), f"{name} conv3d --help")
    app.add_typer(group, name=name, help=f"{summary}\n\n{notation}", epilog=epilog)


CONVERSIONS = (
    "convert --from NCDHW --to NDC1HWC0 scan.npy blocked.bin",
    "convert --from NDC1HWC0 --to NCDHW --dtype float32 --shape 1x4x8x16x16 blocked.bin plain.npy",
    "convert model.safetensors:conv.weight weight.npy",
)

# Help is plain text, in which a shape such as [N,C] is no markup.
app = typer.Typer(
    help="Inference operators that read any layout and write any layout.",
    epilog=examples(example("run", MATMUL), CONVERSIONS[0], example("plan", CONV3D), example("bench", MATMUL)),
    callback=show_help,
    invoke_without_command=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command(context_settings=scans.OWN_FLAGS)(scans.segment)
app.command(context_settings=scans.OWN_FLAGS)(scans.totalsegmentator)
add_group(run.run, "Run an operator on tensor files.")
add_group(plan.plan, "Show a problem's algorithm, tiles and workspace.")
add_group(
    bench.bench,
    "Time and check a problem, or all the built-in ones.",
    bench.built_in,
    "bench --only conv3d",
)
app.command(epilog=f"{FILES}\n\n{examples(*CONVERSIONS)}")(convert.convert)
app.command(epilog=examples("info --json", "info model.safetensors"))(info.info)
app.command(epilog=examples("demo --threads 1 --only trans_data"))(bench.demo)


def execute(arguments: Sequence[str] | None) -> int:
    try:
        return app(arguments, prog_name="tilewright", standalone_mode=False, windows_expand_args=False) or 0
    except typer.TyperException as error:
        tell("error", error.format_message())
        return error.exit_code
    except (ValueError, TypeError, OSError) as error:
        tell("error", str(error))
    except MemoryError as error:
        tell("error", f"there is not enough memory ({error})")
    return 1


def leave_quickly(statuses: list[int]) -> None:
    """Taking PyTorch's and nnU-Net's modules apart would take over a second."""
    if statuses and "nnunetv2" in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


def main(arguments: Sequence[str] | None = None) -> None:
    statuses: list[int] = []
    if arguments is None:
        atexit.register(leave_quickly, statuses)  # It runs after the handlers of all that a command imports.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # On Windows, a pipe's code page lacks most letters.
    # Python's own handler would wait for the end of an operator. Only writing has anything to clean up.
    with on_signals(signal.SIG_DFL, signal.SIGINT):
        statuses.append(execute(arguments))
    sys.exit(statuses[0])
