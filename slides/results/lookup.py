"""Finding the slides that a table's rows name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from sentinode.errors import InputError, some
from sentinode.formats.slide import SUPERSEDED, SlideResult
from sentinode.slides.reading.inputs import folded

_EXTENSION = re.compile(r"(\.ome)?\.(tiff?|btf|tf8|qptiff|svs|ndpi|vms|vmu|scn|mrxs|bif|svslide|czi|dcm|png|jpe?g)$")
#: Above that of any path.
_RANK_OF_UNIQUE_NAME = 1000
_Item = TypeVar("_Item")


class SlideNames(NamedTuple):
    """The ways in which people name a slide."""

    #: Its unique name in the results.
    name: str
    #: What its file calls it, with no extension.
    file_name: str
    source: str
    #: What a table called it before, perhaps when its file lay elsewhere.
    listed_as: tuple[str, ...] = ()

    @classmethod
    def of(cls, result: SlideResult, listed_as: tuple[str, ...] = ()) -> "SlideNames":
        """Those of a record."""
        row = result.summary
        return cls(row.slide, result.file_name, row.source.removesuffix(SUPERSEDED), listed_as)


class Lookup:
    """Names as a table writes them: a slide's name in the results, its file's name, or the end of its path.

    Capitals and the extension do not matter.
    """

    def __init__(self, written_names: Iterable[str]) -> None:
        self._by_key: dict[str, list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for written in dict.fromkeys(written_names):
            key = _key(written)
            self._by_key[key].append(written)
            self._by_stem[_EXTENSION.sub("", key)].append(written)

    def fits(self, slide: SlideNames) -> dict[str, int]:
        """The names that fit a slide, each with a rank: the more of its path a name has, the higher."""
        ranks: dict[str, int] = {}
        if not self._by_key:
            return ranks
        for key, rank in _keys_of(slide).items():
            # The slide may have been converted to another format since the table was made.
            for written in self._by_stem.get(key, ()):
                ranks.setdefault(written, rank - 1)
            ranks |= dict.fromkeys(self._by_key.get(key, ()), rank)
        return ranks


def look_up_slides(written_names: Iterable[str], slides: Sequence[SlideNames], table: Path | str) -> dict[str, str]:
    """The unique name of the slide that each name in `table` means. Names that fit none are left out."""
    lookup = Lookup(written_names)
    fitting: dict[str, list[tuple[int, SlideNames]]] = defaultdict(list)
    for slide in slides:
        fits = lookup.fits(slide)
        for written in closest(fits.items()):
            # The first of several namesakes has its file's name for its own.
            is_own_name = _key(written) == _key(slide.name)
            fitting[written].append((_RANK_OF_UNIQUE_NAME if is_own_name else fits[written], slide))

    names = {}
    for written, ranked in fitting.items():
        best = closest((slide, rank) for rank, slide in ranked)
        if len(best) > 1:
            choices = some(f"{slide.source} (named {slide.name})" for slide in best)
            raise InputError(
                f"{table}: {written!r} fits {len(best)} slides: {choices}. "
                "Give each a row of its own, with enough of its path to tell them apart, or its name in slides.csv."
            )
        names[written] = best[0].name
    return names


def stem_of(written: str) -> str:
    """A quick key for a written name. A name can fit a slide only if this is among the slide's `stems_of`."""
    parts = [part for part in identity(written).replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return _EXTENSION.sub("", "/".join(parts[-2:]))


def stems_of(slide: SlideNames) -> set[str]:
    """The `stem_of` each name that fits a slide."""
    return set(map(stem_of, _keys_of(slide)))


def closest(ranked: Iterable[tuple[_Item, int]]) -> list[_Item]:
    """The items that have the highest rank."""
    pairs = list(ranked)
    highest = max((rank for _, rank in pairs), default=0)
    return [item for item, rank in pairs if rank == highest]


def comparable(name: str) -> str:
    """The name without what people do not notice: capitals, the spelling of accents, and the kind of space."""
    return " ".join(folded(name).split())


def identity(name: str | None) -> str:
    """What a case or a node is known by. Names that differ in capitals or spaces are one name."""
    return "".join(folded(name or "").split())


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", comparable(path)) if part not in ("", ".", "..")]


def _key(written: str) -> str:
    return "/".join(_parts(written))


def _keys_of(slide: SlideNames) -> dict[str, int]:
    """Its name in the results, and every ending of its path, with and without the extension; and their ranks."""
    path = _parts(slide.source)
    folders = path[:-1]
    file_name = comparable(slide.file_name)
    spellings = [path, [*folders, file_name]]
    if folders[-1:] == [file_name]:
        # A DICOM slide is called after its folder.
        spellings.append(folders)
    endings = [parts[start:] for parts in spellings for start in range(len(parts))]
    endings += map(_parts, slide.listed_as)
    return {_key(slide.name): _RANK_OF_UNIQUE_NAME} | {"/".join(parts): 2 * len(parts) for parts in endings}
