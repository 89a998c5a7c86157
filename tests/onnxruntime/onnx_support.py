"""Small ONNX models, and running them with and without the provider."""

import re

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tilewright as tw

node = helper.make_node


def model_of(nodes, inputs, constants=None, outputs=("y",), free=(), opset=21):
    """`inputs` and `constants` are arrays by name. The inputs' axes in `free` are left open."""

    def declared(name, array):
        shape = [f"{name}{axis}" if axis in free else extent for axis, extent in enumerate(array.shape)]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declared(name, array) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10).SerializeToString()


def options(severity, threads=2):
    chosen = onnxruntime.SessionOptions()
    chosen.log_severity_level, chosen.intra_op_num_threads = severity, threads
    chosen.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return chosen


def plain(model):
    return onnxruntime.InferenceSession(model, options(4), providers=["CPUExecutionProvider"])


def log_of(capfd):
    """On Windows, ONNX Runtime writes UTF-16."""
    return capfd.readouterr().err.replace("\0", "")


class Ours:
    """A session with the provider, and what that said of it."""

    def __init__(self, capfd, model, severity=1, threads=2, **settings):
        capfd.readouterr()
        self.session = tw.onnxruntime.session(model, options(severity, threads), **settings)
        self.log = log_of(capfd)
        counts = re.search(r"Tilewright claims (\d+) of (\d+) nodes, in (\d+) part", self.log)
        self.claimed, self.nodes, self.parts = map(int, counts.groups()) if counts else (0, 0, 0)

    def run(self, inputs):
        return self.session.run(None, inputs)


def assert_same(got, expected, tolerance=2e-5):
    for own, other in zip(got, expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        error = np.linalg.norm(own.astype("f8").ravel() - other.ravel())
        assert error <= tolerance * np.linalg.norm(other.astype("f8").ravel()) + 1e-6 * other.size**0.5


def noise(rng, *shape):
    return np.asarray(rng.standard_normal(shape, np.float32))


def integers(*values):
    return np.array(values, np.int64)


def small_net(rng, free=(), channels=(2, 3)):
    """A convolution, a norm, an activation and another convolution, on [1,channels[0],16,16,16]."""
    nodes = [
        node("Conv", ["x", "w1"], ["a"], "first", pads=[1] * 6),
        node("InstanceNormalization", ["a", "gamma", "beta"], ["b"]),
        node("LeakyRelu", ["b"], ["c"]),
        node("Conv", ["c", "w2"], ["y"], "second", pads=[1] * 6),
    ]
    constants = {"w1": noise(rng, 32, channels[0], 3, 3, 3), "w2": noise(rng, channels[1], 32, 3, 3, 3)}
    constants |= {"gamma": noise(rng, 32), "beta": noise(rng, 32)}
    return model_of(nodes, {"x": noise(rng, 1, channels[0], 16, 16, 16)}, constants, free=free)
