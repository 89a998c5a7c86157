"""Benchmark results that a released version stored still open."""

from pathlib import Path

HERE = Path(__file__).parent


def test_version_1(monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[1])
    from bench.results import Run

    (result,) = Run.load(HERE / "stored/results-v1.json").results
    assert (result.name, result.speedup(), result.skipped) == ("a case", 2, {"libxsmm": "no route"})
    assert result.timings["tilewright"].rounds == [0.4, 0.5, 0.6]
