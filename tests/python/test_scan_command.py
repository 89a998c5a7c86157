"""`tilewright segment` as a job: its flags, folders, failures, interrupts and clusters."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from command import MISSING, call, error_of, spawn, succeed
from scan_support import QUICK, read, segment, voxels, write_model, write_scan
from torch_support import THIRD_PARTY_WARNINGS

pytestmark = [THIRD_PARTY_WARNINGS, pytest.mark.usefixtures("folder")]


def labels_in(folder):
    return sorted(path.name.removesuffix(".nii.gz") for path in Path(folder).iterdir() if path.suffix != ".json")


def write_scans(*names):
    for seed, name in enumerate(names):
        write_scan(f"in/{name}_0000.nii.gz", voxels((20, 18, 12), seed))


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-i in -o out", 2, "either with -m, or with -d and -c"),
        ("-i in -o out -m model -f x", 2, "invalid fold value: 'x'"),
        (f"-i in -o out {QUICK} -step_size 2", 2, "-step_size must be"),
        (f"-i in -o out {QUICK} -device cuda", 2, "use nnUNetv2_predict"),
        ("-i in -o out -m nowhere", 1, "nowhere: there is no such model folder"),
        ("-i in -o out -m model", 1, "fold_1: this fold is missing; choose with -f from 0"),
        (f"-i in -o out {QUICK} -chk best.pth", 1, "checkpoint is missing; choose with -chk from checkpoint_final.pth"),
        (f"-i nowhere.nii -o out {QUICK}", 1, f"nowhere.nii: {MISSING}"),
        (f"-i model -o out {QUICK}", 1, "it holds no scan named like NAME_0000.nii.gz"),
        (f"-i in -o out.nii.gz {QUICK}", 1, "-i is a folder"),
        (f"-i in -o model/plans.json/out {QUICK}", 1, "out: cannot write in this folder: "),
        (f"-i in/a_0000.nii.gz -o in/a_0000.nii.gz {QUICK}", 1, "it is also an input"),
        (f"-i in/a_0000.nii.gz -o a.nii --preview a.nii {QUICK}", 1, "two outputs have this name"),
        (f"-i in/a_0000.nii.gz in/a_0000.nii.gz -o out {QUICK}", 1, "the model takes 1 channel, and -i names 2"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_loaded(flags, status, message):
    write_model()
    write_scans("a")
    Path("model/fold_0/checkpoint_final.pth").write_text("It would fail to load.")
    assert message in error_of(call(f"segment {flags}"), status)


def test_a_bad_scan_is_refused_without_importing_pytorch():
    write_model()
    write_scan("scan.nii", np.ones((8, 8, 8, 2), np.int16))
    done = spawn(f"segment -i scan.nii -o out.nii {QUICK}", "import sys; sys.modules['torch'] = None")
    assert "several volumes" in error_of(done)


def test_a_damaged_checkpoint():
    checkpoint = write_model() / "fold_0/checkpoint_final.pth"
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    assert "checkpoint_final.pth is damaged" in error_of(call(f"segment -i {write_scan('a.nii')} -o out {QUICK}"))


def test_a_format_that_the_writer_lacks():
    write_model(reader="NibabelIO")
    assert "writer makes only .nii, .nii.gz" in error_of(call(f"segment -i {write_scan('a.nii')} -o a.nrrd {QUICK}"))


def test_a_single_file_keeps_a_number_in_its_name():
    write_model()
    assert (
        succeed(f"segment -i {write_scan('liver_0003.nii')} -o out {QUICK}").stdout == f"out{os.sep}liver_0003.nii.gz\n"
    )


def test_a_cascade_needs_its_previous_stage():
    write_model(configuration={"previous_stage": "3d_fullres"})
    write_scans("a")
    assert "needs the labels from its previous stage" in error_of(call(f"segment -i in -o out {QUICK}"))
    error = error_of(call(f"segment -i in -o out {QUICK} -prev_stage_predictions model"))
    assert error.startswith(f"model{os.sep}a.nii.gz: {MISSING}")


def test_bad_scans_do_not_stop_a_folder():
    write_model(schemes=["CTNormalization"] * 2)
    write_scans("cut", "good", "lone", "other", "shape")
    for name, shape in {"cut": (20, 18, 12), "good": (20, 18, 12), "other": (20, 18, 12), "shape": (9, 9, 9)}.items():
        write_scan(f"in/{name}_0001.nii.gz", voxels(shape))
    write_scan("in/stray.nii.gz")
    Path("in/._good_0000.nii.gz").write_text("macOS leaves these.")
    os.truncate("in/cut_0001.nii.gz", 3000)
    done = call(f"segment -i in -o out {QUICK}")
    assert (done.returncode, labels_in("out")) == (1, ["good", "other"])
    causes = "stray.nii.gz: its name has no", "lone_0001.nii.gz: this channel is missing", "shape is (9, 9, 9)"
    for cause, line in zip((*causes, "cut_0001", "4 of 6 scans failed"), done.stderr.splitlines(), strict=True):
        assert cause in line
    np.testing.assert_array_equal(segment("in/good_0000.nii.gz"), read("out/good.nii.gz"))


def test_parts_and_continuing():
    write_model()
    write_scans("a", "b", "c.1")
    succeed(f"segment -i in -o out {QUICK} -num_parts 2 -part_id 1 -npp 0 -nps 0 --not_on_device -device cpu")
    assert labels_in("out") == ["b"]
    Path("out/b.nii.gz").write_text("kept")
    succeed(f"segment -i in -o out {QUICK} --c")
    assert (labels_in("out"), Path("out/b.nii.gz").read_text()) == (["a", "b", "c.1"], "kept")


def test_labels_beside_scans_whose_names_end_in_a_number():
    write_model()
    write_scans("case_0000", "case_0001")
    assert len(succeed(f"segment -i in -o in {QUICK}").stdout.splitlines()) == 2
    assert succeed(f"segment -i in -o in {QUICK} --c").stdout == ""


def test_a_model_by_its_dataset(monkeypatch, folder):
    write_model("results/Dataset007_Test/nnUNetTrainer__nnUNetPlans__3d_fullres", folds=["all"])
    monkeypatch.setenv("nnUNet_results", str(folder / "results"))
    write_scans("a")
    done = succeed("segment -i in -o out -d 7 -c 3d_fullres -f all --disable_tta")
    assert (done.stdout, labels_in("out")) == (f"out{os.sep}a.nii.gz\n", ["a"])
    assert "100%" in done.stderr
    assert "<00:00" in done.stderr


def test_the_preview_keeps_names_as_text():
    from skimage import io

    write_model(dataset={"labels": {"background": 0, r"$\nothing$": 1, "_second": [2]}})
    segment(write_scan("$x^$.nii"), "$x^$.nii.gz", "--preview")
    picture = io.imread("$x^$.preview.png").astype(int)
    assert np.mean(np.abs(picture[..., 0] - picture[..., 2]) > 40) > 0.05


@pytest.mark.linux
def test_an_interrupt_leaves_the_old_output_and_nothing_else(monkeypatch, request):
    from tilewright.scan import _nifti

    def interrupted(labels, scan, out):
        out.write_text("half")
        os.kill(os.getpid(), signal.SIGINT)

    write_model()
    write_scans("a", "b")
    Path("out").mkdir()
    Path("out/a.nii.gz").write_text("old")
    monkeypatch.setattr(_nifti, "write_with_geometry", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    assert call(f"segment -i in -o out {QUICK}").returncode == 128 + signal.SIGINT
    assert (labels_in("out"), Path("out/a.nii.gz").read_text()) == (["a"], "old")


#: The first worker that reaches a scan's labels says so, and then waits to be killed.
WORKER = """
import os, sys, time
from distributed.cli.dask_worker import main
from tilewright.scan import _nifti

