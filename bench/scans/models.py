"""Model folders as nnU-Net's training leaves them, but with random weights. The tests use them too."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

ARCHITECTURES = "dynamic_network_architectures.architectures.unet"


def _resampling(kind: str, order: int) -> dict[str, Any]:
    options = {"is_seg": kind == "seg", "order": order, "order_z": 0, "force_separate_z": None}
    return {f"resampling_fn_{kind}": "resample_data_or_seg_to_shape", f"resampling_fn_{kind}_kwargs": options}


@dataclass(frozen=True)
class Design:
    patch: Sequence[int]
    spacing: Sequence[float]
    features: Sequence[int]
    classes: int = 3
    schemes: Sequence[str] = ("CTNormalization",)  #: one for each channel
    residual: bool = False
    folds: Sequence[int | str] = (0,)
    transpose: Sequence[int] = (0, 1, 2)
    reader: str = "SimpleITKIO"
    trainer: str = "nnUNetTrainer"
    configuration: Mapping[str, Any] = field(default_factory=dict)  #: replaces entries
    dataset: Mapping[str, Any] = field(default_factory=dict)  #: likewise

    def _architecture(self) -> dict[str, Any]:
        axes, stages = len(self.patch), len(self.features)
        options = {
            "n_stages": stages,
            "features_per_stage": self.features,
            "conv_op": f"torch.nn.Conv{axes}d",
            "kernel_sizes": [[3 if n > 1 else 1 for n in self.patch]] * stages,
            "strides": [[2 if stage and n > 1 else 1 for n in self.patch] for stage in range(stages)],
            "n_blocks_per_stage" if self.residual else "n_conv_per_stage": [2] * stages,
            "n_conv_per_stage_decoder": [1 if self.residual else 2] * (stages - 1),
            "conv_bias": True,
            "norm_op": f"torch.nn.InstanceNorm{axes}d",
            "norm_op_kwargs": {"eps": 1e-5, "affine": True},
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        }
        name = f"{ARCHITECTURES}.{'ResidualEncoderUNet' if self.residual else 'PlainConvUNet'}"
        return {
            "network_class_name": name,
            "arch_kwargs": options,
            "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        }

    def _plans(self) -> dict[str, Any]:
        configuration = {
            "preprocessor_name": "DefaultPreprocessor",
            "patch_size": self.patch,
            "spacing": self.spacing,
            "normalization_schemes": self.schemes,
            "use_mask_for_norm": [False] * len(self.schemes),
            "architecture": self._architecture(),
            **_resampling("data", 3),
            **_resampling("seg", 1),
            **_resampling("probabilities", 1),
            **self.configuration,
        }
        intensities = {"mean": 40.0, "std": 300.0, "percentile_00_5": -1000.0, "percentile_99_5": 1200.0}
        return {
            "transpose_forward": self.transpose,
            "transpose_backward": [self.transpose.index(axis) for axis in range(3)],
            "image_reader_writer": self.reader,
            "label_manager": "LabelManager",
            "foreground_intensity_properties_per_channel": dict.fromkeys(range(len(self.schemes)), intensities),
            "configurations": {"3d_fullres": configuration},
        }

    def write(self, folder: Path, train: Callable[[Any], object] | None = None) -> Path:
        """`train` may change each fold's network."""
        dataset = {
            "channel_names": dict(enumerate(self.schemes)),
            "labels": {"background": 0} | {f"class {value}": value for value in range(1, self.classes)},
            "file_ending": ".nii.gz",
            **self.dataset,
        }
        folder.mkdir(parents=True)
        (folder / "dataset.json").write_text(json.dumps(dataset))
        (folder / "plans.json").write_text(json.dumps(self._plans()))
        plans = PlansManager(str(folder / "plans.json"))
        inputs = determine_num_input_channels(plans, "3d_fullres", dataset)
        outputs = plans.get_label_manager(dataset).num_segmentation_heads
        for seed, fold in enumerate(self.folds):
            torch.manual_seed(seed)
            network = get_network_from_plans(*self._architecture().values(), inputs, outputs, False, False)
            if train:
                train(network)
            checkpoint = {
                "network_weights": network.state_dict(),
                "trainer_name": self.trainer,
                "init_args": {"configuration": "3d_fullres"},
                "inference_allowed_mirroring_axes": None if "NoMirror" in self.trainer else range(len(self.patch)),
            }
            (folder / f"fold_{fold}").mkdir()
            torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
        return folder


def write_totalsegmentator_home(home: Path, patch: Sequence[int], features: Sequence[int]) -> dict[str, str]:
    """With a model for --fast, and the environment that names it. So set up, TotalSegmentator uses no network."""
    trainer = "nnUNetTrainer_4000epochs_NoMirroring"
    dataset = home / "nnunet/results/Dataset297_TotalSegmentator_total_3mm_1559subj"
    design = Design(patch, (3, 3, 3), features, 118, reader="NibabelIOWithReorient", trainer=trainer)
    design.write(dataset / f"{trainer}__nnUNetPlans__3d_fullres")
    settings = {"totalseg_id": "local", "send_usage_stats": False, "prediction_counter": 0}
    (home / "config.json").write_text(json.dumps(settings | {"statistics_disclaimer_shown": True}))
    return {"TOTALSEG_HOME_DIR": str(home), "TOTALSEG_WEIGHTS_PATH": str(dataset.parent)}
