"""`tilewright segment` with an ONNX file."""

import subprocess
import sys

import nibabel
import numpy as np
import pytest
from onnx_support import model_of, node, noise, small_net

#: Any import of PyTorch fails.
COMMAND = "import sys; sys.modules['torch'] = None; from tilewright._cli import main; main()"


def segment(folder, flags):
    command = [sys.executable, "-c", COMMAND, "segment", *flags.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)


def labels_of(folder, flags):
    done = segment(folder, f"-i scan.nii.gz -o labels.nii.gz -m net.onnx {flags}")
    assert done.returncode == 0, done.stderr
    image = nibabel.load(folder / "labels.nii.gz")
    assert np.array_equal(image.affine, nibabel.load(folder / "scan.nii.gz").affine)
    return np.asarray(image.dataobj)


def save(folder, voxels, affine=None, name="scan.nii.gz"):
    nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine).to_filename(folder / name)


def save_network(folder, weight, free=(2, 3, 4)):
    conv = node("Conv", ["x", "w"], ["y"], pads=[n // 2 for n in weight.shape[2:]] * 2)
    x = np.zeros((1, weight.shape[1], *[8] * (weight.ndim - 2)), np.float32)
    (folder / "net.onnx").write_bytes(model_of([conv], {"x": x}, {"w": np.float32(weight)}, free=free))


@pytest.mark.parametrize(("how", "border"), [("none", 0), ("zscore", None), ("-50,200,30.5,7", 30.5)])
@pytest.mark.parametrize("weight", [[-1, 1], [1]])
def test_intensities(tmp_path, rng, how, border, weight):
    save(tmp_path, scan := rng.integers(-100, 300, (11, 21, 13), np.int16) | 1)
    save_network(tmp_path, np.reshape(weight, (-1, 1, 1, 1, 1)))
    expected = scan > (scan.mean() if border is None else border)
    assert np.array_equal(labels_of(tmp_path, f"--patch 8 8 16 --normalize={how} --mirror 0 2"), expected)


@pytest.mark.parametrize(
    ("axes", "axis", "sign"), [("zyx", 2, 1), ("xyz", 0, 1), ("RAS", 1, -1), ("LPS", 1, 1), ("SAR", 0, 1)]
)
def test_axes(tmp_path, rng, axes, axis, sign):
    """The network says where the values rise along its first axis. The scan's axes point up, left and forward."""
    save(tmp_path, scan := noise(rng, 9, 10, 11), np.array([[0, -1, 0, 0], [0, 0, 2, 0], [3, 0, 0, 0], [0, 0, 0, 1.0]]))
    save_network(tmp_path, np.reshape([-1, 0, 1], (1, 1, 3, 1, 1)))
    padded = np.moveaxis(np.pad(scan, [(1, 1) if each == axis else (0, 0) for each in range(3)]), axis, 0)
    expected = np.moveaxis(sign * (padded[2:] - padded[:-2]) > 0, 0, axis)
    assert np.array_equal(labels_of(tmp_path, f"--patch 12 12 12 --normalize none --axes {axes}"), expected)


def test_spacing(tmp_path):
    """Values rise by 1 a millimetre along z, and the network says whether its neighbours differ by over 3."""
    save(tmp_path, np.broadcast_to(np.float32(3 * np.arange(20) + 100), (6, 7, 20)), np.diag([1.0, 1, 3, 1]))
    nodes = [node("Conv", ["x", "w", "b"], ["y"], pads=[1, 0, 0] * 2)]
    constants = {"w": np.float32([-1, 0, 1]).reshape(1, 1, 3, 1, 1), "b": np.float32([-3])}
    (tmp_path / "net.onnx").write_bytes(model_of(nodes, {"x": np.zeros((1, 1, 64, 8, 8), "f4")}, constants))
    assert labels_of(tmp_path, "--normalize none --spacing 2 1 1")[..., 3:-3].all()
    assert not labels_of(tmp_path, "--normalize none --spacing 1 1 1")[..., 3:-3].any()


def test_an_untidy_header_in_metres(tmp_path):
    image = nibabel.Nifti1Image(scan := np.float32(np.indices((6, 7, 8))[0] - 2.5), None)
    image.header["qform_code"], image.header["xyzt_units"] = 1, 1
    image.header["pixdim"][:4] = [0, -0.001, 0.001, 0.001]
    (tmp_path / "scan.nii").write_bytes(image.to_bytes())
    with (tmp_path / "scan.nii").open("r+b") as file:
        file.seek(76)
        file.write(np.float32([0, -0.001, 0.001, 0.001]).tobytes())
    save_network(tmp_path, np.ones((1, 1, 1, 1, 1)))
    done = segment(
        tmp_path, "-i scan.nii -o y.nii -m net.onnx --patch 8 8 8 --normalize none --axes RAS --spacing 1 1 1"
    )
    assert done.returncode == 0, done.stderr
    assert np.array_equal(nibabel.load(tmp_path / "y.nii").dataobj, scan > 0)


def test_a_free_number_of_channels_and_mixed_endings(tmp_path, rng):
    save_network(tmp_path, np.reshape([0, 1], (1, 2, 1, 1, 1)), free=(1,))
    for name in ("a_0000", "a_0001"):
        save(tmp_path, last := noise(rng, 8, 8, 8), name=f"{name}.nii.gz")
    for source in (".", "a_0000.nii.gz"):
        assert segment(tmp_path, f"-i {source} -o out -m net.onnx --normalize none").returncode == 0
        assert np.array_equal(nibabel.load(tmp_path / "out/a.nii.gz").dataobj, last > 0)
    save(tmp_path, last, name="b_0000.nii")
    assert "both .nii and .nii.gz" in " ".join(
        segment(tmp_path, "-i . -o out -m net.onnx --normalize none").stderr.split()
    )


def test_a_folder_of_two_channels_with_a_bad_scan(tmp_path, rng):
    (tmp_path / "scans").mkdir()
    (tmp_path / "net.onnx").write_bytes(small_net(rng))
    for name in ("a_0000", "a_0001", "b_0000", "b_0001"):
        save(tmp_path, noise(rng, 20, 9, 18) * (np.nan if name == "a_0001" else 1), name=f"scans/{name}.nii.gz")
    done = segment(tmp_path, "-i scans -o out -m net.onnx --normalize zscore")
    assert done.returncode == 1
    assert "a_0001.nii.gz: 3240 of its voxels are NaN" in " ".join(done.stderr.split())
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.nii.gz"]
    assert set(np.unique(nibabel.load(tmp_path / "out/b.nii.gz").dataobj)) <= {0, 1, 2}


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("-m net.onnx --patch 8 8 8", 2, "needs --normalize"),
        ("-m net.onnx --normalize none", 1, "give one with --patch"),
        ("-m net.onnx --normalize none --patch 8 8", 1, "does not fit --patch 8 8"),
        ("-m net.onnx --normalize none --patch 8 8 8 --spacing 1 1", 1, "--spacing 2 values"),
        ("-m net.onnx --normalize none --patch 8 8 8 --axes RAL", 2, "--axes"),
        ("-m net.onnx --normalize 1,0,0,1 --patch 8 8 8", 2, "--normalize"),
        ("-m net.onnx --normalize none --patch 8 8 8 --preview", 2, "not for an ONNX file"),
        ("-m none.onnx --normalize none", 1, "none.onnx: the model cannot be loaded"),
        ("-m folder --patch 8 8 8", 2, "only for an ONNX file"),
    ],
)
def test_refusals(tmp_path, rng, flags, status, cause):
    save(tmp_path, noise(rng, 8, 8, 8))
    save_network(tmp_path, np.ones((2, 1, 1, 1, 1)))
    done = segment(tmp_path, f"-i scan.nii.gz -o labels.nii.gz {flags}")
    assert (done.returncode, cause in " ".join(done.stderr.split())) == (status, True), done.stderr
    assert not (tmp_path / "labels.nii.gz").exists()
