"""Scans as users really have them."""

import gzip
import itertools
import json
from importlib.resources import files
from pathlib import Path

import nibabel
import numpy as np
import pytest

from command import call, error_of, succeed
from scan_support import QUICK, load, read, segment, voxels, write_model, write_scan
from tilewright.scan._cases import Case
from tilewright.scan._prepare import Preparer
from torch_support import THIRD_PARTY_WARNINGS

pytestmark = [THIRD_PARTY_WARNINGS, pytest.mark.usefixtures("folder")]

both_readers = pytest.mark.parametrize("reader", ["SimpleITKIO", "NibabelIO"])
SHAPE = (17, 14, 12)


def edit_header(path, **fields):
    raw = Path(path).read_bytes()
    header = nibabel.Nifti1Header(raw[:348])
    for name, value in fields.items():
        header[name] = value
    Path(path).write_bytes(header.binaryblock + raw[348:])


def assert_same_geometry(labels, scan):
    ours, theirs = nibabel.load(labels), nibabel.load(scan)
    assert ours.shape == theirs.shape[:3]
    assert ours.header.get_zooms() == theirs.header.get_zooms()[:3]
    np.testing.assert_equal(ours.header.get_qform(coded=True), theirs.header.get_qform(coded=True))
    np.testing.assert_equal(ours.header.get_sform(coded=True), theirs.header.get_sform(coded=True))


@pytest.mark.parametrize("reader", ["SimpleITKIOWithReorient", "NibabelIOWithReorient"])
def test_all_48_orientations(reader):
    write_model(reader=reader)
    image = nibabel.load(write_scan("in/48_0000.nii", voxels(SHAPE)).rename("scan.nii"))
    turns = itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    for index, turn in enumerate(turns):
        image.as_reoriented(np.transpose(turn)).to_filename(f"in/{index}_0000.nii.gz")
    succeed(f"segment -i in -o out {QUICK}")
    expected = read("out/0.nii.gz")
    assert len(np.unique(expected)) == 3
    for index in range(48):
        assert_same_geometry(f"out/{index}.nii.gz", f"in/{index}_0000.nii.gz")
        upright = nibabel.as_closest_canonical(nibabel.load(f"out/{index}.nii.gz"))
        np.testing.assert_array_equal(upright.dataobj, expected)


@both_readers
@pytest.mark.parametrize("form", ["differing", "sheared", "sheared beside a qform", "big-endian", "NIfTI-2", "4-D"])
def test_a_file_gives_the_labels_of_a_clean_one(reader, form):
    write_model(reader=reader)
    values, affine = voxels(SHAPE), np.diag([0.9, 1.1, 2, 1])
    kind = nibabel.Nifti2Image if form == "NIfTI-2" else nibabel.Nifti1Image
    header = kind.header_class(endianness=">" if form == "big-endian" else "<")
    image = kind(values[..., None] if form == "4-D" else values, affine, header, dtype=np.int16)
    if form in ("differing", "sheared beside a qform"):
        image.set_qform(affine + np.eye(4, k=3) * 5, 1, update_affine=False)
    if form.startswith("sheared"):
        image.set_sform(affine + np.eye(4, k=2) * [[0.01], [0], [0], [0]])
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the voxels on"))
    image.to_filename("scan.nii.gz")
    np.testing.assert_array_equal(segment("scan.nii.gz"), segment(write_scan("clean.nii", values), "clean-labels.nii"))
    assert_same_geometry("labels.nii.gz", "scan.nii.gz")


@both_readers
@pytest.mark.parametrize("name", ["anatomical.nii", "reoriented_anat_moved.nii", "standard.nii.gz"])
def test_nibabels_samples(reader, name):
    write_model(reader=reader, spacing=(4, 4, 4))
    segment(scan := files("nibabel") / "tests/data" / name)
    assert_same_geometry("labels.nii.gz", scan)


@both_readers
@pytest.mark.parametrize(
    ("slope", "intercept", "expected"),
    [(0, 7, [0, 500]), (np.nan, np.nan, [0, 500]), (2, -1024, [-1024, -24]), (2, np.nan, [0, 1000])],
)
def test_scaling(reader, slope, intercept, expected):
    write_model(reader=reader, schemes=["NoNormalization"])
    write_scan("scan.nii", np.tile(np.array([[[0, 500], [500, 0]]], np.int16), (4, 2, 2)), (1.5, 1.5, 1.5))
    edit_header("scan.nii", scl_slope=slope, scl_inter=intercept)
    assert np.unique(Preparer(load()).read(Case("scan", (Path("scan.nii"),))).image).tolist() == expected
    assert segment("scan.nii").dtype == np.uint8
    stored = nibabel.load("labels.nii.gz").dataobj
    assert (stored.slope, stored.inter) == (1, 0)


@both_readers
@pytest.mark.parametrize("shape", [(20, 18, 1), (1, 1, 1), (8, 8, 8, 1), (3, 40, 2)])
def test_small_scans(reader, shape):
    write_model(reader=reader)
    assert segment(write_scan("scan.nii", voxels(shape[:3]).reshape(shape), (1, 1, 0.5))).shape == shape[:3]


