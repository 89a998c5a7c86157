"""What can be told of a scan before its voxels are read, and before PyTorch is imported."""

import math
import stat
from pathlib import Path
from typing import NamedTuple

from tilewright.scan import _nifti
from tilewright.scan._errors import blaming

#: Of a scan, and of its copy at the model's spacing.
MAX_VOXELS = 1 << 32
#: A spacing that is further from the model's is in another unit, or damaged.
MAX_SPACING_RATIO = 100

ITK_ENDINGS = (".nrrd", ".mha", ".gipl")
_GIPL_HEADER_BYTES = 256


class Grid(NamedTuple):
    shape: tuple[int, ...]
    spacing: tuple[float, ...]


def _stored_grid(path: Path) -> Grid | None:
    if _nifti.is_nifti(path):
        header = _nifti.read_header(path)
        if header.get_data_dtype().kind not in "iuf":
            raise ValueError(f"its voxels are {header.get_value_label('datatype')}, not real numbers")
        return Grid(header.get_data_shape(), tuple(map(float, header.get_zooms())))
    if not path.name.lower().endswith(ITK_ENDINGS):
        return None
    from tilewright.scan._itk import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    if reader.GetNumberOfComponents() != 1:
        raise ValueError(f"it has {reader.GetNumberOfComponents()} numbers in each voxel; give each channel a file")
    # ITK reads zeros where a GIPL file ends early.
    data_bytes = math.prod(reader.GetSize()) * SimpleITK.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()
    if path.suffix.lower() == ".gipl" and path.stat().st_size < _GIPL_HEADER_BYTES + data_bytes:
        raise ValueError(f"it is cut short, or its header is wrong: it cannot hold {reader.GetSize()} voxels")
    return Grid(reader.GetSize(), reader.GetSpacing())


def read_grid(path: Path, one_volume: bool = True) -> Grid | None:
    """Raises a ScanError if the file cannot be a scan. It is None for a format that only the model's reader knows."""
    with blaming(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("it is not a regular file")
        if (stored := _stored_grid(path)) is None:
            return None
        if one_volume and math.prod(stored.shape[3:]) != 1:
            raise ValueError(f"its shape is {stored.shape}, which is several volumes; give each channel a file")
        shape, spacing = stored.shape[:3], tuple(map(abs, stored.spacing[:3]))
        if math.prod(shape) > MAX_VOXELS:
            raise ValueError(f"its shape {shape} is past the limit of {MAX_VOXELS} voxels")
        if not all(0 < step < math.inf or (step == 0 and n == 1) for n, step in zip(shape, spacing, strict=True)):
            raise ValueError(f"its spacing is {spacing}, which must be finite and not 0")
        return Grid(shape, spacing)
