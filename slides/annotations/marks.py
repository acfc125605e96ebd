"""The marks in an annotation file: ASAP's XML, or QuPath's GeoJSON, plain or compressed."""

import gzip
import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.errors import ShapelyError
from shapely.geometry import shape

from sentinode.data.layouts.files import is_clutter
from sentinode.errors import InputError

MAX_ANNOTATION_BYTES = 128 << 20
PLAIN_SUFFIXES = (".xml", ".geojson", ".json")
_PACKED_SUFFIXES = tuple(plain + packing for plain in PLAIN_SUFFIXES for packing in (".gz", ".zip"))
SUFFIXES = (*PLAIN_SUFFIXES, *_PACKED_SUFFIXES, ".zip")
#: Other programs' own files. They are matched too, so that their slides do not pass for normal.
UNREADABLE_SUFFIXES = (".qpdata", ".ndpa", ".annotations")
UNCLASSIFIED = "None"
# QuPath's subclasses for the strength of a stain. `Tumor: Negative` is tumour.
_INTENSITIES = ("positive", "negative", "1+", "2+", "3+")
_BAD_CONTENT = (SyntaxError, ValueError, TypeError, LookupError, AttributeError, RecursionError, ShapelyError)


@dataclass(frozen=True)
class Mark:
    """An area that someone drew, at level 0."""

    #: Its class or group, as the user sees it.
    name: str
    #: That class and the ones that it derives from, the most specific first.
    lineage: tuple[str, ...]
    area: shapely.Geometry


@dataclass(frozen=True)
class Drawing:
    """What a file holds."""

    marks: list[Mark]
    #: Whether it also has cells or tiles that a program found.
    has_detections: bool = False


def read_drawing(file: Path, bounds_corner: tuple[int, int]) -> Drawing:
    """The marks in a file. QuPath counts from the corner of the slide's bounds, and ASAP from the origin."""
    if file.suffix.lower() in UNREADABLE_SUFFIXES:
        raise InputError(f"{file} is in a format that is not read. Export its annotations from QuPath as GeoJSON.")
    try:
        name, content = _unpacked(file)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} cannot be read ({error}). Export it again.") from None
    is_asap = name.lower().endswith(".xml")
    try:
        if is_asap:
            return Drawing(list(_asap_marks(content)))
        return _qupath_drawing(content, bounds_corner)
    except _BAD_CONTENT as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        kind = "ASAP's XML" if is_asap else "QuPath's GeoJSON"
        raise InputError(f"{file} cannot be read as {kind} ({cause}). Export it again.") from None


def _unpacked(file: Path) -> tuple[str, bytes]:
    """The name and the bytes of the plain file."""
    if file.suffix.lower() == ".gz":
        with gzip.open(file) as unzipped:
            return file.stem, _read_within_limit(unzipped, file)
    if file.suffix.lower() != ".zip":
        with file.open("rb") as plain:
            return file.name, _read_within_limit(plain, file)
    with zipfile.ZipFile(file) as archive:
        visible = [name for name in archive.namelist() if not any(map(is_clutter, PurePosixPath(name).parts))]
        names = [name for name in visible if name.lower().endswith(PLAIN_SUFFIXES)]
        if len(names) != 1:
            raise InputError(f"{file} holds {len(names)} annotation files, and not one. Unpack it.")
        with archive.open(names[0]) as member:
            return names[0], _read_within_limit(member, file)


def _read_within_limit(stream: IO[bytes] | BufferedIOBase, file: Path) -> bytes:
    content = stream.read(MAX_ANNOTATION_BYTES + 1)
    if len(content) > MAX_ANNOTATION_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_ANNOTATION_BYTES >> 20} MB. Export it without cells.")
    return content


def _asap_marks(content: bytes) -> Iterator[Mark]:
    root = ElementTree.fromstring(content.lstrip())
    if root.tag != "ASAP_Annotations":
        raise ValueError(f"it holds <{root.tag}>, not <ASAP_Annotations>")
    parents = {group.get("Name", ""): group.get("PartOfGroup", UNCLASSIFIED) for group in root.iter("Group")}
    for annotation in root.iter("Annotation"):
        ordered = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        points = [_asap_point(coordinate) for coordinate in ordered]
        kind = annotation.get("Type", "Polygon")
        if not points or kind == "Measurement":
            continue
        is_dots = kind in ("Dot", "PointSet") or len(points) < 3
        lineage: list[str] = []
        group = _class_or_title(annotation.get("PartOfGroup"), annotation.get("Name"))
        while group not in lineage:
            lineage.append(group)
            group = parents.get(group, UNCLASSIFIED)
            if group == UNCLASSIFIED:
                break
        area = _valid_area(shapely.MultiPoint(points) if is_dots else shapely.Polygon(points))
        yield Mark(lineage[0], tuple(lineage), area)


def _asap_point(coordinate: ElementTree.Element) -> list[float]:
    """ASAP writes numbers in the computer's locale."""
    return [float(coordinate.attrib[axis].replace(",", ".")) for axis in "XY"]


def _qupath_drawing(content: bytes, bounds_corner: tuple[int, int]) -> Drawing:
    loaded: Any = json.loads(content)
    features = loaded if isinstance(loaded, list) else loaded.get("features", [loaded])
    marks = []
    has_detections = False
    for feature in _with_children(features):
        properties = feature.get("properties") or {}
        kind = properties.get("objectType", properties.get("object_type", "annotation"))
        # Before version 0.3, QuPath gave the kind as the id.
        if kind != "annotation" or feature.get("id") in ("PathCellObject", "PathDetectionObject", "PathTileObject"):
            has_detections = has_detections or kind != "root"
            continue
        geometry = feature["geometry"] if feature["type"] == "Feature" else feature
        if geometry is None:
            continue
        outline = shapely.force_2d(shape(geometry))
        # A line is a ruler or an arrow.
        if outline.is_empty or "Line" in outline.geom_type:
            continue
        name = _class_or_title(_qupath_class(properties.get("classification")), properties.get("name"))
        base, *derived = (part.strip() for part in name.split(":"))
        subclasses = [part for part in derived if part.lower() not in _INTENSITIES]
        lineage = (*reversed(subclasses), base)
        marks.append(Mark(name, lineage, _valid_area(translate(outline, *bounds_corner))))
    # Passed over in silence, they would make the slide a normal one.
    if features and not marks:
        raise ValueError("it has only lines or detections, and no annotation of an area or a point")
    return Drawing(marks, has_detections)


def _with_children(features: list[Any]) -> Iterator[Any]:
    for feature in features:
        yield feature
        yield from _with_children((feature.get("properties") or {}).get("childObjects") or [])


def _qupath_class(classification: Any) -> str | None:
    name: Any = classification
    if isinstance(classification, dict):
        name = classification.get("name") or classification.get("names")
    return ": ".join(name) if isinstance(name, list) else name


def _class_or_title(class_name: str | None, title: str | None) -> str:
    """A mark with no class goes by the title that it was given, less any number."""
    class_name = (class_name or "").strip()
    if class_name not in ("", UNCLASSIFIED):
        return class_name
    title = (title or "").strip().rstrip("0123456789 _-#")
    return UNCLASSIFIED if title in ("", "Annotation") else title


def _valid_area(outline: shapely.Geometry) -> shapely.Geometry:
    """Outlines drawn by hand cross themselves, and a single cell is marked with a dot."""
    if not np.isfinite(shapely.get_coordinates(outline)).all():
        raise ValueError("a coordinate is not a number")
    area = shapely.make_valid(outline, method="structure")
    return area if area.area else outline.buffer(1)
