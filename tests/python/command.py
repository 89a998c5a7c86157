"""Ways to call the `tilewright` command."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import pytest

from tilewright._cli import main


def words_for(failing):
    """Each system has its own."""
    with pytest.raises(OSError) as caught:  # noqa: PT011
        failing()
    return caught.value.strerror


MISSING = words_for(lambda: os.stat("no such file"))


def split(line):
    """On Windows, a backslash is part of a path."""
    return shlex.split(line.replace("\\", "/") if os.name == "nt" else line)


def call(line):
    """Runs a command line in this process."""
    with redirect_stdout(StringIO()) as stdout, redirect_stderr(StringIO()) as stderr, pytest.raises(SystemExit) as end:
        main(split(line))
    return subprocess.CompletedProcess(line, end.value.code, stdout.getvalue(), stderr.getvalue())


def spawn(line, before="", **environment):
    """Runs a command line in a new process, after the imports and the Python statements `before`."""
    script = f"from tilewright._cli import main\n{before}\nmain()"
    command = [sys.executable, "-c", script, *split(line)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def succeed(line):
    done = call(line)
    assert done.returncode == 0, done.stderr
    return done


def facts(line):
    found = json.loads(succeed(f"{line} --json").stdout)
    assert found.pop("version") == 1
    return found


def error_of(done, status=1):
    """The message, which must be one line and all that was printed."""
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    return line.removeprefix("error: ")
