"""Scans in and results out, through the model's own reader and writer."""

import pickle
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK
from nnunetv2.imageio.nibabel_reader_writer import NibabelIO, NibabelIOWithReorient
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO, SimpleITKIOWithReorient

from tilewright._reference import Array
from tilewright._replacing import replacing
from tilewright.scan import _nifti
from tilewright.scan._cases import Case, Outputs
from tilewright.scan._errors import blaming

#: These read nothing but the file that they are given, so it may be a copy.
_STOCK = (NibabelIO, NibabelIOWithReorient, SimpleITKIO, SimpleITKIOWithReorient)


def _is_stock_nifti(reader: Any, *paths: Path) -> bool:
    return type(reader) in _STOCK and all(map(_nifti.is_nifti, paths))


def readable_paths(reader: Any, case: Case, scratch: Path) -> tuple[list[str], str | None]:
    """Of the channels and of the previous stage's labels. Some are tidy copies, in `scratch`."""

    def readable(path: Path, name: str) -> str:
        if not _is_stock_nifti(reader, path):
            return str(path)
        with blaming(path):
            _nifti.write_tidy_copy(path, copy := scratch / f"{name}.nii", isinstance(reader, SimpleITKIO))
        return str(copy)

    channels = [readable(path, str(index)) for index, path in enumerate(case.channels)]
    return channels, readable(case.previous, "previous") if case.previous else None


def _write_with(writer: Any, labels: Array, path: Path, properties: dict[str, Any]) -> None:
    if type(writer) is SimpleITKIOWithReorient and labels.max() > 0xFF:  # It would keep only the low byte.
        SimpleITKIO().write_seg(labels, str(path), properties)
        orientation = properties["sitk_stuff"]["original_orientation"]
        SimpleITK.WriteImage(SimpleITK.DICOMOrient(SimpleITK.ReadImage(str(path)), orientation), str(path), True)
    else:
        writer.write_seg(labels, str(path), properties)


def write_labels(writer: Any, labels: Array, properties: dict[str, Any], path: Path, scan: Path | None) -> None:
    with blaming(path), replacing(path) as draft:
        if scan and _is_stock_nifti(writer, scan, path):
            with tempfile.TemporaryDirectory(dir=draft.parent) as folder:
                _write_with(writer, labels, plain := Path(folder, "labels.nii"), properties)
                _nifti.copy_with_geometry(plain, scan, draft)
            return
        _write_with(writer, labels, draft, properties)
        for other in set(draft.parent.iterdir()) - {draft}:  # such as the spacing that goes with a TIFF file
            other.replace(path.with_name(other.name))


def write_probabilities(probabilities: Array, properties: dict[str, Any], outputs: Outputs) -> None:
    # These are gigabytes, which numpy.savez_compressed would pack at a slow level.
    with (
        blaming(path := outputs.file(".npz")),
        replacing(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("probabilities.npy", "w", force_zip64=True) as file,
    ):
        np.save(file, probabilities, allow_pickle=False)
    with blaming(path := outputs.file(".pkl")), replacing(path) as draft:
        draft.write_bytes(pickle.dumps(properties))
