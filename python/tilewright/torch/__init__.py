"""Runs PyTorch models on Tilewright. Importing it imports PyTorch, and registers torch.ops.tilewright."""

from tilewright.torch import _rules, _spatial_rules, _view_rules  # noqa: F401 (they register their rules)
from tilewright.torch._clock import Profile
from tilewright.torch._files import load, save
from tilewright.torch._functional import backend
from tilewright.torch._npu import npu_trans_quant_param, npu_transpose_batchmatmul
from tilewright.torch._optimize import optimize
from tilewright.torch._report import Entry, Report, profile, report
from tilewright.torch._settings import FallbackWarning

__all__ = [
    "Entry",
    "FallbackWarning",
    "Profile",
    "Report",
    "backend",
    "load",
    "npu_trans_quant_param",
    "npu_transpose_batchmatmul",
    "optimize",
    "profile",
    "report",
    "save",
]
