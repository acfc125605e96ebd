"""What one request may ask, what all of them may hold together, and the answer to one that goes beyond."""

from collections.abc import Iterator
from contextlib import contextmanager

from sentinode.errors import SentinodeError
from sentinode.images import PatchShape

MAX_BODY_BYTES = 64 << 20
MAX_JSON_BYTES = 32 << 20
MAX_JSON_DEPTH = 16
# An empty array takes three bytes to send and sixty to hold.
MAX_JSON_CONTAINERS = 3_000_000
MAX_HEADER_BYTES = 64 << 10
MAX_PATCHES = 1024
#: The service holds this many of the largest requests at once.
REQUESTS_HELD = 4
MAX_SILENCE_S = 15.0
MAX_REQUEST_S = 120.0
#: A batch that takes longer has hung, unless the engine's check showed that the model is so slow.
MAX_BATCH_S = 10.0
#: An audit log that takes longer to take a line is blocked.
MAX_AUDIT_WRITE_S = 3.0
#: Lines that are kept for a blocked audit log. None of those beyond it is of a reply with scores.
MAX_AUDIT_BACKLOG = 10_000

# Once the server is stopping, stalls are given up sooner. Docker kills a container 10 s after its SIGTERM.
#: What a client gets to finish its upload, or to take its reply.
MAX_CLIENT_AT_STOP_S = 5.0
MAX_BUILD_AT_STOP_S = 5.0
MAX_BATCH_AT_STOP_S = 3.0
MAX_AUDIT_WRITE_AT_STOP_S = 1.0


class Rejected(SentinodeError):
    """A request that gets an error status, and `{"error": reason}`."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def max_patches(shape: PatchShape) -> int:
    """The most patches in a request. Large ones are fewer, so that their pixels stay within a body's size."""
    return min(MAX_PATCHES, MAX_BODY_BYTES // (shape.height * shape.width * 3))


def check_count(count: int, shape: PatchShape) -> None:
    """Raise if a request has too many patches."""
    most = max_patches(shape)
    if count > most:
        raise Rejected(413, f"The request has over {most:,} patches, which is the limit. Send them in several.")


class Capacity:
    """A bounded amount that requests take and give back. Only the event loop may use it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0

    def check(self, amount: int) -> None:
        """Raise unless `amount` is free."""
        if self.used + amount > self.size:
            raise Rejected(429, "The service is busy. Try again shortly.")

    def take(self, amount: int) -> None:
        """Take `amount`, or raise."""
        self.check(amount)
        self.used += amount

    def give_back(self, amount: int) -> None:
        """Free what was taken."""
        self.used -= amount

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        """Keep `amount` for the length of a block."""
        self.take(amount)
        try:
            yield
        finally:
            self.give_back(amount)
