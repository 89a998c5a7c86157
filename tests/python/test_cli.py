"""The command as a whole, and `info`, `plan`, `bench` and `demo`."""

import inspect
import math
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from command import call, error_of, facts, spawn, succeed
from support import OPERATOR_NAMES, memory_cap, ones
from tilewright._cli.operators import OPERATORS
from tilewright._demo import cases

pytestmark = pytest.mark.usefixtures("folder", "one_run")

each_operator = pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.name)


@pytest.fixture(autouse=True)
def no_peak(monkeypatch):
    """Measuring it takes longer than all else in a short benchmark."""
    monkeypatch.setattr(tw, "measure_peak", lambda dtype: 1e12)


def test_every_operator_is_offered():
    assert {operator.name for operator in OPERATORS} == OPERATOR_NAMES >= {"matmul", "conv3d"}


@each_operator
def test_every_parameter_is_offered(operator):
    signature = operator.function.__doc__.splitlines()[0]
    offered = {each.name.partition(".")[0] for each in [*operator.tensors, *operator.settings]}
    assert offered == set(re.findall(r"(\w+): ", signature)) - {"out", "observe"}
    for bundle, make in operator.bundles.items():
        fields = {each.name for each in [*operator.tensors, *operator.settings] if each.name.startswith(f"{bundle}.")}
        if inspect.isclass(make) and issubclass(make, tuple):
            assert fields == {f"{bundle}.{field}" for field in make._fields}


@pytest.mark.parametrize(
    "command", ["", "run", "plan", "bench", "convert", "info", "demo", "run conv3d", "plan matmul"]
)
def test_help_has_examples(command):
    assert re.search(rf"Examples:\n +tilewright {command}", succeed(f"{command} --help").stdout)


@pytest.mark.parametrize("command", ["", "run", "plan"])
def test_no_arguments_give_the_help(command):
    done = call(command)
    assert (done.returncode, done.stdout) == (2, succeed(f"{command} --help").stdout)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("demo --threads -1", 1, "-1"),
        ("run conv", 2, "'conv'. Did you mean 'conv3d'"),
        ("run matmul a.npy b.npy", 2, "--output"),
        ("info --colour", 2, "--colour"),
        ("plan conv3d 1x1x4x4x4 1x1x1x1x1 --stride two", 2, "--stride: expected integers .* 'two'"),
        ("plan conv3d 1x1x4x4x4 1x1x1x1x1 --stride 0", 1, "conv3d: stride"),
        ("plan conv3d 1x1x4x4x4 1x1x1x1x1 --groups 99999999999999999999", 1, "groups must fit in 64 bits"),
        ("plan conv3d 1x3x4x4x4 1x2x1x1x1", 1, "conv3d: .*channels"),
        ("plan matmul 2x3 3x4 --dtype float8", 2, "unknown dtype 'float8'"),
        ("plan matmul 2x3 3x4 --dtype float64", 1, "unsupported dtype float64"),
        ("plan matmul 2x-3 3x4", 2, "A: extents must be"),
        (f"plan matmul {'1x' * 12}3 3x4", 2, "at most 12 axes"),
        ("plan matmul 99999999x99999999 3x4", 2, r"at most 2\^48 elements"),
        ("plan mlp 2x3 4x3 int8:3x4", 1, "mlp: second: an int8 weight needs quant_scale"),
        ("bench --only (", 2, "--only"),
        ("bench --json matmul 2x2 2x2", 2, "go after its name"),
        ("info 'two\nlines[bold]\x1b.npy'", 1, r"^two\\nlines\[bold\]\\x1b.npy: \w"),
    ],
)
def test_an_error_is_one_line(line, status, cause):
    assert re.search(cause, error_of(call(line), status))


def test_an_unknown_instruction_set_is_an_error():
    assert "abacus" in error_of(spawn("info", TILEWRIGHT_ISA="abacus"))


def test_info():
    command = [sys.executable, "-m", "tilewright", "info", "--threads", "3"]
    printed = subprocess.check_output(command, env=os.environ | {"TILEWRIGHT_ISA": "portable"}, text=True)
    assert f"Instruction set: portable (available: {', '.join(tw.available_isas())})\nThreads: 3\n" in printed
    found = facts("info --threads 3")
    assert (found["isa"], found["threads"], found["peaks"]["int8"]) == (tw.default_isa(), 3, 1e12)


