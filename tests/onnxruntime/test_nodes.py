"""Random nodes with all their attributes, on fixed and free axes. Ours must agree with the CPU's, or leave them."""

import os

import numpy as np
import pytest
from onnx.printer import to_text
from onnx.shape_inference import infer_shapes
from onnx_support import Ours, assert_same, integers, model_of, node, noise, plain

DRAWS = int(os.environ.get("TILEWRIGHT_TEST_CASES", "120"))


class Draw:
    """Each public method gives nodes, the shape of the input x, and constants."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def _pick(self, *values):
        return values[self.rng.integers(len(values))]

    def _ints(self, least, most, count):
        return self.rng.integers(least, most + 1, count).tolist()

    def _some(self, **values):
        return {name: value for name, value in values.items() if self._pick(0, 1)}

    def _shape(self, least=1, most=6):
        return self._ints(1, 5, self._pick(*range(least, most + 1)))

    def _axis(self, shape):
        return self._pick(*range(-len(shape), len(shape)))

    def _noise(self, *shape):
        return noise(self.rng, *shape)

    def _window(self, axes):
        padding = self._pick({"pads": self._ints(0, 2, 2 * axes)}, {"pads": self._ints(0, 1, axes) * 2}, {})
        padding = padding or self._some(auto_pad=self._pick("SAME_UPPER", "SAME_LOWER", "VALID"))
        dilations = {"dilations": self._ints(1, 2, axes)} if self._pick(0, 0, 1) else {}
        return padding | dilations | self._some(strides=self._ints(1, 3, axes))

    def conv(self, operation="Conv"):
        axes, groups, inputs, outputs = self._ints(1, 3, 4)
        attributes, shape = self._window(axes), [self._pick(1, 2), groups * inputs, *self._ints(3, 9, axes)]
        sides = (groups * outputs, inputs) if operation == "Conv" else (groups * inputs, outputs)
        if operation != "Conv":
            attributes |= self._pick(
                {}, {"output_padding": self._ints(0, 1, axes)}, {"output_shape": [n + 1 for n in shape[2:]]}
            )
        constants = {"w": self._noise(*sides, *self._ints(1, 4, axes))} | self._some(b=self._noise(groups * outputs))
        return [node(operation, ["x", *constants], ["y"], group=groups, **attributes)], shape, constants

    def conv_transpose(self):
        return self.conv("ConvTranspose")

    def pool(self):
        axes, operation = self._pick(1, 2, 3), self._pick("MaxPool", "AveragePool")
        attributes = self._window(axes) | self._some(ceil_mode=1) | {"kernel_shape": self._ints(2, 4, axes)}
        attributes |= self._some(count_include_pad=1) if operation == "AveragePool" else {}
        return [node(operation, ["x"], ["y"], **attributes)], [2, 3, *self._ints(self._pick(1, 7), 11, axes)], {}

    def reduce(self):
        shape = self._shape(3)
        if self._pick(0, 1):
            return [node(self._pick("GlobalAveragePool", "GlobalMaxPool"), ["x"], ["y"])], shape, {}
        axes = integers(*{self._axis(shape) % len(shape) for _ in range(3)})
        return [node("ReduceMean", ["x", "axes"], ["y"], keepdims=self._pick(0, 1))], shape, {"axes": axes}

    def resize(self):
        shape = [self._pick(1, 2, 4, 6, 7, 20) for _ in range(self._pick(2, 4, 4, 5))]
        modes = "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
        attributes = {
            "mode": self._pick("nearest", "linear"),
            "coordinate_transformation_mode": self._pick(*modes),
            "nearest_mode": self._pick("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        }
        kept = 2 if len(shape) > 2 else 0
        if self._pick(0, 1):
            scales = np.float32([1] * kept + [self._pick(1, 2, 2, 3, 0.5, 1.5) for _ in shape[kept:]])
            return [node("Resize", ["x", "", "scales"], ["y"], **attributes)], shape, {"scales": scales}
        sizes = integers(*shape[:kept], *self._ints(1, 14, len(shape) - kept))
        return [node("Resize", ["x", "", "", "sizes"], ["y"], **attributes)], shape, {"sizes": sizes}

    def pad(self):
        shape, mode = [n + 3 for n in self._shape(1, 5)], self._pick("constant", "constant", "reflect", "edge", "wrap")
        changed = self._ints(0, 1, len(shape)) * 2
        pads = integers(*self._ints(-1 if mode == "constant" else 0, 2, len(changed))) * changed
        constants = {"pads": pads} | self._some(value=np.float32(1.5))
        return [node("Pad", ["x", *constants], ["y"], mode=mode)], shape, constants

    def norm(self):
        shape = [2, 6, *(n + 2 for n in self._shape(1, 4))]
        constants = {"gamma": self._noise(6), "beta": self._noise(6)}
        operation = self._pick(
            "BatchNormalization", "InstanceNormalization", "GroupNormalization", "LayerNormalization"
        )
        attributes = self._some(epsilon=0.1)
        if operation == "BatchNormalization":
            constants |= {"mean": self._noise(6), "variance": self._noise(6) ** 2}
        elif operation == "GroupNormalization":
            attributes["num_groups"] = self._pick(1, 2, 6)
        elif operation == "LayerNormalization":
            axis = attributes["axis"] = self._axis(shape)
            constants = {"gamma": self._noise(*shape[axis:])} | self._some(
                beta=self._noise(*self._pick(shape[axis:], [1]))
            )
        return [node(operation, ["x", *constants], ["y"], **attributes)], shape, constants

    def softmax(self):
        shape = self._shape()
        return [node("Softmax", ["x"], ["y"], axis=self._axis(shape))], shape, {}

    def arithmetic(self):
        shape, operation = self._shape(0), self._pick("Add", "Sub", "Mul", "Div", "PRelu")
        other = [self._pick(n, 1) for n in shape[self._pick(*range(len(shape) + 1)) :]]
        order = self._pick(["x", "c"], ["x", "x"], ["x", "c"] if operation == "PRelu" else ["c", "x"])
        return [node(operation, order, ["y"])], shape, {"c": self._noise(*other)}

    def product(self):
        rows, depth, columns = self._ints(1, 20, 3)
        if self._pick(0, 1):
            batch = self._shape(0, 3)
            right = self._pick([depth], [depth, columns], [depth, columns], [*batch[-1:], depth, columns])
            nodes = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["c", "p"], ["y"])]
            constants = {"w": self._noise(*right), "c": self._noise(*self._pick([], right[1:][-1:]))}
            return nodes, self._pick([depth], [*batch, rows, depth]), constants
        attributes = self._some(transA=1, transB=1, alpha=0.5, beta=2.0)
        constants = {"w": self._noise(*[depth, columns][:: -1 if "transB" in attributes else 1])}
        constants |= self._some(c=self._noise(*self._pick([], [columns], [rows, 1], [rows, columns])))
        shape = [rows, depth][:: -1 if "transA" in attributes else 1]
        return [node("Gemm", ["x", *constants], ["y"], **attributes)], shape, constants

    def view(self):
        shape = self._shape()
        axis = self._axis(shape)
        bounds = {"from": integers(self._pick(0, 1, -2, -9)), "to": integers(self._pick(2, -1, 2**63 - 1))}
        order = self._some(perm=self.rng.permutation(len(shape)).tolist())
        halves = node("Split", ["x"], ["a", "b"], axis=axis, num_outputs=2)
        bounds |= {"a": integers(axis), "s": integers(self._pick(1, 2))}
        return self._pick(
            ([node("Transpose", ["x"], ["y"], **order)], shape, {}),
            ([node("Flatten", ["x"], ["y"], axis=axis)], shape, {}),
            ([node("Reshape", ["x", "s"], ["y"])], shape, {"s": integers(0, 1, -1)}),
            ([node("Unsqueeze", ["x", "a"], ["u"]), node("Squeeze", ["u"], ["y"])], shape, {"a": integers(axis)}),
            ([node("Gather", ["x", "i"], ["y"], axis=axis)], shape, {"i": np.int64(self._pick(0, -1))}),
            ([node("Concat", ["x", "c", "x"], ["y"], axis=axis)], shape, {"c": self._noise(*shape)}),
            ([halves, node("Concat", ["b", "a"], ["y"], axis=axis)], shape, {}),
            ([node("Slice", ["x", *bounds], ["y"])], shape, bounds),
        )


@pytest.mark.parametrize("kind", [name for name in vars(Draw) if not name.startswith("_")])
def test_random_nodes(capfd, kind):
    valid, claimed, failures = 0, 0, []
    for seed in range(DRAWS):
        draw = Draw(seed)
        nodes, shape, constants = getattr(draw, kind)()
        free = range(len(shape)) if seed % 2 else ()
        model = model_of(nodes, inputs := {"x": noise(draw.rng, *shape)}, constants, free=free)
        if free and seed % 8 == 1:
            # With another empty axis than the batch, ONNX Runtime's own ConvTranspose crashes.
            inputs = {"x": np.take(inputs["x"], [], 0 if kind == "conv_transpose" else seed // 8 % len(shape))}
        try:
            # ONNX Runtime accepts some empty inputs that the standard does not.
            infer_shapes(model_of(nodes, inputs, constants), strict_mode=True)
            expected = plain(model).run(None, inputs)
        except Exception:
            continue
        try:
            ours = Ours(capfd, model, claim="all")
            assert_same(ours.run(inputs), expected, 1e-4)
        except Exception as error:
            text = f"seed {seed}, x {inputs['x'].shape}, free {bool(free)}: {[*map(to_text, nodes)]}"
            failures.append(f"{text}: {str(error)[-200:]}")
            continue
        valid, claimed = valid + 1, claimed + bool(ours.claimed)
    assert not failures, "\n".join(failures[:10])
    assert claimed > valid / 5 > DRAWS / 15


@pytest.mark.parametrize(("side", "expected"), [("UPPER", [1, 10, 102, 20]), ("LOWER", [10, 102, 20, 200])])
def test_the_odd_output_of_a_transposed_convolution(capfd, side, expected):
    nodes = [node("ConvTranspose", ["x", "w"], ["y"], strides=[2], auto_pad=f"SAME_{side}")]
    inputs = {"x": np.float32([[[1, 2]]])}
    ours = Ours(capfd, model_of(nodes, inputs, {"w": np.float32([[[1, 10, 100]]])}), claim="all")
    assert ours.claimed == 1
    assert ours.run(inputs)[0].ravel().tolist() == expected


def test_shapes_are_computed_inside_a_part(capfd, rng):
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("Shape", ["a"], ["shape"]),
        node("Gather", ["shape", "last"], ["width"]),
        node("Div", ["width", "two"], ["half"]),
        node("Unsqueeze", ["half", "zero"], ["halves"]),
        node("Slice", ["shape", "zero", "one"], ["batch"]),
        node("Concat", ["batch", "open", "halves"], ["target"], axis=0),
        node("Reshape", ["a", "target"], ["y"]),
    ]
    constants = {
        "last": np.int64(-1),
        "two": np.int64(2),
        "zero": integers(0),
        "one": integers(1),
        "open": integers(-1),
    }
    ours = Ours(
        capfd, model_of(nodes, {"x": noise(rng, 1, 3, 4)}, constants, ("y", "target"), free=(0, 2)), claim="all"
    )
    assert (ours.claimed, ours.parts) == (ours.nodes, 1)
    for batch, width in [(1, 4), (2, 10), (1, 4)]:
        y, target = ours.run({"x": (x := noise(rng, batch, 3, width))})
        assert np.array_equal(y, np.maximum(x, 0).reshape(batch, 6, width // 2))
        assert target.tolist() == [batch, -1, width // 2]
