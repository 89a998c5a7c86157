"""OpenVINO, with its inputs and its output bound in place.

The argument "pinned" makes it compute in the case's type. With "default" it may take a narrower one for float32. With
"nncf" it runs a whole model that its own tool has quantised.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

import openvino

from bench.contenders import UnsupportedError
from bench.workers.graphs import BUILDERS, build
from bench.workers.models import onnx_file
from bench.workers.serve import THREADS, Job, Routes, serve, stored

TYPES = {"float32": openvino.Type.f32, "bfloat16": openvino.Type.bf16, "float16": openvino.Type.f16}
core = openvino.Core()


def route(
    model: bytes | str | openvino.Model, inputs: Sequence[str], job: Job, dtype: str | None, note: str = ""
) -> Routes:
    """Without `dtype` OpenVINO chooses the precision."""
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS}
    if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":
        # It would choose bfloat16 by the real CPU, and then find no kernel.
        dtype = dtype or "float32"
    if dtype:
        settings["INFERENCE_PRECISION_HINT"] = TYPES[dtype]
    compiled = core.compile_model(
        model if isinstance(model, openvino.Model) else core.read_model(model), "CPU", settings
    )
    request = compiled.create_infer_request()
    for name in [*inputs, "y"]:
        array = stored(job[name])
        bits = array.view(f"u{array.itemsize}")
        request.set_tensor(name, openvino.Tensor(bits, openvino.Shape(array.shape), TYPES[array.dtype.name]))
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return {f"in {precision}{note}": partial(request.infer, share_outputs=True)}


def precision_of(job: Job) -> str | None:
    dtype = job["y"].dtype.name
    if sys.argv[1] != "pinned" and dtype != "float32":
        raise UnsupportedError("the default matters only to float32")
    return dtype if sys.argv[1] == "pinned" else None


def prepare(operator: str, job: Job) -> Routes:
    if operator.endswith("_int8"):
        quantized, plain = build(operator, job), build(operator.removesuffix("_int8"), job)
        return {
            **route(*plain, job, None),
            **route(*quantized, job, None, " and int8"),
            **route(*quantized, job, "float32", " and int8"),
        }
    return route(*build(operator, job), job, precision_of(job))


def quantized_by_nncf(job: Job) -> openvino.Model:
    import nncf

    floats = core.read_model(onnx_file(job, "float32"))
    with redirect_stdout(sys.stderr):  # The standard output is the protocol's.
        return nncf.quantize(floats, nncf.Dataset([job["x"]]), model_type=nncf.ModelType.TRANSFORMER, subset_size=1)


def model(job: Job) -> Routes:
    if sys.argv[1] == "nncf":
        return route(quantized_by_nncf(job), ["x"], job, None, " and int8")
    if "int8" not in job.options:
        return route(onnx_file(job, "float32"), ["x"], job, precision_of(job))
    quantized = onnx_file(job, "static-int8")
    return {
        **route(onnx_file(job, "float32"), ["x"], job, None),
        **route(quantized, ["x"], job, None, " and int8"),
        **route(quantized, ["x"], job, "float32", " and int8"),
    }


version = openvino.__version__.split("-")[0]
serve(version, {"model": model, **{name: partial(prepare, name) for name in BUILDERS}}, lambda _: None)
