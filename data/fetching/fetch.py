"""The public data sets: where they are, their checksums, and how each is made ready to use."""

import gzip
import shutil
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.data.fetching.camelyon import CHALLENGES, Challenge, fetch_slides
from sentinode.data.fetching.download import download
from sentinode.errors import UsageError, check_choice, some
from sentinode.progress import SILENT, Progress
from sentinode.system.atomic import replacing, sole_writer, write_arrays


@dataclass(frozen=True)
class Published:
    """Where a data set is published."""

    base_url: str
    #: The MD5 of each file, by its name.
    files: dict[str, str]
    #: Turns the downloaded files into a known layout, and returns the path to train on.
    prepare: Callable[[list[Path]], Path] = lambda paths: paths[0]


def _unpack_pcam(paths: list[Path]) -> Path:
    for path in paths:
        unpacked = path.with_suffix("")
        if path.suffix == ".gz" and not unpacked.exists():
            with gzip.open(path) as packed, replacing(unpacked) as scratch, scratch.open("wb") as file:
                shutil.copyfileobj(packed, file, 1 << 22)
    return paths[0].parent


def _convert_cifar100(paths: list[Path]) -> Path:
    """Each record is a coarse label, a fine label and three colour planes. This edition holds no pickle."""
    converted = paths[0].with_name("cifar100.npz")
    if converted.exists():
        return converted
    arrays: dict[str, Any] = {}
    with tarfile.open(paths[0]) as archive:
        for split in ("train", "test"):
            member = archive.extractfile(f"cifar-100-binary/{split}.bin")
            assert member is not None
            records = np.frombuffer(member.read(), np.uint8).reshape(-1, 2 + 3 * 32 * 32)
            arrays[f"{split}_labels"] = records[:, 1]
            arrays[f"{split}_images"] = records[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    write_arrays(converted, **arrays)
    return converted


_PCAM = {
    "train_x.h5.gz": "1571f514728f59376b705fc836ff4b63",
    "train_y.h5.gz": "35c2d7259d906cfc8143347bb8e05be7",
    "train_meta.csv": "5a3dd671e465cfd74b5b822125e65b0a",
    "valid_x.h5.gz": "d5b63470df7cfa627aeec8b9dc0c066e",
    "valid_y.h5.gz": "2b85f58b927af9964a4c15b8f7e8f179",
    "valid_meta.csv": "67589e00a4a37ec317f2d1932c7502ca",
    "test_x.h5.gz": "d8c2d60d490dbd479f8199bdfa0cf6ec",
    "test_y.h5.gz": "60a7035772fbdb7f34eb86d4420cf66a",
    "test_meta.csv": "3455fd69135b66734e1008f3af684566",
}
# The 2D sets with one label for each image.
_MEDMNIST = {
    "bloodmnist": "7053d0359d879ad8a5505303e11de1dc",
    "breastmnist": "750601b1f35ba3300ea97c75c52ff8f6",
    "dermamnist": "0744692d530f8e62ec473284d019b0c7",
    "octmnist": "c68d92d5b585d8d81f7112f81e2d0842",
    "organamnist": "68e3f8846a6bd62f0c9bf841c0d9eacc",
    "organcmnist": "b9ceb9546e10131b32923c5bbeaea2b1",
    "organsmnist": "9ab87b696fb54e2a387ebe992d6ed5f1",
    "pathmnist": "a8b06965200029087d5bd730944a56c1",
    "pneumoniamnist": "28209eda62fecd6e6a2d98b1501bb15f",
    "retinamnist": "bd4c0672f1bba3e3a89f0e4e876791e4",
    "tissuemnist": "ebe78ee8b05294063de985d821c1c34b",
}
PUBLISHED = {
    "pcam": Published(
        "https://zenodo.org/records/2546921/files",
        {f"camelyonpatch_level_2_split_{name}": md5 for name, md5 in _PCAM.items()},
        _unpack_pcam,
    ),
    "cifar100": Published(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"},
        _convert_cifar100,
    ),
}
PUBLISHED |= {
    name: Published("https://zenodo.org/records/10519652/files", {f"{name}.npz": md5})
    for name, md5 in _MEDMNIST.items()
}


def fetch(
    name: str, out: str | Path, *, slides: Sequence[str] = (), mirror: str | None = None, progress: Progress = SILENT
) -> Path:
    """Download a data set into `out`, and return the path to train on or to scan.

    Of CAMELYON, only the named `slides` are fetched. `mirror` is another base URL.
    """
    check_choice("data set", name, [*PUBLISHED, *CHALLENGES])
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise UsageError("A mirror's address must start with http:// or https://.")
    if name in CHALLENGES and not slides:
        example = CHALLENGES[name].example
        raise UsageError(f"All of {name} is 700 GB or more. Name the slides to fetch, such as {example}, or '*'.")
    if name in PUBLISHED and slides:
        raise UsageError(f"{name} has patches, not slides. Leave out {some(slides)}.")

    source = CHALLENGES[name] if name in CHALLENGES else PUBLISHED[name]
    base_url = (mirror or source.base_url).rstrip("/")
    folder = Path(out)
    with sole_writer(folder):
        if isinstance(source, Challenge):
            return fetch_slides(source, base_url, slides, folder, progress)
        for file, md5 in source.files.items():
            download(f"{base_url}/{file}", folder / file, md5, progress)
        return source.prepare([folder / file for file in source.files])
