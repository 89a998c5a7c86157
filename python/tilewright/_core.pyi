from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias, final

import numpy as np

from tilewright._norm import Norm

class _Array(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...

_Input: TypeAlias = _Array | Constant
# An array of the first argument's library, but not always of its dtype or rank; or `out`.
_Result: TypeAlias = Any
# A torch.dtype, or whatever numpy.dtype takes.
_DType: TypeAlias = object
_PerAxis: TypeAlias = int | Sequence[int]
# One of `_activations`, alone or with its parameter.
_Activation: TypeAlias = str | tuple[str, float]
_Sides: TypeAlias = int | Sequence[_PerAxis]
_Algorithm: TypeAlias = Literal["auto", "direct", "winograd"]
_PadMode: TypeAlias = Literal["constant", "zeros", "reflect", "replicate", "circular"]
_ResizeMode: TypeAlias = Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear"]
_VolumeLayout: TypeAlias = Literal["NCDHW", "NDHWC", "NDC1HWC0"]
_Format: TypeAlias = (
    _VolumeLayout | Literal["ND", "NCHW", "NHWC", "NC1HWC0", "FRACTAL_Z", "FRACTAL_Z_3D", "FRACTAL_NZ", "NZ"]
)

__version__: str
# Each activation's name, and that of its parameter or an empty string.
_activations: dict[str, str]

@final
class Constant:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def packed_nbytes(self) -> int: ...
    @property
    def _store(self) -> WeightStore: ...

def constant(weight: _Input) -> Constant: ...
def matmul(
    a: _Input,
    b: _Input,
    *,
    bias: _Input | None = None,
    scale: _Input | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
    strassen: bool = False,
) -> _Result: ...
def batch_matmul(
    lhs: _Input,
    rhs: _Input,
    adj_x: bool = False,
    adj_y: bool = False,
    *,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def transpose_batch_matmul(
    x1: _Input,
    x2: _Input,
    *,
    bias: _Input | None = None,
    scale: _Input | None = None,
    perm_x1: Sequence[int] = (0, 1, 2),
    perm_x2: Sequence[int] = (0, 1, 2),
    perm_y: Sequence[int] = (1, 0, 2),
    batch_split_factor: int = 1,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def conv3d(
    x: _Input,
    weight: _Input,
    bias: _Input | None = None,
    stride: _PerAxis = 1,
    padding: int | Sequence[_PerAxis] | Literal["same", "valid"] = 0,
    dilation: _PerAxis = 1,
    groups: int = 1,
    *,
    input_norm: Norm | None = None,
    residual: _Input | None = None,
    activation: _Activation | None = None,
    statistics: bool | _Array | None = False,
    layout: _VolumeLayout = "NCDHW",
    out_layout: _VolumeLayout | None = None,
    algorithm: _Algorithm = "auto",
    weight_layout: Literal["NCDHW", "NDHWC", "FRACTAL_Z_3D"] = "NCDHW",
    weight_shape: Sequence[int] | None = None,
    c0: int | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def conv_transpose3d(
    x: _Input,
    weight: _Input,
    bias: _Input | None = None,
    stride: _PerAxis = 1,
    padding: _PerAxis = 0,
    output_padding: _PerAxis = 0,
    groups: int = 1,
    dilation: _PerAxis = 1,
    *,
    activation: _Activation | None = None,
    layout: _VolumeLayout = "NCDHW",
    out_layout: _VolumeLayout | None = None,
    algorithm: Literal["auto", "direct"] = "auto",
    c0: int | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def group_norm(
    x: _Input,
    num_groups: int | None = None,
    weight: _Input | None = None,
    bias: _Input | None = None,
    eps: float = 1e-05,
    *,
    statistics: _Input | None = None,
    activation: _Activation | None = None,
    residual: _Input | None = None,
    layout: _VolumeLayout = "NCDHW",
    out_layout: _VolumeLayout | None = None,
    c0: int | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def zoom(
    x: _Input,
    size: _PerAxis,
    method: str | Sequence[str] = "linear",
    align_corners: bool = False,
    *,
    part: Sequence[int] | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def zoom_labels(
    scores: _Input,
    size: _PerAxis,
    method: str | Sequence[str] = "linear",
    align_corners: bool = False,
    *,
    labels: Sequence[int] | None = None,
    regions: bool = False,
    part: Sequence[int] | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def accumulate(sums: _Array, patch: _Input, weights: _Input) -> _Result: ...
def trans_data(
    x: _Input,
    src: _Format,
    dst: _Format,
    *,
    shape: Sequence[int] | None = None,
    c0: int | None = None,
    groups: int = 1,
    out: _Array | None = None,
) -> _Result: ...
def swin_ln_qkv_quant(
    x: _Input,
    gamma: _Input,
    beta: _Input,
    weight: _Input,
    bias: _Input | None,
    quant_scale: _Input,
    quant_offset: _Input,
    dequant_scale: _Input,
    *,
    heads: int,
    size: _PerAxis,
    window: _PerAxis,
    shift: _PerAxis = 0,
    eps: float = 1e-05,
    roll_first: bool = False,
    out_dtype: _DType = None,
    out: Sequence[_Array] | None = None,
) -> tuple[_Result, _Result, _Result]: ...
def swin_ln_qkv(
    x: _Input,
    gamma: _Input,
    beta: _Input,
    weight: _Input,
    bias: _Input | None = None,
    *,
    heads: int,
    size: _PerAxis,
    window: _PerAxis,
    shift: _PerAxis = 0,
    eps: float = 1e-05,
    roll_first: bool = False,
    out_dtype: _DType = None,
    out: Sequence[_Array] | None = None,
) -> tuple[_Result, _Result, _Result]: ...
def window_attention(
    q: _Input,
    k: _Input,
    v: _Input,
    *,
    size: _PerAxis,
    window: _PerAxis,
    shift: _PerAxis = 0,
    bias: _Input | None = None,
    scale: float | None = None,
    roll_first: bool = False,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...

@final
class Layer:
    def __init__(
        self,
        weight: _Input,
        bias: _Input | None = None,
        *,
        gamma: _Input | None = None,
        beta: _Input | None = None,
        eps: float = 1e-05,
        quant_scale: _Input | None = None,
        quant_offset: _Input | None = None,
        dequant_scale: _Input | None = None,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def packed_nbytes(self) -> int: ...

@final
class Calibration:
    def __init__(self, channels: int) -> None: ...
    @property
    def channels(self) -> int: ...
    @property
    def rows(self) -> int: ...
    def observe(
        self, x: _Input, *, gamma: _Input | None = None, beta: _Input | None = None, eps: float = 1e-05
    ) -> None: ...
    def quantize(self, weight: _Input, bias: _Input | None = None) -> dict[str, Any]: ...

def linear(
    x: _Input,
    layer: Layer,
    *,
    activation: _Activation | None = None,
    residual: _Input | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def mlp(
    x: _Input,
    first: Layer,
    second: Layer,
    *,
    activation: _Activation | None = "gelu",
    residual: _Input | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
) -> _Result: ...
def swin_block(
    x: _Input,
    qkv: Layer,
    projection: Layer,
    first: Layer,
    second: Layer,
    *,
    heads: int,
    size: _PerAxis,
    window: _PerAxis,
    shift: _PerAxis = 0,
    bias: _Input | None = None,
    scale: float | None = None,
    roll_first: bool = False,
    activation: _Activation | None = "gelu",
    observe: Sequence[Calibration] | None = None,
    out_dtype: _DType = None,
    out: _Array | None = None,
    head_scales: _Input | None = None,
    norms: _Input | None = None,
    eps: Sequence[float] = (1e-5, 1e-5),
    mask: float = -100.0,
) -> _Result: ...
def make_scale_word(scale: float, offset: float = 0.0, *, nearest: bool = False) -> int: ...
def allow_tf32(allowed: bool) -> None: ...
def set_num_threads(n: int) -> None: ...
def get_num_threads() -> int: ...
def available_isas() -> list[str]: ...
def default_isa() -> str: ...
def measure_peak(dtype: _DType) -> float: ...
def _describe_plan(function: Callable[..., object], arguments: dict[str, Any], /) -> dict[str, Any]: ...
def _fingerprint(*arrays: _Array) -> bytes: ...
def _sealed_copy(array: _Array, /) -> Any: ...
def _originals(addresses: list[int], /) -> list[Any]: ...
def _identities(tensors: list[Any], /) -> bytes: ...
def _contents(containers: list[Any], /) -> list[Any]: ...
def _have_contents(containers: list[Any], contents: list[Any], /) -> bool: ...

@final
class Value: ...

@final
class Graph:
    def __init__(self, *, borrow: bool = False) -> None: ...
    def input(self, like: _Input | Sequence[int], dtype: _DType = None) -> Value: ...
    def output(self, value: Value, like: _Array | None = None) -> None: ...
    def constant(self, array: _Input) -> Value: ...
    def conv(
        self,
        x: Value,
        weight: _Input,
        bias: _Input | None = None,
        stride: _PerAxis = 1,
        padding: _Sides = 0,
        dilation: _PerAxis = 1,
        groups: int = 1,
        *,
        padding_mode: _PadMode = "zeros",
        algorithm: _Algorithm = "auto",
        identity: bytes | None = None,
    ) -> Value: ...
    def conv_transpose(
        self,
        x: Value,
        weight: _Input,
        bias: _Input | None = None,
        stride: _PerAxis = 1,
        padding: _PerAxis = 0,
        output_padding: _PerAxis = 0,
        groups: int = 1,
        dilation: _PerAxis = 1,
        *,
        algorithm: _Algorithm = "auto",
        identity: bytes | None = None,
    ) -> Value: ...
    def linear(self, x: Value, weight: _Input, bias: _Input | None = None) -> Value: ...
    def group_norm(
        self,
        x: Value,
        num_groups: int | None = None,
        weight: _Input | None = None,
        bias: _Input | None = None,
        eps: float = 1e-5,
    ) -> Value: ...
    def batch_norm(
        self,
        x: Value,
        mean: _Input,
        variance: _Input,
        weight: _Input | None = None,
        bias: _Input | None = None,
        eps: float = 1e-5,
    ) -> Value: ...
    def layer_norm(
        self, x: Value, weight: _Input | None = None, bias: _Input | None = None, eps: float = 1e-5, axis: int = 1
    ) -> Value: ...
    def rms_norm(
        self, x: Value, weight: _Input | None = None, bias: _Input | None = None, eps: float = 1e-5, axis: int = 1
    ) -> Value: ...
    def softmax(self, x: Value, axis: int = 1) -> Value: ...
    def activate(self, x: Value, activation: _Activation | None) -> Value: ...
    def prelu(self, x: Value, weight: _Input) -> Value: ...
    def add(self, a: Value, b: Value) -> Value: ...
    def subtract(self, a: Value, b: Value) -> Value: ...
    def multiply(self, a: Value, b: Value) -> Value: ...
    def divide(self, a: Value, b: Value) -> Value: ...
    def max_pool(
        self,
        x: Value,
        kernel_size: _PerAxis,
        stride: _PerAxis | None = None,
        padding: _PerAxis = 0,
        dilation: _PerAxis = 1,
        ceil_mode: bool = False,
    ) -> Value: ...
    def avg_pool(
        self,
        x: Value,
        kernel_size: _PerAxis,
        stride: _PerAxis | None = None,
        padding: _PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Value: ...
    def adaptive_max_pool(self, x: Value, size: _PerAxis) -> Value: ...
    def adaptive_avg_pool(self, x: Value, size: _PerAxis) -> Value: ...
    def resize(self, x: Value, size: _PerAxis, mode: _ResizeMode = "nearest", align_corners: bool = False) -> Value: ...
    def pad(self, x: Value, padding: _Sides, mode: _PadMode = "constant", value: float = 0.0) -> Value: ...
    def matmul(self, a: Value, b: Value) -> Value: ...
    def layer(self, x: Value, layer: Layer) -> Value: ...
    def swin_block(
        self,
        x: Value,
        qkv: Layer,
        projection: Layer,
        first: Layer,
        second: Layer,
        *,
        heads: int,
        size: _PerAxis,
        window: _PerAxis,
        shift: _PerAxis = 0,
        bias: _Input | None = None,
        scale: float | None = None,
        roll_first: bool = False,
        activation: _Activation | None = "gelu",
        head_scales: _Input | None = None,
        norms: _Input | None = None,
        eps: Sequence[float] = (1e-5, 1e-5),
        mask: float = -100.0,
    ) -> Value: ...
    def concatenate(self, parts: Sequence[Value], axis: int = 1) -> Value: ...
    def slice(self, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value: ...
    def permute(self, x: Value, dims: Sequence[int]) -> Value: ...
    def reshape(self, x: Value, dims: Sequence[int]) -> Value: ...
    def expand(self, x: Value, dims: Sequence[int]) -> Value: ...
    def normalize(self, x: Value, axis: int = 1, eps: float = 1e-12) -> Value: ...
    def name(self, value: Value, text: str) -> Value: ...
    def shape(self, value: Value) -> tuple[int, ...]: ...

@final
class WeightStore:
    def __init__(self, plain_nbytes: int, limit: int | None = None) -> None: ...
    @property
    def limit(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def packings(self) -> int: ...
    def release(self) -> None: ...

@final
class NetworkStep:
    @property
    def name(self) -> str: ...
    @property
    def operation(self) -> str: ...
    @property
    def algorithm(self) -> str: ...
    @property
    def fused(self) -> list[str]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def packed_nbytes(self) -> int: ...

@final
class Network:
    def __init__(
        self, graph: Graph, *, weight_memory: float | None = None, store: WeightStore | None = None
    ) -> None: ...
    def __call__(self, *inputs: _Input, out: _Array | Sequence[_Array] | None = None) -> _Result: ...
    def time_steps(
        self, *inputs: _Input, out: _Array | Sequence[_Array] | None = None, modelled_threads: int | None = None
    ) -> list[float]: ...
    def describe(self, seconds: Sequence[float] | None = None) -> str: ...
    @property
    def steps(self) -> list[NetworkStep]: ...
    @property
    def arena_nbytes(self) -> int: ...
    @property
    def live_nbytes(self) -> int: ...
    @property
    def packed_nbytes(self) -> int: ...

def release_arenas() -> None: ...
def arena_nbytes() -> int: ...
