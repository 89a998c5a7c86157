"""`tilewright run` and `convert`: results, and what happens to the files around them."""

import os
import re
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from command import call, error_of, facts, spawn, succeed
from support import assert_close, draw, draw_layer, memory_cap, ones, swin_arguments
from tilewright import _expected
from tilewright import _reference as reference

pytestmark = pytest.mark.usefixtures("folder")


def snapshot():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_conv3d_from_three_kinds_of_file(rng):
    x, weight, bias = draw(rng, (2, 4, 5, 6, 7)), draw(rng, (6, 2, 3, 3, 3), "bfloat16"), draw(rng, 6, "float16")
    np.save("x.npy", x)
    save_file({"conv.weight": weight, "other": x}, "m.safetensors")
    bias.tofile("b.bin")
    done = succeed(
        "run conv3d x.npy m.safetensors:conv.weight --bias b.bin:float16:6 --groups 2 --stride 1,2,1 "
        "--padding 0,1,1,1,2,0 --activation leaky_relu:0.25 -o y.npy"
    )
    expected = reference.conv3d(x, weight, bias, (1, 2, 1), [(0, 1), (1, 1), (2, 0)], groups=2)
    assert (done.stdout, done.stderr) == ("y.npy: float32 2x6x4x3x7\n", "")
    assert_close(np.load("y.npy"), reference.activate(expected, ("leaky_relu", 0.25)), "float32")


def test_statistics_pass_from_one_run_to_the_next(rng):
    x, weight, gamma = draw(rng, (1, 4, 5, 5, 5)), draw(rng, (4, 4, 3, 3, 3)), draw(rng, 4)
    np.savez("in.npz", x=x, weight=weight, gamma=gamma)
    outputs = facts("run conv3d in.npz:x in.npz:weight --statistics -o mid.safetensors")["outputs"]
    assert [(each["name"], each["shape"]) for each in outputs] == [
        ("output", [1, 4, 3, 3, 3]),
        ("statistics", [1, 4, 2]),
    ]
    succeed(
        "run conv3d mid.safetensors:output in.npz:weight --input-norm-statistics mid.safetensors:statistics "
        "--input-norm-weight in.npz:gamma --input-norm-num-groups 2 --padding same -o y.npy"
    )
    normal = reference.group_norm(reference.conv3d(x, weight), 2, gamma)
    assert_close(np.load("y.npy"), reference.conv3d(normal, weight, padding=[(1, 1)] * 3), "float32")


def test_several_results_share_a_prefix(rng):
    arguments = swin_arguments(rng, "float16")
    np.savez("in.npz", **arguments)
    options = " ".join(f"--{name.replace('_', '-')} in.npz:{name}" for name in arguments.keys() - {"x", "weight"})
    succeed(f"run swin_ln_qkv_quant in.npz:x in.npz:weight {options} --heads 3 --size 4,6 --window 2,3 -o y.npz:block")
    expected = reference.swin_ln_qkv_quant(**arguments, heads=3, size=(4, 6), window=(2, 3))
    with np.load("y.npz") as results:
        assert_close([results[f"block.{name}"] for name in "qkv"], expected, "float16")


def test_a_block_of_int8_and_float_layers(rng):
    x = draw(rng, (1, 5, 6, 8))
    layers = {
        "qkv": draw_layer(rng, 8, 24, "int8", norm=True),
        "projection": draw_layer(rng, 8, 8, "float64"),
        "first": draw_layer(rng, 8, 20, norm=True),
        "second": draw_layer(rng, 20, 8, "float16"),
    }
    tensors = {
        f"{name}-{field.replace('_', '-')}": value
        for name, layer in layers.items()
        for field, value in layer._asdict().items()
        if isinstance(value, np.ndarray)
    }
    np.savez("in.npz", x=x, **tensors)
    options = " ".join(f"in.npz:{name}" if name.endswith("weight") else f"--{name} in.npz:{name}" for name in tensors)
    succeed(f"run swin_block in.npz:x {options} --heads 2 --size 5,6 --window 4 --shift 2 --roll-first -o y.npy")
    expected = _expected.swin_block(x, **layers, heads=2, size=(5, 6), window=4, shift=2, roll_first=True)
    assert_close(np.load("y.npy"), expected, "float32")


def test_numpy_s_default_types_and_integer_scans_are_converted(rng):
    scan, weight = draw(rng, (1, 4, 4, 4), "int16"), draw(rng, (2, 1, 3, 3, 3), "float64")
    a, bias = draw(rng, (3, 3), "int8"), draw(rng, 3, "int64")
    np.savez("in.npz", scan=scan, weight=weight, a=a, bias=bias, huge=1e300 * weight, wide=bias + 2**40, half=bias / 2)
    done = succeed("run conv3d in.npz:scan in.npz:weight -o y.npy")
    assert (
        done.stderr
        == "note: in.npz:scan is int16, taken as float32\nnote: in.npz:weight is float64, taken as float32\n"
    )
    assert_close(np.load("y.npy"), reference.conv3d(scan[None], weight)[0], "float32")
    succeed("run matmul in.npz:a in.npz:a --bias in.npz:bias -o y.npy")
    assert_close(np.load("y.npy"), reference.matmul(a, a, bias), "int32")
    assert "in.npz:huge: it must be float32" in error_of(call("run conv3d in.npz:scan in.npz:huge -o z.npy"))
    assert "in.npz:wide: it must be int32" in error_of(call("run matmul in.npz:a in.npz:a --bias in.npz:wide -o z.npy"))
    assert "bias" in error_of(call("run matmul in.npz:a in.npz:a --bias in.npz:half -o z.npy"))


