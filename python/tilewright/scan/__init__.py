"""Whole scans in bounded memory.

This needs only NumPy. `tilewright.scan.nnunet` and `tilewright.scan.monai` have drop-ins for those packages.
"""

from tilewright.scan._errors import ScanError
from tilewright.scan._window import SlidingWindow

__all__ = ["ScanError", "SlidingWindow"]
