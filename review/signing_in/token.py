"""The token of a workstation that was given none. Loopback is open to every user of a machine, so it needs one."""

import secrets
from pathlib import Path

from sentinode.system.atomic import locked, replacing

FILE = ".token"
_WAIT_S = 30


def own_token(results: Path) -> str:
    """It is kept with the results, for their owner alone, so that a restart ends no session."""
    path = results / FILE
    with locked(results / ".token.lock", path, _WAIT_S):
        if not path.exists():
            with replacing(path) as scratch:
                scratch.touch(0o600)
                scratch.write_text(secrets.token_urlsafe())
    return path.read_text("ascii", errors="replace").strip()