def test_a_scan_of_zeros():
    write_model(schemes=["ZScoreNormalization"])
    assert segment(write_scan("scan.nii", np.zeros(SHAPE, np.int16))).shape == SHAPE


@pytest.mark.parametrize("reader", ["SimpleITKIO", "SimpleITKIOWithReorient", "NibabelIO"])
@pytest.mark.parametrize("regions", [False, True])
def test_a_label_above_255(reader, regions):
    def favour_the_last(network):
        network.decoder.seg_layers[-1].bias.data[-1] = 100

    dataset = {"labels": {"background": 0, "both": [1, 300], "one": 300}, "regions_class_order": [1, 300]}
    write_model(train=favour_the_last, reader=reader, classes=301, dataset=dataset if regions else {})
    assert np.unique(segment(write_scan("scan.nii", np.ones(SHAPE, np.int16)))).tolist() == [300]


@pytest.mark.parametrize("name", ["scan.nrrd", "scan.mha", "scan.gipl"])
def test_other_formats(name):
    import SimpleITK

    write_model()
    SimpleITK.WriteImage(SimpleITK.ReadImage(write_scan("scan.nii", voxels(SHAPE))), name)
    succeed(f"segment -i {name} -o labels.mha {QUICK}")
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage("labels.mha")).T, segment("scan.nii"))
    Path(name).write_bytes(Path(name).read_bytes()[:-100])
    assert error_of(call(f"segment -i {name} -o other.mha {QUICK}")).startswith(f"{name}: ")


def test_a_tiff_finds_its_spacing_under_any_name():
    import tifffile

    write_model(reader="Tiff3DIO", dataset={"file_ending": ".tif"})
    for name, spacing in (("a_0000.tif", "a.json"), ("sample.tif", "sample.json")):
        tifffile.imwrite(name, voxels(SHAPE))
        Path(spacing).write_text('{"spacing": [3, 1, 1]}')
        succeed(f"segment -i {name} -o out-{name}f {QUICK}")
    np.testing.assert_array_equal(tifffile.imread("out-sample.tiff"), tifffile.imread("out-a_0000.tiff"))
    assert json.loads(Path("out-sample.json").read_text()) == {"spacing": [3, 1, 1]}


def test_channels_whose_axes_differ_in_spacing():
    write_model(schemes=["CTNormalization"] * 2)
    files = write_scan("a.nii", spacing=(1, 1, 3)), write_scan("b.nii", spacing=(3, 1, 1))
    assert "a.nii: its channels differ" in call(f"segment -i {files[0]} {files[1]} -o out {QUICK}").stderr


def cut(raw):
    return raw[: len(raw) // 2]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("bad.nii", cut, "cut short"),
        ("bad.nii", lambda raw: b"", "no NIfTI header"),
        ("bad.nii.gz", lambda raw: raw, "Not a gzipped file"),
        ("bad.nii.gz", lambda raw: gzip.compress(cut(raw)), "cut short by"),
        ("bad.nii.gz", lambda raw: cut(gzip.compress(raw)), "Compressed file ended"),
        ("bad.nii.gz", lambda raw: gzip.compress(raw)[:-8] + bytes(8), "CRC check failed"),
    ],
)
def test_a_damaged_file_is_named(name, damage, message):
    write_model()
    Path(name).write_bytes(damage(write_scan("scan.nii").read_bytes()))
    error = error_of(call(f"segment -i {name} -o labels.nii.gz {QUICK}"))
    assert error.startswith(f"{name}: ")
    assert message in error
    assert not Path("labels.nii.gz").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]}, "cannot hold (30000, 30000, 30000) voxels"),
        ({"dim": [3, 8, -8, 8, 1, 1, 1, 1]}, "impossible dimensions"),
        ({"dim": [4, 8, 8, 8, 2, 1, 1, 1]}, "(8, 8, 8, 2), which is several volumes"),
        ({"pixdim": [1, 1, 0, 1, 1, 1, 1, 1]}, "must be finite and not 0"),
        ({"pixdim": [1, 1, np.nan, 1, 1, 1, 1, 1]}, "must be finite and not 0"),
        ({"pixdim": [1, 1, 1e9, 1, 1, 1, 1, 1]}, "1e+09 is over 100 times off the model's 1.5"),
        ({"pixdim": [1, 1e-3, 1e-3, 1e-3, 1, 1, 1, 1]}, "0.001 is over 100 times off"),
        ({"pixdim": [1, 140, 140, 140, 1, 1, 1, 1]}, "past the limit of 4294967296 voxels"),
    ],
)
def test_an_absurd_header_is_refused(fields, message):
    write_model()
    edit_header(write_scan("scan.nii"), sform_code=0, **fields)
    assert message in error_of(call(f"segment -i scan.nii -o labels.nii.gz {QUICK}"))


def test_voxels_that_are_not_finite_are_refused():
    write_model(reader="NibabelIO")
    write_scan("scan.nii", np.where(np.arange(8) == 3, np.float32("nan"), np.ones((2, 2, 8), np.float32)))
    assert error_of(call(f"segment -i scan.nii -o out.nii {QUICK}")) == "scan.nii: 4 of its voxels are NaN or infinite"
