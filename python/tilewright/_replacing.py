"""A file appears whole or not at all, and one that it replaces stays whole until then."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file of the same name to fill, alone in a folder. It then takes the place and the permissions of `path`,
    or of what that links to."""
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=target.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
