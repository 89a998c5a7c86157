"""Benchmark results that a released version stored still open, and are judged by their targets."""

from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent


def test_version_1(monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[1])
    from bench.results import Run

    (result,) = Run.load(HERE / "stored/results-v1.json").results
    assert (result.name, result.speedup(), result.skipped) == ("a case", 2, {"libxsmm": "no route"})
    assert result.timings["tilewright"].rounds == [0.4, 0.5, 0.6]


def test_a_permutation_passes_by_either_rule(monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[1])
    from bench.families.matmul import PERMUTE
    from bench.report import judge
    from bench.results import Result, Timing

    def result(name, seconds, contender="tilewright"):
        return Result(f"permute/s/{name}", 0, None, {contender: Timing(seconds, "", 0, 0)}, baseline_seconds=10)

    results = [result("plain", 10), result("x1/copy", 5, "memcpy"), result("y/copy", 1, "memcpy")]
    results += [result("x1-bkm", 16), result("y-bnm", 12), result("y-nmb", 13)]
    assert judge(PERMUTE, PERMUTE.targets[0], results)[2] == "worst 1.30x (s/y-nmb); 2 of 3 pass"


def test_a_case_runs_without_its_baseline(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(HERE.parents[1])
    from bench.families.matmul import PERMUTE
    from bench.measure import Effort, measure

    case = next(case for case in PERMUTE.cases() if case.baseline)
    (result,) = measure({case: []}, SimpleNamespace(folder=tmp_path, clear=lambda: None), Effort(1, 0))
    assert (result.name, result.baseline_seconds) == (case.name, None)
