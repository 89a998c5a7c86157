import numpy as np
import onnxruntime
import pytest

pytest.register_assert_rewrite("onnx_support")
onnxruntime.disable_telemetry_events()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
