"""nnU-Net's predictor on Tilewright. It needs `tilewright[nnunet]`.

A checkpoint is a pickle, and loading it runs any code that is in it. Use only models that you trust.
"""

import io
import os
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from nnunetv2.inference import predict_from_raw_data as stock
from torch import Tensor

from tilewright._reference import Array
from tilewright.scan import _cases, _jit  # noqa: F401
from tilewright.scan._cases import Case, Outputs
from tilewright.scan._errors import ScanError
from tilewright.scan._prepare import Prepared
from tilewright.scan._segmenter import Result, Segmenter

__all__ = ["nnUNetPredictor"]

_Path: TypeAlias = str | os.PathLike[str]


def _returned(result: Result | None) -> Any:
    return result and (result.labels if result.probabilities is None else tuple(result))


def _as_list(value: Any, count: int) -> list[Any]:
    return value if isinstance(value, list) else [value] * count


class nnUNetPredictor(stock.nnUNetPredictor):
    """It takes the same arguments as nnU-Net's, and runs on the CPU, in this process.

    Sums and logits are float32. Each call packs the weights once, so give one call all the scans that you have.
    """

    def __init__(
        self,
        tile_step_size: float = 0.5,
        use_gaussian: bool = True,
        use_mirroring: bool = True,
        perform_everything_on_device: bool = True,
        device: torch.device | str = "cpu",
        verbose: bool = False,
        verbose_preprocessing: bool = False,
        allow_tqdm: bool = True,
    ) -> None:
        if (device := torch.device(device)).type != "cpu":
            raise ValueError(f"this predictor runs on the CPU; for {device} use nnU-Net's own")
        with redirect_stdout(io.StringIO()):  # It remarks that the device is no GPU.
            super().__init__(
                tile_step_size, use_gaussian, use_mirroring, False, device, verbose, verbose_preprocessing, allow_tqdm
            )

    def predict_from_files(
        self,
        list_of_lists_or_source_folder: _Path | Sequence[Sequence[_Path]],
        output_folder_or_list_of_truncated_output_files: _Path | Sequence[_Path] | None,
        save_probabilities: bool = False,
        overwrite: bool = True,
        num_processes_preprocessing: int = 1,
        num_processes_segmentation_export: int = 1,
        folder_with_segs_from_prev_stage: _Path | None = None,
        num_parts: int = 1,
        part_id: int = 0,
        use_cropped_logits_resampling: bool = False,
    ) -> list[Any] | None:
        """A bad scan does not stop the others. A ScanError at the end names each that failed.

        The next scan is read ahead unless `num_processes_preprocessing` is 0. The last argument is TotalSegmentator's,
        for an approximation that saves memory; the exact result needs less, so it has no effect.
        """
        arguments = {name: value for name, value in locals().items() if name != "self"}
        source, target = list_of_lists_or_source_folder, output_folder_or_list_of_truncated_output_files
        if not 0 <= part_id < num_parts:
            raise ValueError(f"part_id must be from 0 to num_parts - 1, got {part_id} of {num_parts}")
        segmenter, ending = Segmenter(self), self.dataset_json["file_ending"]
        segmenter.preparer.check_stage(folder_with_segs_from_prev_stage is not None)
        if isinstance(source, str | os.PathLike):
            cases, errors = _cases.find_cases(Path(source), ending)
            numbering = _cases.channel_count(self.dataset_json), ending
        else:
            cases = [Case(_cases.name_of(Path(files[0]), ending), tuple(map(Path, files))) for files in source]
            errors, numbering = [], None
        if folder_with_segs_from_prev_stage is not None:
            cases = [replace(c, previous=Path(folder_with_segs_from_prev_stage, c.name + ending)) for c in cases]
        if target is not None:
            stems = [Path(target, c.name) for c in cases] if isinstance(target, str | os.PathLike) else target
            if len(stems) != len(cases):
                raise ValueError(f"there are {len(cases)} scans and {len(stems)} outputs")
            outputs = [Outputs(Path(stem), ending, save_probabilities) for stem in stems]
            cases = [replace(case, outputs=each) for case, each in zip(cases, outputs, strict=True)]
            for first in outputs[:1]:
                _cases.describe_job(first.stem.parent, self.dataset_json, self.plans_manager.plans, arguments)
        cases = [case for case in cases[part_id::num_parts] if overwrite or not (case.outputs and case.outputs.exist())]
        cases, refused = _cases.sort_out(cases, numbering)
        outcomes = [each for _, each in segmenter.run(cases, save_probabilities, num_processes_preprocessing > 0)]
        if errors := [*errors, *refused, *(each for each in outcomes if isinstance(each, ScanError))]:
            raise ScanError("\n".join(map(str, errors)))
        return [_returned(each) for each in outcomes if not isinstance(each, ScanError)] or None

    def predict_from_files_sequential(
        self,
        list_of_lists_or_source_folder: _Path | Sequence[Sequence[_Path]],
        output_folder_or_list_of_truncated_output_files: _Path | Sequence[_Path] | None,
        save_probabilities: bool = False,
        overwrite: bool = True,
        folder_with_segs_from_prev_stage: _Path | None = None,
    ) -> list[Any] | None:
        files = list_of_lists_or_source_folder, output_folder_or_list_of_truncated_output_files
        results = self.predict_from_files(*files, save_probabilities, overwrite, 0, 0, folder_with_segs_from_prev_stage)
        return results and [each for each in results if each is not None]

    def _deliver(self, segmenter: Segmenter, scan: Prepared, stem: _Path | None, probabilities: bool) -> Any:
        if stem is None:
            return _returned(segmenter.predict(scan, probabilities))
        _cases.make_writable_folder(Path(stem).parent)
        segmenter.write(scan, Outputs(Path(stem), self.dataset_json["file_ending"], probabilities))
        return None

    def predict_single_npy_array(
        self,
        input_image: Array,
        image_properties: dict[str, Any],
        segmentation_previous_stage: Array | None = None,
        output_file_truncated: _Path | None = None,
        save_or_return_probabilities: bool = False,
    ) -> Any:
        segmenter = Segmenter(self)
        scan = segmenter.preparer.convert(input_image, segmentation_previous_stage, image_properties)
        return self._deliver(segmenter, scan, output_file_truncated, save_or_return_probabilities)

    def predict_from_list_of_npy_arrays(
        self,
        image_or_list_of_images: Array | list[Array],
        segs_from_prev_stage_or_list_of_segs_from_prev_stage: Array | list[Array] | None,
        properties_or_list_of_properties: dict[str, Any] | list[dict[str, Any]],
        truncated_ofname: _Path | list[_Path] | None,
        num_processes: int = 3,
        save_probabilities: bool = False,
        num_processes_segmentation_export: int = 1,
    ) -> list[Any]:
        images, segmenter = _as_list(image_or_list_of_images, 1), Segmenter(self)
        previous = _as_list(segs_from_prev_stage_or_list_of_segs_from_prev_stage, len(images))
        properties = _as_list(properties_or_list_of_properties, 1)
        stems = _as_list(truncated_ofname, len(images) if truncated_ofname is None else 1)
        jobs = list(zip(images, previous, map(dict, properties), stems, strict=True))
        return [self._deliver(segmenter, segmenter.preparer.convert(*j[:3]), j[3], save_probabilities) for j in jobs]

    def predict_from_data_iterator(
        self,
        data_iterator: Iterable[dict[str, Any]],
        save_probabilities: bool = False,
        num_processes_segmentation_export: int = 1,
    ) -> list[Any]:
        segmenter, results = Segmenter(self), []
        for item in data_iterator:
            if isinstance(data := item["data"], str):  # nnU-Net passes a large one in a file, for this to remove.
                data = np.load(item["data"])
                os.remove(item["data"])
            scan = Prepared(np.asarray(data), item["data_properties"])
            results.append(self._deliver(segmenter, scan, item["ofile"], save_probabilities))
        return results

    def predict_logits_from_preprocessed_data(self, data: Tensor) -> Tensor:
        return torch.from_numpy(Segmenter(self).logits(data.detach().cpu().float().numpy()))

    def predict_sliding_window_return_logits(self, input_image: Tensor) -> Tensor:
        """With the weights that `network` has now."""
        return torch.from_numpy(Segmenter(self, all_folds=False).logits(input_image.detach().cpu().float().numpy()))
