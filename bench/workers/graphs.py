"""The cases as ONNX models, for ONNX Runtime and OpenVINO. A model's inputs and its output are the arrays as stored."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from bench.case import Array, Shape
from bench.workers.serve import Job, order_of, stored
from bench.workers.windows import INPUT_STEP, quantized, shift_mask


class Graph:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.inputs: list[str] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str | Array | Shape, **attributes: Any) -> str:
        """Adds a node and returns the name of its value. Inputs other than names become constants."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(operator, names, [name := f"value{len(self.nodes)}"], **attributes))
        return name

    def transposed(self, value: str, axes: Any) -> str:
        return value if list(axes) == sorted(axes) else self.add("Transpose", value, perm=list(map(int, axes)))

    def input(self, name: str) -> str:
        self.inputs.append(name)
        return self.transposed(name, np.argsort(order_of(self.job[name])))

    def model(self, result: str) -> bytes:
        """Ends the graph: `result`, in the layout of "y", becomes its output."""
        self.transposed(result, order_of(self.job["y"]))
        self.nodes[-1].output[0] = "y"
        *inputs, output = (
            helper.make_tensor_value_info(name, element_type(self.job[name]), stored(self.job[name]).shape)
            for name in [*self.inputs, "y"]
        )
        graph = helper.make_graph(self.nodes, "case", inputs, [output], self.constants)
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        return bytes(model.SerializeToString())


def element_type(array: Array) -> int:
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


def conv3d(g: Graph, job: Job) -> str:
    geometry = {"strides": job.integers("stride"), "pads": job.integers("padding") * 2, "group": job.integer("groups")}
    return g.add("Conv", g.input("x"), job["weight"], job["bias"], dilations=[job.integer("dilation")] * 3, **geometry)


def matmul(g: Graph, job: Job) -> str:
    return g.add("MatMul", g.input("a"), g.input("b"))


def trans_data(g: Graph, job: Job) -> str:
    shape, padded, split, axes = map(job.integers, ("shape", "padded", "split", "axes"))
    x, origin = g.input("x"), (0,) * len(shape)
    if job.integer("packs"):
        x = x if padded == shape else g.add("Pad", x, origin + tuple(np.subtract(padded, shape)))
        return g.transposed(g.add("Reshape", x, split), axes)
    x = g.add("Reshape", g.transposed(x, np.argsort(axes)), padded)
    return x if padded == shape else g.add("Slice", x, origin, shape)


def ln_qkv(g: Graph, job: Job) -> str:
    (batch, height, width, channels), window = job["x"].shape, job.integer("window")
    gamma, beta = job["gamma"] * job["quant_scale"], job["beta"] * job["quant_scale"] + job["quant_offset"]
    scale, one, zero = job["dequant_scale"], np.array(1, np.float32), np.array(128, np.uint8)
    x = g.add("QuantizeLinear", g.add("LayerNormalization", g.input("x"), gamma, beta), one, zero)
    # The windows are cut while the tokens are bytes.
    x = g.add("Reshape", x, (batch * height // window, window, width // window, window * channels))
    x = g.add("Reshape", g.transposed(x, (0, 2, 1, 3)), (-1, channels))
    bias = (job["bias"] * scale).astype(np.float32)
    x = g.add("MatMulIntegerToFloat", x, job["weight"].T, one, scale, zero, "", bias, domain="com.microsoft")
    _, windows, heads, tokens, head_size = job["y"].shape
    return g.transposed(g.add("Reshape", x, (windows, tokens, 3, heads, head_size)), (2, 0, 3, 1, 4))


def swin_block(g: Graph, job: Job, int8: bool = False) -> str:
    (batch, side, _, channels), window, shift = job["x"].shape, job.integer("window"), job.integer("shift")
    heads, across = len(job["bias"]), side // window

    def layer(x: str, name: str) -> str:
        if not int8:
            return g.add("Add", g.add("MatMul", x, job[f"{name}_weight"].T), job[f"{name}_bias"])
        levels = np.array(INPUT_STEP, np.float32), np.array(128, np.uint8)
        values, scale = quantized(job[f"{name}_weight"])
        x = g.add("DequantizeLinear", g.add("QuantizeLinear", x, *levels), *levels)
        weight = g.add("DequantizeLinear", values.T, scale, np.zeros(len(scale), np.int8), axis=1)
        return g.add("Add", g.add("MatMul", x, weight), job[f"{name}_bias"])

    def normal(x: str, name: str) -> str:
        return g.add("LayerNormalization", x, job[f"{name}_gamma"], job[f"{name}_beta"])

    def roll(x: str, by: int) -> str:
        for axis in (1, 2) if by else ():
            x = g.add(
                "Concat", g.add("Slice", x, (by,), (side,), (axis,)), g.add("Slice", x, (0,), (by,), (axis,)), axis=axis
            )
        return x

    x = g.input("x")
    y = g.add("Reshape", roll(normal(x, "qkv"), shift), (batch * across, window, across, window * channels))
    y = layer(g.add("Reshape", g.transposed(y, (0, 2, 1, 3)), (-1, window**2, channels)), "qkv")
    y = g.transposed(g.add("Reshape", y, (-1, window**2, 3, heads, channels // heads)), (2, 0, 3, 1, 4))
    q, k, v = (g.add("Gather", y, np.array(part)) for part in range(3))
    scores = g.add(
        "MatMul", g.add("Mul", q, np.array((channels // heads) ** -0.5, np.float32)), g.transposed(k, (0, 1, 3, 2))
    )
    scores = g.add("Add", scores, np.tile(job["bias"] + shift_mask(side, window, shift), (batch, 1, 1, 1)))
    y = g.transposed(g.add("MatMul", g.add("Softmax", scores), v), (0, 2, 1, 3))
    y = layer(g.add("Reshape", y, (-1, window**2, channels)), "projection")
    y = g.transposed(g.add("Reshape", y, (batch * across, across, window, window * channels)), (0, 2, 1, 3))
    x = g.add("Add", x, roll(g.add("Reshape", y, job["x"].shape), -shift))
    return g.add("Add", x, layer(g.add("Gelu", layer(normal(x, "first"), "first")), "second"))


def swin_block_int8(g: Graph, job: Job) -> str:
    return swin_block(g, job, int8=True)


BUILDERS: dict[str, Callable[[Graph, Job], str]] = {
    builder.__name__: builder for builder in (conv3d, matmul, trans_data, ln_qkv, swin_block, swin_block_int8)
}


def build(operator: str, job: Job) -> tuple[bytes, list[str]]:
    """The model, and the names of its inputs."""
    graph = Graph(job)
    return graph.model(BUILDERS[operator](graph, job)), graph.inputs
