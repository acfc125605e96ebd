"""Results are for their owner alone, and also for their folder's group if it has the setgid bit."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from sentinode.data.layouts.files import is_clutter


def make_private(folder: Path) -> None:
    """Close a new folder of results to other users. One that has people's own files in it is left as it is."""
    mode = stat.S_IMODE(folder.stat().st_mode)
    if all(is_clutter(path.name) for path in folder.iterdir()):
        # It may be another user's, or on a share that has no modes.
        with suppress(OSError):
            folder.chmod(mode & ~_barred(folder))


def write_privately(folder: Path) -> None:
    """Make private each file that this process creates from now on. It is for commands, not for a library's user."""
    barred = _barred(folder)
    os.umask(os.umask(barred) | barred)


def _barred(folder: Path) -> int:
    """A folder that does not exist yet will inherit the bit."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    return stat.S_IRWXO if nearest.stat().st_mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG
