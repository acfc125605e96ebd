"""Fetching slides of CAMELYON16 and CAMELYON17 by name, with their annotations and diagnoses."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from sentinode.data.fetching.download import download
from sentinode.errors import InputError, UsageError
from sentinode.progress import Progress
from sentinode.tables import read_text
from sentinode.wording import count

_BUCKET = "https://camelyon-dataset.s3.us-west-2.amazonaws.com"
_CHECKSUMS = "checksums.md5"
_CHECKSUM_LINE = re.compile(r"^([0-9a-f]{32}) [ *](\S+)", re.MULTILINE)
# The list comes from the server, so only a plain name may become a path.
_SLIDE_FILE = re.compile(r"images/(?P<slide>\w+)\.tif")


class Challenge(NamedTuple):
    """Where the organisers publish a challenge's slides."""

    base_url: str
    #: The table of diagnoses, which `eval --labels` reads.
    labels: str
    #: A slide with an annotated metastasis.
    example: str


CHALLENGES = {
    "camelyon16": Challenge(f"{_BUCKET}/CAMELYON16", "evaluation/reference.csv", "test_001"),
    "camelyon17": Challenge(f"{_BUCKET}/CAMELYON17", "stages.csv", "patient_004_node_4"),
}


def fetch_slides(challenge: Challenge, base_url: str, names: Sequence[str], out: Path, progress: Progress) -> Path:
    """Download into `out`, in the organisers' layout, and return the folder of slides.

    Each of `names` is a slide, a patient, or a pattern such as `test_*`.
    """
    md5s = _read_checksums(base_url, out, progress)
    published = _slides_among(md5s)
    slides = _choose(names, published, challenge.example)
    annotations = [f"annotations/{slide}.xml" for slide in slides]
    annotations = [file for file in annotations if file in md5s]
    progress.note(f"Fetching {count(len(slides), 'slide')} and {count(len(annotations), 'annotation')}.")
    # The small files come first, so that a slide that has arrived never lacks its annotation.
    for file in [challenge.labels, *annotations, *(f"images/{slide}.tif" for slide in slides)]:
        (out / file).parent.mkdir(exist_ok=True)
        download(f"{base_url}/{file}", out / file, md5s.get(file), progress)
    return out / "images"


def _read_checksums(base_url: str, out: Path, progress: Progress) -> dict[str, str]:
    """The MD5 of each published file, by its path."""
    path = out / _CHECKSUMS
    download(f"{base_url}/{_CHECKSUMS}", path, None, progress)
    md5s = {file: md5 for md5, file in _CHECKSUM_LINE.findall(read_text(path))}
    if not _slides_among(md5s):
        raise InputError(f"{path} lists no slides, so it is not the organisers' list. Move it away, and fetch again.")
    return md5s


def _slides_among(files: Iterable[str]) -> list[str]:
    matches = [_SLIDE_FILE.fullmatch(file) for file in files]
    return [match["slide"] for match in matches if match]


def _choose(names: Sequence[str], published: list[str], example: str) -> list[str]:
    chosen: list[str] = []
    for name in names:
        pattern = name.lower().removesuffix(".tif").removesuffix(".zip")
        matches = [
            slide for slide in published if fnmatchcase(slide, pattern) or fnmatchcase(slide, f"{pattern}_node_?")
        ]
        if not matches:
            raise UsageError(
                f"No slide is named {name!r}. Names are like {example}, and the folder's {_CHECKSUMS} lists them all. "
                "Each challenge needs a folder of its own."
            )
        chosen += matches
    return sorted(set(chosen))
