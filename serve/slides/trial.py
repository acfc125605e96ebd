"""Scanning slides that have results with another model, to compare the two."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from sentinode.cases.ledger.whereabouts import mark_as_trial
from sentinode.engine_options import EngineKeywords
from sentinode.progress import Progress
from sentinode.serve.slides.batch import scan_slides
from sentinode.slides.results.stored import StoredSlide


def scan_for_trial(
    bundle: str | Path,
    slides: Iterable[StoredSlide],
    out: Path,
    *,
    stride: int,
    progress: Progress,
    overwrite: bool = False,
    **engine: Unpack[EngineKeywords],
) -> None:
    """Scan the slides' files into `out`, each at the spacing of its first scan."""
    files_by_spacing: dict[float | None, list[str]] = defaultdict(list)
    for slide in slides:
        # The first scan may have been told its spacing. One that differs in x and y can only be the file's own.
        across_um, down_um = slide.grid.spacing_um
        files_by_spacing[across_um if across_um == down_um else None].append(slide.result.summary.source)
    mark_as_trial(out)
    for spacing_um, files in files_by_spacing.items():
        scan_slides(
            bundle,
            files,
            out,
            stride=stride,
            spacing_um=spacing_um,
            force_spacing=spacing_um is not None,
            overwrite=overwrite,
            progress=progress,
            **engine,
        )
