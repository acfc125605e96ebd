"""Where training runs, and in which precision."""

import ctypes
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sentinode.arrays import Floats
from sentinode.data import PatchSet
from sentinode.errors import UnavailableError
from sentinode.machine import cpu_features, cpu_name, parse_device, usable_cores
from sentinode.progress import SILENT, Progress

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    """A device, whether it computes in bfloat16, and how many processes augment for it."""

    device: torch.device
    bfloat16: bool
    workers: int = 0

    @classmethod
    def choose(cls, device: str = "auto", threads: int | None = None, workers: int | None = None) -> "Hardware":
        """Set PyTorch up on `device`. bfloat16 is used only where the hardware computes in it."""
        kind, index = parse_device(device)
        cores = threads or usable_cores()
        torch.set_num_threads(cores)
        if kind == "cuda" and index >= torch.cuda.device_count():
            raise UnavailableError(f"PyTorch sees no GPU {index}. Run `sentinode doctor`, or use --device cpu.")
        if kind == "cuda" or (kind == "auto" and torch.cuda.is_available()):
            torch.cuda.set_device(index)
            torch.backends.cudnn.benchmark = True
            bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(torch.device("cuda", index), bfloat16, min(cores - 1, 16) if workers is None else workers)
        _keep_freed_memory()
        bfloat16 = bool({"avx512_bf16", "amx_bf16"} & cpu_features())
        return cls(torch.device("cpu"), bfloat16, cores // 6 if workers is None else workers)

    def exact(self) -> "Hardware":
        """The same device in true float32, for logits that an engine is held to."""
        torch.backends.cudnn.allow_tf32 = False
        return Hardware(self.device, bfloat16=False)

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a CUDA one."""
        return self.device.type == "cuda"

    def autocast(self) -> Any:
        """The context for a forward pass. Its weight cache does not survive in a CUDA graph."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    def place(self, network: torch.nn.Module) -> None:
        """Move `network` to the device, channels-last."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.is_gpu else cpu_name()
        return f"{name}, {'bfloat16' if self.bfloat16 else 'float32'}, torch {torch.__version__}"

    def logits(
        self, networks: Sequence[torch.nn.Module], patches: PatchSet, task: str = "", progress: Progress = SILENT
    ) -> list[Floats]:
        """Each network's [N,classes] logits, from one read of the patches."""
        size = 512 if self.is_gpu else 16
        parts: list[list[torch.Tensor]] = [[] for _ in networks]
        with torch.no_grad(), self.autocast():
            for start in range(0, len(patches), size):
                pixels = torch.from_numpy(patches[start : start + size].pixels()).to(self.device)
                for network, part in zip(networks, parts, strict=True):
                    part.append(network.eval()(pixels))
                progress.update(task, start + len(pixels), len(patches))
        return [np.asarray(torch.cat(part).cpu().numpy()) for part in parts]


def _keep_freed_memory() -> None:
    """glibc hands each large activation back to the kernel, and every step then pays to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
