"""Finding the slides that a table's rows name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from sentinode.errors import InputError, some
from sentinode.slides.reading.inputs import folded

_EXTENSION = re.compile(r"(\.ome)?\.(tiff?|btf|tf8|qptiff|svs|ndpi|vms|vmu|scn|mrxs|bif|svslide|czi|dcm|png|jpe?g)$")


class NamedSlide(Protocol):
    """The three ways in which people name a slide."""

    @property
    def name(self) -> str:
        """Its unique name in the results."""

    @property
    def file_name(self) -> str:
        """What its file calls it, with no extension."""

    @property
    def source(self) -> str | Path:
        """Its file."""


class SlideNames(NamedTuple):
    """A plain `NamedSlide`."""

    name: str
    file_name: str
    source: str | Path


def look_up_slides(written_names: Iterable[str], slides: Sequence[NamedSlide], table: Path | str) -> dict[str, str]:
    """The unique name of the slide that each name in `table` means. A name that fits no slide is left out.

    A name may be the slide's name in the results, its file's name, or the end of its path, with or without an
    extension, in either case. One that fits two slides is an error.
    """
    written_names = list(written_names)
    if not written_names:
        return {}
    slides_by_key: dict[str, dict[str, NamedSlide]] = defaultdict(dict)
    for slide in slides:
        for key in _keys_of(slide):
            slides_by_key[key][slide.name] = slide
    fitting = {written: slides_by_key.get(_key(written), {}) for written in written_names}
    surely_named = {name for fits in fitting.values() if len(fits) == 1 for name in fits}

    names = {}
    for written, fits in fitting.items():
        if not fits:
            # The slide may have been converted to another format since the table was made.
            without_extension = _EXTENSION.sub("", _key(written))
            converted = slides_by_key.get(without_extension, {})
            fits = {name: slide for name, slide in converted.items() if name not in surely_named}
        elif written in fits and set(fits) - {written} <= surely_named:
            # The table uses the names in the results, and the others that share this file name have their own rows.
            fits = {written: fits[written]}
        if len(fits) > 1:
            choices = some(f"{slide.source} (named {slide.name})" for slide in fits.values())
            raise InputError(
                f"{table}: {written!r} fits {len(fits)} slides: {choices}. "
                "Give each a row of its own, with enough of its path to tell them apart, or its name in slides.csv."
            )
        if fits:
            names[written] = next(iter(fits))
    return names


def comparable(name: str) -> str:
    """The name without what people do not notice: capitals, the spelling of accents, and the kind of space."""
    return " ".join(folded(name).split())


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", comparable(path)) if part not in ("", ".", "..")]


def _key(written: str) -> str:
    return "/".join(_parts(written))


def _keys_of(slide: NamedSlide) -> set[str]:
    """Its name in the results, and every ending of its path, with and without the extension."""
    path = _parts(str(slide.source))
    folders = path[:-1]
    file_name = comparable(slide.file_name)
    spellings = [path, [*folders, file_name]]
    if folders[-1:] == [file_name]:
        # A DICOM slide is called after its folder.
        spellings.append(folders)
    keys = {_key(slide.name)}
    for parts in spellings:
        keys.update("/".join(parts[start:]) for start in range(len(parts)))
    return keys
