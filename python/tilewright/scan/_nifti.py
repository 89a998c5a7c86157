"""NIfTI files as scanners and converters really save them, for readers and writers that expect tidy ones."""

import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener

ENDINGS = (".nii", ".nii.gz")
_MOST_COMPRESSION = 1032  # of deflate
_CHUNK_BYTES = 4 << 20


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS)


def _open(path: Path) -> Any:
    opener: Any = ImageOpener
    return opener(str(path))


def _data_bytes(header: Any) -> int:
    return int(math.prod(header.get_data_shape()) * header.get_data_dtype().itemsize)


def _data_offset(header: Any) -> int:
    return int(max(header.get_data_offset(), header.single_vox_offset))


def read_header(path: Path) -> Any:
    """As it is stored: nibabel.load would turn a spacing of 0 into 1. The file is large enough for it."""
    with _open(path) as file:
        block = file.read(nibabel.Nifti2Header.sizeof_hdr)
    kinds: list[Any] = [nibabel.Nifti1Header, nibabel.Nifti2Header]
    kind = next((each for each in kinds if each.may_contain_header(block)), None)
    if kind is None:
        raise ValueError("it has no NIfTI header")
    header = kind(block[: kind.sizeof_hdr], check=False)
    if not 1 <= header["dim"][0] <= 7 or min(header.get_data_shape()) < 1:
        raise ValueError(f"its header has the impossible dimensions {header['dim'].tolist()}")
    room = path.stat().st_size * (_MOST_COMPRESSION if path.suffix.lower() == ".gz" else 1)
    if _data_offset(header) + _data_bytes(header) > room:
        raise ValueError(f"it is cut short, or its header is wrong: it cannot hold {header.get_data_shape()} voxels")
    return header


def _is_sheared(affine: Any) -> bool:
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=1e-4)


def write_tidy_copy(path: Path, copy: Path, without_shear: bool) -> None:
    """Uncompressed NIfTI-1 of at most three axes. Damage raises here, where ITK would read zeros."""
    stored = read_header(path)
    header = stored.copy()
    if isinstance(stored, nibabel.Nifti2Header):
        kind: Any = nibabel.Nifti1Header
        header = kind.from_header(stored, check=False).as_byteswapped(stored.endianness)
        header["sizeof_hdr"] = kind.sizeof_hdr
    header["dim"][0] = min(header["dim"][0], 3)
    header["magic"], header["vox_offset"] = header.single_magic, header.single_vox_offset
    if header["scl_slope"] == 0 or not np.isfinite(header["scl_slope"]):
        header.set_slope_inter(1, 0)
    if not np.isfinite(header["scl_inter"]):
        header["scl_inter"] = 0
    if without_shear and header["sform_code"] and not header["qform_code"] and _is_sheared(header.get_sform()):
        header.set_qform(header.get_sform(), int(header["sform_code"]))
        header["sform_code"] = 0
    with _open(path) as source, copy.open("wb") as target:
        target.write(header.binaryblock.ljust(header.single_vox_offset, b"\0"))
        source.seek(_data_offset(stored))
        left = _data_bytes(stored)
        while chunk := source.read(_CHUNK_BYTES):  # To the end, where gzip has its checksum.
            left -= target.write(chunk[:left])
    if left:
        raise ValueError(f"it is cut short by {left} bytes")


def move_voxels(copy: Path, out: Any) -> None:
    """From a tidy copy of three axes into `out`, which is z,y,x. The copy keeps its geometry, and one slice."""
    image: Any = nibabel.Nifti1Image.from_filename(copy, mmap=False)
    slices = max(1, _CHUNK_BYTES // out[0].nbytes)
    for begin in range(0, len(out), slices):
        out[begin : begin + slices] = image.dataobj[..., begin : begin + slices].T
    header = read_header(copy)
    header["dim"][3] = 1
    with copy.open("r+b") as file:
        file.write(header.binaryblock)
        file.truncate(_data_offset(header) + _data_bytes(header))


def write_with_geometry(labels: Any, scan: Path, out: Path) -> None:
    """A writer keeps one of the qform and the sform, and ITK's no shear. Viewers differ in which they believe."""
    stored = read_header(scan)
    kind: Any = nibabel.Nifti2Image if isinstance(stored, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(np.asanyarray(labels).reshape(stored.get_data_shape()[:3]), None)
    for field in stored:
        if field.startswith(("pixdim", "xyzt_units", "qform", "sform", "quatern", "qoffset", "srow")):
            image.header[field] = stored[field]
    image.to_filename(out)
