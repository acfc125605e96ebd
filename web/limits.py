"""How large and slow a request may be, what all may hold together, and the answer to one that goes beyond."""

from collections.abc import Iterator
from contextlib import contextmanager

from sentinode.errors import SentinodeError

MAX_BODY_BYTES = 64 << 20
MAX_HEADER_BYTES = 64 << 10
MAX_SILENCE_S = 15.0
MAX_REQUEST_S = 120.0
#: What a client gets to finish its upload or take its reply. Docker kills a container 10 s after its SIGTERM.
MAX_CLIENT_AT_STOP_S = 5.0


class Rejected(SentinodeError):
    """A request that gets an error status, and `{"error": reason}`."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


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
