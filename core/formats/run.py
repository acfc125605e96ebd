"""A run: the settings and history of one training, beside its weights."""

from typing import Any, Literal

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from sentinode.formats.data import DataRecord
from sentinode.formats.stored import Frozen, Record

BEST_WEIGHTS = "best.safetensors"
RESUME_STATE = "resume.pt"
#: TensorBoard reads any file with `tfevents` in its name.
EVENTS = "events.out.tfevents.sentinode"

#: The `weights` that are a backbone's published ones: for our own backbones, and for timm's.
PUBLISHED_WEIGHTS = ("imagenet", "pretrained")


class Stopping(Frozen):
    """When to stop, and which epoch to keep. The `lrbs` defaults are the paper's CIFAR-100 constants."""

    rule: Literal["fixed", "early", "lrbs"] = "early"
    watch: Literal["accuracy", "loss", "auc"] = "accuracy"
    #: None leaves it to the length of the run.
    patience: PositiveInt | None = None
    actions: tuple[Literal["batch", "rate"], ...] = Field(("batch", "rate"), min_length=1)
    rate_factor: float = Field(0.2, gt=0, le=1)
    batch_factor: PositiveInt = 2
    batch_step: NonNegativeInt = 0
    batch_cap: PositiveInt = 2000
    gamma: float = Field(2, ge=1, le=100)
    rounding: Literal["nearest", "up"] = "nearest"
    min_patience: PositiveInt = 2
    #: Stop at this action, and at this many epochs in a row without gain. Zero means never.
    last_action: NonNegativeInt = 6
    last_stale_epoch: NonNegativeInt = 0


class TimmNetwork(Frozen):
    """All that it takes to build one of timm's networks and to feed it."""

    architecture: str = Field(pattern=r"^[\w.-]+$")
    #: For `timm.create_model`.
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    #: Of pixels from 0 to 1.
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    #: The height and width that its published weights were trained at.
    trained_size: tuple[PositiveInt, PositiveInt]
    #: Where those weights are, and their file if it has an unusual name.
    hub_id: str | None = None
    hub_file: str | None = None


class Fold(Frozen):
    """The part of the training split that a run holds out, and validates on."""

    number: PositiveInt
    of: PositiveInt
    #: Of the patches held out.
    fingerprint: str


class TrainSettings(Frozen):
    """Everything but the data that decides a run's result. `sentinode.train.resolve` fills in the defaults."""

    backbone: str
    #: One of `PUBLISHED_WEIGHTS`, `none`, or the SHA-256 of a weights file.
    weights: str
    optimizer: str
    lr: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    batch_size: int = Field(64, ge=2, le=65536)
    epochs: int = Field(10, ge=1, le=10000)
    recipe: str
    augmentations: tuple[str, ...]
    dropout: float = Field(0, ge=0, lt=1)
    schedule: Literal["constant", "cosine", "milestones"] = "constant"
    warmup_epochs: NonNegativeFloat = 0
    milestones: tuple[PositiveInt, ...] = (60, 120, 160)
    milestone_factor: PositiveFloat = 0.2
    average_weights: bool = False
    #: Train only the head and this many of the last blocks.
    train_blocks: NonNegativeInt | None = None
    stopping: Stopping = Stopping()
    #: The SHA-256 of each teacher's weights, in a distillation.
    teachers: tuple[str, ...] = ()
    limit: int | None = Field(None, ge=4)
    seed: int = Field(0, ge=0, lt=2**32)
    #: What a backbone named `timm/...` stands for.
    timm: TimmNetwork | None = None
    #: The side in pixels to which a timm network resizes each patch. None resizes only as far as it must.
    input_size: int | None = Field(None, ge=8, le=2048)
    fold: Fold | None = None

    @model_serializer(mode="wrap")
    def _without_unused_parts(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Bundles compare settings as they are stored, so a part that is not used must leave no trace."""
        content: dict[str, Any] = serialise(self)
        for name in ("timm", "input_size", "fold"):
            if content.get(name) is None:
                content.pop(name, None)
        return content


class Epoch(Frozen):
    """One epoch's figures. `steps` and `seconds` count from the start of the run."""

    epoch: PositiveInt
    lr: float
    batch_size: int
    train_loss: float
    valid_loss: float
    valid_accuracy: float
    valid_auc: float | None
    steps: int
    seconds: float


class Run(Record):
    """`run.json`."""

    FILE = "run.json"
    KIND = "run"

    status: Literal["running", "finished", "diverged"] = "running"
    settings: TrainSettings
    data: DataRecord
    trained_on: str
    history: tuple[Epoch, ...] = ()
    best_epoch: PositiveInt | None = None
    weights_sha256: str | None = None

    @property
    def best(self) -> Epoch | None:
        """The epoch whose weights were kept."""
        return self.history[self.best_epoch - 1] if self.best_epoch else None
