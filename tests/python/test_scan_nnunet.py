"""Each kind of model gives the labels of nnU-Net's own predictor, when that sums in float32."""

import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest

from command import succeed
from scan_support import (
    QUICK,
    assert_same_labels,
    in_float32,
    load,
    read,
    segment,
    torch,
    voxels,
    write_model,
    write_scan,
)
from tilewright.scan import ScanError
from tilewright.scan.nnunet import nnUNetPredictor
from torch_support import THIRD_PARTY_WARNINGS

pytestmark = [THIRD_PARTY_WARNINGS, pytest.mark.usefixtures("folder")]

REGIONS = {"labels": {"background": 0, "all": [1, 2, 3], "core": [2, 3], "rim": 3}, "regions_class_order": [1, 3, 2]}
TORCH_RESAMPLING = {
    f"resampling_fn_{kind}{suffix}": value
    for kind in ("data", "probabilities")
    for suffix, value in (("", "resample_torch_fornnunet"), ("_kwargs", {"is_seg": False}))
}
MASKED = {"use_mask_for_norm": [True, False]}

#: The changes to the model, the scan's spacing, and whether to mirror.
KINDS = {
    "plain": ({}, (0.9, 1.1, 2), False),
    "folds and mirrors": ({"folds": (0, 1), "patch": (16, 24, 16)}, (0.9, 1.1, 1), True),
    "regions": ({"dataset": REGIONS}, (0.9, 1.1, 2), False),
    "channels": ({"schemes": ["ZScoreNormalization"] * 2, "configuration": MASKED}, (0.9, 1.1, 2), False),
    "thick slices": ({}, (0.7, 0.7, 3), False),
    "thick along x": ({"transpose": (2, 0, 1), "spacing": (5, 1, 1)}, (4, 1.4, 1.4), False),
    "thick in the plans": ({"spacing": (4, 1, 1)}, (1.5, 1.5, 2), False),
    "2-D": ({"patch": (24, 16), "spacing": (1.2, 1.2)}, (0.9, 1.1, 2), True),
    "patch of depth 1": ({"patch": (1, 24, 32)}, (0.9, 1.1, 1), False),
    "ResEnc": ({"residual": True, "reader": "NibabelIO"}, (0.9, 1.1, 2), False),
    "more classes than features": ({"classes": 20, "transpose": (1, 2, 0)}, (0.9, 1.1, 1), True),
    "smaller than the patch": ({"patch": (40, 32, 32)}, (0.9, 1.1, 2), False),
    "same spacing": ({}, (1.5, 1.5, 1.5), False),
    "custom resampler": ({"configuration": TORCH_RESAMPLING}, (0.9, 1.1, 2), False),
    "cascade": ({"configuration": {"previous_stage": "3d_fullres"}}, (0.9, 1.1, 2), False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kind_of_model(kind):
    changes, spacing, mirror = KINDS[kind]
    write_model(**changes)
    count, folds = len(changes.get("schemes", "a")), changes.get("folds", (0,))
    files = [str(write_scan(f"in/a_000{index}.nii.gz", voxels(seed=index), spacing)) for index in range(count)]
    previous = "previous" if kind == "cascade" else None
    write_scan("previous/a.nii.gz", np.digitize(voxels(), [1, 300]).astype(np.uint8), spacing)
    Path("stock").mkdir()
    with in_float32():
        load(folds=folds, use_mirroring=mirror).predict_from_files_sequential([files], "stock", True, True, previous)

    flags = f"-f {' '.join(map(str, folds))}{' --disable_tta' * (not mirror)}"
    flags += " -prev_stage_predictions previous" * bool(previous)
    succeed(f"segment -i in -o ours -m model --save_probabilities --threads 2 {flags}")
    assert_same_labels(read("ours/a.nii.gz"), read("stock/a.nii.gz"))
    np.testing.assert_allclose(nibabel.load("ours/a.nii.gz").affine, nibabel.load("stock/a.nii.gz").affine)
    with np.load("ours/a.npz") as ours, np.load("stock/a.npz") as theirs:
        np.testing.assert_allclose(ours["probabilities"], theirs["probabilities"], atol=1e-4, strict=True)
    ours, theirs = (pickle.loads(Path(each, "a.pkl").read_bytes()) for each in ("ours", "stock"))
    theirs.pop("class_locations", None)
    np.testing.assert_equal(ours, theirs)

    succeed(f"segment -i in -o alone -m model --threads 1 {flags}")
    np.testing.assert_array_equal(read("alone/a.nii.gz"), read("ours/a.nii.gz"))


def test_a_custom_preprocessor_runs_as_it_is(monkeypatch):
    from nnunetv2.preprocessing.preprocessors import default_preprocessor

    class Negating(default_preprocessor.DefaultPreprocessor):
        def run_case_npy(self, data, *others):
            return super().run_case_npy(-data, *others)

    monkeypatch.setattr(default_preprocessor, "Negating", Negating, raising=False)
    write_model(configuration={"preprocessor_name": "Negating"})
    with in_float32():
        (expected,) = load().predict_from_files_sequential([[str(write_scan("a_0000.nii.gz"))]], None)
    assert_same_labels(segment("a_0000.nii.gz").T, expected)


def test_a_real_scan():
    from nilearn.datasets import MNI152_FILE_PATH

    write_model(spacing=(6, 5, 5), schemes=["ZScoreNormalization"], reader="NibabelIOWithReorient")
    with in_float32():
        load().predict_from_files_sequential([[str(MNI152_FILE_PATH)]], ["stock"])
    assert_same_labels(segment(MNI152_FILE_PATH), read("stock.nii.gz"))


def test_a_picture_holds_three_channels():
    from skimage import io

    reader, schemes = "NaturalImage2DIO", ["ZScoreNormalization"] * 3
    write_model(patch=(16, 16), spacing=(1, 1), reader=reader, schemes=schemes, dataset={"file_ending": ".png"})
    io.imsave("a_0000.png", voxels()[..., 12:15].astype(np.uint8))
    succeed(f"segment -i a_0000.png -o ours.png {QUICK} --preview")
    with in_float32():
        load().predict_from_files_sequential([["a_0000.png"]], ["stock"])
    assert_same_labels(io.imread("ours.png"), io.imread("stock.png"))


def test_the_predictor_takes_arrays():
    write_model(folds=(0, 1))
    image, spacing = voxels()[None].astype(np.float32), {"spacing": [2, 1.1, 0.9]}
    ours, theirs = load(nnUNetPredictor, (0, 1), use_gaussian=False), load(folds=(0, 1), use_gaussian=False)
    data = torch.from_numpy(image / 300)
    with in_float32():
        labels, probabilities = theirs.predict_single_npy_array(image, dict(spacing), None, None, True)
        logits = theirs.predict_logits_from_preprocessed_data(data)
        last_fold = theirs.predict_sliding_window_return_logits(data)
    result = ours.predict_single_npy_array(image, dict(spacing), None, None, True)
    assert_same_labels(result[0], labels)
    np.testing.assert_allclose(result[1], probabilities, atol=1e-4)
    for each in ours.predict_from_list_of_npy_arrays([image, image], None, [spacing, spacing], None):
        np.testing.assert_array_equal(each, result[0])
    np.testing.assert_array_equal(image[0], voxels())

    with torch.inference_mode():
        torch.testing.assert_close(ours.predict_logits_from_preprocessed_data(data), logits, atol=1e-4, rtol=0)
    ours.network.load_state_dict(ours.list_of_parameters[1])
    torch.testing.assert_close(ours.predict_sliding_window_return_logits(data), last_fold, atol=1e-4, rtol=0)
    assert all(parameter.requires_grad for parameter in ours.network.parameters())

    preprocessor = ours.configuration_manager.preprocessor_class()
    model = ours.plans_manager, ours.configuration_manager, ours.dataset_json
    data, _, properties = preprocessor.run_case_npy(image, None, dict(spacing), *model)
    items = [{"data": torch.from_numpy(data), "data_properties": properties, "ofile": None}]
    assert_same_labels(ours.predict_from_data_iterator(iter(items))[0], labels)


def test_the_predictor_takes_files():
    write_model()
    predictor, scan = load(nnUNetPredictor), write_scan("in/b_0000.nii.gz")
    (labels,) = predictor.predict_from_files([[scan]], None)
    Path("in/a_0000.nii.gz").write_bytes(scan.read_bytes()[:2000])
    with pytest.raises(ScanError, match=r"a_0000.nii.gz: Compressed file ended"):
        predictor.predict_from_files("in", "out")
    np.testing.assert_array_equal(read("out/b.nii.gz").T, labels)
    assert {path.name for path in Path("out").glob("*.json")} > {"plans.json", "dataset.json"}


def test_scores_that_are_not_finite_are_refused():
    write_model(train=lambda network: network.decoder.seg_layers[-1].bias.data.fill_(float("nan")))
    with pytest.raises(ScanError, match="scores that are NaN or infinite"):
        load(nnUNetPredictor).predict_from_files([[write_scan("a_0000.nii.gz")]], ["out"])
    assert not Path("out.nii.gz").exists()
