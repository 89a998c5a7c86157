"""ONNX's own test cases: each that passes on the CPU provider must pass with Tilewright in front."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_support import Ours, plain


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in collect_testcases():
            yield case.name, case.model, *case.data_sets[0], case.rtol, case.atol
    for folder in sorted(Path(onnx.__file__).parent.glob("backend/test/data/[ps]*/*/test_data_set_0")):
        inputs, outputs = (
            [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"{side}_*.pb"))]
            for side in ("input", "output")
        )
        yield folder.parent.name, onnx.load(folder.parent / "model.onnx"), inputs, outputs, 1e-3, 1e-7


def agree(got, expected, rtol, atol):
    if isinstance(expected, list | tuple):
        return len(got) == len(expected) and all(agree(*pair, rtol, atol) for pair in zip(got, expected, strict=True))
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(got, expected)
    return np.allclose(got, expected, rtol, atol, equal_nan=True)


def forms(model, inputs):
    """As it is, and with all inputs but the first as constants, as a real model has its weights."""
    held = {each.name for each in model.graph.initializer}
    names = [each.name for each in model.graph.input if each.name not in held]
    feeds = {
        name: np.asarray(each) if isinstance(each, np.generic) else each
        for name, each in zip(names, inputs, strict=False)
    }
    yield "as given", model, feeds
    model = onnx.ModelProto.FromString(model.SerializeToString())
    constants = {name: feeds[name] for name in names[1:] if isinstance(feeds.get(name), np.ndarray)}
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    for declared in [each for each in model.graph.input if each.name in held | constants.keys()]:
        model.graph.input.remove(declared)
    yield "with constants", model, {name: value for name, value in feeds.items() if name not in constants}


def test_every_case(capfd):
    passing, claimed, failures = set(), {"as given": set(), "with constants": set()}, []
    for name, model, inputs, expected, rtol, atol in cases():
        model.ir_version = min(max(model.ir_version, 4), 10)
        for form, each, feeds in forms(model, inputs):
            try:
                if not agree(plain(each.SerializeToString()).run(None, feeds), expected, rtol, atol):
                    continue
            except Exception:
                continue
            passing.add(name)
            try:
                ours = Ours(capfd, each.SerializeToString(), claim="all")
                assert agree(ours.run(feeds), expected, rtol, atol)
            except Exception as error:
                failures.append(f"{name}, {form}: {error!r}"[:300])
                continue
            claimed[form] |= {name} if ours.claimed else set()
    with capfd.disabled():
        print(
            f"\n{len(passing)} cases pass; nodes are claimed in", {form: len(names) for form, names in claimed.items()}
        )
    assert not failures, "\n".join(failures)
    assert len(claimed["with constants"]) > 150
