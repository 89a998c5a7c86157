"""The provider as a whole: its parts, options, log, threads and memory."""

import ctypes
import gc
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_support import Ours, assert_same, log_of, model_of, node, noise, options, plain, small_net

import tilewright as tw


def test_a_network_is_one_part_at_any_size(capfd, rng):
    model = small_net(rng, free=(0, 2, 3, 4))
    ours = Ours(capfd, model)
    assert (ours.claimed, ours.parts) == (4, 1)
    assert ours.session.get_providers() == [tw.onnxruntime.get_ep_name(), "CPUExecutionProvider"]
    for depth in [*range(2, 14), 2]:
        inputs = {"x": noise(rng, 1 + depth % 2, 2, depth, 9, 12)}
        assert_same(ours.run(inputs), plain(model).run(None, inputs))


def test_runs_at_the_same_time_and_on_any_threads_give_the_same_bits(capfd, rng):
    model = small_net(rng, free=(2,))
    inputs = [{"x": noise(rng, 1, 2, depth, 16, 16)} for depth in range(4, 16)] * 4
    expected = list(map(Ours(capfd, model, threads=1).run, inputs))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(Ours(capfd, model, threads=3).run, inputs), expected))


@pytest.mark.linux
def test_it_starts_no_threads_of_its_own(capfd, rng):
    ours = Ours(capfd, small_net(rng), threads=4)
    before = {path.name for path in Path("/proc/self/task").iterdir()}
    ours.run({"x": noise(rng, 1, 2, 16, 16, 16)})
    assert {path.name for path in Path("/proc/self/task").iterdir()} <= before


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_with_nodes_that_it_leaves(capfd, seed):
    rng, names, nodes = np.random.default_rng(seed), ["x"], []
    for index in range(25):
        operation, count = [("Relu", 1), ("Tanh", 1), ("Add", 2), ("Mul", 2), ("Max", 2), ("Sigmoid", 1)][
            rng.integers(6)
        ]
        nodes.append(
            node(operation, [names[-rng.integers(1, min(len(names), 5) + 1)] for _ in range(count)], [f"v{index}"])
        )
        names.append(f"v{index}")
    inputs = {"x": noise(rng, 2, 3, 4) / 4}
    model = model_of(nodes, inputs, outputs=names[-1:3:-7])
    ours = Ours(capfd, model, claim="all")
    assert ours.claimed or "1.23.0 cannot run one in several parts" in ours.log
    assert_same(ours.run(inputs), plain(model).run(None, inputs), 1e-4)


def test_a_value_that_only_a_branch_reads_leaves_its_part(capfd, rng):
    def branch(name):
        result = helper.make_tensor_value_info(f"{name}_result", onnx.TensorProto.FLOAT, None)
        return helper.make_graph([node("Relu", [name], [result.name])], name, [], [result])

    nodes = [
        node("Sigmoid", ["x"], ["a"]),
        node("Mul", ["a", "x"], ["b"]),
        node("If", ["which"], ["c"], then_branch=branch("a"), else_branch=branch("b")),
        node("Add", ["c", "b"], ["y"]),
    ]
    x = noise(rng, 2, 3)
    ours = Ours(capfd, model := model_of(nodes, {"x": x, "which": np.array(True)}), claim="all")
    assert "leaves the body of an If" in ours.log
    for which in (True, False):
        inputs = {"x": x, "which": np.array(which)}
        assert_same(ours.run(inputs), plain(model).run(None, inputs))


def test_the_log_says_why_a_convolution_is_left(capfd, rng):
    x, weight, conv = noise(rng, 1, 2, 4, 4, 4), noise(rng, 2, 2, 1, 1, 1), [node("Conv", ["x", "w"], ["y"], "layer")]
    for model, reason in [
        (model_of(conv, {"x": x}, {"w": weight}), "its part of the model would gain too little"),
        (model_of(conv, {"x": x, "w": weight}), "a weight or a parameter is not constant"),
        (model_of(conv, {"x": x.astype("f2")}, {"w": weight.astype("f2")}), "an input is not float32"),
    ]:
        assert f"Tilewright leaves Conv 'layer', because {reason}" in Ours(capfd, model).log


