"""Cutting labelled patches from slides into class folders, whoever gave the labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pydantic import Field

from sentinode.arrays import Floats, Ints, Mask
from sentinode.data.layouts import PCAM_SIDE, PCAM_SPACING_UM
from sentinode.errors import InputError, Refusal
from sentinode.formats.slide import GROUPS, MAX_SPACING_UM, MIN_SPACING_UM, Extraction
from sentinode.formats.stored import Frozen
from sentinode.images import MAX_PATCH_SIDE, PatchShape
from sentinode.progress import Progress
from sentinode.slides.annotations.patch_files import delete_unfinished, write_patches
from sentinode.slides.findings.tissue import Thumbnail
from sentinode.slides.reading.content import fingerprint_at
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box, Slide
from sentinode.system.atomic import sole_writer
from sentinode.system.machine import usable_cores
from sentinode.system.ordered import in_order
from sentinode.system.outputs import Claim, Output
from sentinode.tables import write_table

CLASSES = ("normal", "tumour")
# 64 patches of 96 px.
_PIXELS_AT_ONCE = 600_000
_BOXES_AT_ONCE = 100_000


class Cutting(Frozen):
    """The patches to cut."""

    patch_spacing_um: float = Field(PCAM_SPACING_UM, ge=MIN_SPACING_UM, le=MAX_SPACING_UM)
    size: int = Field(PCAM_SIDE, ge=16, le=MAX_PATCH_SIDE)
    stride: int = Field(ge=1)
    per_class: int = Field(1000, ge=1)
    #: Whether they are reviewed findings. The model chose those by its own scores, so they cannot calibrate it.
    reviewed: bool = False


@dataclass(frozen=True)
class Labels:
    """What is known of a slide's tissue, at level 0. A patch is tumour if any of its centre third is."""

    tumour: shapely.Geometry
    #: Whether all other tissue is normal. If not, what is neither `tumour` nor `normal` gives no patch.
    rest_is_normal: bool
    #: Patches that are centred in this are normal, and are taken before the rest.
    normal: shapely.Geometry = field(default_factory=shapely.Polygon)
    #: A patch that touches this anywhere is not normal.
    may_be_tumour: shapely.Geometry = field(default_factory=shapely.Polygon)


@dataclass(frozen=True)
class LabelledSlide:
    """A slide to cut. Both functions may raise `InputError` with a message that follows the file's name."""

    source: str
    #: What changes when the slide or its labels do.
    made_with: Any
    open: Callable[[], Slide]
    labels: Callable[[Slide], Labels]


@dataclass(frozen=True)
class Extracted:
    """Each slide's count of normal and of tumour patches, and the slides that were left out."""

    counts: dict[str, tuple[int, ...]]
    refused: tuple[Refusal, ...]


def cut_slides(
    slides: dict[str, LabelledSlide], cutting: Cutting, out: Path, overwrite: bool, progress: Progress
) -> Extracted:
    """Write class folders and `groups.csv`. Run again with the same slides and labels, it continues."""
    made_with = cutting.model_dump() | {"inputs": {name: slide.made_with for name, slide in slides.items()}}
    record = Extraction(made_with=made_with, spacing_um=cutting.patch_spacing_um, slides=tuple(slides))
    refused = []
    counts = {}
    groups = []
    with sole_writer(out):
        _claim(out, record, overwrite)
        for name, labelled in slides.items():
            folders = [out / label / name for label in CLASSES]
            try:
                with labelled.open() as slide:
                    labels = labelled.labels(slide)
                    for warning in slide.warnings:
                        progress.note(f"{name}: {warning}")
                    ids_by_class = _cut(slide, labels, cutting, folders, progress)
            except InputError as error:
                refused.append(Refusal(labelled.source, str(error)))
                continue
            counts[name] = tuple(len(ids) for ids in ids_by_class)
            groups += [(id_, name) for ids in ids_by_class for id_ in ids]
        fingerprints = {fingerprint_at(Path(slides[name].source)) for name in counts}
        record.model_copy(update={"fingerprints": tuple(sorted(filter(None, fingerprints)))}).write(out)
        write_table(out / GROUPS, ("id", "wsi"), groups)
    return Extracted(counts, tuple(refused))


