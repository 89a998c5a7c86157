"""ONNX Runtime, with its inputs and its output bound in place. The argument "ours" adds Tilewright's provider."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import tilewright as tw
from bench.contenders import UnsupportedError
from bench.workers.graphs import BUILDERS, build, element_type
from bench.workers.models import onnx_file
from bench.workers.serve import THREADS, Job, Routes, serve, stored


def bound(model: bytes | str, inputs: Sequence[str], job: Job) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    try:
        if "ours" in sys.argv:
            session = tw.onnxruntime.session(model, options)
        else:
            session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except NoKernel:
        raise UnsupportedError("no kernel for this type") from None
    binding = session.io_binding()
    for name in [*inputs, "y"]:
        bind, array = binding.bind_output if name == "y" else binding.bind_input, stored(job[name])
        bind(name, "cpu", 0, element_type(array), array.shape, array.ctypes.data)
    return partial(session.run_with_iobinding, binding)


def prepare(operator: str, job: Job) -> Routes:
    forms = (
        {"int8": operator, "float32": operator.removesuffix("_int8")}
        if operator.endswith("_int8")
        else {"session": operator}
    )
    return {name: bound(*build(form, job), job) for name, form in forms.items()}


def model(job: Job) -> Routes:
    forms = ("float32", "dynamic-int8", "static-int8") if "int8" in job.options else ("float32",)
    return {form: bound(onnx_file(job, form), ["x"], job) for form in forms}


onnxruntime.disable_telemetry_events()
# One pool for all sessions: with one each, the pool of the case timed last would still be spinning.
onnxruntime.set_global_thread_pool_sizes(THREADS, 1)
serve(onnxruntime.__version__, {"model": model, **{operator: partial(prepare, operator) for operator in BUILDERS}})
