"""A bundle: ONNX graphs and everything needed to use them, with no PyTorch."""

import hashlib
import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, StringConstraints, ValidationError, field_validator

from sentinode.arrays import Pixels
from sentinode.errors import InputError, local_path
from sentinode.formats import bundle_migration
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.run import TrainSettings
from sentinode.formats.stored import Frozen, Record
from sentinode.quality.judging import QualityLimits
from sentinode.system.atomic import sha256_of

INPUT, OUTPUT = "image", "logits"
#: What an inference server calls the model.
MODEL, VERSION = "sentinode", "1"
PROBES = "probes.npy"
SEEN_PATCHES = "seen-patches.npz"
MODEL_CARD = "model-card.md"
#: A graph of over 2 GB has its weights in a file of its own name, with this after it.
EXTERNAL_DATA = ".data"
#: A folder inside a bundle's. While it is there it holds the bundle, whose files are being put in place.
INCOMING = ".sentinode-incoming"

FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


def graph_file(variant: str) -> str:
    """The name of a variant's ONNX file."""
    return f"model.{variant}.onnx"


def weights_file(member: int) -> str:
    """The name of the file with a member's weights, from which it can be trained further."""
    return f"weights.{member}.safetensors"


def bundle_folder(name: str | Path) -> Path:
    """The folder `name` or, where there is none, the shipped bundle of that name."""
    serve = find_spec("sentinode.serve")
    assert serve is not None and serve.origin is not None
    if not Path(name).exists():
        for shipped in Path(serve.origin).parent.glob("bundles/*"):
            if shipped.name == str(name):
                return shipped
    return _whole(local_path(name))


def _whole(folder: Path) -> Path:
    return folder / INCOMING if (folder / INCOMING).is_dir() else folder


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


class RecordedSettings(Frozen, extra="allow"):
    """A member's `TrainSettings`. Scoring needs none of them, so those of a newer release are no obstacle to it."""

    backbone: str

    def for_training(self) -> TrainSettings | None:
        """The settings, if this release knows them all."""
        try:
            return TrainSettings.model_validate(self.model_dump())
        except ValidationError:
            return None


class Member(Frozen, extra="ignore"):
    """A network that went into the bundle."""

    settings: RecordedSettings
    weights_sha256: str
    best_epoch: int


class Manifest(Record, extra="ignore"):
    """`manifest.json`. Unknown fields are passed over: one that changes the scores needs a new format version."""

    FILE = "manifest.json"
    KIND = "bundle"

    format_version: int = 2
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
    #: The default threshold for lesions follows from it. It is the probability that few negative validation patches
    #: reach, unless that threshold was set on slides.
    lesion_threshold: float | None
    #: Where the network has no padding: its graphs take any larger input, and give the logits of every window
    #: at this stride, row by row.
    dense_stride: int | None
    quality: QualityLimits
    variants: dict[FileName, Variant]
    left_out: dict[str, str]
    files: dict[FileName, str]
    #: The hashes of the bundles that `adapt` made this one from, oldest first.
    adapted_from: tuple[str, ...] = ()
    #: The `Content.sha256` of each slide that it learned from or was chosen on. A name could identify a patient.
    fitted_on: tuple[str, ...] = ()

    @field_validator("data", mode="before")
    @classmethod
    def _without_unknown_data_options(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(data.get("options"), dict)):
            return data
        return _known(data, DataFacts) | {"options": _known(data["options"], DataOptions)}

    @field_validator("quality", mode="before")
    @classmethod
    def _with_todays_limits(cls, quality: Any) -> Any:
        return bundle_migration.quality_limits(quality) if isinstance(quality, dict) else quality

    @property
    def parameters(self) -> dict[str, str]:
        """What another program needs to read the logits as we do. Inference servers hold it as text."""
        facts = self.data
        parameters = {"model_sha256": self.sha256, "classes": json.dumps(facts.classes)}
        if facts.positive is not None:
            parameters |= {"positive": facts.classes[facts.positive], "threshold": repr(self.threshold)}
        if facts.spacing_um:
            parameters["spacing_um"] = repr(facts.spacing_um)
        return parameters

    def sealed(self) -> "Manifest":
        """A copy whose `sha256` matches its content."""
        return self.model_copy(update={"sha256": _content_hash(self.model_dump())})


def _known(content: dict[str, Any], model: type[Frozen]) -> dict[str, Any]:
    return {name: value for name, value in content.items() if name in model.model_fields}


def _content_hash(content: dict[str, Any]) -> str:
    hashed = {name: value for name, value in content.items() if name != "sha256"}
    return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Bundle:
    """A bundle folder whose every file matches its hash."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Read and verify the bundle in `folder`."""
        folder = _whole(folder)
        manifest = Manifest.read(folder)
        # The hash is of what was stored, which may have more or fewer fields than this release knows.
        stored = json.loads((folder / Manifest.FILE).read_bytes())
        changed = [] if _content_hash(stored) == manifest.sha256 else [Manifest.FILE]
        for name in dict.fromkeys((MODEL_CARD, PROBES, *map(graph_file, manifest.variants), *manifest.files)):
            if not _matches(folder / name, manifest.files.get(name)):
                changed.append(name)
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


def _matches(path: Path, sha256: str | None) -> bool:
    if not path.is_file():
        return False
    if sha256_of(path) == sha256:
        return True
    # git may check a text file out with Windows's line ends.
    return path.name == MODEL_CARD and hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == sha256