@pytest.mark.parametrize(
    ("settings", "is_winograd", "is_packed"),
    [({}, True, True), ({"algorithm": "direct"}, False, True), ({"weight_memory": 0}, None, False)],
)
def test_options_reach_the_plan(capfd, rng, settings, is_winograd, is_packed):
    model, inputs = small_net(rng, channels=(32, 32)), {"x": noise(rng, 1, 32, 16, 16, 16)}
    assert_same(Ours(capfd, model, severity=0, **settings).run(inputs), plain(model).run(None, inputs))
    plan = log_of(capfd)
    assert is_winograd in (None, "winograd" in plan)
    assert is_packed == (float(re.search(r"([\d.]+) MB of packed weights", plan)[1]) > 0)


@pytest.mark.parametrize(("name", "value"), [("algorithm", "fast"), ("claim", ""), ("weight_memory", -1)])
def test_a_bad_option_is_named(rng, name, value):
    with pytest.raises(Exception, match=f"option {name} must be"):
        tw.onnxruntime.session(small_net(rng), options(4), **{name: value})


def test_an_unknown_option_is_named(rng):
    (chosen := options(4)).add_session_config_entry("ep.tilewrightexecutionprovider.colour", "red")
    with pytest.raises(Exception, match="no option 'colour'"):
        tw.onnxruntime.session(small_net(rng), chosen)


def test_session_options_serve_again(capfd, rng):
    model, chosen = small_net(rng), options(1, 0)
    chosen.add_session_config_entry("ep.tilewrightexecutionprovider.threads", "4")
    for _ in range(2):
        tw.onnxruntime.session(model, chosen)
    assert log_of(capfd).count("Tilewright claims 4 of 4") == 2


def test_a_shape_that_does_not_fit_is_an_error_and_the_session_goes_on(capfd, rng):
    ours = Ours(capfd, model := small_net(rng, free=(1,)), claim="all")
    with pytest.raises(Exception, match=r"Conv 'first'.*channels"):
        ours.run({"x": noise(rng, 1, 5, 16, 16, 16)})
    inputs = {"x": noise(rng, 1, 2, 16, 16, 16)}
    assert_same(ours.run(inputs), plain(model).run(None, inputs))


def test_weights_in_a_file_of_their_own(capfd, rng, tmp_path):
    model, inputs = small_net(rng), {"x": noise(rng, 1, 2, 16, 16, 16)}
    onnx.save(onnx.load_from_string(model), tmp_path / "größe.onnx", save_as_external_data=True, size_threshold=0)
    ours = Ours(capfd, tmp_path / "größe.onnx")
    assert ours.claimed == 4
    assert_same(ours.run(inputs), plain(model).run(None, inputs))


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "free", "top")
    )


@pytest.mark.linux
def test_a_thousand_sessions_leak_nothing(rng):
    model, inputs = small_net(rng), {"x": noise(rng, 1, 2, 16, 16, 16)}

    heap = ctypes.CDLL(None).mallinfo2
    heap.restype = Heap

    def held_after(count):
        for _ in range(count):
            tw.onnxruntime.session(model, options(3, 1)).run(None, inputs)
        gc.collect()
        return heap().uordblks + heap().hblkhd

    # Some releases of ONNX Runtime keep about 100 bytes for a session themselves.
    before = held_after(100)
    assert held_after(1000) - before < 300_000


@pytest.mark.linux
def test_the_library_exports_two_names_and_needs_neither_host():
    path = tw.onnxruntime.get_library_path()
    names = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--just-symbols", path], text=True)
    assert sorted(names.split()) == ["CreateEpFactories", "ReleaseEpFactory"]
    needed = re.findall(r"NEEDED.*", subprocess.check_output(["readelf", "--dynamic", path], text=True))
    assert needed
    assert not re.search("onnx|python", " ".join(needed))
