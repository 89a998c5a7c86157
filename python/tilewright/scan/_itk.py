"""SimpleITK, able to open any path."""

import locale
import sys

import SimpleITK

__all__ = ["SimpleITK"]

if sys.platform == "win32":
    # It hands paths to the C library as UTF-8, which would otherwise read them in the system's code page.
    locale.setlocale(locale.LC_CTYPE, ".UTF8")
