"""One download, resumed where it broke off and checked before it takes its name."""

import hashlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from sentinode.errors import InputError, UnavailableError
from sentinode.progress import Progress

_ATTEMPTS = 4
_TIMEOUT_S = 60


def _md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def download(url: str, path: Path, md5: str | None, progress: Progress) -> None:
    """Make `path` the file with this MD5, which is the checksum that the publishers give, if they give one."""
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
            if attempt == _ATTEMPTS or (isinstance(error, HTTPError) and error.code < 500):
                raise UnavailableError(f"{url} could not be downloaded: {error}. Run again to continue.") from None
    if md5 is not None and _md5_of(partial) != md5:
        partial.unlink()
        raise InputError(f"{url} arrived with the wrong MD5, and was deleted. Run again to download it afresh.")
    partial.replace(path)


def _append(url: str, partial: Path, progress: Progress) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    try:
        response = urlopen(Request(url, headers={"Range": f"bytes={have}-"} if have else {}), timeout=_TIMEOUT_S)
    except HTTPError as error:
        if have and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    # A server that ignores the range sends everything again.
    have = have if response.status == HTTPStatus.PARTIAL_CONTENT else 0
    total = have + int(response.headers.get("Content-Length", 0))
    with response, partial.open("ab" if have else "wb") as file:
        while block := response.read(1 << 20):
            have += file.write(block)
            progress.update(f"Downloading {partial.stem}", have, max(total, have))
    if have < total:
        raise ConnectionError("the connection closed early")
