"""The commands for whole scans. Their imports wait until they run, since those take longer than most commands."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

import typer

from tilewright._cli import segment_options
from tilewright._cli.terminal import exiting_on_signals

#: Each command reads its own flags, --help too.
OWN_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise ValueError(f"this needs the package {package}: pip install 'tilewright[{extra}]'")


def segment(context: typer.Context) -> None:
    """Segment scans with a trained nnU-Net model, or a network in an ONNX file."""
    options = segment_options.parse(context.args)
    require(*(("onnxruntime", "onnxruntime") if segment_options.is_onnx(options) else ("nnunetv2", "nnunet")))
    if options.scheduler:
        require("distributed", "cluster")
    from tilewright._cli.segment import run_job

    with exiting_on_signals():
        raise typer.Exit(not run_job(options))


def totalsegmentator(context: typer.Context) -> None:
    """Run the installed TotalSegmentator, with its own flags."""
    require("totalsegmentator", "totalsegmentator")
    from tilewright.scan._headers import read_grid
    from tilewright.scan._nifti import is_nifti

    parser = argparse.ArgumentParser("tilewright totalsegmentator", add_help=False)
    parser.add_argument("-i", type=Path)
    if (scan := parser.parse_known_args(context.args)[0].i) and is_nifti(scan):
        read_grid(scan, one_volume=False)
    from tilewright.scan._totalsegmentator import run

    arguments, sys.argv = sys.argv, ["tilewright totalsegmentator", *context.args]
    try:
        with exiting_on_signals():
            run()
    finally:
        sys.argv = arguments