def stall(*arguments, write=_nifti.write_with_geometry):
    try:
        os.symlink(str(os.getpid()), "stalled")
    except FileExistsError:
        return write(*arguments)
    time.sleep(300)

_nifti.write_with_geometry = stall
main([sys.argv[1], "--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1", "--local-directory=dask"])
"""


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.linux
def test_a_cluster_outlives_a_worker():
    import distributed

    def kill_the_stalled():
        while not os.path.islink("stalled") and not finished.wait(0.05):
            pass
        os.kill(int(os.readlink("stalled")), signal.SIGKILL)

    write_model()
    write_scans("a", "b", "c", "d", "e")
    os.truncate("in/e_0000.nii.gz", 3000)
    finished = threading.Event()
    with distributed.LocalCluster(0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        workers = [subprocess.Popen([sys.executable, "-c", WORKER, cluster.scheduler_address]) for _ in range(2)]
        try:
            threading.Thread(target=kill_the_stalled).start()
            done = call(f"segment -i in -o out {QUICK} --scheduler {cluster.scheduler_address}")
            assert sorted(worker.poll() or 0 for worker in workers) == [-signal.SIGKILL, 0]
        finally:
            finished.set()
            for worker in workers:
                worker.kill()
                worker.wait()
    assert done.returncode == 1
    assert "e_0000.nii.gz: Compressed file ended" in done.stderr
    for name in "abcd":
        np.testing.assert_array_equal(read(f"out/{name}.nii.gz"), segment(f"in/{name}_0000.nii.gz"))
