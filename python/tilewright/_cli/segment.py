"""`tilewright segment`. All that can be checked is, before PyTorch is imported."""

import argparse
import glob
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright._cli.segment_options import is_onnx
from tilewright._cli.terminal import printable, tell
from tilewright.scan import ScanError, _cases
from tilewright.scan._cases import Case, Outputs
from tilewright.scan._errors import blaming
from tilewright.scan._headers import ITK_ENDINGS
from tilewright.scan._model import Model
from tilewright.scan._nifti import ENDINGS

#: An -o with one of these means a file, whether or not the model can write it.
OTHER_ENDINGS = (".bmp", ".dcm", ".hdr", ".img", ".jpg", ".mgz", ".mhd", ".npy", ".npz", ".png", ".tif", ".tiff")


def find_model(options: argparse.Namespace) -> Model:
    folder = options.m
    if folder is None:
        from nnunetv2.utilities.file_path_utilities import get_output_folder

        with blaming(f"dataset {options.d}"):
            folder = Path(get_output_folder(options.d, options.tr, options.p, options.c))
    return Model(folder.absolute(), tuple(options.f), options.chk, options.step_size, not options.disable_tta)


def ending_of(path: Path, dataset: Mapping[str, Any]) -> str | None:
    """As it is written, if it is that of an image."""
    known = dataset["file_ending"], *ENDINGS, *ITK_ENDINGS, *OTHER_ENDINGS
    return next((path.name[-len(each) :] for each in known if path.name.lower().endswith(each.lower())), None)


def single_case(files: list[Path], dataset: Mapping[str, Any]) -> Case:
    """NAME_0000 brings the other channels that lie beside it."""
    first, count = files[0], _cases.channel_count(dataset)
    ending = ending_of(first, dataset) or first.suffix
    name = first.name.removesuffix(ending).removesuffix("_0000")
    if len(files) == 1 and first.name == f"{name}_0000{ending}":
        files = [first.with_name(f"{name}_{index:04}{ending}") for index in range(count)]
        files = files[: _cases.file_count(count, max(1, sum(path.exists() for path in files)), ending)]
    if len(files) != _cases.file_count(count, len(files), ending):
        raise ScanError(f"the model takes {count} channel{'s' * (count != 1)}, and -i names {len(files)}")
    return Case(name, tuple(files))


def place(case: Case, options: argparse.Namespace, dataset: Mapping[str, Any], is_file: bool) -> Case:
    """Gives it its outputs, and the labels of the stage before."""
    ending = (is_file and ending_of(options.o, dataset)) or dataset["file_ending"]
    stem = options.o.with_name(options.o.name.removesuffix(ending)) if is_file else options.o / case.name
    outputs = Outputs(stem, ending, options.save_probabilities)
    previous = options.prev_stage_predictions
    if previous is not None and not previous.is_file():
        previous /= case.name + dataset["file_ending"]
    preview = outputs.file(".preview.png") if options.preview is True else options.preview
    return replace(case, previous=previous, outputs=replace(outputs, preview=preview))


def plan_job(options: argparse.Namespace, dataset: Mapping[str, Any], plans: Any) -> tuple[list[Case], list[ScanError]]:
    """`plans` is None for a model that is not nnU-Net's."""
    ending, is_folder = dataset["file_ending"], len(options.i) == 1 and options.i[0].is_dir()
    to_file = ending_of(options.o, dataset) is not None and not options.o.is_dir()
    if is_folder:
        previous = options.prev_stage_predictions
        if to_file or isinstance(options.preview, Path) or (previous and previous.is_file()):
            raise ScanError("-i is a folder, so -o, --preview and -prev_stage_predictions cannot name one file")
        cases, errors = _cases.find_cases(options.i[0], ending)
        if not cases and not errors:
            raise ScanError(f"{options.i[0]}: it holds no scan named like NAME_0000{ending}")
    else:
        cases, errors = [single_case(options.i, dataset)], []
    cases = [place(case, options, dataset, to_file) for case in cases[options.part_id :: options.num_parts]]
    finished = {case for case in cases if options.continue_prediction and case.outputs and case.outputs.exist()}
    for case in filter(finished.__contains__, cases if options.verbose else ()):
        print(printable(f"{case.name}: skipped, since it is finished"))
    if is_folder and plans is not None:
        _cases.describe_job(options.o, dataset, plans, vars(options))
    numbering = (_cases.channel_count(dataset), ending) if is_folder else None
    cases, refused = _cases.sort_out([case for case in cases if case not in finished], numbering)
    return cases, errors + refused


