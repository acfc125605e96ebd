"""One download, resumed where it broke off and checked before it takes its name."""

import hashlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from sentinode.errors import InputError, UnavailableError
from sentinode.progress import Progress
from sentinode.system.atomic import commit

_ATTEMPTS = 4
_TIMEOUT_S = 60
_BLOCK_BYTES = 1 << 20


def _md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def download(url: str, path: Path, md5: str | None, progress: Progress) -> None:
    """Download `url` to `path`, unless it is there. `md5` is the publishers' checksum, if they give one."""
    if path.exists():
        if md5 is not None and _md5_of(path) != md5:
            raise InputError(f"{path} is not the published file: its MD5 differs. Move it away, and fetch again.")
        return
    partial = path.with_name(f"{path.name}.part")
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _append(url, partial, progress)
            break
        except (OSError, HTTPException) as error:
            is_refused = isinstance(error, HTTPError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR
            if is_refused or attempt == _ATTEMPTS:
                raise UnavailableError(f"{url} could not be downloaded: {error}. Run again to continue.") from None
    if md5 is not None and _md5_of(partial) != md5:
        partial.unlink()
        raise InputError(f"{url} arrived with the wrong MD5, and was deleted. Run again to download it afresh.")
    commit(partial, path)


def _append(url: str, partial: Path, progress: Progress) -> None:
    """Add the rest of `url` to what `partial` already holds."""
    received = partial.stat().st_size if partial.exists() else 0
    headers = {"Range": f"bytes={received}-"} if received else {}
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_S)
    except HTTPError as error:
        # There is no rest: the file is whole.
        if received and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    # A server that ignores the range sends everything again.
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        received = 0
    total = received + int(response.headers.get("Content-Length", 0))
    with response, partial.open("ab" if received else "wb") as file:
        for block in iter(lambda: response.read(_BLOCK_BYTES), b""):
            received += file.write(block)
            progress.update(f"Downloading {partial.stem}", received, max(total, received))
    if received < total:
        raise ConnectionError("the connection closed early")