def test_info_lists_the_tensors_of_files():
    save_file({"w": ones(32, 16, dtype="bfloat16"), "z": ones(2, dtype="complex64")}, "m.safetensors")
    np.save("x.npy", np.float64(1))
    done = succeed("info m.safetensors x.npy")
    assert done.stdout == "m.safetensors:w: bfloat16 32x16 (1.0 KiB)\nx.npy: float64 scalar (8 bytes)\n"
    assert done.stderr.startswith("note: m.safetensors:z: unknown dtype 'C64'")
    tensor = {"file": "m.safetensors", "name": "w", "dtype": "bfloat16", "shape": [32, 16]}
    assert facts("info m.safetensors:w") == {"tensors": [tensor]}


def test_plan_of_a_convolution():
    line = "plan conv3d 1x32x40x40x40 bf16:64x32x3x3x3 --padding 1,0,1,1,0,0 --dtype f16 --out-layout ndhwc"
    direct, two = (facts(f"{line} --algorithm direct --threads {threads}") for threads in (1, 2))
    assert [each["dtype"] for each in direct["inputs"]] == ["float16", "bfloat16"]
    assert direct["outputs"] == [{"name": "output", "dtype": "float16", "shape": [1, 39, 40, 38, 64]}]
    assert direct["algorithm"] == "direct"
    assert re.fullmatch(r"\d+x\d+x\d+ voxels x 64 channels", direct["tiles"])
    assert 0 < direct["workspace"]["least"] == two["workspace"]["least"]
    assert direct["workspace"]["least"] <= direct["workspace"]["most"] < two["workspace"]["most"]
    text = succeed(f"{line} --algorithm winograd").stdout
    assert re.search(r"Algorithm: winograd .*\nTiles: .* channels\nWorkspace: least [\d.]+ .iB, most [\d.]+ .iB", text)


@pytest.mark.linux
def test_plan_takes_no_memory_and_reads_no_values():
    np.lib.format.open_memmap("x.npy", "w+", "float32", (1, 32, 1024, 1024, 1024))  # 128 GiB, all of it a hole
    huge, small = (facts(f"plan conv3d {x} 32x32x3x3x3 --padding same") for x in ("x.npy", "1x32x64x64x64"))
    assert huge["outputs"][0]["shape"] == [1, 32, 1024, 1024, 1024]
    assert huge["workspace"]["most"] < 4 * small["workspace"]["most"]


def test_plan_reaches_the_limit_of_a_tensor():
    assert facts(f"plan matmul {2**24}x{2**24} {2**24}x{2**24}")["outputs"][0]["shape"] == [2**24, 2**24]


def test_a_plan_on_layers_runs_nothing():
    assert facts(f"plan linear {2**40}x8 4x8")["outputs"][0]["shape"] == [2**40, 4]
    block = facts(f"plan swin_block {2**30}x4x8 24x8 8x8 4x8 8x4 --heads 1 --size 2 --window 2")
    assert block["outputs"][0]["shape"] == [2**30, 4, 8]


def test_operators_run_again_after_a_plan():
    succeed("plan matmul 2x3 3x4")
    error_of(call("plan matmul 2x3 4x4"))
    assert (tw.matmul(ones(2, 3), ones(3, 4)) == 3).all()


@each_operator
def test_the_examples_with_shapes_plan_and_bench(operator):
    line = f"{operator.name} {operator.examples[1]}"
    (case,) = facts(f"bench {line}")["cases"]
    assert case["correct"] is True
    assert case["case"].endswith(facts(f"plan {line}")["algorithm"])
    assert 0 < case["best_seconds"] <= case["median_seconds"]


def int8_scales(layer, inputs, outputs):
    return f"--{layer}-quant-scale {inputs} --{layer}-quant-offset {inputs} --{layer}-dequant-scale uint64:{outputs}"


