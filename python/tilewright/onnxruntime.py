"""Tilewright as an execution provider of ONNX Runtime 1.23 or later."""

import os
import sys
import threading
from pathlib import Path
from typing import Any, Literal

import onnxruntime

from tilewright import _core

__all__ = ["get_ep_name", "get_library_path", "session"]

#: Marks session options that have the provider.
_ADDED = "tilewright.is_added"
_LIBRARY = {"win32": "tilewright_onnxruntime.dll", "darwin": "libtilewright_onnxruntime.dylib"}
_lock = threading.Lock()


def get_ep_name() -> str:
    return "TilewrightExecutionProvider"


def get_library_path() -> str:
    """For onnxruntime.register_execution_provider_library."""
    path = Path(_core.__file__).with_name(_LIBRARY.get(sys.platform, "libtilewright_onnxruntime.so"))
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing: Tilewright was built without ONNX Runtime's headers. Install it again with "
            "CMAKE_PREFIX_PATH set to a folder that has them, such as an environment with conda-forge's onnxruntime-cpp"
        )
    return str(path)


def _devices() -> list[Any]:
    def ours() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == get_ep_name()][:1]

    with _lock:
        if not ours():
            onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
        return ours()


def session(
    model: str | bytes | os.PathLike[str],
    sess_options: onnxruntime.SessionOptions | None = None,
    *,
    algorithm: Literal["auto", "direct"] = "auto",
    weight_memory: float | None = None,
    claim: Literal["auto", "all"] = "auto",
) -> onnxruntime.InferenceSession:
    """A session that gives Tilewright the parts of `model` that pay, and ONNX Runtime's CPU provider the rest.

    `algorithm` and `weight_memory` are as for tilewright.torch.optimize. With claim="all" it takes every node that it
    can run. The provider is added to `sess_options`, which may then serve further calls.
    """
    options = sess_options or onnxruntime.SessionOptions()
    settings = {
        "algorithm": algorithm,
        "claim": claim,
        "weight_memory": "default" if weight_memory is None else str(int(min(weight_memory, 2**62))),
    }
    if options.intra_op_num_threads:
        settings["threads"] = str(min(options.intra_op_num_threads, 1024))
    try:
        options.get_session_config_entry(_ADDED)
    except RuntimeError:
        options.add_provider_for_devices(_devices(), settings)
        options.add_session_config_entry(_ADDED, "1")
    else:
        for name, value in settings.items():
            options.add_session_config_entry(f"ep.{get_ep_name().lower()}.{name}", value)
    # With its fallback, ONNX Runtime would print an error of ours and go on without the provider.
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)
