"""Labelled patches from annotated slides, so that a site can train on its own scanner and stain."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image
from pydantic import Field

from sentinode.atomic import replacing, sha256_of, sole_writer
from sentinode.data.files import ids_of
from sentinode.data.layouts import PCAM_SIDE, PCAM_SPACING_UM
from sentinode.errors import InputError, Refusal, some
from sentinode.formats.slide import GROUPS, MAX_SPACING_UM, MIN_SPACING_UM, Extraction
from sentinode.formats.stored import Frozen
from sentinode.images import MAX_PATCH_SIDE, PatchShape
from sentinode.machine import usable_cores
from sentinode.ordered import in_order
from sentinode.progress import SILENT, Progress
from sentinode.quality import describe
from sentinode.results import Claim, Output
from sentinode.serve.slides.annotations import Annotations
from sentinode.serve.slides.inputs import find_slides, folded
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box, Slide, check_spacing
from sentinode.serve.slides.tissue import Thumbnail
from sentinode.tables import write_table

CLASSES = ("normal", "tumour")
_MIN_TISSUE_SHARE = 0.05


class _Cutting(Frozen):
    patch_spacing_um: float = Field(PCAM_SPACING_UM, ge=MIN_SPACING_UM, le=MAX_SPACING_UM)
    size: int = Field(PCAM_SIDE, ge=16, le=MAX_PATCH_SIDE)
    stride: int = Field(ge=1)
    per_class: int = Field(1000, ge=1)


@dataclass(frozen=True)
class Extracted:
    """Each slide's count of normal and of tumour patches, and the slides that were left out."""

    counts: dict[str, tuple[int, ...]]
    refused: tuple[Refusal, ...]


