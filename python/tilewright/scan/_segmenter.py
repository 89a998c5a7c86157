"""From a prepared scan to its results, with an nnU-Net model that is loaded once."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from tqdm import tqdm

from tilewright._reference import Array
from tilewright.scan._cases import Case, Outputs
from tilewright.scan._errors import ScanError, blaming
from tilewright.scan._files import check_writable, write_labels, write_probabilities
from tilewright.scan._folds import Folds
from tilewright.scan._pieces import Piece
from tilewright.scan._prepare import Prepared, Preparer
from tilewright.scan._resampling import rule_of
from tilewright.scan._window import Progress, SlidingWindow, label_type


class Result(NamedTuple):
    labels: Array
    probabilities: Array | None = None


def _zeros(shape: Sequence[int], folder: Path | None) -> Array:
    """With a folder, in a file there that has no name, so that the system can page them out."""
    if folder is None:
        return np.zeros(shape, np.float32)
    with blaming(folder), tempfile.TemporaryFile(dir=folder) as file:
        # A full disk must raise here, and not later as a signal.
        size = 4 * int(np.prod(shape))
        if sys.platform == "linux":
            os.posix_fallocate(file.fileno(), 0, size)
        elif shutil.disk_usage(folder).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return np.memmap(file, np.float32, "r+", shape=tuple(shape))


class Segmenter:
    """It takes the settings and the weights that an initialised nnUNetPredictor has now."""

    def __init__(self, predictor: Any, all_folds: bool = True) -> None:
        if predictor.network is None:
            raise ValueError("the predictor has no model; call initialize_from_trained_model_folder first")
        self.preparer, self.label_manager = Preparer(predictor), predictor.label_manager
        self.shows_progress = predictor.allow_tqdm
        self.window = SlidingWindow(
            predictor.configuration_manager.patch_size,
            predictor.tile_step_size,
            weights="gaussian" if predictor.use_gaussian else "constant",
            mirror=(predictor.use_mirroring and predictor.allowed_mirroring_axes) or (),
        )
        self.folds = Folds(predictor.network, predictor.list_of_parameters if all_folds else None)

    @contextmanager
    def _progress(self, title: str) -> Iterator[Progress]:
        with tqdm(desc=title, unit="patch", disable=not self.shows_progress) as bar:
            yield lambda done, total: bar.update() if done else bar.reset(total)

    def _pieces(self, volume: Any, size: Sequence[int] | None, title: str) -> Iterator[Piece]:
        with self._progress(title) as progress:
            for piece in self.window.pieces(volume, self.folds.networks(), size, self.folds.head, progress):
                if not (np.isfinite(piece.scores.min()) and np.isfinite(piece.scores.max())):
                    raise ValueError("the network gave scores that are NaN or infinite")
                yield piece

    def logits(self, volume: Any, title: str = "") -> Array:
        whole = np.empty((self.label_manager.num_segmentation_heads, *volume.shape[1:]), np.float32)
        for piece in self._pieces(volume, None, title):
            whole[(slice(None), *piece.box)] = piece.zoom("nearest")
        return whole

    def _cropped(self, whole: Array, scan: Prepared) -> Array:
        """A view of what the model saw, along its axes. `whole` ends in the scan's own three."""
        view = np.moveaxis(whole, [axis - 3 for axis in self.preparer.plans.transpose_forward], (-3, -2, -1))
        depth, height, width = (slice(*ends) for ends in scan.properties["bbox_used_for_cropping"])
        return view[..., depth, height, width]

    def predict(self, scan: Prepared, probabilities: bool, folder: Path | None = None, title: str = "") -> Result:
        """On the scan's own grid. Probabilities are kept in `folder`, if there is one, and not in memory."""
        plans, configuration = self.preparer.plans, self.preparer.configuration
        manager, properties = self.label_manager, scan.properties
        spacing, target = self.preparer.spacings(properties)
        rule = rule_of(configuration.resampling_fn_probabilities, target, spacing)
        if rule is None or "cubic" in rule.methods or type(manager) is not LabelManager:
            result = convert_predicted_logits_to_segmentation_with_correct_shape(
                self.logits(scan, title), plans, configuration, manager, properties, probabilities
            )
            return Result(*result) if probabilities else Result(result)

        shape = [properties["shape_before_cropping"][axis] for axis in plans.transpose_backward]
        classes = manager.num_segmentation_heads
        values = [int(each) for each in manager.regions_class_order] if manager.has_regions else list(range(classes))
        labels = np.zeros(shape, label_type(values))
        cropped = self._cropped(labels, scan)
        chances = _zeros((classes, *shape), folder) if probabilities else None
        if chances is not None and not manager.has_regions:
            chances[0] = 1
        for piece in self._pieces(scan, cropped.shape, title):
            piece.label(cropped, rule.methods, labels=values, regions=manager.has_regions)
            if chances is not None:
                inside = self._cropped(chances, scan)
                inside[(slice(None), *piece.box)] = manager.apply_inference_nonlin(piece.zoom(rule.methods)).numpy()
        return Result(labels, chances)

    def write(self, scan: Prepared, outputs: Outputs, source: Path | None = None, title: str = "") -> None:
        """The labels come last, so that a scan that has them is finished. `source` is the file that was read."""
        check_writable(self.preparer.reader, outputs, self.preparer.dataset["file_ending"])
        labels, probabilities = self.predict(scan, outputs.probabilities, outputs.stem.parent, title)
        if probabilities is not None:
            write_probabilities(probabilities, scan.properties, outputs)
        if outputs.preview:
            from tilewright.scan._preview import draw

            cropped = self._cropped(labels, scan)
            spacing, _ = self.preparer.spacings(scan.properties)
            draw(scan.image[0], cropped, spacing, self.label_manager, outputs.stem.name, outputs.preview)
        write_labels(self.preparer.reader, labels, scan.properties, outputs.file(), source)

    def run(
        self, cases: Sequence[Case], probabilities: bool = False, read_ahead: bool = True
    ) -> Iterator[tuple[Case, Result | ScanError | None]]:
        """Gives a Result only for a case that has no outputs."""
        with ThreadPoolExecutor(1) as reader:
            ahead = None
            for index, case in enumerate(cases):
                title = repr(case.name)[1:-1] + f" ({index + 1} of {len(cases)})" * (len(cases) > 1)
                outcome: Result | ScanError | None = None
                try:
                    try:
                        scan = ahead.result() if ahead else self.preparer.read(case)
                    finally:
                        is_next = read_ahead and index + 1 < len(cases)
                        ahead = reader.submit(self.preparer.read, cases[index + 1]) if is_next else None
                    with blaming(case.channels[0]):
                        if case.outputs:
                            self.write(scan, case.outputs, case.channels[0], title)
                        else:
                            outcome = self.predict(scan, probabilities, title=title)
                except ScanError as error:
                    outcome = ScanError(str(error))  # The original's traceback holds the scan.
                yield case, outcome
