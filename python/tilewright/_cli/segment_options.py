"""The flags of `tilewright segment`. They are nnU-Net's, whose `-f 0 1 2` takes argparse to read."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

DESCRIPTION = """Segment scans with a trained nnU-Net model. The flags are those of nnUNetv2_predict and
nnUNetv2_predict_from_modelfolder. A checkpoint is a pickle, which runs code when it is loaded:
use only models that you trust. This is no medical device."""
EXAMPLES = """Examples:
  tilewright segment -i scan.nii.gz -o labels.nii.gz -m model_folder -f 0 --preview
  tilewright segment -i scans -o labels -d 3 -c 3d_fullres --disable_tta --continue_prediction"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise typer.BadParameter(message)


def fold(text: str) -> str:
    return text if text == "all" else str(int(text))


def _parser() -> _Parser:
    parser = _Parser(
        "tilewright segment",
        usage="%(prog)s -i INPUT -o OUTPUT (-m FOLDER | -d DATASET -c CONFIGURATION) [options]",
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
    add("-m", type=Path, metavar="FOLDER", help="the folder with plans.json, dataset.json and fold_*")
    add("-d", metavar="DATASET", help="or the name or number of a dataset in $nnUNet_results")
    add("-c", metavar="CONFIGURATION", help="with -d, such as 3d_fullres")
    add("-p", default="nnUNetPlans", metavar="PLANS", help="with -d (default: %(default)s)")
    add("-tr", default="nnUNetTrainer", metavar="TRAINER", help="with -d (default: %(default)s)")
    add("-f", type=fold, nargs="+", default=list("01234"), metavar="FOLD", help="numbers, or all (default: 0 1 2 3 4)")
    add("-chk", default="checkpoint_final.pth", metavar="NAME", help="the checkpoint (default: %(default)s)")
    add("-step_size", type=float, default=0.5, metavar="S", help="between patches, at most 1 (default: %(default)s)")
    add("--disable_tta", action="store_true", help="do not mirror, which is up to eight times as fast")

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
    for is_wrong, message in (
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
