"""A slide's place from its own file: a pattern of names, DICOM's identifiers, or CAMELYON17's names."""

import re

from sentinode.cases.ledger.database import storable
from sentinode.cases.places import Place, Source
from sentinode.errors import UsageError
from sentinode.settings import Setting
from sentinode.slides.reading.inputs import FoundSlide, slide_name

_CAMELYON17_NAME = re.compile(r"(patient_\d{3})_node_(\d)")
_FIELD = re.compile(r"\{([^{}]*)\}")
_FIELDS = ("case", "node", "stain", "")


class NamePattern:
    """Such as `{case}_{node}_{stain}`. `{}` matches anything.

    A field never holds the text that stands beside it, so a name fits in one way or in none. A field that is written
    twice runs from the first to the last: `{case}-{case}-{node}` reads S27-0142-A1.
    """

    def __init__(self, pattern: str) -> None:
        parts = _FIELD.split(slide_name(pattern))
        texts, self._fields = parts[::2], parts[1::2]
        is_sound = "case" in self._fields and set(self._fields) <= set(_FIELDS) and all(texts[1:-1])
        if not is_sound or any(mark in text for text in texts for mark in "{}/"):
            raise UsageError(
                f"{Setting('name_pattern')} is a file's name with {{case}} in it, and perhaps {{node}}, {{stain}} and "
                "{}, each parted from the next by some text. An example is {case}_{node}_{stain}."
            )
        expression = re.escape(texts[0])
        for index, field in enumerate(self._fields):
            # The text before the first field, or after the last, parts it from nothing.
            partings = [re.escape(texts[at]) for at in (index, index + 1) if 0 < at < len(self._fields)]
            letter = f"(?:(?!{'|'.join(partings)}).)" if partings else "."
            expression += (f"({letter}+)" if field else "(.*?)") + re.escape(texts[index + 1])
        self._expression = re.compile(expression, re.IGNORECASE)
        # With the lazy `{}` made greedy, a name that fits in two ways shows its other one.
        self._other_way = re.compile(expression.replace("(.*?)", "(.*)"), re.IGNORECASE)

    def place_of(self, file_name: str) -> Place | None:
        """What a name says, if it fits."""
        cells = self._cells(self._expression, file_name)
        if not cells.get("case") or cells != self._cells(self._other_way, file_name):
            return None
        return Place(case=cells["case"], node=cells.get("node") or None, stain=cells.get("stain") or None)

    def _cells(self, expression: re.Pattern[str], file_name: str) -> dict[str, str]:
        match = expression.fullmatch(file_name)
        if match is None:
            return {}
        cells = {}
        for field in set(self._fields) - {""}:
            groups = [number for number, name in enumerate(self._fields, 1) if name == field]
            cells[field] = file_name[match.start(groups[0]) : match.end(groups[-1])].strip()
        return cells


def camelyon17_place(file_name: str) -> Place | None:
    """The case and node in a name such as `patient_004_node_4`."""
    match = _CAMELYON17_NAME.fullmatch(file_name)
    return Place(case=match[1], node=match[2]) if match else None


def place_in_file(slide: FoundSlide, pattern: NamePattern | None) -> tuple[Place, Source] | None:
    """The first that applies."""
    place = pattern.place_of(storable(slide.name)) if pattern else None
    if place is not None:
        return place, "pattern"
    identifiers = slide.identifiers
    if identifiers.accession_number is not None:
        return Place(case=identifiers.accession_number, node=identifiers.container_id), "dicom"
    place = camelyon17_place(slide.name)
    return None if place is None else (place, "camelyon17")
