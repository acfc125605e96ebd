"""What a runtime must provide. A new one is a file beside this, and a row in `RUNTIMES`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sentinode.arrays import Floats, Pixels

#: The cache's folder for what runtimes build.
ENGINES = "engines"


@dataclass(frozen=True)
class EnginePlan:
    """A graph, and the shapes that an engine must take and give."""

    graph: Path
    batch_size: int
    height: int
    width: int
    classes: int
    #: Rows of logits for each input: one for a patch, more for a region of a dense graph.
    windows: int = 1
    #: Whether the graph is the FP32 one, which must match the checkpoint and so cannot use TF32.
    exact: bool = True

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        """Of the largest batch."""
        return self.batch_size, self.height, self.width, 3


class Lane(ABC):
    """One batch in flight, with its own input buffer. One thread at a time may use it."""

    #: uint8, of the plan's `input_shape`. Fill it, then call `run`.
    pixels: Pixels

    @abstractmethod
    def run(self, count: int) -> Floats:
        """Score the first `count` inputs. The float32 [count * windows, classes] result is the caller's to keep."""

    def close(self) -> None:  # noqa: B027 - most lanes hold nothing that Python does not free
        """Free what the lane holds. It may be called twice."""

    def __del__(self) -> None:
        # At exit the libraries may be gone already, and the system frees everything.
        if not sys.is_finalizing():
            self.close()


@dataclass(frozen=True)
class Loaded:
    """An engine in a runtime's memory."""

    new_lane: Callable[[], Lane]
    #: Gives the kernels that have been compiled while it ran, for the cache. Most runtimes compile none.
    kernels: Callable[[], bytes] = bytes


class Runtime(ABC):
    """A library on a device. Its constructor raises `UnavailableError` where it cannot run."""

    name: ClassVar[str]
    #: `cpu` or `cuda:N`.
    device: str
    #: The library's version and the hardware. An engine is valid only where this is the same.
    identity: str
    #: The variants that `auto` chooses among. It takes the first, unless another has been timed as clearly faster.
    preferred: tuple[str, ...]
    #: Whether that order depends on the hardware so much that the first use must time them.
    needs_timing = False
    #: The variant that `precision="int8"` means.
    int8: str
    batch_size: int
    #: How many lanes it takes to keep the device busy.
    lanes: int
    #: Whether part of a batch takes as long as a whole one.
    pads_batches = False
    #: How often a lane runs one size of batch before it runs as it will from then on, as a CUDA graph for example.
    settling_runs = 0
    #: What users should know if the library may fail or be slow on this hardware.
    caveat = ""

    @abstractmethod
    def __init__(self, gpu: int | None, threads: int) -> None:
        """Get ready to run on GPU number `gpu`, or on the CPU."""

    @abstractmethod
    def build(self, plan: EnginePlan) -> bytes:
        """An engine for the cache."""

    @abstractmethod
    def load(self, plan: EnginePlan, engine: bytes, kernels: bytes) -> Loaded:
        """Load what `build` returned, with any `kernels` that it compiled in an earlier process."""

    def compiled_sizes(self, plan: EnginePlan) -> list[int]:
        """The batch sizes that have kernels of their own, largest first. The engine's check runs each."""
        return [plan.batch_size]
