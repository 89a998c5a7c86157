"""nnU-Net's preprocessing, without the steps that only training needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from nnunetv2.preprocessing.cropping.cropping import crop_to_nonzero
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor

from tilewright._reference import Array
from tilewright.scan._band import Box
from tilewright.scan._cases import Case, channel_count
from tilewright.scan._errors import blaming
from tilewright.scan._files import read_channels, read_labels
from tilewright.scan._headers import MAX_SPACING_RATIO, MAX_VOXELS
from tilewright.scan._resampling import resample, rule_of

_STOCK_SCHEMES = {f"{kind}Normalization" for kind in ("CT", "No", "RGBTo01", "RescaleTo01", "ZScore")}


@dataclass
class Prepared:
    """The network's input, as a volume for a sliding window."""

    image: Array
    properties: dict[str, Any]
    previous: Array | None = None  #: labels. They become one channel each only a patch at a time
    labels: Sequence[int] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.image) + len(self.labels), *self.image.shape[1:]

    def __getitem__(self, box: Box) -> Array:
        if self.previous is None:
            return self.image[box]
        return np.concatenate([self.image[box], self.previous[box] == np.reshape(self.labels, (-1, 1, 1, 1))])


def _nonzero_box(data: Array) -> list[list[int]]:
    """Filling holes, which takes nnU-Net seconds, cannot change it."""
    plane: Any = data.any(axis=(0, 1))
    found = [np.flatnonzero(line) for line in (data.any(axis=(0, 2, 3)), plane.any(axis=1), plane.any(axis=0))]
    return [[int(at[0]), int(at[-1]) + 1] if len(at) else [0, n] for at, n in zip(found, data.shape[1:], strict=True)]


class Preparer:
    def __init__(self, predictor: Any) -> None:
        self.plans, self.configuration = predictor.plans_manager, predictor.configuration_manager
        self.dataset, self.reader = predictor.dataset_json, self.plans.image_reader_writer_class()
        self.preprocessor = self.configuration.preprocessor_class(verbose=predictor.verbose_preprocessing)
        self.is_cascade = self.configuration.previous_stage_name is not None
        self.labels = predictor.label_manager.foreground_labels if self.is_cascade else ()

    def spacings(self, properties: dict[str, Any]) -> tuple[list[float], list[float]]:
        """The scan's and the model's, along the model's axes. A 2-D model keeps that of the slices."""
        spacing = [properties["spacing"][axis] for axis in self.plans.transpose_forward]
        return spacing, [spacing[0], *self.configuration.spacing][-3:]

    def check_stage(self, has_previous: bool) -> None:
        if self.is_cascade and not has_previous:
            stage = self.configuration.previous_stage_name
            raise ValueError(f"the model is a cascade, and needs the labels from its previous stage, {stage}")
        if has_previous and not self.is_cascade:
            raise ValueError("labels from a previous stage were given, but the model is no cascade")

    def read(self, case: Case) -> Prepared:
        with blaming(case.channels[0]):
            self.check_stage(case.previous is not None)
            if type(self.preprocessor) is not DefaultPreprocessor:
                paths = [str(path) for path in case.channels], case.previous and str(case.previous)
                return self._finish(*self.preprocessor.run_case(*paths, self.plans, self.configuration, self.dataset))
            data, properties = read_channels(self.reader, case.channels)
            labels = read_labels(self.reader, case.previous) if case.previous else None
            return self._prepare(data, labels, properties)

    def convert(self, image: Array, previous: Array | None, properties: dict[str, Any]) -> Prepared:
        """The arrays are left as they are. `properties` gets what is needed to undo the steps, as in nnU-Net."""
        self.check_stage(previous is not None)
        if type(self.preprocessor) is not DefaultPreprocessor:
            model = self.plans, self.configuration, self.dataset
            return self._finish(*self.preprocessor.run_case_npy(image, previous, properties, *model))
        return self._prepare(np.array(image, np.float32), None if previous is None else np.array(previous), properties)

    def _finish(self, data: Array, labels: Array | None, properties: dict[str, Any]) -> Prepared:
        return Prepared(data, properties, labels if self.is_cascade else None, self.labels)

    def _check(self, data: Array, labels: Array | None, properties: dict[str, Any]) -> None:
        count = channel_count(self.dataset)
        if data.ndim != 4 or len(data) != count or 0 in data.shape:
            raise ValueError(f"the model takes an image of shape [{count},D,H,W], got {list(data.shape)}")
        if labels is not None and labels.shape != (1, *data.shape[1:]):
            raise ValueError(f"the previous stage's labels are {list(labels.shape)} and the image {list(data.shape)}")
        if not (np.isfinite(data.min()) and np.isfinite(data.max())):
            raise ValueError(f"{np.count_nonzero(~np.isfinite(data))} of its voxels are NaN or infinite")
        spacing, target = self.spacings(properties)
        for axis, old, new in zip(self.plans.transpose_forward, spacing, target, strict=True):
            if data.shape[1 + axis] > 1 and not new / MAX_SPACING_RATIO <= old <= new * MAX_SPACING_RATIO:
                raise ValueError(f"its spacing of {old:g} is over {MAX_SPACING_RATIO} times off the model's {new:g}")

    def _prepare(self, data: Array, labels: Array | None, properties: dict[str, Any]) -> Prepared:
        """It overwrites the arrays."""
        self._check(data, labels, properties)
        configuration, order = self.configuration, (0, *(axis + 1 for axis in self.plans.transpose_forward))
        data, labels = data.transpose(order), None if labels is None else labels.transpose(order)
        properties["shape_before_cropping"] = data.shape[1:]
        needs_mask = any(configuration.use_mask_for_norm) or set(configuration.normalization_schemes) - _STOCK_SCHEMES
        if needs_mask or self.is_cascade:
            data, labels, box = crop_to_nonzero(data, labels)
        else:
            box = _nonzero_box(data)
            data = data[(slice(None), *(slice(*ends) for ends in box))]
        properties |= {"bbox_used_for_cropping": box, "shape_after_cropping_and_before_resampling": data.shape[1:]}

        spacing, target = self.spacings(properties)
        size = [max(1, round(old / new * n)) for old, new, n in zip(spacing, target, data.shape[1:], strict=True)]
        if math.prod(size) > MAX_VOXELS:
            raise ValueError(f"at the model's spacing its shape is {size}, past the limit of {MAX_VOXELS} voxels")
        intensities = self.plans.foreground_intensity_properties_per_channel
        data = self.preprocessor._normalize(data, [None] if labels is None else labels, configuration, intensities)
        if rule := rule_of(configuration.resampling_fn_data, spacing, target):
            data = resample(data, size, rule)
        else:
            data = np.asarray(configuration.resampling_fn_data(data, np.array(size), spacing, target))
        if self.is_cascade:
            labels = np.asarray(configuration.resampling_fn_seg(labels, np.array(size), spacing, target), np.int16)
        return self._finish(data, labels, properties)
