"""A model that has learned from tissue, as a bundle that can scan slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinode import __version__
from sentinode.data import PatchSet
from sentinode.export.adapting import candidates
from sentinode.export.card import model_card
from sentinode.export.fitting import Calibration
from sentinode.export.graphs.gating import Graphs
from sentinode.export.writing import write_bundle
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.formats.seen import SeenPatches
from sentinode.progress import Progress
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import Checkpoint
from sentinode.train.tissue.windows import Windows

_GATE_PATCHES_OF_A_CLASS = 600


@dataclass(frozen=True)
class Candidate:
    """The graphs of networks that have learned further, and their manifest."""

    manifest: Manifest
    graphs: Graphs
    checkpoints: Sequence[Checkpoint]

    @classmethod
    def of(
        cls,
        source: Manifest,
        checkpoints: Sequence[Checkpoint],
        patches: PatchSet,
        variants: Sequence[str],
        hardware: Hardware,
        threads: int,
        progress: Progress,
    ) -> "Candidate":
        """Make the variants, and gate them on `patches`. All else is as in `source`."""
        new = candidates.from_weights(source, checkpoints, Calibration(1, np.zeros(2)), patches, hardware)
        graphs = new.gated(variants, source, patches, threads, progress)
        changes = {
            "made_by": f"sentinode {__version__}",
            "members": tuple(checkpoint.as_member() for checkpoint in new.checkpoints),
            "variants": graphs.variants,
            "left_out": graphs.left_out,
        }
        return cls(source.model_copy(update=changes), graphs, new.checkpoints)

    def write(self, folder: Path, seen: SeenPatches, report: str, **changes: object) -> Bundle:
        """Write it into an empty folder, with `report` in its card, and these changes to its manifest."""
        folder.mkdir(exist_ok=True)
        manifest = self.manifest.model_copy(update=changes)
        weights = [checkpoint.weights for checkpoint in self.checkpoints]
        card = model_card(manifest, robustness=None, site_report=report)
        return Bundle(folder, write_bundle(folder, manifest, self.graphs, weights, card, seen))


def gate_patches(benign: Windows, tumour: Windows, positive: int) -> PatchSet:
    """Windows of both classes, doubtful ones above all, on which a reduced precision must agree with the network."""
    rng = np.random.default_rng(0)
    pixels = [
        windows.cut(windows.draw(windows.scores + 0.1, _GATE_PATCHES_OF_A_CLASS, rng)) for windows in (benign, tumour)
    ]
    return PatchSet.from_array(np.concatenate(pixels), np.repeat([1 - positive, positive], _GATE_PATCHES_OF_A_CLASS))
