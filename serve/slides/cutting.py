"""Cutting labelled patches from slides into class folders, whoever gave the labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image
from pydantic import Field

from sentinode.arrays import Floats, Ints, Mask
from sentinode.atomic import replacing, sole_writer
from sentinode.data.layouts import PCAM_SIDE, PCAM_SPACING_UM
from sentinode.errors import InputError, Refusal
from sentinode.formats.slide import GROUPS, MAX_SPACING_UM, MIN_SPACING_UM, Extraction
from sentinode.formats.stored import Frozen
from sentinode.images import MAX_PATCH_SIDE, PatchShape
from sentinode.machine import usable_cores
from sentinode.ordered import in_order
from sentinode.progress import Progress
from sentinode.quality import describe
from sentinode.results import Claim, Output
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box, Slide
from sentinode.serve.slides.tissue import Thumbnail
from sentinode.tables import write_table

CLASSES = ("normal", "tumour")
_MIN_TISSUE_SHARE = 0.05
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
    """A slide to cut. Both functions may raise `InputError` with the rest of a sentence about the file."""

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
    refused, counts, groups = [], {}, []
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
        write_table(out / GROUPS, ("id", "wsi"), groups)
    return Extracted(counts, tuple(refused))


def _claim(out: Path, record: Extraction, overwrite: bool) -> None:
    """Record what is about to be cut, having deleted the patches of other settings, and no file that is not ours."""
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
    size, stride, threads = cutting.size, cutting.stride, usable_cores()
    plane = Plane(slide, cutting.patch_spacing_um)
    grid = plane.grid(PatchShape(size, size), stride)
    on_tissue = Thumbnail(plane, threads, progress).windows_on_tissue(grid)
    columns_and_rows = np.argwhere(on_tissue)[:, ::-1]
    if not len(columns_and_rows):
        raise InputError("shows no tissue.")
    centres = grid.to_level0(columns_and_rows)

    def write(folder: Path, number: int) -> str | None:
        x, y = centres[number].round().astype(int)
        path = folder / f"{folder.name}_x{x}_y{y}.png"
        if not path.exists():
            column, row = columns_and_rows[number].tolist()
            pixels, holes = plane.read(Box(column * stride, row * stride, size, size))
            if holes or describe(pixels[np.newaxis])[0, 0] < _MIN_TISSUE_SHARE:
                return None
            with replacing(path) as scratch:
                Image.fromarray(pixels).save(scratch, "PNG", compress_level=1)
        return path.stem

    ids_by_class = []
    for folder, waiting in zip(folders, _candidates(centres, plane.step_level0 * size, labels), strict=True):
        ids: list[str] = []
        # A patch of glass is dropped, and the next takes its place.
        while len(waiting) and len(ids) < cutting.per_class:
            lacking = cutting.per_class - len(ids)
            chosen = np.sort(waiting[:lacking]).tolist()
            waiting = waiting[lacking:]
            for done, id_ in enumerate(in_order(partial(write, folder), chosen, threads), 1):
                if id_ is not None:
                    ids.append(id_)
                progress.update(f"Cutting {folder.name}", done, len(chosen))
        ids_by_class.append(ids)
    return ids_by_class


def _candidates(centres: Floats, patch_level0: Floats, labels: Labels) -> tuple[Ints, Ints]:
    """The numbers of the normal patches and of the tumour patches, in the order in which to take them."""
    # Short of a third by a hair, so that an outline which only touches the centre's edge does not count.
    is_tumour = _touching(labels.tumour, centres, patch_level0 / 6 - 1e-3)
    may_be_normal = ~is_tumour & ~_touching(labels.may_be_tumour, centres, patch_level0 / 2)
    shapely.prepare(labels.normal)
    is_named_normal = shapely.intersects_xy(labels.normal, centres)

    order = np.random.default_rng(0).permutation(len(centres))
    normal = order[(may_be_normal & is_named_normal)[order]]
    if labels.rest_is_normal:
        rest = order[(may_be_normal & ~is_named_normal)[order]]
        normal = np.concatenate([normal, rest])
    return normal, order[is_tumour[order]]


def _touching(shape: shapely.Geometry, centres: Floats, reach: Floats) -> Mask:
    """Whether the box around each centre meets `shape`."""
    touching = np.zeros(len(centres), bool)
    if shape.is_empty:
        return touching
    shapely.prepare(shape)
    for start in range(0, len(centres), _BOXES_AT_ONCE):
        part = slice(start, start + _BOXES_AT_ONCE)
        boxes = shapely.box(*(centres[part] - reach).T, *(centres[part] + reach).T)
        touching[part] = shapely.intersects(shape, boxes)
    return touching
