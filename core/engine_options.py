"""What a user asks of the engine: which runtime, on which device, in which precision and with how many threads."""

from dataclasses import dataclass
from typing import TypedDict


class EngineKeywords(TypedDict, total=False):
    """`EngineOptions` as the keyword arguments that the public functions take."""

    runtime: str
    device: str
    precision: str
    threads: int | None


@dataclass(frozen=True)
class EngineOptions:
    """`auto` takes the fastest that works."""

    runtime: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    #: None takes all the cores that this process may use.
    threads: int | None = None

    def keywords(self) -> EngineKeywords:
        """For a call of a public function."""
        return EngineKeywords(runtime=self.runtime, device=self.device, precision=self.precision, threads=self.threads)


FASTEST_ENGINE = EngineOptions()