def outcomes(options: argparse.Namespace, model: Model, cases: list[Case]) -> Iterator[tuple[Case, object]]:
    if options.scheduler:
        from tilewright.scan import _cluster

        yield from _cluster.run(options.scheduler, model, options.threads, cases)
        return
    with redirect_stdout(sys.stderr):
        segmenter = model.load(options.threads, not options.disable_progress_bar, options.verbose)
    segmenter.preparer.check_stage(options.prev_stage_predictions is not None)
    yield from segmenter.run(cases, read_ahead=options.npp > 0)
    if options.verbose:
        print(f"{segmenter.folds.seconds:.1f} s in the network", file=sys.stderr)


Job = tuple[list[Case], list[ScanError], Iterable[tuple[Case, object]]]


def nnunet_job(options: argparse.Namespace) -> Job:
    if options.scheduler:
        options.i = [path.absolute() for path in options.i]
        vars(options).update({name: path.absolute() for name, path in vars(options).items() if isinstance(path, Path)})
    model = find_model(options)
    cases, errors = plan_job(options, *model.describe())
    return cases, errors, outcomes(options, model, cases)


def onnx_job(options: argparse.Namespace) -> Job:
    from tilewright.scan._onnx import OnnxSegmenter, Preparation

    how = Preparation(options.normalize, options.axes or "zyx", options.spacing)
    mirror = () if options.disable_tta else options.mirror or ()
    segmenter = OnnxSegmenter(options.m, options.patch, options.step_size, mirror, how, options.threads)
    first, ending = options.i[0], ".nii.gz"
    if first.is_dir() and any(first.glob("*_0000.nii")):
        if any(first.glob("*_0000.nii.gz")):
            raise ScanError(f"{first}: it holds both .nii and .nii.gz scans; give each kind a folder")
        ending = ".nii"
    # A network with a free number of channels gets all that are there.
    if first.is_dir():
        given = max((len(case.channels) for case in _cases.find_cases(first, ending)[0]), default=1)
    else:
        numbered = first.parent.glob(glob.escape(first.name).replace("_0000.nii", "_[0-9][0-9][0-9][0-9].nii"))
        given = len(options.i) if len(options.i) > 1 else max(1, len(list(numbered)))
    dataset = {"file_ending": ending, "channel_names": range(segmenter.channels or given)}
    cases, errors = plan_job(options, dataset, None)

    def run() -> Iterator[tuple[Case, object]]:
        yield from segmenter.run(cases, not options.disable_progress_bar)
        if options.verbose:
            print(f"{segmenter.seconds:.1f} s in the network", file=sys.stderr)

    return cases, errors, run()


def run_job(options: argparse.Namespace) -> bool:
    """Whether every scan has its outputs."""
    start = time.monotonic()
    cases, errors, results = onnx_job(options) if is_onnx(options) else nnunet_job(options)
    total = len(cases) + len(errors)
    for error in errors:
        tell("error", str(error))
    for done, (case, outcome) in enumerate(results if cases else (), 1):
        if isinstance(outcome, ScanError):
            tell("error", str(outcome))
            errors.append(outcome)
        elif case.outputs:
            minutes = (time.monotonic() - start) / done * (len(cases) - done) / 60
            left = f" ({done} of {len(cases)}; about {minutes:.0f} min left)" * (done < len(cases))
            print(printable(f"{case.outputs.file()}{left}"), flush=True)
    if errors and total > 1:
        tell("error", f"{len(errors)} of {total} scans failed")
    return not errors
