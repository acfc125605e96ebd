"""Adapting a bundle to one site, from its scanned slides or from its labelled patches."""

from pathlib import Path
from typing import Any

from sentinode.errors import UsageError, require
from sentinode.export.adapting.from_patches.adaptation import adapt_to_patches
from sentinode.export.adapting.output import Adapted
from sentinode.formats.bundle import Bundle
from sentinode.formats.slide import SlideBatch
from sentinode.progress import SILENT, Progress
from sentinode.serve.engines.choice import find_bundle
from sentinode.settings import Setting
from sentinode.system.atomic import real_path
from sentinode.train.loop.hardware import Hardware


def adapt(
    bundle: str | Path | Bundle,
    data: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    annotations: str | Path | None = None,
    patches: str | Path | None = None,
    groups: str | Path | None = None,
    positive: str | None = None,
    sensitivity: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Adapted[Any]:
    """Write to `out` the best bundle for a site. It is a copy of `bundle`, unless another is shown to be better.

    `data` is a folder of slide results, or labelled patches. Results take `labels`, `annotations` and `patches`.
    Patches take `groups`, `positive` and `sensitivity`.
    """
    source = find_bundle(bundle)
    folder = Path(out)
    if real_path(folder) == real_path(source.folder):
        raise UsageError(
            f"{folder} is the bundle to adapt, which is kept as it is. Name another folder with {Setting('out')}."
        )
    hardware = Hardware.choose(device, threads, progress=progress)
    for_slides = {"labels": labels, "annotations": annotations, "patches": patches}
    for_patches: dict[str, Any] = {"groups": groups, "positive": positive, "sensitivity": sensitivity}
    if not SlideBatch.is_in(Path(data)):
        _refuse(for_slides, f"the results of `sentinode slide`, and {data} holds none")
        return adapt_to_patches(source, data, folder, hardware, threads, overwrite, progress, **for_patches)

    _refuse(for_patches, f"labelled patches, and {data} holds the results of slides")
    require("slide", "shapely", "openslide")
    from sentinode.export.adapting.from_slides.adaptation import adapt_to_slides

    return adapt_to_slides(source, Path(data), folder, hardware, threads, overwrite, progress, **for_slides)


def _refuse(settings: dict[str, Any], what_they_are_for: str) -> None:
    for name, value in settings.items():
        if value is not None:
            raise UsageError(f"{Setting(name)} is for {what_they_are_for}.")