def extract_patches(
    slides: Sequence[str | Path],
    annotations: str | Path,
    out: str | Path,
    *,
    spacing_um: float | None = None,
    patch_spacing_um: float | None = None,
    size: int = PCAM_SIDE,
    stride: int | None = None,
    per_class: int | None = None,
    tumour: Sequence[str] = (),
    not_tumour: Sequence[str] = (),
    unannotated_are_normal: bool = False,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Extracted:
    """Write class folders and `groups.csv`. A patch is tumour if any of its centre third is, as in PatchCamelyon."""
    check_spacing("--mpp", spacing_um)
    cutting = _Cutting.checked(
        patch_spacing_um=patch_spacing_um, size=size, stride=size if stride is None else stride, per_class=per_class
    )
    folder, sources, marks = Path(out), named_slides(slides), Annotations(annotations, tumour, not_tumour)
    files, _ = marks.match(sources, progress)
    with sole_writer(folder):
        inputs: dict[str, Any] = {}
        for name, source in sources.items():
            with suppress(InputError), Slide(source, spacing_um) as slide:
                inputs[name] = [slide.identity(), sha256_of(files[name]) if name in files else unannotated_are_normal]
        made_with = cutting.model_dump() | {"inputs": inputs, "tumour": [*tumour], "not_tumour": [*not_tumour]}
        _claim(
            folder,
            Extraction(made_with=made_with, spacing_um=cutting.patch_spacing_um, slides=tuple(sources)),
            overwrite,
        )
        refused, counts, groups = [], {}, []
        for name, source in sources.items():
            try:
                with Slide(source, spacing_um) as slide:
                    if name not in files and not unannotated_are_normal:
                        raise InputError("has no annotation file. If it has no tumour, pass --unannotated-are-normal.")
                    for warning in slide.warnings:
                        progress.note(f"{name}: {warning}")
                    marked = _marked(marks, files.get(name), slide)
                    ids = _cut(slide, marked, cutting, [folder / label / name for label in CLASSES], progress)
            except InputError as error:
                refused.append(Refusal(str(source), str(error)))
                continue
            counts[name] = tuple(map(len, ids))
            groups += [(id_, name) for members in ids for id_ in members]
        write_table(folder / GROUPS, ("id", "wsi"), groups)
    return Extracted(counts, tuple(refused))


def named_slides(paths: Sequence[str | Path]) -> dict[str, Path]:
    """The slides, each by a name that is safe as a folder's."""
    found = find_slides(paths)
    if not found:
        raise InputError(f"No slide was found in {some(paths)}. Name slide files, or a folder that has them.")
    slides, taken = {}, {"slides.csv", "index.html", "slides.json", "windows", "lesions"}
    for slide, label in zip(found, ids_of([str(slide.path) for slide in found]), strict=True):
        stem = label.replace("/", "-").lstrip(".").encode(errors="replace")[:200].decode(errors="ignore")
        names = (f"{stem or 'slide'}{f'-{number}' if number > 1 else ''}" for number in count(1))
        name = next(name for name in names if folded(name) not in taken)
        taken.add(folded(name))
        slides[name] = slide.path
    return slides


def _marked(marks: Annotations, file: Path | None, slide: Slide) -> shapely.Geometry:
    try:
        return shapely.Polygon() if file is None else marks.tumour(file, slide.bounds)
    except InputError as error:
        raise InputError(f"was left out. {error}") from None


def _claim(folder: Path, record: Extraction, overwrite: bool) -> None:
    """Record what is about to be cut, having deleted the patches of other settings, and no file that is not ours."""
    earlier = Extraction.read(folder) if Extraction.is_in(folder) else None
    claim = earlier and Claim(earlier.made_with)
    ours = [GROUPS, *(f"{label}/{name}" for label in CLASSES for name in record.slides)]
    Output(folder, ours, record.made_with, claim).check_ours()
    Output(folder, (GROUPS, *CLASSES), record.made_with, claim).check_same(overwrite)
    if earlier is None or earlier.made_with != record.made_with:
        (folder / GROUPS).unlink(missing_ok=True)
        names = {*record.slides, *(earlier.slides if earlier else ())}
        for below in (below for label in CLASSES for below in (folder / label).glob("*") if below.name in names):
            for path in list(below.glob("*.png")):
                if re.fullmatch(rf"{re.escape(below.name)}_x\d+_y\d+", path.stem):
                    path.unlink()
    record.write(folder)


def _cut(
    slide: Slide, marked: shapely.Geometry, cutting: _Cutting, folders: list[Path], progress: Progress
) -> list[list[str]]:
    """Write a seeded sample of each class into its folder, and return the ids."""
    slide.check_resolves(cutting.patch_spacing_um)
    plane, size, stride = Plane(slide, cutting.patch_spacing_um), cutting.size, cutting.stride
    grid, threads = plane.grid(PatchShape(size, size), stride), usable_cores()
    places = np.argwhere(Thumbnail(plane, threads, progress).windows_on_tissue(grid))[:, ::-1]
    if not len(places):
        raise InputError("shows no tissue.")
    centres = grid.to_level0(places)
    # Short of a third by a hair, so that an outline which only touches the centre's edge does not count.
    reach = plane.step_level0 * size / 6 - 1e-3
    shapely.prepare(marked)
    labels = np.concatenate(
        [
            shapely.intersects(marked, shapely.box(*(part - reach).T, *(part + reach).T))
            for part in np.array_split(centres, len(centres) // 100_000 + 1)
        ]
    )

    def write(number: int) -> str | None:
        folder, (x, y) = folders[int(labels[number])], centres[number].round().astype(int)
        path = folder / f"{folder.name}_x{x}_y{y}.png"
        if not path.exists():
            column, row = places[number].tolist()
            pixels, holes = plane.read(Box(column * stride, row * stride, size, size))
            if holes or describe(pixels[np.newaxis])[0, 0] < _MIN_TISSUE_SHARE:
                return None
            with replacing(path) as scratch:
                Image.fromarray(pixels).save(scratch, "PNG", compress_level=1)
        return path.stem

    order = np.random.default_rng(0).permutation(len(places))
    ids: list[list[str]] = [[] for _ in folders]
    for label, found in enumerate(ids):
        waiting = order[labels[order] == label]
        # A patch of glass is dropped, and the next takes its place.
        while len(waiting) and (lacking := cutting.per_class - len(found)):
            chosen, waiting = np.sort(waiting[:lacking]).tolist(), waiting[lacking:]
            for done, id_ in enumerate(in_order(write, chosen, threads), 1):
                found += [id_] if id_ else []
                progress.update(f"Cutting {folders[label].name}", done, len(chosen))
    return ids