@pytest.mark.parametrize(
    ("left", "right", "shape"), [((3,), (3,), ()), ((0, 3), (3, 2), (0, 2)), ((2, 0), (0, 2), (2, 2))]
)
@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors"])
def test_scalar_and_empty_results(left, right, shape, suffix):
    np.savez("in.npz", a=ones(*left), b=ones(*right))
    succeed(f"run matmul in.npz:a in.npz:b -o y.{suffix}")
    succeed(f"convert y.{suffix} z.npy")
    np.testing.assert_array_equal(np.load("z.npy"), np.full(shape, left[-1], "float32"), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "plain", "blocked", "groups"),
    [((2, 19, 2, 3, 4), "NCDHW", "NDC1HWC0", 1), ((40, 3, 2, 2), "NHWC", "FRACTAL_Z", 20), ((17, 18), "ND", "NZ", 1)],
)
def test_convert_there_and_back_through_a_raw_file(rng, dtype, shape, plain, blocked, groups):
    x = rng.integers(0, 2, shape).astype(bool) if dtype == "bool" else draw(rng, shape, dtype)
    np.save("x.npy", reference.store(x, plain))
    succeed(f"convert --from {plain} --to {blocked.lower()} --groups {groups} x.npy y.bin")
    assert Path("y.bin").read_bytes() == reference.store(x, blocked, 32 if x.itemsize == 1 else 16, groups).tobytes()
    succeed(
        f"convert --from {blocked} --to {plain} --groups {groups} --dtype {dtype} --shape '{shape}' y.bin z.safetensors"
    )
    np.testing.assert_array_equal(load_file("z.safetensors")["output"], reference.store(x, plain), strict=True)


def test_convert_keeps_the_name_and_every_bit():
    patterns = np.arange(2**16, dtype="uint16").reshape(256, 256)
    save_file({"file": patterns.view("bfloat16")}, "a.safetensors")
    succeed("convert a.safetensors b.npz")
    succeed("convert b.npz:file c.npy --from ND --to NZ --c0 8")
    assert facts("convert c.npy d.safetensors:é/x:0 --from NZ --to ND --shape 256x256")["input"]["dtype"] == "bfloat16"
    np.testing.assert_array_equal(load_file("d.safetensors")["é/x:0"].view("uint16"), patterns)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("convert x.npy y.npy --to NDHWC", 2, "both --from and --to"),
        ("convert x.npy y.npy --from NCHW --to NHWC", 1, "trans_data: NCHW"),
        ("convert x.npy y.npy --from NC1HWC0 --to NCHW", 1, "shape .* is needed"),
        ("convert x.npy y.npy --dtype float16", 1, "states its own dtype"),
        ("convert x.npy y.npy --shape 2x4", 1, r"\(2, 4\)"),
        ("convert x.bin y.npy", 1, "needs --dtype and --shape"),
        ("convert x.npy y.txt", 1, "must end in"),
        ("convert x.npy y.pt", 1, "pickle"),
        ("convert x.npy y.bin:float16:8", 1, "takes the dtype and shape of the result"),
        ("convert x.npy y.safetensors:__metadata__", 1, "cannot be named"),
        ("convert x.npy missing/y.npy", 1, "there is no folder"),
        ("convert x.npy x.npy", 1, "also an input; .* --force"),
        ("convert x.npy m.npz:new", 1, "would lose other tensors, such as 'old'"),
        ("run conv3d x.npy x.npy --statistics -o y.npy", 1, "output, statistics need a .npz"),
        ("run conv3d x.npy m.npz -o x.npy", 1, "conv3d: weight"),
        ("run matmul 2x2 2x2 -o y.npy", 1, "2x2: a tensor file's name"),
    ],
)
def test_a_refusal_changes_no_file(line, status, cause):
    np.save("x.npy", ones(1, 1, 2, 2, 2))
    np.savez("m.npz", old=ones(2))
    before = snapshot()
    assert re.search(cause, error_of(call(line), status))
    assert snapshot() == before


def test_an_integer_scale_is_not_read_as_scale_words():
    np.save("x.npy", ones(2, 2))
    np.save("s.npy", np.array([2, 2]))
    before = snapshot()
    assert re.search("scale words.* integer 2", error_of(call("run matmul x.npy x.npy --scale s.npy -o y.npy")))
    assert snapshot() == before
    np.save("s.npy", np.array([0x400040000000] * 2))
    succeed("run matmul x.npy x.npy --scale s.npy -o y.npy")
    assert (np.load("y.npy") == 4).all()


