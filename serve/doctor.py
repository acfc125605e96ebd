"""What is installed, what can run, and what to do about a mismatch."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import metadata

from sentinode import __version__
from sentinode.errors import UnavailableError
from sentinode.progress import SILENT, Progress
from sentinode.serve.engines.cache import open_engine
from sentinode.serve.engines.check import check_engine
from sentinode.serve.engines.choice import find_bundle
from sentinode.serve.runtimes import Attempt, try_runtimes
from sentinode.serve.runtimes.onnxruntime import installed_builds
from sentinode.system.machine import (
    CacheError,
    cache_folder,
    cache_path,
    cpu_features,
    cpu_name,
    has_vnni,
    usable_cores,
)
from sentinode.system.nvidia import find_gpu, gpu_is_present

_EXTRAS = {
    "train": ("torch", "torchvision", "timm", "albumentations", "onnx", "onnxscript"),
    "slide": ("openslide-python", "openslide-bin", "tifffile", "highdicom", "scipy", "shapely"),
    "server": ("fastapi", "uvicorn", "h11", "uvloop", "prometheus-client", "python-multipart"),
    "cluster": ("ray",),
}


@dataclass(frozen=True)
class Diagnosis:
    """Facts by topic, and advice where something is amiss."""

    facts: dict[str, str]
    advice: list[str]


def diagnose(why_no_gpu_training: Callable[[], str | None] | None = None, progress: Progress = SILENT) -> Diagnosis:
    """Start each runtime as a command would, and look for installs that are known to go wrong.

    Nothing here imports PyTorch, so the caller passes the function that asks it about the GPU.
    """
    facts = {
        "Sentinode": f"{__version__} on Python {platform.python_version()}, {platform.platform()}",
        "CPU": f"{cpu_name()}, {usable_cores()} usable cores",
        "Cache": str(cache_path("")),
    }
    try:
        facts["GPU"] = str(find_gpu(0))
    except UnavailableError as error:
        facts["GPU"] = str(error)
    attempts = [_tried_out(attempt, progress) for attempt in try_runtimes("auto", "auto", 1)]
    for attempt in attempts:
        state = attempt.runtime.identity if attempt.runtime else f"no: {attempt.failure}"
        facts[f"{attempt.name} on {attempt.kind}"] = state
    working = [attempt for attempt in attempts if attempt.runtime]
    facts["Default runtime"] = f"{working[0].name} on {working[0].kind}" if working else "none"
    for extra in _EXTRAS:
        facts[f"[{extra}]"] = _state_of_extra(extra)

    advice = []
    if gpu_is_present():
        advice += _gpu_advice(attempts)
        can_train = all(map(_version, _EXTRAS["train"]))
        obstacle = why_no_gpu_training() if why_no_gpu_training and can_train else None
        if obstacle:
            advice.append(f"A GPU is present, but training cannot use it. {obstacle}")
    return Diagnosis(facts, advice + _install_advice())


def _state_of_extra(extra: str) -> str:
    versions = {name: _version(name) for name in _EXTRAS[extra]}
    if not all(versions.values()):
        return f"not installed: pip install '.[{extra}]'"
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _version(distribution: str) -> str | None:
    return next((installed.version for installed in metadata.distributions(name=distribution)), None)


def _tried_out(attempt: Attempt, progress: Progress) -> Attempt:
    """A GPU's library can start and still run nothing, so it has to score the shipped model's probes."""
    if attempt.runtime is None or attempt.kind != "cuda":
        return attempt
    bundle = find_bundle("pcam-small")
    try:
        with open_engine(bundle, "fp16", attempt.runtime, 1, progress) as engine:
            check_engine(engine, bundle, "fp16")
    except UnavailableError as error:
        return replace(attempt, runtime=None, failure=f"{error} {attempt.runtime.caveat}".strip())
    return attempt


def _gpu_advice(attempts: list[Attempt]) -> list[str]:
    on_gpu = [attempt for attempt in attempts if attempt.kind == "cuda"]
    working = [attempt.runtime for attempt in on_gpu if attempt.runtime]
    if working:
        return [runtime.caveat for runtime in working if runtime.caveat]
    causes = dict.fromkeys(attempt.failure for attempt in on_gpu)
    return [f"A GPU is present, but scoring cannot use it. {cause}" for cause in causes]


def _install_advice() -> list[str]:
    advice = []
    try:
        cache_folder("")
    except CacheError as error:
        advice.append(str(error))
    if len(installed_builds()) > 1:
        advice.append("onnxruntime and onnxruntime-gpu overwrite each other. Uninstall both, then install one.")
    if _version("torch") and not installed_builds():
        advice.append("Export needs ONNX Runtime: pip install '.[cpu]', or '.[cuda]'.")
    if _version("albumentationsx"):
        advice.append("albumentationsx, which is under the AGPL, has replaced albumentations. Uninstall it.")
    if "avx2" in cpu_features() and not has_vnni():
        advice.append("This CPU has no VNNI. On one that has, INT8 runs two or more times as fast.")
    return advice
