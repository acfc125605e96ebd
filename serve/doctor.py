"""What is installed, what can run, and what to do about a mismatch."""

import platform
from dataclasses import dataclass
from importlib import metadata

from sentinode import __version__
from sentinode.errors import UnavailableError
from sentinode.machine import cache_folder, cpu_features, cpu_name, has_vnni, usable_cores
from sentinode.serve.runtimes import try_runtimes
from sentinode.serve.runtimes.nvidia import find_gpu
from sentinode.serve.runtimes.onnxruntime import installed_builds

_EXTRAS = {
    "train": ("torch", "torchvision", "albumentations", "onnx", "onnxscript"),
    "slide": ("openslide-python", "openslide-bin", "scipy", "shapely"),
    "server": ("fastapi", "uvicorn", "httptools", "uvloop", "prometheus-client", "python-multipart"),
    "cluster": ("ray",),
}


@dataclass(frozen=True)
class Diagnosis:
    """Facts by topic, and advice where something is amiss."""

    facts: dict[str, str]
    advice: list[str]


def _version(distribution: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=distribution)), None)


def diagnose() -> Diagnosis:
    """Start each runtime as a command would, and look for installs that are known to go wrong."""
    facts = {
        "Sentinode": f"{__version__} on Python {platform.python_version()}, {platform.platform()}",
        "CPU": f"{cpu_name()}, {usable_cores()} usable cores",
        "Cache": str(cache_folder("")),
    }
    try:
        facts["GPU"], has_gpu = find_gpu(0), True
    except UnavailableError as error:
        facts["GPU"], has_gpu = str(error), False
    working = []
    for name, kind, found in try_runtimes("auto", "auto", 1):
        facts[f"{name} on {kind}"] = f"no: {found}" if isinstance(found, str) else found.identity
        working += [] if isinstance(found, str) else [(name, kind)]
    facts["--runtime auto"] = "{} on {}".format(*working[0]) if working else "none"
    for extra, needed in _EXTRAS.items():
        versions = {name: _version(name) for name in needed}
        listed = ", ".join(f"{name} {version}" for name, version in versions.items())
        facts[f"[{extra}]"] = listed if all(versions.values()) else f"not installed: pip install '.[{extra}]'"

    torch = _version("torch") or ""
    checks = {
        "A GPU is present, but no runtime can use it: pip install '.[tensorrt]'": has_gpu
        and all(kind == "cpu" for _, kind in working),
        "A GPU is present, but this PyTorch is a CPU build. Install a CUDA build to train on it.": has_gpu
        and torch.endswith("+cpu"),
        "onnxruntime and onnxruntime-gpu overwrite each other. Uninstall both, then install one.": len(
            installed_builds()
        )
        > 1,
        "Export needs ONNX Runtime: pip install '.[cpu]', or '.[cuda]'.": bool(torch) and not installed_builds(),
        "albumentationsx, which is under the AGPL, has replaced albumentations. Uninstall it.": _version(
            "albumentationsx"
        ),
        "This CPU has no VNNI. On one that has, INT8 runs two or more times as fast.": "avx2" in cpu_features()
        and not has_vnni(),
    }
    return Diagnosis(facts, [advice for advice, applies in checks.items() if applies])
