"""Runs the installed TotalSegmentator on Tilewright. It has no plug-in point, so some of its names are replaced."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nibabel
import numpy as np

import tilewright as tw
from tilewright._reference import Array
from tilewright._replacing import replacing
from tilewright.scan._model import importing
from tilewright.scan._nifti import is_nifti

_stock: dict[str, Callable[..., Any]] = {}


def _predictor(**options: Any) -> Any:
    """A GPU stays with nnU-Net's own."""
    from tilewright.scan.nnunet import nnUNetPredictor

    return (nnUNetPredictor if options["device"].type == "cpu" else _stock["nnUNetPredictor"])(**options)


def _resample_img(img: Array, zoom: Any = 0.5, order: int = 0, nr_cpus: int = -1) -> Any:
    """Only labels. A scan is cut to integers afterwards, where float32 and SciPy's float64 would differ by one."""
    if order == 0 and img.ndim == 3 and np.array_equal(labels := img.astype(np.uint8), img):
        size = [round(n * factor) for n, factor in zip(img.shape, np.broadcast_to(zoom, 3), strict=True)]
        return tw.zoom(labels.T, size[::-1], "nearest", align_corners=True).T
    return _stock["resample_img"](img, zoom, order, nr_cpus)


@lru_cache(maxsize=1)
def _read_labels(path: Path) -> tuple[Array, Array]:
    image: Any = nibabel.load(path)
    return np.asanyarray(image.dataobj), image.affine


def _save_segmentation_nifti(
    item: tuple[int, str], tmp_dir: Path, file_out: Path, nora_tag: str, header: Any, task_name: str, quiet: bool
) -> None:
    """The original reads all the labels again, as float64, for each of over a hundred classes."""
    if nora_tag != "None":
        _stock["save_segmentation_nifti"](item, tmp_dir, file_out, nora_tag, header, task_name, quiet)
        return
    (value, name), (labels, affine) = item, _read_labels(tmp_dir / "s01.nii.gz")
    if not task_name.startswith("total") and not quiet:
        print(f"Creating {name}.nii.gz")
    kind: Any = nibabel.Nifti1Image
    _save(kind((labels == value).view(np.uint8), affine, header), file_out / f"{name}.nii.gz")


def _save(img: Any, filename: str | os.PathLike[str], **options: Any) -> None:
    if not is_nifti(Path(filename)):
        nibabel.loadsave.save(img, filename, **options)
        return
    with replacing(Path(filename)) as draft:
        nibabel.loadsave.save(img, draft, **options)


def run() -> None:
    """Its command, on sys.argv."""
    with importing():
        from totalsegmentator.bin.TotalSegmentator import main
        from totalsegmentator.config import setup_nnunet

        setup_nnunet()  # It sets the folders that nnU-Net reads when it is imported.
        from totalsegmentator import nnunet, resampling

    with ExitStack() as stack:
        for module, name, ours in (
            (nnunet, "nnUNetPredictor", _predictor),
            (nnunet, "save_segmentation_nifti", _save_segmentation_nifti),
            (resampling, "resample_img", _resample_img),
            (nibabel, "save", _save),
        ):
            _stock[name] = getattr(module, name)
            stack.enter_context(patch.object(module, name, ours))
        main()
