import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright._demo import measure

pytest.register_assert_rewrite("command", "support")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail where a test or a file would be skipped")


def pytest_collection_modifyitems(items):
    if sys.platform != "linux":
        items[:] = [item for item in items if not item.get_closest_marker("linux")]


def fail_a_skip(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"With --no-skips this may not be left out. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_a_skip((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_a_skip((yield), item.config)


def pytest_terminal_summary(terminalreporter):
    if files := sorted({Path(report.fspath).name for report in terminalreporter.stats.get("skipped", ())}):
        terminalreporter.section("left out", yellow=True)
        terminalreporter.line(f"All or part of {', '.join(files)}. `make test-all` installs PyTorch and runs them.")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    tw.set_num_threads(0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def one_run(monkeypatch):
    """Makes the benchmark as short as it can be."""
    for name, value in {"ROUNDS": 1, "LEAST_RUNS_PER_ROUND": 1, "SECONDS_PER_ROUND": 0}.items():
        monkeypatch.setattr(measure, name, value)
