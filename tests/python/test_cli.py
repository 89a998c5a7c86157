import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import tilewright as tw
from tilewright._cli import app
from tilewright._demo import cases, measure


def run_command(*arguments, **environment):
    command = [sys.executable, "-m", "tilewright", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@pytest.fixture
def one_run(monkeypatch):
    for name, value in {"ROUNDS": 1, "LEAST_RUNS_PER_ROUND": 1, "SECONDS_PER_ROUND": 0}.items():
        monkeypatch.setattr(measure, name, value)


def test_info():
    done = run_command("info", "--threads", "3", TILEWRIGHT_ISA="portable")
    assert done.returncode == 0
    assert f"Instruction set: portable (available: {', '.join(tw.available_isas())})\nThreads: 3\n" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [(["info"], {"TILEWRIGHT_ISA": "abacus"}, "abacus"), (["demo", "--threads", "-1"], {}, "-1")],
)
def test_an_error_is_one_line(arguments, environment, cause):
    done = run_command(*arguments, **environment)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert cause in line


@pytest.mark.usefixtures("one_run")
def test_demo_runs_every_operator():
    done = CliRunner().invoke(app, ["demo"])
    assert done.exit_code == 0, done.output
    operators = {"matmul", "batch_matmul", "transpose_batch_matmul", "trans_data", "swin_ln_qkv_quant"}
    operators |= {"conv3d", "conv_transpose3d", "group_norm"}
    assert operators <= {line.strip() for line in done.stdout.splitlines()}
    assert done.stdout.count("MRI scan") == 2


@pytest.mark.usefixtures("one_run")
@pytest.mark.parametrize("factor", [1.0001, np.nan])
def test_demo_fails_on_a_wrong_result(monkeypatch, factor):
    good = cases.square_product(32, "float32")
    bad = replace(good, run=lambda out=None: good.run(scale=np.full(32, factor, "float32"), out=out))
    monkeypatch.setattr(cases, "all_cases", lambda: [good, bad])
    done = CliRunner().invoke(app, ["demo"])
    assert done.exit_code == 1
    assert done.stdout.count("WRONG") == 1
    assert "1 of 2 results differ" in done.stderr
