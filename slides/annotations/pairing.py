"""Which annotation file belongs to which slide, and which of its marks are tumour."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import shapely

from sentinode.data.layouts.files import walk
from sentinode.errors import InputError, local_path, some
from sentinode.progress import Progress
from sentinode.settings import Setting
from sentinode.slides.annotations.marks import SUFFIXES, UNCLASSIFIED, UNREADABLE_SUFFIXES, Drawing, Mark, read_drawing
from sentinode.slides.reading.inputs import folded, slide_name
from sentinode.slides.reading.readers.dicom.series import may_be_dicom

# CAMELYON16 calls its tumour groups _0 and _1, and the healthy islands within them _2.
_TUMOUR = re.compile(r"_[01]|tumou?rs?|(micro|macro)?[ -]?metasta(sis|ses)|isolated (tumou?r )?cells|itc|positive")
_NOT_TUMOUR = re.compile(r"_2|exclusion|normal|benign|healthy|negative|(no|non|not)[ _-]?tumou?r|stroma|immune cells")
# These say where to look, and nothing of what is there.
_AREAS_OF_INTEREST = {"tissue", "region*"}


class Annotations:
    """An annotation file or a folder of them, each named after its slide.

    `tumour` and `not_tumour` are the names of classes whose meaning the name does not give.
    """

    def __init__(self, path: str | Path, tumour: Sequence[str] = (), not_tumour: Sequence[str] = ()) -> None:
        self.path = local_path(path)
        #: Whether each class that the user named is tumour.
        self._given = {folded(name): True for name in tumour}
        self._given |= {folded(name): False for name in not_tumour}
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist.")
        self._files = _annotation_files(self.path)
        if not self._files:
            raise InputError(f"{self.path} has no annotations. Name ASAP's .xml or QuPath's .geojson files.")
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in self._files:
            for name in _names_of_file(file, self.path):
                self._by_name[name].append(file)

    def match(
        self, slides: dict[str, Path], progress: Progress, *, ignore_unmatched: bool = False
    ) -> tuple[dict[str, Path], list[Path]]:
        """The file of each slide that has one, and the files that belong to no slide.

        `slides` has each slide's source by its name. A file with no slide beside a slide with no file may be a
        misnamed pair, so it is an error unless `ignore_unmatched`.
        """
        matched: dict[str, Path] = {}
        owners: dict[Path, str] = {}
        for name, source in slides.items():
            file = self._file_of(name, source)
            if file is None:
                continue
            if file in owners:
                raise InputError(
                    f"{file} could be for several slides. Give each a file of its own name: {owners[file]}, {name}."
                )
            matched[name] = file
            owners[file] = name
        unmatched = [file for file in self._files if file not in owners]
        unannotated = [name for name in slides if name not in matched]
        if unmatched and unannotated and not ignore_unmatched:
            raise InputError(
                f"These annotations are named after none of the slides: {some(unmatched)}. These slides have no "
                f"annotation: {some(unannotated)}. Name each file after its slide. If they do not belong together, "
                f"pass {Setting('ignore_unmatched_annotations', True)}."
            )
        if not matched:
            raise InputError(f"No annotation in {self.path} is named after one of the slides: {some(slides)}.")
        if unmatched:
            progress.note(f"{len(unmatched)} annotation files are named after none of these slides: {some(unmatched)}.")
        return matched, unmatched

    def _file_of(self, name: str, source: Path) -> Path | None:
        names = [name, slide_name(source.name), source.stem]
        if may_be_dicom(source.name):
            names.append(source.parent.name)
        known_names = [each for each in map(folded, names) if each in self._by_name]
        if not known_names:
            return None
        files = self._by_name[known_names[0]]
        if len(files) == 1:
            return files[0]
        # node.svs.xml and node.tif.xml are for two slides.
        by_file_name = self._by_name.get(folded(source.name), [])
        if len(by_file_name) == 1 and all(_has_slide_suffix(file) for file in files):
            return by_file_name[0]
        raise InputError(f"{some(files)} are all named after the slide {name}. Keep one.")

    def tumour(self, file: Path, bounds_level0: tuple[int, int, int, int]) -> shapely.Geometry:
        """The tumour that `file` marks, at level 0, on a slide with this x, y, width and height."""
        x, y, width, height = bounds_level0
        drawing = read_drawing(file, (x, y))
        tumours, others = self._sorted_marks(file, drawing)
        healthy = shapely.STRtree(others)
        slide = shapely.box(x, y, x + width, y + height)
        parts = []
        for area in tumours:
            if not area.intersects(slide):
                raise InputError(f"{file} marks tumour outside the slide. Check that it belongs to this slide.")
            nearby = healthy.geometries[healthy.query(area)]
            islands = [other for other in nearby if not _surrounds(other, area)]
            parts.append(area.difference(shapely.union_all(islands)))
        return shapely.union_all(parts).intersection(slide)

    def _sorted_marks(self, file: Path, drawing: Drawing) -> tuple[list[shapely.Geometry], list[shapely.Geometry]]:
        """The areas that are tumour, and those that are not."""
        ignored = _AREAS_OF_INTEREST - self._given.keys()
        marks = [mark for mark in drawing.marks if folded(mark.name) not in ignored]
        if drawing.has_detections and not marks:
            raise InputError(f"{file} has only a region and the cells in it. Outline the tumour, or remove the cells.")
        meanings = [self._is_tumour(mark) for mark in marks]
        # People outline tumour without a class. They also outline a region without one, to find the cells in it.
        has_cells = drawing.has_detections or any(folded(mark.name) == "immune cells" for mark in marks)
        unclassified_is_tumour = not any(meanings) and not has_cells
        tumours = []
        others = []
        unknown = set()
        for mark, is_tumour in zip(marks, meanings, strict=True):
            if is_tumour is None and mark.name == UNCLASSIFIED and unclassified_is_tumour:
                is_tumour = True
            if is_tumour is None:
                unknown.add(mark.name)
            elif is_tumour:
                tumours.append(mark.area)
            else:
                others.append(mark.area)
        if unknown:
            raise InputError(
                f"{file} has marks whose class does not say if they are tumour: {some(map(repr, sorted(unknown)))}. "
                f"Name each with {Setting('tumour')} or {Setting('not_tumour')}."
            )
        return tumours, others

    def _is_tumour(self, mark: Mark) -> bool | None:
        """By the most specific of its classes that has a known meaning, or None if none has."""
        for name in map(folded, (mark.name, *mark.lineage)):
            if name in self._given:
                return self._given[name]
            if _NOT_TUMOUR.fullmatch(name):
                return False
            if _TUMOUR.fullmatch(name):
                return True
        return None


def _annotation_files(path: Path) -> list[Path]:
    candidates = [path]
    if path.is_dir():
        candidates = []
        for listing in walk(path):
            if listing.error is not None:
                raise InputError(f"{listing.folder} cannot be listed: {listing.error.strerror}.")
            candidates += [Path(entry.path) for entry in listing.files]
    readable = [file for file in candidates if file.name.lower().endswith(SUFFIXES)]
    exported = {folded(slide_name(_stem(file))) for file in readable}
    others = [file for file in candidates if file.suffix.lower() in UNREADABLE_SUFFIXES]
    return readable + [file for file in others if folded(slide_name(file.stem)) not in exported]


def _stem(file: Path) -> str:
    suffix = next(suffix for suffix in SUFFIXES + UNREADABLE_SUFFIXES if file.name.lower().endswith(suffix))
    stem = file.name[: -len(suffix)]
    # QuPath calls an image in an OME-TIFF `node.ome.tif - Image0`.
    file_name, _, _ = stem.rpartition(" - ")
    is_slide_file = "." in file_name and slide_name(file_name) != file_name
    return file_name if is_slide_file else stem


def _has_slide_suffix(file: Path) -> bool:
    return folded(slide_name(_stem(file))) != folded(_stem(file))


def _names_of_file(file: Path, root: Path) -> set[str]:
    """`P1/A1.svs.xml` answers to `A1.svs`, `A1` and, as slides of one name are told apart, `P1-A1`."""
    stem = _stem(file)
    name = slide_name(stem).removesuffix(".ome")
    folders = file.relative_to(root).parts[:-1]
    return set(map(folded, (stem, name, "-".join([*folders, name]))))


def _surrounds(healthy: shapely.Geometry, tumour: shapely.Geometry) -> bool:
    """An outline of the whole node does not cancel the tumour within it, even where that crosses the capsule."""
    return bool(healthy.area >= tumour.area and healthy.intersection(tumour).area > tumour.area / 2)