@pytest.mark.parametrize(
    ("line", "operations"),
    [
        ("matmul 3x5x7 7x11 --dtype int8 --bias 11 --scale uint64:11 --out-dtype int8", 2 * 3 * 5 * 7 * 11),
        ("matmul 7 7", 2 * 7),
        ("batch_matmul 2x7x5 7x3 --adj-x", 2 * 2 * 5 * 7 * 3),
        ("transpose_batch_matmul 7x2x5 2x7x4 --perm-x1 1,2,0 --batch-split-factor 4 --bias 8", 2 * 2 * 5 * 7 * 4),
        ("conv3d 2x6x5x5x5 4x3x2x2x2 --groups 2 --out-layout NDC1HWC0 --statistics", 2 * (4 * 3 * 8) * 2 * 4**3),
        ("conv3d 5x5x5x6 4x6x1x1x1 --layout NDHWC --input-norm-statistics 6x2 --residual 5x5x5x4", 2 * 24 * 5**3),
        ("conv3d 1x6x5x5x5 8x1x16x16 --groups 2 --weight-layout FRACTAL_Z_3D --weight-shape 4x3x2x2x2", 192 * 4**3),
        ("conv_transpose3d 1x3x1x4x4x8 6x5x2x2x2 --layout NDC1HWC0 --stride 2", 2 * (6 * 5 * 8) * 3 * 4 * 4),
        ("group_norm 1x3x1x4x4x8 --layout NDC1HWC0 --num-groups 2 --statistics 1x6x2 --activation gelu", None),
        ("swin_ln_qkv 1x3x5x8 8x24 --gamma 8 --beta 8 --heads 2 --size 3,5 --window 2 --shift 1 --roll-first", 5760),
        ("window_attention 8x1x8x4 8x1x8x4 8x1x8x4 --size 3,4,3 --window 2 --shift 1 --scale 1", 4 * 36 * 4 * 8),
        (f"linear 5x7 3x7 --dtype int8 --layer-bias 3 {int8_scales('layer', 7, 3)}", 2 * 5 * 7 * 3),
        (f"mlp 5x7 int8:9x7 3x9 --first-bias 9 --second-bias 3 {int8_scales('first', 7, 9)}", 2 * 5 * (63 + 27)),
        ("swin_block 2x9x8 24x8 8x8 4x8 8x4 --dtype bf16 --heads 2 --size 3 --window 2", 18 * (2 * 320 + 4 * 8 * 4)),
        ("trans_data int8:40x3x2x2 --src NCHW --dst FRACTAL_Z --groups 20 --c0 4", None),
    ],
)
def test_bench_checks_and_counts(line, operations):
    (case,) = facts(f"bench {line}")["cases"]
    assert (case["correct"], case["operations"]) == (True, operations)
    if operations:
        assert math.isclose(case["share_of_peak"], operations / case["best_seconds"] / 1e12)


def test_bench_says_what_it_did_not_do():
    np.save("a.npy", np.full((2, 2), np.nan, "float32"))
    assert "--no-check" in error_of(call("bench matmul a.npy 2x2"))
    (case,) = facts("bench matmul a.npy 2x2 --no-check --no-constant")["cases"]
    assert (case["correct"], case["error"], case["packed_before_timing"]) == (None, None, False)
    text = succeed("bench matmul a.npy 2x2 --no-check").stdout
    assert "unchecked" in text
    assert "agree" not in text


@pytest.mark.linux
def test_bench_past_the_memory_is_an_error():
    assert "not enough memory" in error_of(spawn("bench matmul 20000x1 1x20000", memory_cap(200)))


def test_demo_runs_every_operator():
    text = succeed("demo").stdout
    assert {line.strip() for line in text.splitlines()} >= OPERATOR_NAMES
    assert text.count("MRI scan") == 2


def test_bench_alone_runs_the_built_in_cases(monkeypatch):
    monkeypatch.setattr(cases, "all_cases", lambda: [cases.square_product(32, name) for name in ("float32", "int8")])
    assert [each["dtype"] for each in facts("bench")["cases"]] == ["float32", "int8"]
    assert [each["dtype"] for each in facts("bench --only matmul.*int8")["cases"]] == ["int8"]
    assert "no built-in case" in error_of(call("bench --only conv"))


@pytest.mark.parametrize("factor", [1.0001, np.nan])
def test_demo_fails_on_a_wrong_result(monkeypatch, factor):
    good = cases.square_product(32, "float32")
    bad = replace(good, run=lambda out=None: good.run(scale=np.full(32, factor, "float32"), out=out))
    monkeypatch.setattr(cases, "all_cases", lambda: [good, bad])
    done = call("demo")
    assert done.returncode == 1
    assert done.stdout.count("WRONG") == 1
    assert "1 of 2 results differ" in done.stderr


@pytest.mark.linux
def test_a_terminal_shows_progress_with_names_as_they_are():
    np.save("[red]x.npy", ones(2, 2))
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "tilewright", "run", "matmul", "[red]x.npy", "[red]x.npy", "-o", "y.npy"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):  # which is how a terminal ends
            while chunk := stream.read(4096):
                shown += chunk
        assert process.stdout.read() == b"y.npy: float32 2x2\n"
    assert all(step in shown for step in (b"Reading [red]x.npy", b"Running matmul", b"Writing y.npy"))
