"""A bundle: ONNX graphs and everything needed to use them, with no PyTorch."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StringConstraints

from sentinode.arrays import Pixels
from sentinode.atomic import sha256_of
from sentinode.errors import InputError
from sentinode.formats.data import DataFacts
from sentinode.formats.run import TrainSettings
from sentinode.formats.stored import Frozen, Record
from sentinode.quality import QualityLimits

INPUT, OUTPUT = "image", "logits"
#: What an inference server calls the model.
MODEL, VERSION = "sentinode", "1"
PROBES = "probes.npy"
MODEL_CARD = "model-card.md"

FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


def graph_file(variant: str) -> str:
    """The name of a variant's ONNX file."""
    return f"model.{variant}.onnx"


class GateFigures(Frozen):
    """A variant against its reference, on the same patches."""

    patches: int
    max_logit_error: float
    agreement: float
    auc: float | None
    reference_auc: float | None
    sensitivity: float | None
    reference_sensitivity: float | None

    @property
    def auc_change(self) -> float | None:
        """Negative where the variant is worse."""
        return None if self.auc is None or self.reference_auc is None else self.auc - self.reference_auc


class Variant(Frozen):
    """One graph that passed the gate, and what an engine built from it must answer to the probes."""

    gate: GateFigures
    probe_logits: tuple[tuple[float, ...], ...]
    probe_tolerance: float
    #: How many convolutions of an INT8 graph had to stay in float.
    float_layers: int = 0


class Member(Frozen):
    """A run that went into the bundle."""

    settings: TrainSettings
    weights_sha256: str
    best_epoch: int


class Manifest(Record):
    """`manifest.json`."""

    FILE = "manifest.json"
    KIND = "bundle"

    #: Of everything else in the manifest, and so of every file. Results carry it as the model's hash.
    sha256: str = ""
    made_by: str
    notes: str
    members: tuple[Member, ...]
    data: DataFacts
    views: Literal[1, 8]
    #: For one patch, with every view and member.
    multiply_adds: int = Field(gt=0)
    temperature: float
    threshold: float = Field(ge=0, le=1)
    #: What the threshold was fitted to reach on validation, if it was fitted.
    target_sensitivity: float | None
    #: The probability that few negative validation patches reach. Lesions on slides start from it.
    lesion_threshold: float | None
    #: Where the network has no padding: its graphs take any larger input, and give the logits of every window
    #: at this stride, row by row.
    dense_stride: int | None
    quality: QualityLimits
    #: Hashes of some `train` and `valid` patches, by which `eval` notices them.
    sketches: dict[str, tuple[str, ...]]
    variants: dict[FileName, Variant]
    left_out: dict[str, str]
    files: dict[FileName, str]

    @property
    def parameters(self) -> dict[str, str]:
        """What another program needs to read the logits as we do. Inference servers hold it as text."""
        facts = self.data
        found = {"model_sha256": self.sha256, "classes": json.dumps(facts.classes)}
        if facts.positive is not None:
            found |= {"positive": facts.classes[facts.positive], "threshold": repr(self.threshold)}
        return found | ({"spacing_um": repr(facts.spacing_um)} if facts.spacing_um else {})

    def sealed(self) -> "Manifest":
        """A copy whose `sha256` matches its content."""
        # Only what was stored counts, so that a field added by a later release leaves old hashes as they are.
        content = self.model_dump(exclude={"sha256"}, exclude_unset=bool(self.sha256))
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        return self.model_copy(update={"sha256": digest})


@dataclass(frozen=True)
class Bundle:
    """A bundle folder whose every file matches its hash."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Read and verify the bundle in `folder`."""
        manifest = Manifest.read(folder)
        changed = [] if manifest.sealed().sha256 == manifest.sha256 else [Manifest.FILE]
        changed += [
            name
            for name in (MODEL_CARD, PROBES, *map(graph_file, manifest.variants))
            if not (folder / name).is_file() or sha256_of(folder / name) != manifest.files.get(name)
        ]
        if changed:
            raise InputError(
                f"{folder / changed[0]} does not match its SHA-256: it is missing, changed or cut short. "
                "Copy or export the bundle again."
            )
        return cls(folder, manifest)

    def probes(self) -> Pixels:
        """The drawn patches, uint8 [N,H,W,3], on which every new engine is checked."""
        pixels: Pixels = np.load(self.folder / PROBES)
        return pixels
