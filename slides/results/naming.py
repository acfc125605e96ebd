"""Names for slides that are unique, and safe as folders on any file system."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sentinode.formats.slide import ACCESS_LOG, INDEX, LESIONS, SPOTS, STAGES, TABLE, WINDOWS, SlideBatch
from sentinode.slides.reading.inputs import FoundSlide, folded

# A slide's name is also that of its folder, and of a CSV file in it.
_RESERVED = (
    *(TABLE, STAGES, INDEX, ACCESS_LOG, SlideBatch.FILE),
    *(Path(name).stem for name in (WINDOWS, LESIONS, SPOTS)),
    *(f"review.sqlite{ending}" for ending in ("", "-journal", "-wal", "-shm")),
)
_MAX_NAME_BYTES = 200


def folder_names(
    slides: Sequence[FoundSlide], taken: Iterable[str] = (), is_free: Callable[[str], bool] = lambda name: True
) -> list[str]:
    """A name for each slide that is not among `taken`. Namesakes gain their folders' names, and then a number."""
    taken_names = set(map(folded, taken))
    namesakes: dict[str, list[FoundSlide]] = defaultdict(list)
    for slide in slides:
        namesakes[folded(slide.name)].append(slide)
    labels: dict[FoundSlide, str] = {}
    for name, group in namesakes.items():
        labels.update(zip(group, _labels(group, name in taken_names), strict=True))

    used = taken_names | set(_RESERVED)
    numbers: Counter[str] = Counter()
    names = []
    for slide in slides:
        stem = _safe(labels[slide])
        name = stem
        while folded(name) in used or not is_free(name):
            numbers[stem] += 1
            name = f"{stem}-{numbers[stem] + 1}"
        used.add(folded(name))
        names.append(name)
    return names


def _labels(namesakes: list[FoundSlide], name_is_taken: bool) -> list[str]:
    """Each slide's name, after as many of its folders as tell it from the others."""
    folders_by_slide = [_folders_above(slide) for slide in namesakes]
    shared_depth = 0
    for folders_at_depth in zip(*folders_by_slide, strict=False):
        if len(set(folders_at_depth)) > 1:
            break
        shared_depth += 1
    labels = []
    for slide, folders in zip(namesakes, folders_by_slide, strict=True):
        own_folders = folders[shared_depth:]
        if name_is_taken and not own_folders:
            own_folders = folders[-1:]
        labels.append("-".join([*own_folders, slide.name]))
    return labels


def _folders_above(slide: FoundSlide) -> list[str]:
    if slide.series is not None:
        return []
    _root, *folders = slide.path.parent.parts
    named_after_its_folder = slide.path.parent.name == slide.name and slide.path.stem != slide.name
    return folders[:-1] if named_after_its_folder else folders


def _safe(label: str) -> str:
    visible = label.replace("/", "-").lstrip(".")
    shortened = visible.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return shortened or "slide"
