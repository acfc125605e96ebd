"""Where pathologists marked tumour, from ASAP's XML or QuPath's GeoJSON."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.errors import ShapelyError
from shapely.geometry import shape

from sentinode.data.files import is_clutter, without_suffix
from sentinode.errors import InputError, some
from sentinode.progress import Progress
from sentinode.serve.slides.inputs import folded

MAX_ANNOTATION_BYTES = 128 << 20
_SUFFIXES = (".xml", ".geojson", ".json")
# CAMELYON16 calls its tumour groups _0 and _1, and the healthy islands within them _2.
_TUMOUR = re.compile(r"_[01]|tumou?rs?|(micro|macro)?[ -]?metasta(sis|ses)|isolated (tumou?r )?cells|itc|positive")
_NOT_TUMOUR = re.compile(r"_2|exclusion|normal|benign|healthy|negative|(no|non|not)[ _-]?tumou?r|stroma|immune cells")
# These say where to look, and nothing of what is there.
_AREAS_OF_INTEREST = {"tissue", "region*"}
_UNCLASSIFIED = "None"

Marks = Iterator[tuple[str, shapely.Geometry]]


class Annotations:
    """An annotation file or a folder of them, each named after its slide.

    `tumour` and `not_tumour` are the names of classes whose meaning the name does not give.
    """

    def __init__(self, path: str | Path, tumour: Sequence[str] = (), not_tumour: Sequence[str] = ()) -> None:
        self.path = Path(path)
        self._given = dict.fromkeys(map(folded, tumour), True) | dict.fromkeys(map(folded, not_tumour), False)
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist.")
        self._files: dict[str, list[Path]] = defaultdict(list)
        for file in sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]:
            hidden = any(map(is_clutter, file.relative_to(self.path).parts))
            if file.suffix.lower() in _SUFFIXES and file.is_file() and not hidden:
                self._files[folded(without_suffix(file.stem))].append(file)
        if not self._files:
            raise InputError(f"{self.path} has no annotations. Name ASAP's .xml or QuPath's .geojson files.")

    def match(
        self, slides: dict[str, Path], progress: Progress, *, ignore_unmatched: bool = False
    ) -> tuple[dict[str, Path], list[Path]]:
        """The file of each slide that has one, and the files that belong to no slide.

        `slides` has each slide's source by its name. A file with no slide beside a slide with no file may be a
        misnamed pair, so it is an error unless `ignore_unmatched`.
        """
        stems = {name: folded(path.stem) for name, path in slides.items()}
        found = {}
        for name, stem in stems.items():
            files = self._files.get(folded(name)) or self._files.get(stem, [])
            if len(files) > 1:
                raise InputError(f"{some(files)} are all named after the slide {name}. Keep one.")
            if files and folded(name) not in self._files and list(stems.values()).count(stem) > 1:
                raise InputError(f"{files[0]} could be for several slides. Name it as the slide is here: {name}.")
            if files:
                found[name] = files[0]
        if not found:
            raise InputError(f"No annotation in {self.path} is named after one of the slides: {some(slides)}.")
        used = set(found.values())
        if strays := [file for files in self._files.values() for file in files if file not in used]:
            progress.note(f"{len(strays)} annotation files are named after none of these slides: {some(strays)}.")
        return found, strays

    def tumour(self, file: Path, bounds_level0: tuple[int, int, int, int]) -> shapely.Geometry:
        """The tumour that `file` marks, at level 0, on a slide with this x, y, width and height."""
        if file.stat().st_size > MAX_ANNOTATION_BYTES:
            raise InputError(f"{file} is over the limit of {MAX_ANNOTATION_BYTES >> 20} MB. Export it without cells.")
        x, y, width, height = bounds_level0
        asap = file.suffix.lower() == ".xml"
        try:
            content = file.read_bytes()
            marks = [(name, _area(mark)) for name, mark in (_asap(content) if asap else _qupath(content, x, y))]
        except (SyntaxError, ValueError, TypeError, LookupError, AttributeError, RecursionError, ShapelyError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            kind = "ASAP's XML" if asap else "QuPath's GeoJSON"
            raise InputError(f"{file} cannot be read as {kind} ({cause}). Export it again.") from None
        ignored = _AREAS_OF_INTEREST - self._given.keys()
        marks = [(name, mark) for name, mark in marks if folded(name) not in ignored]
        is_tumour = self._meanings(file, {name for name, _ in marks})
        healthy = shapely.STRtree([mark for name, mark in marks if not is_tumour[name]])
        slide, parts = shapely.box(x, y, x + width, y + height), []
        for mark in (mark for name, mark in marks if is_tumour[name]):
            if not mark.intersects(slide):
                raise InputError(f"{file} marks tumour outside the slide. Check that it belongs to this slide.")
            islands = [other for other in healthy.geometries[healthy.query(mark)] if not _surrounds(other, mark)]
            parts.append(mark.difference(shapely.union_all(islands)))
        return shapely.union_all(parts).intersection(slide)

    def _meanings(self, file: Path, names: set[str]) -> dict[str, bool]:
        """Whether each class is tumour. Marks with no class are, where no others claim to be."""
        known = {}
        for name in names:
            if folded(name) in self._given:
                known[name] = self._given[folded(name)]
            elif _TUMOUR.fullmatch(folded(name)) or _NOT_TUMOUR.fullmatch(folded(name)):
                known[name] = not _NOT_TUMOUR.fullmatch(folded(name))
        if _UNCLASSIFIED in names and not any(known.values()):
            known.setdefault(_UNCLASSIFIED, True)
        if unknown := sorted(names - known.keys()):
            raise InputError(
                f"{file} has marks whose class does not say if they are tumour: {some(map(repr, unknown))}. "
                "Name each with --tumour or --not-tumour."
            )
        return known


def _surrounds(healthy: shapely.Geometry, tumour: shapely.Geometry) -> bool:
    """An outline of the whole node does not cancel the tumour within it, even where that crosses the capsule."""
    return bool(healthy.area >= tumour.area and healthy.intersection(tumour).area > tumour.area / 2)


def _area(mark: shapely.Geometry) -> shapely.Geometry:
    """A valid area. Outlines drawn by hand cross themselves, and a single cell is marked with a dot."""
    if not np.isfinite(shapely.get_coordinates(mark)).all():
        raise ValueError("a coordinate is not a number")
    area = shapely.make_valid(mark, method="structure")
    return area if area.area else mark.buffer(1)


def _asap(content: bytes) -> Marks:
    root = ElementTree.fromstring(content.lstrip())
    if root.tag != "ASAP_Annotations":
        raise ValueError(f"it holds <{root.tag}>, not <ASAP_Annotations>")
    for annotation in root.iter("Annotation"):
        ordered = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        # ASAP writes numbers in the computer's locale.
        points = [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in ordered]
        kind = annotation.get("Type", "Polygon")
        if points and kind != "Measurement":
            dots = kind in ("Dot", "PointSet") or len(points) < 3
            name = _class_name(annotation.get("PartOfGroup"), annotation.get("Name"))
            yield name, shapely.MultiPoint(points) if dots else shapely.Polygon(points)


def _qupath(content: bytes, x: int, y: int) -> Marks:
    """QuPath counts from the corner of the slide's bounds."""
    loaded: Any = json.loads(content)
    features, unread = loaded if isinstance(loaded, list) else loaded.get("features", [loaded]), True
    for feature in features:
        properties = feature.get("properties") or {}
        if properties.get("objectType", properties.get("object_type", "annotation")) != "annotation":
            continue
        if (geometry := feature["geometry"] if feature["type"] == "Feature" else feature) is None:
            continue
        mark = shapely.force_2d(shape(geometry))
        # A line is a ruler or an arrow.
        if not mark.is_empty and "Line" not in mark.geom_type:
            unread = False
            yield _class_name(properties.get("classification"), properties.get("name")), translate(mark, x, y)
    # Passed over in silence, they would make the slide a normal one.
    if features and unread:
        raise ValueError("it has only lines or detections, and no annotation of an area or a point")


def _class_name(classification: Any, title: str | None) -> str:
    """A mark with no class goes by the title that it was given, less any number."""
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    name = ": ".join(classification) if isinstance(classification, list) else classification
    if (name := (name or "").strip()) not in ("", _UNCLASSIFIED):
        return name
    title = (title or "").strip().rstrip("0123456789 _-#")
    return _UNCLASSIFIED if title in ("", "Annotation") else title
