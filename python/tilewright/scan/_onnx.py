"""Scans through a network in an ONNX file, with neither PyTorch nor nnU-Net.

The file says nothing of how a scan must be prepared, so the user does.
"""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import orientations
from rich.console import Console
from rich.progress import Progress

import tilewright as tw
from tilewright._reference import Array
from tilewright._replacing import replacing
from tilewright.scan import _nifti
from tilewright.scan._cases import Case
from tilewright.scan._errors import ScanError, blaming
from tilewright.scan._headers import MAX_SPACING_RATIO, MAX_VOXELS
from tilewright.scan._window import SlidingWindow, label_type

#: The orders of a network's axes that do not depend on where a scan's axes point, as nibabel's orientations.
STORED_ORDERS = {"zyx": [[2, 1], [1, 1], [0, 1]], "xyz": [[0, 1], [1, 1], [2, 1]]}


#: By the low bits of a header's xyzt_units. A scan that names none is taken to be in millimetres.
_MILLIMETRES = {1: 1000.0, 3: 0.001}


def _affine(header: Any) -> Any:
    """Files have a qfac of 0 for 1, and negative spacings, which nibabel mends only when it checks a header."""
    mended = header.copy()
    mended["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *np.abs(header["pixdim"][1:4])]
    return mended.get_best_affine()


@dataclass(frozen=True)
class Preparation:
    normalize: str | tuple[float, ...]  #: "none", "zscore", or the least, the most, the mean and the deviation
    axes: str  #: one of the STORED_ORDERS, or three directions such as RAS
    spacing: Sequence[float] | None  #: along the network's axes

    def normalise(self, channel: Array) -> None:
        if self.normalize == "zscore":
            channel -= channel.mean(dtype=np.float64)
            squares = sum(float(np.square(part, dtype=np.float64).sum()) for part in channel)
            channel /= max(math.sqrt(squares / channel.size), 1e-8)
        elif isinstance(self.normalize, tuple):
            least, most, mean, deviation = self.normalize
            np.clip(channel, least, most, out=channel)
            channel -= mean
            channel /= deviation

    def orientation(self, header: Any) -> Array:
        """For each stored axis, which of the network's it is, and whether it is flipped."""
        if self.axes in STORED_ORDERS:
            return np.array(STORED_ORDERS[self.axes])
        if not (header["sform_code"] or header["qform_code"]):
            raise ValueError(f"its header does not say where its axes point, which --axes {self.axes} needs")
        nifti: Any = orientations
        return np.array(nifti.ornt_transform(nifti.io_orientation(_affine(header)), nifti.axcodes2ornt(self.axes)), int)


def _turned(stored: Array, orientation: Array) -> Array:
    """A view along the network's axes of an array that ends in z,y,x."""
    flipped = np.flip(stored, tuple(-1 - axis for axis in range(3) if orientation[axis, 1] < 0))
    return np.moveaxis(flipped, (-1, -2, -3), orientation[:, 0] - 3)


def _read(case: Case) -> tuple[Array, Any]:
    """[C,z,y,x], and the first file's header."""
    header = _nifti.read_header(case.channels[0])
    data = np.empty((len(case.channels), *header.get_data_shape()[2::-1]), np.float32)
    for path, channel in zip(case.channels, data, strict=True):
        with blaming(path), tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            own = _nifti.read_header(path)
            if own.get_data_shape()[:3] != channel.shape[::-1] or channel.ndim != 3:
                raise ValueError(f"its shape is {own.get_data_shape()}, and each channel's must be one of three axes")
            if not np.allclose(_affine(own), _affine(header), atol=1e-3, equal_nan=True):
                raise ValueError(f"it does not lie where {case.channels[0]} does")
            _nifti.write_tidy_copy(path, copy := Path(folder, "scan.nii"), without_shear=False)
            _nifti.move_voxels(copy, channel)
            if not (np.isfinite(channel.min()) and np.isfinite(channel.max())):
                raise ValueError(f"{np.count_nonzero(~np.isfinite(channel))} of its voxels are NaN or infinite")
    return data, header


class OnnxSegmenter:
    def __init__(
        self,
        path: Path,
        patch: Sequence[int] | None,
        step: float,
        mirror: Sequence[int],
        how: Preparation,
        threads: int,
    ) -> None:
        import onnxruntime

        from tilewright.onnxruntime import session

        tw.set_num_threads(threads)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = tw.get_num_threads()
        # Its threads would spin while Tilewright's own sum and resample.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with blaming(f"{path}: the model cannot be loaded"):
            self.session = session(path, options)
        self.how, self.seconds = how, 0.0
        with blaming(path):
            self.input, *others = self.session.get_inputs()
            shape = self.input.shape
            if others or self.input.type != "tensor(float)" or len(shape) not in (4, 5):
                raise ValueError("the model must take one float32 input, [N,C,D,H,W] or [N,C,H,W]")
            if isinstance(shape[0], int) and shape[0] != 1:
                raise ValueError(f"the model must take a batch of 1, but takes {shape[0]}")
            if patch is None and not all(isinstance(extent, int) for extent in shape[2:]):
                raise ValueError("the model takes any size, so give one with --patch")
            patch = patch or shape[2:]
            if len(patch) != len(shape) - 2 or any(
                isinstance(own, int) and own != given for own, given in zip(shape[2:], patch, strict=True)
            ):
                raise ValueError(f"the model takes {shape}, which does not fit --patch {' '.join(map(str, patch))}")
            if how.spacing is not None and len(how.spacing) != len(patch):
                raise ValueError(f"the model has {len(patch)} spatial axes, and --spacing {len(how.spacing)} values")
        self.channels: int | None = shape[1] if isinstance(shape[1], int) else None
        self.window = SlidingWindow(patch, step, mirror=mirror)

    def _network(self, patch: Array) -> Any:
        start = time.perf_counter()
        (scores,) = self.session.run([self.session.get_outputs()[0].name], {self.input.name: patch})
        self.seconds += time.perf_counter() - start
        if not (np.isfinite(scores.min()) and np.isfinite(scores.max())):
            raise ValueError("the network gave scores that are NaN or infinite")
        return scores

    def _resampled(self, data: Array, spacing: Array) -> Array:
        if self.how.spacing is None:
            return data
        target = [spacing[0], *self.how.spacing][-3:]  # A 2-D network keeps that of the slices.
        for old, new, extent in zip(spacing, target, data.shape[1:], strict=True):
            if extent > 1 and not new / MAX_SPACING_RATIO <= old <= new * MAX_SPACING_RATIO:
                raise ValueError(f"its spacing of {old:g} is over {MAX_SPACING_RATIO} times off the model's {new:g}")
        size = [
            max(1, round(old / new * n)) if old else n
            for old, new, n in zip(spacing, target, data.shape[1:], strict=True)
        ]
        if math.prod(size) > MAX_VOXELS:
            raise ValueError(f"at the model's spacing its shape is {size}, past the limit of {MAX_VOXELS} voxels")
        zoomed: Array = data if tuple(size) == data.shape[1:] else tw.zoom(data, size, "linear")
        return zoomed

    def predict(self, case: Case, shows_progress: bool) -> Array:
        """The labels, as z,y,x."""
        data, header = _read(case)
        for channel in data:
            self.how.normalise(channel)
        shape, orientation = data.shape[1:], self.how.orientation(header)
        spacing = np.abs(header.get_zooms()[:3])[np.argsort(orientation[:, 0])]
        spacing = spacing * _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
        data = _turned(data, orientation)
        size, data, labels = data.shape[1:], self._resampled(data, spacing), None
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not (shows_progress and console.is_terminal)) as bar:
            task = bar.add_task("")
            pieces = self.window.pieces(
                data, [self._network], size, progress=lambda done, total: bar.update(task, completed=done, total=total)
            )
            for piece in pieces:
                classes = len(piece.scores)
                if labels is None:
                    labels = np.empty(shape, label_type([classes - 1]))
                piece.label(
                    _turned(labels, orientation), "linear", **({"labels": [1], "regions": True} if classes == 1 else {})
                )
        assert labels is not None
        return labels

    def run(self, cases: Sequence[Case], shows_progress: bool) -> Iterator[tuple[Case, ScanError | None]]:
        for case in cases:
            assert case.outputs
            path, outcome = case.outputs.file(), None
            try:
                with blaming(case.channels[0]):
                    if not all(map(_nifti.is_nifti, (*case.channels, path))):
                        raise ValueError("with an ONNX model, scans and labels must be .nii or .nii.gz files")
                    labels = self.predict(case, shows_progress)
                with blaming(path), replacing(path) as draft:
                    _nifti.write_with_geometry(labels.T, case.channels[0], draft)
            except ScanError as error:
                outcome = ScanError(str(error))  # The original's traceback holds the scan.
            yield case, outcome
