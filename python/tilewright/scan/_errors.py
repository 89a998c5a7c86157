"""How a scan's failure is told."""

from collections.abc import Iterator
from contextlib import contextmanager


class ScanError(ValueError):
    """A scan, a model or an output cannot be used. The message names it, and the cause."""


def cause_of(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    text = " ".join(str(error.strerror if isinstance(error, OSError) and error.strerror else error).split())
    return text if text and not isinstance(error, KeyError) else f"{type(error).__name__} {text}".strip()


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Other packages' readers raise errors of any class, which seldom name the file."""
    try:
        yield
    except ScanError:
        raise
    except Exception as error:
        raise ScanError(f"{subject}: {cause_of(error)}") from error
