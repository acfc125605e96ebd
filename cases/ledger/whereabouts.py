"""Where a folder's ledger lies, and how the folder knows that it has one."""

import os
from pathlib import Path

from sentinode.errors import InputError
from sentinode.progress import Progress
from sentinode.system.atomic import write_file

FILE = "review.sqlite"
#: Names the ledger's file, where that is not in the results.
VARIABLE = "SENTINODE_LEDGER"
ON_A_LOCAL_DISK = f"Move the ledger to a local disk, and give its path in {VARIABLE}."
#: In the results. It holds the id of their ledger.
_MARK = ".ledger"
#: In results that are only for comparing models. `VARIABLE` names the real ledger, which is not theirs.
_TRIAL_MARK = ".trial"
_SHARES = ("nfs", "cifs", "smb", "9p", "vboxsf", "fuse.sshfs", "fuse.rclone")


def ledger_path(results: Path) -> Path:
    """The ledger's file, which need not exist."""
    own = results / FILE
    if (results / _TRIAL_MARK).exists():
        return own
    path = Path(os.environ.get(VARIABLE) or own)
    if own.exists() and os.path.realpath(own) != os.path.realpath(path):
        raise InputError(f"{results} has its ledger in it, and {VARIABLE} names {path}. Move it there, or unset that.")
    return path


def mark_as_trial(results: Path) -> None:
    """From now on, the folder keeps a ledger of its own."""
    results.mkdir(parents=True, exist_ok=True)
    (results / _TRIAL_MARK).touch()


def marked_id(results: Path) -> str | None:
    """The id of the ledger that the folder has had, if any."""
    try:
        return (results / _MARK).read_text("ascii", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None


def mark(results: Path, ledger_id: str) -> None:
    """From now on, the folder opens only with that ledger."""
    write_file(results / _MARK, ledger_id)


def gone(path: Path) -> InputError:
    """A new ledger would show every signed case as not started."""
    return InputError(
        f"The ledger {path} has gone, with the decisions in it. Copy its backup there or, if it lies elsewhere, "
        f"give its path in {VARIABLE}. To go on without any of them, delete {_MARK} in the results."
    )


def of_other_results(path: Path, results: Path) -> InputError:
    """Its decisions would be taken for those on slides of the same names."""
    return InputError(
        f"{path} is the ledger of other results than {results}. Restore the right one. "
        f"If these are the same slides, scanned again, put it in that folder and delete {_MARK} there."
    )


def warn_of_a_share(results: Path, progress: Progress) -> None:
    """Say so if the ledger lies where SQLite's locks cannot be trusted."""
    import psutil

    path = Path(os.path.realpath(ledger_path(results)))
    above = [each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)]
    # Of two that are mounted at one place, the later hides the earlier.
    mount = max(reversed(above), key=lambda each: len(each.mountpoint), default=None)
    if mount is not None and mount.fstype.startswith(_SHARES):
        progress.note(
            f"{path} is on a network share ({mount.fstype}). If its locks fail, decisions can be lost. "
            + ON_A_LOCAL_DISK
        )
