"""What a user asks a bundle to be, and whether a folder already holds that."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sentinode.errors import InputError
from sentinode.export.writing import bundle_files
from sentinode.formats.bundle import Bundle, Manifest, Member
from sentinode.formats.data import DataFacts
from sentinode.system.outputs import Claim, Output


@dataclass(frozen=True)
class BundleRequest:
    """Two requests that agree in these give the same bundle."""

    members: tuple[Member, ...]
    facts: DataFacts
    views: int
    sensitivity: float | None
    #: The names of the variants to try.
    variants: Sequence[str]
    notes: str

    @classmethod
    def behind(cls, manifest: Manifest) -> "BundleRequest":
        """The request that a stored bundle answered."""
        tried = [*manifest.variants, *manifest.left_out]
        return cls(manifest.members, manifest.data, manifest.views, manifest.target_sensitivity, tried, manifest.notes)

    @property
    def made_with(self) -> dict[str, Any]:
        """Under the names by which a message tells of a difference."""
        return {
            "runs": self.members,
            "data": self.facts,
            "views": self.views,
            "sensitivity": self.sensitivity,
            "precision": set(self.variants),
            "notes": self.notes.strip(),
        }

    def already_in(self, folder: Path) -> Bundle | None:
        """The bundle in `folder`, if it is whole and the one asked for. Another one is not ours to replace."""
        claim = None
        if Manifest.is_in(folder):
            claim = Claim(self.behind(Manifest.read(folder)).made_with)
        Output(folder, bundle_files(folder), self.made_with, claim).check_same(overwrite=False)
        try:
            return Bundle.open(folder)
        except InputError:
            return None
