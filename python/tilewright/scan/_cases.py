"""The scans of a job, in nnU-Net's naming, and all that can be checked of them before a model is loaded."""

import json
import math
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright._replacing import replacing
from tilewright.scan._errors import ScanError, blaming
from tilewright.scan._headers import ITK_ENDINGS, read_grid
from tilewright.scan._nifti import ENDINGS


@dataclass(frozen=True)
class Outputs:
    stem: Path
    ending: str
    probabilities: bool = False
    preview: Path | None = None

    def file(self, ending: str | None = None) -> Path:
        """By default, that of the labels."""
        return self.stem.with_name(self.stem.name + (ending or self.ending))

    def all_files(self) -> list[Path]:
        others = [self.file(".npz"), self.file(".pkl")] * self.probabilities
        return [self.file(), *others, *filter(None, [self.preview])]

    def exist(self) -> bool:
        return all(path.is_file() for path in self.all_files())


@dataclass(frozen=True)
class Case:
    name: str
    channels: tuple[Path, ...]
    previous: Path | None = None  #: the labels from the cascade's stage before
    outputs: Outputs | None = None


def channel_count(dataset: Mapping[str, Any]) -> int:
    return len(dataset["modality" if "modality" in dataset else "channel_names"])


def file_count(channels: int, given: int, ending: str) -> int:
    """How many files a scan must have. One picture may hold several channels, which only its reader can tell."""
    return channels if ending.endswith((*ENDINGS, *ITK_ENDINGS)) else min(channels, given)


def name_of(path: Path, ending: str) -> str:
    return re.sub(r"_\d{4}$", "", path.name.removesuffix(ending))


def find_cases(folder: Path, ending: str) -> tuple[list[Case], list[ScanError]]:
    """In nnU-Net's order, which -part_id counts by. The errors are for files that belong to no case."""
    with blaming(folder):
        paths = sorted(p for p in folder.iterdir() if p.name.endswith(ending) and not p.name.startswith("."))
    files: dict[str, list[Path]] = {}
    # Labels may lie beside their scans, and their names may end in a number too.
    labels = {name_of(path, ending) + ending for path in paths if name_of(path, ending) + ending != path.name}
    strays = []
    for path in (path for path in paths if path.name not in labels):
        if (name := name_of(path, ending)) + ending == path.name:
            strays.append(path)
        else:
            files.setdefault(name, []).append(path)
    errors = [ScanError(f"{path}: its name has no channel number, as in NAME_0000{ending}") for path in strays]
    return [Case(name, tuple(files[name])) for name in sorted(files)], errors


def check_numbering(case: Case, count: int, ending: str) -> None:
    """For a case from a folder."""
    count = file_count(count, len(case.channels), ending)
    wanted = [case.channels[0].with_name(f"{case.name}_{index:04}{ending}") for index in range(count)]
    if missing := [path for path in wanted if path not in case.channels]:
        raise ScanError(f"{missing[0]}: this channel is missing")
    if extra := [path for path in case.channels if path not in wanted]:
        raise ScanError(f"{extra[0]}: the model takes {count} channel{'s' * (count != 1)}, numbered from 0000")


def check_case(case: Case) -> None:
    paths = [*case.channels, *filter(None, [case.previous])]
    grids = [(path, grid) for path in paths if (grid := read_grid(path))]
    for path, grid in grids[1:]:
        # A reader may reorient each file, so the order of the axes is left to it.
        if sorted(grid.shape) != sorted(grids[0][1].shape):
            raise ScanError(f"{path}: its shape is {grid.shape}, but that of {grids[0][0]} is {grids[0][1].shape}")
        pairs = zip(sorted(grid.spacing), sorted(grids[0][1].spacing), strict=True)
        if path in case.channels and not all(math.isclose(a, b, rel_tol=1e-5) for a, b in pairs):
            raise ScanError(f"{path}: its spacing is {grid.spacing}, but {grids[0][0]} has {grids[0][1].spacing}")
    outputs = case.outputs.all_files() if case.outputs else []
    for output in outputs:
        with blaming(output):
            if [*map(os.path.realpath, outputs)].count(os.path.realpath(output)) > 1:
                raise ValueError("two outputs have this name")
            if output.exists() and any(map(output.samefile, paths)):
                raise ValueError("it is also an input")
            if output.exists() and not output.is_file():
                raise ValueError("it is not a regular file")
            if output.exists() and not os.access(output, os.W_OK):
                raise ValueError("there is no permission to write it")
            make_writable_folder(Path(os.path.realpath(output)).parent)


def sort_out(cases: Iterable[Case], numbering: tuple[int, str] | None) -> tuple[list[Case], list[ScanError]]:
    """The cases that pass, and why the others do not. `numbering` is as for check_numbering."""
    good, errors = [], []
    for case in cases:
        try:
            if numbering:
                check_numbering(case, *numbering)
            check_case(case)
            good.append(case)
        except ScanError as error:
            errors.append(error)
    return good, errors


def make_writable_folder(folder: Path) -> None:
    with blaming(f"{folder}: cannot write in this folder"):
        folder.mkdir(parents=True, exist_ok=True)
        # On Windows, tempfile would try other names for ever in a folder that refuses it.
        (probe := folder / f".tilewright-{secrets.token_hex(6)}").mkdir()
        probe.rmdir()


def describe_job(folder: Path, dataset: Any, plans: Any, arguments: Mapping[str, Any]) -> None:
    """nnU-Net's ensembling and postprocessing look for these files beside the labels."""
    make_writable_folder(folder)
    contents: Sequence[Any] = dataset, plans, arguments
    for name, content in zip(("dataset", "plans", "predict_from_raw_data_args"), contents, strict=True):
        with blaming(path := folder / f"{name}.json"), replacing(path) as draft:
            draft.write_text(json.dumps(content, indent=4, default=str))
