"""Scans in and results out, through the model's own reader and writer."""

import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nnunetv2.imageio.nibabel_reader_writer import NibabelIO, NibabelIOWithReorient
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO, SimpleITKIOWithReorient
from nnunetv2.imageio.tif_reader_writer import Tiff3DIO

from tilewright._reference import Array
from tilewright._replacing import replacing
from tilewright.scan import _nifti
from tilewright.scan._cases import Outputs
from tilewright.scan._errors import ScanError, blaming
from tilewright.scan._itk import SimpleITK

#: These read nothing but the file that they are given, so it may be a copy.
_STOCK = (NibabelIO, NibabelIOWithReorient, SimpleITKIO, SimpleITKIOWithReorient)


def _is_stock_nifti(reader: Any, *paths: Path) -> bool:
    return type(reader) in _STOCK and all(map(_nifti.is_nifti, paths))


def _readable(reader: Any, path: Path, folder: Path) -> Path:
    """The file, or one in this new folder. That has the scan's name, for the reader's messages."""
    folder.mkdir()
    if _is_stock_nifti(reader, path):
        copy = folder / f"{path.name[: path.name.lower().rindex('.nii')]}.nii"
        with blaming(path):
            _nifti.write_tidy_copy(path, copy, without_shear=isinstance(reader, SimpleITKIO))
        return copy
    if type(reader) is Tiff3DIO and path.with_suffix(".json").exists():  # It looks for that as if after NAME_0000.
        shutil.copyfile(path.with_suffix(".json"), folder / f"{path.stem}.json")
        return Path(shutil.copyfile(path, folder / f"{path.stem}_0000{path.suffix}"))
    return path


def read_channels(reader: Any, paths: Sequence[Path]) -> tuple[Array, dict[str, Any]]:
    """As float32, with the reader's properties."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        files = [_readable(reader, path, Path(scratch, str(index))) for index, path in enumerate(paths)]
        data = None
        # These readers would hold up to three copies of the voxels, and their properties do not depend on the depth.
        if type(reader) in (NibabelIO, SimpleITKIO) and _is_stock_nifti(reader, *paths):
            shape, *others = {_nifti.read_header(file).get_data_shape()[::-1] for file in files}
            if others:
                raise ValueError("its channels differ in shape")
            if len(shape) == 3:
                data = np.empty((len(files), *shape), np.float32)
                for file, channel in zip(files, data, strict=True):
                    _nifti.move_voxels(file, channel)
        try:
            read, properties = reader.read_images([str(file) for file in files])
        except RuntimeError as error:
            if str(error):
                raise
            raise ValueError("its channels differ in shape or spacing") from error  # That is all it raises bare.
    return read.astype(np.float32, copy=False) if data is None else data, properties


def read_labels(reader: Any, path: Path) -> Any:
    with blaming(path), tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        file = _readable(reader, path, Path(scratch, "labels")) if _is_stock_nifti(reader, path) else path
        return reader.read_seg(str(file))[0]


def check_writable(writer: Any, outputs: Outputs, usual_ending: str) -> None:
    endings = {usual_ending, *getattr(writer, "supported_file_endings", ())}
    endings |= {".nii"} if ".nii.gz" in endings else set()
    if outputs.ending not in endings:
        raise ScanError(f"{outputs.file()}: the model's writer makes only {', '.join(sorted(endings))}")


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
                _nifti.write_with_geometry(nibabel.Nifti1Image.from_filename(plain, mmap=False).dataobj, scan, draft)
            return
        _write_with(writer, labels, draft, properties)
        for other in set(draft.parent.iterdir()) - {draft}:  # such as the spacing that goes with a TIFF file
            with replacing(path.with_name(other.name)) as beside:
                shutil.copyfile(other, beside)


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