def _claim(out: Path, record: Extraction, overwrite: bool) -> None:
    """Record what is about to be cut. Our own patches of other settings are deleted first."""
    earlier = Extraction.read(out) if Extraction.is_in(out) else None
    claim = None if earlier is None else Claim(earlier.made_with)
    slide_folders = [f"{label}/{name}" for label in CLASSES for name in record.slides]
    Output(out, [GROUPS, *slide_folders], record.made_with, claim).check_ours()
    Output(out, [GROUPS, *CLASSES], record.made_with, claim).check_same(overwrite)
    if earlier is not None and earlier.made_with != record.made_with:
        (out / GROUPS).unlink(missing_ok=True)
        _delete_patches(out, {*record.slides, *earlier.slides})
    record.write(out)


def _delete_patches(out: Path, slide_names: set[str]) -> None:
    for label in CLASSES:
        for path in list((out / label).glob("*/*.png")):
            slide_name = path.parent.name
            if slide_name in slide_names and re.fullmatch(rf"{re.escape(slide_name)}_x\d+_y\d+", path.stem):
                path.unlink()


def _cut(slide: Slide, labels: Labels, cutting: Cutting, folders: list[Path], progress: Progress) -> list[list[str]]:
    """Write a seeded sample of each class into its folder, and return the ids."""
    slide.check_resolves(cutting.patch_spacing_um)
    size = cutting.size
    stride = cutting.stride
    threads = usable_cores()
    plane = Plane(slide, cutting.patch_spacing_um)
    grid = plane.grid(PatchShape(size, size), stride)
    thumbnail = Thumbnail(plane, threads, progress)
    on_tissue = thumbnail.windows_on_tissue(grid)
    rows, columns = np.nonzero(on_tissue)
    if not len(rows):
        raise InputError("shows no tissue.")
    centres = grid.to_level0(np.column_stack([columns, rows]))

    def write(folder: Path, numbers: Ints) -> list[str]:
        boxes = {}
        for number in numbers.tolist():
            x, y = centres[number].round().astype(int)
            path = folder / f"{folder.name}_x{x}_y{y}.png"
            boxes[path] = Box(int(columns[number]) * stride, int(rows[number]) * stride, size, size)
        return [path.stem for path in write_patches(thumbnail.detail, boxes)]

    ids_by_class = []
    candidates = _candidates(centres, plane.step_level0 * size, labels)
    group_size = max(1, _PIXELS_AT_ONCE // size**2)
    for folder, waiting in zip(folders, candidates, strict=True):
        delete_unfinished(folder)
        ids: list[str] = []
        # A patch of glass is dropped, and the next takes its place.
        while len(waiting) and len(ids) < cutting.per_class:
            lacking = cutting.per_class - len(ids)
            chosen = np.sort(waiting[:lacking])
            waiting = waiting[lacking:]
            groups = [chosen[start : start + group_size] for start in range(0, len(chosen), group_size)]
            for done, written in enumerate(in_order(partial(write, folder), groups, threads), 1):
                ids += written
                progress.update(f"Cutting {folder.name}", done, len(groups))
        ids_by_class.append(ids)
    return ids_by_class


def _candidates(centres: Floats, patch_level0: Floats, labels: Labels) -> tuple[Ints, Ints]:
    """The numbers of the normal patches and of the tumour patches, in the order in which to take them."""
    # Just under a third, so that an outline which only touches the centre's edge does not count.
    is_tumour = _touching(labels.tumour, centres, patch_level0 / 6 - 1e-3)
    may_be_normal = ~is_tumour & ~_touching(labels.may_be_tumour, centres, patch_level0 / 2)
    shapely.prepare(labels.normal)
    is_named_normal = shapely.intersects_xy(labels.normal, centres)

    order = np.random.default_rng(0).permutation(len(centres))

    def shuffled(chosen: Mask) -> Ints:
        return order[chosen[order]]

    normal = shuffled(may_be_normal & is_named_normal)
    if labels.rest_is_normal:
        normal = np.concatenate([normal, shuffled(may_be_normal & ~is_named_normal)])
    return normal, shuffled(is_tumour)


def _touching(shape: shapely.Geometry, centres: Floats, reach: Floats) -> Mask:
    """Whether the box around each centre meets `shape`."""
    touching = np.zeros(len(centres), bool)
    if shape.is_empty:
        return touching
    shapely.prepare(shape)
    for start in range(0, len(centres), _BOXES_AT_ONCE):
        part = slice(start, start + _BOXES_AT_ONCE)
        left, top = (centres[part] - reach).T
        right, bottom = (centres[part] + reach).T
        boxes = shapely.box(left, top, right, bottom)
        touching[part] = shapely.intersects(shape, boxes)
    return touching
