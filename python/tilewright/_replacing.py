"""A file appears whole or not at all, and one that it replaces stays whole until then."""

import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ON_WINDOWS = sys.platform == "win32"


def _replace(draft: Path, target: Path) -> None:
    # Windows refuses while either file is open, as it often is for a moment in a virus scanner.
    for seconds in (0.05, 0.2, 1) if _ON_WINDOWS else ():
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(seconds)
    try:
        os.replace(draft, target)
    except PermissionError as error:
        if _ON_WINDOWS:
            cause = "it cannot be replaced; is it read-only, or open in a program?"
            raise PermissionError(error.errno, cause, target) from error
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file of the same name to fill, alone in a folder. It then takes the place and the permissions of `path`,
    or of what that links to."""
    target = Path(os.path.realpath(path))
    folder = target.parent / f".tilewright-{secrets.token_hex(6)}"
    try:
        # On Windows a file keeps the access rights of the folder that it was made in.
        folder.mkdir(0o777 if _ON_WINDOWS else 0o700)
        draft = folder / path.name
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if not _ON_WINDOWS:
            draft.chmod(mode)
        _replace(draft, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
