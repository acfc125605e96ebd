"""Where training runs, and in which precision."""

import ctypes
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sentinode.arrays import Floats
from sentinode.data import PatchSet
from sentinode.errors import UnavailableError
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.machine import cpu_features, cpu_name, parse_device, usable_cores
from sentinode.system.nvidia import find_gpu, gpu_is_present

# Options of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_MAX_GPU_WORKERS = 16
# On a CPU, augmenting takes cores from training.
_CPU_CORES_A_WORKER = 6


@dataclass(frozen=True)
class Hardware:
    """A device, whether it computes in bfloat16, and how many processes augment for it."""

    device: torch.device
    bfloat16: bool
    workers: int = 0

    @classmethod
    def choose(
        cls, device: str = "auto", threads: int | None = None, workers: int | None = None, progress: Progress = SILENT
    ) -> "Hardware":
        """Set PyTorch up on `device`. bfloat16 is used only where the hardware computes in it."""
        kind, index = parse_device(device)
        cores = threads or usable_cores()
        torch.set_num_threads(cores)
        if kind != "cpu":
            obstacle = why_gpu_unusable(index)
            if obstacle is None:
                return cls._on_gpu(index, cores, workers)
            if kind == "cuda":
                raise UnavailableError(f"PyTorch cannot use GPU {index}. {obstacle} Or use {Setting('device', 'cpu')}.")
            if gpu_is_present():
                progress.note(f"This machine's GPU is not used. {obstacle}")
        return cls._on_cpu(cores, workers)

    @classmethod
    def _on_gpu(cls, index: int, cores: int, workers: int | None) -> "Hardware":
        torch.cuda.set_device(index)
        torch.backends.cudnn.benchmark = True
        if workers is None:
            workers = min(cores - 1, _MAX_GPU_WORKERS)
        return cls(torch.device("cuda", index), torch.cuda.is_bf16_supported(including_emulation=False), workers)

    @classmethod
    def _on_cpu(cls, cores: int, workers: int | None) -> "Hardware":
        _keep_freed_memory()
        if workers is None:
            workers = cores // _CPU_CORES_A_WORKER
        has_bfloat16 = bool({"avx512_bf16", "amx_bf16"} & cpu_features())
        return cls(torch.device("cpu"), has_bfloat16, workers)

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
        precision = "bfloat16" if self.bfloat16 else "float32"
        return f"{name}, {precision}, torch {torch.__version__}"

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


def why_gpu_unusable(index: int) -> str | None:
    """What keeps this PyTorch from GPU `index`, and the remedy. None if nothing does."""
    if not torch.backends.cuda.is_built():
        return "This PyTorch is a CPU build. Install a CUDA build."
    if torch.cuda.is_available() and index < torch.cuda.device_count():
        # `is_available` is true even for a card that would fail at its first kernel.
        major, minor = torch.cuda.get_device_capability(index)
        architectures = torch.cuda.get_arch_list()
        if has_kernels_for((major, minor), architectures):
            return None
        return (
            f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
            f"(SM{major}{minor}), only for {', '.join(architectures)}. Install a build that has: for a P100 or a "
            "V100, one for CUDA 12.6."
        )
    try:
        card = find_gpu(index)
        cuda_major = (torch.version.cuda or "0").partition(".")[0]
        card.check_runs_cuda(int(cuda_major))
    except UnavailableError as error:
        return str(error)
    return f"PyTorch {torch.__version__} does not see the {card}. Check nvidia-smi, and install PyTorch again."


def has_kernels_for(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Whether a build for `architectures`, such as sm_80 and compute_90, runs on a card of this capability."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    for kind, major, minor in targets:
        # Machine code (sm) runs on later cards of its generation. The driver compiles the rest for any later card.
        same_generation = int(major) == capability[0]
        if (int(major), int(minor)) <= capability and (same_generation or kind == "compute"):
            return True
    # Builds for other makers' cards name no such target.
    return not targets


def _keep_freed_memory() -> None:
    """glibc hands each large activation back to the kernel, and every step then pays to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
