"""What a run records, the figures that follow from it, and its JSON form."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from bench.contenders import CONTENDERS

VERSION = 1
RIVALS = [name for name, contender in CONTENDERS.items() if contender.role == "rival"]


@dataclass
class Timing:
    """A contender's best route on one case."""

    seconds: float  #: the median of `rounds`; without any, the route was hopeless and this is its one cold call
    route: str
    error: float
    workspace: int  #: bytes: of Tilewright's C++ worker, or for a model that asks, its process's peak memory
    rounds: list[float] = field(default_factory=list)  #: the median of each turn


@dataclass
class Result:
    name: str
    operations: int
    peak: float | None = None  #: operations per second
    timings: dict[str, Timing] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    baseline_seconds: float | None = None
    baseline_workspace: int | None = None

    def seconds(self, name: str | None = "tilewright") -> float | None:
        return self.timings[name].seconds if name in self.timings else None

    def best(self, names: Collection[str] = RIVALS) -> str | None:
        return min(
            (name for name in names if name in self.timings), key=lambda n: self.timings[n].seconds, default=None
        )

    def speedup(self, rivals: Collection[str] = RIVALS, ours: str | None = None) -> float | None:
        ours = ours or self.best(("tilewright", "tilewright-torch"))
        return ratio(self.seconds(self.best(rivals)), self.seconds(ours))

    def slowdown(self) -> float | None:
        return ratio(self.baseline_seconds and self.seconds(), self.baseline_seconds)

    def slowdown_when_compiled(self) -> float | None:
        """Of the slowest way."""
        times = [self.seconds(f"tilewright-{way}") or 0 for way in ("backend", "compiled", "exported")]
        return ratio(max(times) or None, self.seconds("tilewright-torch"))

    def share_of_peak(self, name: str | None = "tilewright") -> float | None:
        return ratio(ratio(self.operations, self.seconds(name)), self.peak)

    def workspace(self, name: str = "tilewright") -> int | None:
        return self.timings[name].workspace if name in self.timings else None


def ratio(a: float | None, b: float | None) -> float | None:
    return None if a is None or not b else a / b


def difference(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a - b


@dataclass(frozen=True)
class Figure:
    of: Callable[[Result], float | None]
    higher_is_better: bool
    unit: str = "x"


FIGURES = {
    "speedup": Figure(Result.speedup, True),
    "speedup over frameworks": Figure(lambda r: r.speedup(("pytorch", "onnxruntime")), True),
    "speedup in Python": Figure(lambda r: r.speedup(("pytorch", "numpy", "onnxruntime"), "tilewright-python"), True),
    "speedup over PyTorch": Figure(lambda r: r.speedup(("pytorch",)), True),
    "speedup over runtimes": Figure(lambda r: r.speedup(("onnxruntime", "openvino")), True),
    "provider's speedup": Figure(lambda r: r.speedup(("onnxruntime",), "tilewright-onnx"), True),
    "provider's slowdown": Figure(lambda r: ratio(r.seconds("tilewright-onnx"), r.seconds("tilewright-torch")), False),
    "frozen speedup over OpenVINO": Figure(
        lambda r: r.speedup(("openvino", "openvino-nncf"), "tilewright-frozen"), True
    ),
    "model's speedup over baseline": Figure(lambda r: ratio(r.baseline_seconds, r.seconds("tilewright-torch")), True),
    "memory against PyTorch": Figure(lambda r: ratio(r.workspace("tilewright-torch"), r.workspace("pytorch")), False),
    "slowdown against tuned malloc": Figure(
        lambda r: ratio(r.seconds("tilewright-torch"), r.seconds("tilewright-malloc")), False
    ),
    "slowdown when compiled": Figure(Result.slowdown_when_compiled, False),
    "slowdown": Figure(Result.slowdown, False),
    "slowdown against NumPy": Figure(lambda r: ratio(r.seconds("tilewright-python"), r.seconds("numpy")), False),
    "time": Figure(lambda r: ratio(r.seconds(), 1e-6), False, " us"),
    "workspace": Figure(lambda r: ratio(r.workspace(), 1e6), False, " MB"),
    "workspace growth": Figure(lambda r: difference(r.workspace(), r.baseline_workspace), False, " bytes"),
}


@dataclass
class Run:
    cpu: str
    threads: int
    date: str
    rounds: int
    libraries: dict[str, str] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"version": VERSION, **asdict(self)}, indent=1, allow_nan=False) + "\n")

    @staticmethod
    def load(path: Path) -> "Run":
        data = json.loads(path.read_text())
        if not isinstance(data, dict) or data.pop("version", None) != VERSION:
            raise ValueError(f"{path} does not hold results of version {VERSION}")
        for result in data["results"]:
            result["timings"] = {name: Timing(**timing) for name, timing in result["timings"].items()}
        data["results"] = [Result(**result) for result in data["results"]]
        return Run(**data)

    @staticmethod
    def merge(runs: Sequence["Run"]) -> "Run":
        """A later run's result replaces an earlier one of the same case whole, so no ratio mixes two runs."""
        if len({(run.cpu, run.threads) for run in runs}) > 1:
            raise ValueError("the results are from different CPUs or thread counts")
        return replace(
            runs[-1],
            libraries={name: version for run in runs for name, version in run.libraries.items()},
            peaks={name: peak for run in runs for name, peak in run.peaks.items()},
            results=list({result.name: result for run in runs for result in run.results}.values()),
        )