def npz_with(member=None, comment=b""):
    def write(path):
        np.savez(path, output=ones(2))
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = comment
            if member:
                archive.writestr(member, "precious")

    return write


def into_one_file(*writers):
    def write(path):
        with open(path, "wb") as file:
            for writer in writers:
                writer(file, ones(2))

    return write


@pytest.mark.parametrize("command", ["convert x.npy", "run matmul x.npy x.npy -o"])
@pytest.mark.parametrize(
    ("name", "write", "loss"),
    [
        ("y.npz", npz_with("notes.txt"), "not tensors, such as 'notes.txt'"),
        ("y.npz", npz_with("output"), "not tensors, such as 'output'"),
        ("y.npz", npz_with("__MACOSX/._output.npy"), "not tensors"),
        ("y.npz", npz_with(comment=b"precious"), "its comment"),
        ("y.safetensors", lambda path: save_file({"output": ones(2)}, path, {"by": "me"}), "metadata, such as 'by'"),
        ("y.npy", into_one_file(np.save, np.save), "136 bytes that follow its first array"),
        ("y.npy", into_one_file(np.savez), "the archive"),
        ("y.npy", lambda path: np.save(path, {"a": ones(2)}), "Python objects"),
    ],
)
def test_losing_anything_but_the_result_takes_force(command, name, write, loss):
    np.save("x.npy", ones(2, 2))
    write(name)
    before = snapshot()
    assert re.search(f"{name}: replacing it would lose .*{loss}.*--force", error_of(call(f"{command} {name}")))
    assert snapshot() == before
    succeed(f"{command} {name} --force")
    assert snapshot()[name] != before[name]
    succeed(f"{command} {name}")


def test_an_output_may_be_replaced():
    np.save("x.npy", 2 * ones(2, 2))
    for _ in range(2):
        succeed("run matmul x.npy x.npy -o y.npz")
    succeed("run matmul x.npy y.npz -o x.npy --force")
    assert (np.load("x.npy") == 32).all()


@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
@pytest.mark.linux
def test_permissions_and_links_are_kept(suffix):
    np.save("x.npy", ones(2))
    old, link = Path(f"old.{suffix}"), Path(f"link.{suffix}")
    old.touch(0o640)
    link.symlink_to(old)
    succeed(f"convert x.npy {link}")
    succeed(f"convert x.npy new.{suffix}")
    assert link.is_symlink()
    assert old.read_bytes() == Path(f"new.{suffix}").read_bytes()
    assert (old.stat().st_mode & 0o777, os.stat(f"new.{suffix}").st_mode) == (0o640, os.stat("x.npy").st_mode)


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "bin"])
@pytest.mark.linux
def test_a_write_that_fails_leaves_the_old_output(suffix):
    np.save("x.npy", ones(100_000))
    Path(f"y.{suffix}").write_text("precious")
    before = snapshot()
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    assert re.match(f"y.{suffix}: .*File too large", error_of(spawn(f"convert x.npy y.{suffix} --force", full_disk)))
    assert snapshot() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_write_leaves_the_old_output(number):
    np.save("x.npy", ones(4))
    Path("y.npy").write_text("precious")
    before = snapshot()
    # A test that runs in the background starts with SIGINT ignored.
    interrupt = (
        f"import os, signal; signal.signal(2, signal.SIG_DFL); os.fsync = lambda _: signal.raise_signal({int(number)})"
    )
    done = spawn("convert x.npy y.npy", interrupt)
    assert (done.returncode, done.stderr) == (128 + number, "")
    assert snapshot() == before


@pytest.mark.linux
def test_a_result_past_the_memory_is_an_error():
    np.savez("in.npz", a=ones(20_000, 1), b=ones(1, 20_000))
    assert "not enough memory" in error_of(spawn("run matmul in.npz:a in.npz:b -o y.npy", memory_cap(200)))
    assert os.listdir() == ["in.npz"]


def test_names_with_spaces_and_letters_that_the_terminal_lacks():
    os.mkdir("Müller 扫描")
    np.save("Müller 扫描/é x.npy", ones(2))
    done = spawn("convert 'Müller 扫描/é x.npy' 'Müller 扫描/结果.safetensors'", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\\u7ed3\\u679c.safetensors" in done.stdout
    assert [values.tolist() for values in load_file("Müller 扫描/结果.safetensors").values()] == [[1, 1]]


def test_an_output_that_is_open_elsewhere_is_replaced_or_left_whole():
    np.save("x.npy", ones(4))
    Path("y.npy").write_text("precious")
    before = snapshot()
    with open("y.npy") as other:
        done = call("convert x.npy y.npy --force")
        assert other.read() == "precious"
    if os.name == "nt":
        assert re.match("y.npy: it cannot be replaced; .* open in a program", error_of(done))
        assert snapshot() == before
    else:
        assert np.load("y.npy").tolist() == [1] * 4
