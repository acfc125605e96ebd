"""Asking NVIDIA's driver for a GPU. It needs no package, so a machine without one finds out at once."""

import ctypes
import sys

from sentinode.errors import UnavailableError

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def find_gpu(index: int) -> str:
    """The name, compute capability and driver of GPU `index`."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise UnavailableError("No NVIDIA driver was found. In Docker, pass --gpus all.") from None
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    if status := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), index):
        raise UnavailableError(f"The NVIDIA driver offers no GPU {index} (CUDA error {status}). Check nvidia-smi.")
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return f"{name.value.decode()} (SM{major.value}{minor.value}, driver for CUDA {cuda})"
