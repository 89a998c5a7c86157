"""What the commands print, and the options that they share. Results go to stdout, and all else to stderr."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

JSON_VERSION = 1

Threads = Annotated[int, typer.Option("--threads", metavar="N", help="Threads to run on; 0 is the default count.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace the output even if that loses an input or other contents.")
]


def printable(text: str) -> str:
    """One line. Names come from users and from files, so their control characters must not reach a terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def tell(kind: str, message: str) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def print_json(facts: dict[str, Any]) -> None:
    print(json.dumps({"version": JSON_VERSION, **facts}, allow_nan=False))


def examples(*commands: str) -> str:
    """The end of a help page. A paragraph that starts with \\b keeps its lines."""
    return "\b\nExamples:\n" + "\n".join(f"  tilewright {command}" for command in commands)


@contextmanager
def on_signals(handler: Any, *numbers: signal.Signals) -> Iterator[None]:
    """A signal that the caller's shell has set to be ignored stays so."""
    before = {each: signal.signal(each, handler) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def exiting_on_signals() -> AbstractContextManager[None]:
    """For work that has files to clean up. It ends when the operator that is running has."""
    endings = (each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"))
    return on_signals(lambda number, _: sys.exit(128 + number), *endings)


@contextmanager
def progress(title: str, total: int | None = None, redraws_per_second: int = 5) -> Iterator[Callable[..., None]]:
    """Shows a step on a terminal until it ends. Yields a function that takes `advance=` or a new `description=`."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=redraws_per_second,
        disable=not sys.stderr.isatty(),
    ) as display:
        console.show_cursor()  # Ctrl-C ends the process at once, and would leave it hidden
        task = display.add_task(printable(title), total=total)
        yield lambda **change: display.update(task, **change)
