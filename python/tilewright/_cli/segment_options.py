"""The flags of `tilewright segment`. They are nnU-Net's, whose `-f 0 1 2` takes argparse to read."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

DESCRIPTION = """Segment scans with a trained nnU-Net model, or a network in an ONNX file. The flags are those
of nnUNetv2_predict and nnUNetv2_predict_from_modelfolder. A checkpoint is a pickle, which runs code when
it is loaded: use only models that you trust. This is no medical device."""
EXAMPLES = """Examples:
  tilewright segment -i scan.nii.gz -o labels.nii.gz -m model_folder -f 0 --preview
  tilewright segment -i scans -o labels -d 3 -c 3d_fullres --disable_tta --continue_prediction
  tilewright segment -i scan.nii.gz -o labels.nii.gz -m network.onnx --patch 96 96 96 --normalize zscore"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise typer.BadParameter(message)


def fold(text: str) -> str:
    return text if text == "all" else str(int(text))


def normalization(text: str) -> str | tuple[float, ...]:
    if text in ("none", "zscore"):
        return text
    least, most, mean, deviation = map(float, text.split(","))
    if not (least < most and math.isfinite(mean) and 0 < deviation < math.inf):
        raise ValueError(text)
    return least, most, mean, deviation


def axes(text: str) -> str:
    if text not in ("zyx", "xyz") and sorted("RLAPSI".index(letter) // 2 for letter in text) != [0, 1, 2]:
        raise ValueError(text)
    return text


def is_onnx(options: argparse.Namespace) -> bool:
    return options.m is not None and options.m.suffix.lower() == ".onnx" and not options.m.is_dir()


def _parser() -> _Parser:
    parser = _Parser(
        "tilewright segment",
        usage="%(prog)s -i INPUT -o OUTPUT (-m MODEL | -d DATASET -c CONFIGURATION) [options]",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument_group("scans").add_argument
    add(
        "-i", type=Path, nargs="+", required=True, metavar="INPUT", help="a folder, or one scan's file for each channel"
    )
    add("-o", type=Path, required=True, metavar="OUTPUT", help="a folder, or for one scan the file of its labels")
    add("-prev_stage_predictions", type=Path, metavar="PATH", help="for a cascade: a folder of labels, or one file")
    add("--save_probabilities", action="store_true", help="also write NAME.npz and NAME.pkl, for ensembling")
    add("--preview", type=Path, nargs="?", const=True, metavar="PNG", help="also draw the labels, as NAME.preview.png")
    add("--continue_prediction", "--c", action="store_true", help="skip the scans whose outputs exist")
    add("-num_parts", type=int, default=1, metavar="N", help="take only every Nth scan")
    add("-part_id", type=int, default=0, metavar="K", help="and start with the Kth, counted from 0")

    add = parser.add_argument_group("model").add_argument
    add("-m", type=Path, metavar="MODEL", help="the folder with plans.json, dataset.json and fold_*, or NAME.onnx")
    add("-d", metavar="DATASET", help="or the name or number of a dataset in $nnUNet_results")
    add("-c", metavar="CONFIGURATION", help="with -d, such as 3d_fullres")
    add("-p", default="nnUNetPlans", metavar="PLANS", help="with -d (default: %(default)s)")
    add("-tr", default="nnUNetTrainer", metavar="TRAINER", help="with -d (default: %(default)s)")
    add("-f", type=fold, nargs="+", default=list("01234"), metavar="FOLD", help="numbers, or all (default: 0 1 2 3 4)")
    add("-chk", default="checkpoint_final.pth", metavar="NAME", help="the checkpoint (default: %(default)s)")
    add("-step_size", type=float, default=0.5, metavar="S", help="between patches, at most 1 (default: %(default)s)")
    add("--disable_tta", action="store_true", help="do not mirror, which is up to eight times as fast")

    add = parser.add_argument_group("for an ONNX file, as the network was trained").add_argument
    add("--patch", type=int, nargs="+", metavar="N", help="two or three extents, unless the file fixes them")
    add(
        "--normalize",
        type=normalization,
        metavar="HOW",
        help="none, zscore, or as in --normalize=-1000,400,50,300: clip to the first two, "
        "subtract the third, divide by the last",
    )
    add("--spacing", type=float, nargs="+", metavar="MM", help="for each axis of the patch (default: the scan's own)")
    add("--axes", type=axes, metavar="ORDER", help="zyx (the default) or xyz as stored, or directions such as RAS")
    add("--mirror", type=int, nargs="+", metavar="AXIS", help="also run each patch mirrored along these axes")

    add = parser.add_argument_group("running").add_argument
    add("--threads", type=int, default=0, metavar="N", help="by default, all that this process or a worker has")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster whose workers see the same files")
    add("--disable_progress_bar", action="store_true")
    add("--verbose", action="store_true", help="also name skipped scans, and give the time in the network")
    add("-device", default="cpu", help="only cpu")
    add("-npp", type=int, default=1, metavar="N", help="with 0, the next scan is not read ahead")
    add("-nps", type=int, metavar="N", help="has no effect")
    add("--not_on_device", action="store_true", help="has no effect")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(arguments)
    own = [name for name in ("patch", "normalize", "spacing", "axes", "mirror") if vars(options)[name] is not None]
    others = ("save_probabilities", "preview", "prev_stage_predictions", "scheduler")
    others_given = [name for name in others if vars(options)[name]]
    for is_wrong, message in (
        (own and not is_onnx(options), f"{', '.join('--' + name for name in own)}: only for an ONNX file"),
        (others_given and is_onnx(options), f"{', '.join(others_given)}: not for an ONNX file"),
        (is_onnx(options) and options.normalize is None, "an ONNX file needs --normalize, since it does not say how"),
        (not all(0 < step < math.inf for step in options.spacing or ()), "--spacing must be positive"),
        ((options.m is None) == (options.d is None), "name the model either with -m, or with -d and -c"),
        (options.d is not None and options.c is None, "-d needs -c"),
        (not 0 < options.step_size <= 1, "-step_size must be above 0 and at most 1"),
        (not 0 <= options.part_id < options.num_parts, "-part_id must be at least 0 and less than -num_parts"),
        (options.threads < 0, "--threads must not be negative"),
        (options.device != "cpu", f"-device must be cpu; for {options.device} use nnUNetv2_predict"),
    ):
        if is_wrong:
            parser.error(message)
    return options
