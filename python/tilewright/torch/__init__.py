"""Runs PyTorch models on Tilewright. Importing it imports PyTorch, and registers torch.ops.tilewright."""

from tilewright.torch import _rules  # noqa: F401 (it registers them)
from tilewright.torch._files import load, save
from tilewright.torch._npu import npu_trans_quant_param, npu_transpose_batchmatmul
from tilewright.torch._optimize import optimize
from tilewright.torch._replacement import FallbackWarning
from tilewright.torch._report import Entry, Report, report

__all__ = [
    "Entry",
    "FallbackWarning",
    "Report",
    "load",
    "npu_trans_quant_param",
    "npu_transpose_batchmatmul",
    "optimize",
    "report",
    "save",
]
