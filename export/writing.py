"""Putting a bundle on disk, so that any failure leaves the old bundle or the new one.

The files are made in a hidden folder. Renaming that to `INCOMING` commits them: from then on, it is what is opened. It
stays whole until each file also has its place in the bundle's own folder, where the user may keep other files.
"""

import io
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sentinode.export.graphs.gating import Graphs
from sentinode.export.graphs.onnx_files import save_graph
from sentinode.export.graphs.variants import VARIANTS
from sentinode.formats.bundle import (
    EXTERNAL_DATA,
    INCOMING,
    MODEL_CARD,
    PROBES,
    SEEN_PATCHES,
    Bundle,
    Manifest,
    graph_file,
    weights_file,
)
from sentinode.formats.seen import SeenPatches
from sentinode.system.atomic import commit, sha256_of, sole_writer, sync

#: What `adapt` writes beside a bundle. It tells of that bundle alone, so it goes when the bundle is replaced.
ADAPTATION_RECORD, ADAPTATION_REPORT = "adaptation.json", "adaptation.md"
_DRAFT = ".sentinode-draft"


def bundle_files(folder: Path) -> list[str]:
    """The names in `folder` that writing a bundle would replace or remove."""
    graphs = [graph_file(variant) for variants in VARIANTS.values() for variant in variants]
    names = [Manifest.FILE, PROBES, MODEL_CARD, SEEN_PATCHES, *graphs, *(name + EXTERNAL_DATA for name in graphs)]
    members = 0
    while (folder / weights_file(members)).exists():
        members += 1
    # From the last, so that a kill while they are removed leaves no gap.
    return names + [weights_file(member) for member in reversed(range(members))]


@contextmanager
def sole_bundle_writer(folder: Path) -> Iterator[None]:
    """Keep other writers out of `folder`, and finish what one that was killed had committed."""
    with sole_writer(folder):
        shutil.rmtree(folder / _DRAFT, ignore_errors=True)
        if (folder / INCOMING).is_dir():
            _put_in_place(folder)
        yield


@contextmanager
def replacing_bundle(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. What is written there replaces the bundle in `folder`, if the block ends well."""
    draft = folder / _DRAFT
    draft.mkdir()
    try:
        yield draft
        for path in draft.iterdir():
            sync(path)
        commit(draft, folder / INCOMING)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _put_in_place(folder)


def _put_in_place(folder: Path) -> None:
    for name in (*bundle_files(folder), ADAPTATION_REPORT, ADAPTATION_RECORD):
        (folder / name).unlink(missing_ok=True)
    for path in (folder / INCOMING).iterdir():
        _link_or_copy(path, folder / path.name)
    sync(folder)
    commit(folder / INCOMING, folder / _DRAFT)
    shutil.rmtree(folder / _DRAFT)


def _link_or_copy(source: Path, target: Path) -> None:
    """A hard link takes no room, but not every file system has them."""
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
        sync(target)


def write_bundle(
    draft: Path, manifest: Manifest, graphs: Graphs, weights: Sequence[bytes], card: str, seen: SeenPatches
) -> Manifest:
    """Write the files into an empty folder, and `manifest` sealed with their hashes."""
    probes = io.BytesIO()
    np.save(probes, graphs.probes)
    (draft / PROBES).write_bytes(probes.getvalue())
    (draft / MODEL_CARD).write_bytes(card.encode())
    (draft / SEEN_PATCHES).write_bytes(seen.to_bytes())
    for name, passed in graphs.passed.items():
        save_graph(passed.model, draft / graph_file(name))
    for member, content in enumerate(weights):
        (draft / weights_file(member)).write_bytes(content)
    hashes = {path.name: sha256_of(path) for path in sorted(draft.iterdir())}
    changes = {"files": hashes, "format_version": Manifest.newest_version()}
    manifest = manifest.model_copy(update=changes).sealed()
    manifest.write(draft)
    return manifest


def copy_bundle(bundle: Bundle, draft: Path) -> Manifest:
    """Put the same bundle, with the same hash, into an empty folder."""
    for name in (*bundle.manifest.files, Manifest.FILE):
        shutil.copyfile(bundle.folder / name, draft / name)
    return bundle.manifest
