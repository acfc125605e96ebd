"""Putting a bundle on disk."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sentinode.export.gating import Graphs
from sentinode.export.variants import VARIANTS
from sentinode.formats.bundle import MODEL_CARD, PROBES, SEEN_PATCHES, Bundle, Manifest, graph_file, weights_file
from sentinode.formats.seen import SeenPatches
from sentinode.system.atomic import write_file

#: What `adapt` writes beside a bundle. It tells of that bundle alone, so it goes when the bundle is replaced.
ADAPTATION_RECORD, ADAPTATION_REPORT = "adaptation.json", "adaptation.md"


def bundle_files(folder: Path) -> list[str]:
    """The names in `folder` that writing a bundle would replace or remove."""
    names = [Manifest.FILE, PROBES, MODEL_CARD, SEEN_PATCHES]
    names += [graph_file(variant) for variants in VARIANTS.values() for variant in variants]
    members = 0
    while (folder / weights_file(members)).exists():
        members += 1
    # From the last, so that a kill while they are removed leaves no gap.
    return names + [weights_file(member) for member in reversed(range(members))]


def is_cut_short(folder: Path) -> bool:
    """Whether `folder` holds the remains of a bundle whose writing was killed. The probes are written first."""
    return (folder / PROBES).exists() and not Manifest.is_in(folder)


def write_bundle(
    folder: Path, manifest: Manifest, graphs: Graphs, weights: Sequence[bytes], card: str, seen: SeenPatches
) -> Bundle:
    """Write the files, and seal `manifest` with their hashes."""
    probes = io.BytesIO()
    np.save(probes, graphs.probes)
    files = {PROBES: probes.getvalue(), MODEL_CARD: card.encode(), SEEN_PATCHES: seen.to_bytes()}
    files |= {graph_file(name): passed.model.SerializeToString() for name, passed in graphs.passed.items()}
    files |= {weights_file(member): content for member, content in enumerate(weights)}
    _replace_files(folder, files)
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    changes = {"files": hashes, "sketches": {}, "format_version": Manifest.newest_version()}
    manifest.model_copy(update=changes).sealed().write(folder)
    return Bundle.open(folder)


def copy_bundle(bundle: Bundle, folder: Path) -> Bundle:
    """The same bundle in `folder`, with the same hash."""
    names = [PROBES, *(name for name in bundle.manifest.files if name != PROBES), Manifest.FILE]
    _replace_files(folder, {name: (bundle.folder / name).read_bytes() for name in names})
    return Bundle.open(folder)


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """Without its manifest a folder is no bundle, so that goes first. The caller brings it back last."""
    for name in (*bundle_files(folder), ADAPTATION_REPORT, ADAPTATION_RECORD):
        if name != PROBES:
            (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        write_file(folder / name, content)
