"""A slide's bytes, read by many threads. What a stalled copy never wrote is not handed out."""

import os
from contextlib import closing
from functools import cached_property
from pathlib import Path

# Sound data can end in a few zeros.
_MIN_LOST_BYTES = 256
_SEARCH_BYTES = 1 << 20


class StoredBytes:
    """An open file. A copy that stalls can leave it at full length, with zeros from some point on."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self.size = os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        """Release the file."""
        self._file.close()

    def read(self, offset: int, length: int, padding: int = 0) -> bytes:
        """The bytes, whose last `padding` may rightly be zeros. Raises `ValueError` if they are not all there."""
        if min(offset, length) < 0 or offset + length > self.size:
            raise ValueError("the file ends early")
        content = os.pread(self._file.fileno(), length, offset)
        if len(content) < length or self.is_lost(offset + length - padding):
            raise ValueError("the file ends early, or in zeros")
        return content

    def is_lost(self, end: int) -> bool:
        """Whether data that should reach to `end` runs into the zeros at the end of the file."""
        return end > self._zeros_start + _MIN_LOST_BYTES

    @cached_property
    def _zeros_start(self) -> int:
        """Where the zeros at the end of the file begin."""
        end = self.size
        step = _MIN_LOST_BYTES
        while end > 0:
            start = max(0, end - step)
            content = os.pread(self._file.fileno(), end - start, start)
            if content != bytes(len(content)):
                return start + len(content.rstrip(b"\0"))
            end = start
            step = _SEARCH_BYTES
        return 0


def ends_in_zeros(path: Path) -> bool:
    """Whether a file looks like a copy that stalled."""
    with closing(StoredBytes(path)) as file:
        return file.is_lost(file.size)
