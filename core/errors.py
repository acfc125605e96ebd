"""The errors that a user can act on. Each names the file, the cause and the remedy."""

import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple


class SentinodeError(Exception):
    """Base of every error that Sentinode raises on purpose."""


class UsageError(SentinodeError):
    """A setting is unknown, out of range or in conflict with another."""


class InputError(SentinodeError):
    """A file or folder cannot be used as it is."""


class UnavailableError(SentinodeError):
    """A library, device or model variant is missing or does not work on this machine."""


class Refusal(NamedTuple):
    """One input that was left out while the others went ahead."""

    source: str
    reason: str


def require(extra: str, *modules: str) -> None:
    """Raise, with the command that installs `extra`, unless all of `modules` are installed."""
    for name in modules:
        if find_spec(name) is None:
            raise UnavailableError(f"{name} is not installed. In the Sentinode checkout, run: pip install '.[{extra}]'")


def local_path(name: str | Path) -> Path:
    """`name` as a path. An address is refused: it would pass for a folder called `s3:`, and even be written to."""
    path = Path(name)
    scheme = re.match(r"([A-Za-z][\w+.-]+):/", str(path))
    if scheme and not Path(path.parts[0]).exists():
        # The rest of an address may hold a password.
        raise InputError(f"{scheme[1]}:// addresses are not supported. Copy or mount the files, and give their path.")
    return path


def some(names: Iterable[object], shown: int = 5) -> str:
    """The first few of `names`, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - shown} more" if len(listed) > shown else ""
    return ", ".join(listed[:shown]) + rest


def check_choice(kind: str, name: str, choices: Iterable[str]) -> None:
    """Raise unless `name` is among `choices`."""
    known = list(choices)
    if name not in known:
        raise UsageError(f"Unknown {kind} {name!r}. Choose from: {', '.join(known)}.")
