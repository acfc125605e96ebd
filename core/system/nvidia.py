"""Asking NVIDIA's driver for a GPU. It needs no package, so a machine without one finds out at once."""

import ctypes
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sentinode.errors import UnavailableError

#: The CUDA that the GPU runtimes are built for.
CUDA_MAJOR = 13
_OLDEST_DRIVER = {12: 525, 13: 580}
#: Turing. CUDA 13 dropped the cards before it.
_OLDEST_CAPABILITY = (7, 5)
_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_PCI_NVIDIA, _PCI_DISPLAY_CLASS = "0x10de", "0x03"
_NO_DEVICE = 100
_REMEDIES = {
    _NO_DEVICE: "Check CUDA_VISIBLE_DEVICES and nvidia-smi.",
    803: "The driver's library and its kernel module differ, as they do after an upgrade. Restart the machine.",
}


@dataclass(frozen=True)
class Card:
    """A GPU, as its driver describes it."""

    name: str
    #: The compute capability, such as (7, 5) for a T4.
    capability: tuple[int, int]
    #: The newest CUDA that the driver runs, such as (13, 0).
    driver_cuda: tuple[int, int]

    @property
    def architecture(self) -> str:
        """The capability as NVIDIA's tools spell it, such as SM75."""
        return "SM{}{}".format(*self.capability)

    def __str__(self) -> str:
        return "{} ({}, driver for CUDA {}.{})".format(self.name, self.architecture, *self.driver_cuda)

    def check_runs_cuda(self, major: int = CUDA_MAJOR) -> None:
        """Raise unless the card and its driver can run a library that was built for this CUDA."""
        if major >= 13 and self.capability < _OLDEST_CAPABILITY:
            raise UnavailableError(f"{self} is too old: CUDA {major} needs a card of SM75 (such as a T4) or newer.")
        if self.driver_cuda[0] < major:
            wanted = f"driver {_OLDEST_DRIVER[major]} or newer" if major in _OLDEST_DRIVER else "a newer driver"
            raise UnavailableError(f"The driver of {self} is too old: CUDA {major} needs {wanted}. Upgrade it.")


def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise UnavailableError("No NVIDIA driver was found. Install one or, in Docker, pass --gpus all.") from None


def find_gpu(index: int) -> Card:
    """GPU number `index`."""
    driver = _driver()
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    status = driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), index)
    if status:
        remedy = _REMEDIES.get(status, "Check nvidia-smi.")
        raise UnavailableError(f"The NVIDIA driver offers no GPU {index} (CUDA error {status}). {remedy}")
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return Card(name.value.decode(), (major.value, minor.value), (version.value // 1000, version.value % 1000 // 10))


def gpu_is_present() -> bool:
    """Whether the machine has an NVIDIA GPU, even one that lacks a driver or that a container was not given."""
    with suppress(UnavailableError):
        if _driver().cuInit(0) != _NO_DEVICE:
            return True
    with suppress(OSError):
        for device in _PCI_DEVICES.iterdir():
            is_nvidia = (device / "vendor").read_text().strip() == _PCI_NVIDIA
            if is_nvidia and (device / "class").read_text().startswith(_PCI_DISPLAY_CLASS):
                return True
    return False
