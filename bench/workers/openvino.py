"""OpenVINO, with its inputs and its output bound in place.

The argument "pinned" makes it compute in the case's type. With "default" it may take a narrower one for float32.
"""

import sys
from functools import partial

import openvino

from bench.contenders import UnsupportedError
from bench.workers.graphs import BUILDERS, build
from bench.workers.serve import THREADS, Job, Routes, serve, stored

TYPES = {"float32": openvino.Type.f32, "bfloat16": openvino.Type.bf16, "float16": openvino.Type.f16}
core = openvino.Core()


def prepare(operator: str, job: Job) -> Routes:
    dtype = job["y"].dtype.name
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS}
    if sys.argv[1] == "pinned":
        settings["INFERENCE_PRECISION_HINT"] = TYPES[dtype]
    elif dtype != "float32":
        raise UnsupportedError("the default matters only to float32")
    model, inputs = build(operator, job)
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    request = compiled.create_infer_request()
    for name in [*inputs, "y"]:
        array = stored(job[name])
        bits = array.view(f"u{array.itemsize}")
        request.set_tensor(name, openvino.Tensor(bits, openvino.Shape(array.shape), TYPES[array.dtype.name]))
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return {f"in {precision}": partial(request.infer, share_outputs=True)}


serve(openvino.__version__.split("-")[0], {name: partial(prepare, name) for name in BUILDERS}, lambda _: None)
