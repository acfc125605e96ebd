"""A sweep: a study's cells, each a run, and what became of them."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import Field

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.errors import InputError, check_choice
from sentinode.formats.bundle import FileName
from sentinode.formats.data import DataRecord
from sentinode.formats.run import TrainSettings
from sentinode.formats.stored import Frozen, Record
from sentinode.tables import write_table

RESULTS = "results.csv"
REPORT = "report.html"
RUNS = "runs"
SUBMISSION = "submission.csv"
#: Each cell's logits, and the sweep's labels and slides, under the keys `valid` and `test`.
LOGITS = "logits.npz"
LABELS = "labels.npz"
SLIDES = "slides.npz"

#: What a cell that diverged counts as. The paper's unconverged cells stand at 0.50 too.
CHANCE_AUC = 0.5

Finding = Literal[
    "adagrad_needs_highest_rate",
    "adaptive_need_low_rate",
    "middle_rate_best",
    "backbones_alike",
    "rmsprop_fastest_adagrad_slowest",
    "batch_follows_rate",
    "same_accuracy_in_half_the_epochs",
    "lrbs_as_accurate",
    "lrbs_less_sensitive",
]


def folder_name(value: str) -> str:
    """A value of a setting or an axis, such as `timm/resnet10t`, as a name that any file system takes."""
    return re.sub(r"[^\w.-]+", "-", value).lstrip(".-")


class Published(Frozen):
    """A paper's test AUC for one cell."""

    backbone: str
    optimizer: str
    lr: float
    batch_size: int
    kaggle_test_auc: float


class HeldOut(Frozen):
    """A cell on the test patches."""

    #: `checkpoint`, or the engine's runtime, precision and model hash.
    source: str
    auc: float | None
    accuracy: float
    balanced_accuracy: float | None

    @classmethod
    def of(cls, source: str, logits: Floats, decided: Ints, labels: Ints) -> "HeldOut":
        """From [N,classes] logits, and [N] decisions and labels."""
        return cls(
            source=source,
            auc=metrics.auc(logits, labels),
            accuracy=float((decided == labels).mean()),
            balanced_accuracy=metrics.recall(labels, decided),
        )


class Outcome(Frozen):
    """What became of a cell. The figures are those of its best epoch."""

    status: Literal["planned", "finished", "diverged", "failed"] = "planned"
    reason: str = ""
    valid_auc: float | None = None
    valid_accuracy: float | None = None
    test: HeldOut | None = None
    best_epoch: int | None = None
    epochs: int | None = None
    steps_to_converge: int | None = None
    seconds_to_converge: float | None = None


class Cell(Frozen):
    """One run of a study."""

    name: FileName
    #: Its value on each of the study's axes, as text. The seed is not among them.
    axes: dict[str, str]
    settings: TrainSettings
    outcome: Outcome = Field(default_factory=Outcome)

    def folder(self, sweep: Path) -> Path:
        """Where its run is."""
        return sweep / RUNS / self.name

    def value(self, key: str) -> str:
        """Its value on an axis, or of a setting."""
        check_choice("setting", key, dict.fromkeys([*self.axes, *TrainSettings.model_fields]))
        return self.axes.get(key) or str(getattr(self.settings, key))


class Sweep(Record):
    """`sweep.json`."""

    FILE = "sweep.json"
    KIND = "sweep"

    title: str
    citation: str
    findings: tuple[Finding, ...]
    published: tuple[Published, ...]
    #: Each way in which this sweep is smaller than its study.
    scaled_down: tuple[str, ...]
    #: None until the first cell trains.
    data: DataRecord | None = None
    #: PCam's folder, where the test patches came from there and not from `data`.
    test_data: str | None = None
    #: Which patches the test figures are of, and a hash of them.
    test_patches: str | None = None
    test_fingerprint: str | None = None
    cells: tuple[Cell, ...] = Field(min_length=1)

    def with_outcomes(self, outcomes: dict[str, Outcome]) -> "Sweep":
        """A copy in which the named cells have these outcomes."""
        cells = [cell.model_copy(update={"outcome": outcomes.get(cell.name, cell.outcome)}) for cell in self.cells]
        return self.model_copy(update={"cells": tuple(cells)})

    def so_far(self) -> "Sweep":
        """A copy without the cells that have yet to run."""
        ended = tuple(cell for cell in self.cells if cell.outcome.status != "planned")
        return self.model_copy(update={"cells": ended})

    def write(self, folder: Path) -> None:
        """Store the record and its table."""
        super().write(folder)
        self.write_results(folder)

    def write_results(self, folder: Path) -> None:
        """Store the table, which has a row for each cell."""
        rows = [_row(cell) for cell in self.cells]
        write_table(folder / RESULTS, list(rows[0]), [list(row.values()) for row in rows])

    def ranked(self) -> list[list[Cell]]:
        """The finished cells, with repeats of one setting together, best first by mean validation AUC.

        A repeat that diverged counts as chance, and accuracy stands in where AUC is undefined.
        Test figures have no say.
        """
        repeats: dict[tuple[str, ...], list[Cell]] = defaultdict(list)
        for cell in self.cells:
            if cell.outcome.status in ("finished", "diverged"):
                repeats[tuple(cell.axes.values())].append(cell)
        ranked = []
        for cells in sorted(repeats.values(), key=_mean_validation_score, reverse=True):
            finished = [cell for cell in cells if cell.outcome.status == "finished"]
            if finished:
                ranked.append(sorted(finished, key=_validation_score, reverse=True))
        return ranked

    def winner(self) -> Cell:
        """The best seed of the best setting."""
        return self._best_seeds()[0]

    def winners(self, key: str) -> dict[str, Cell]:
        """The winner for each value of a setting, best first."""
        winners: dict[str, Cell] = {}
        for cell in self._best_seeds():
            winners.setdefault(cell.value(key), cell)
        return winners

    def _best_seeds(self) -> list[Cell]:
        """The best seed of each setting, best setting first. Raises unless the sweep has ended with some."""
        planned = sum(cell.outcome.status == "planned" for cell in self.cells)
        if planned:
            raise InputError(f"{planned} cells of this sweep have not run yet. Run its command again to finish it.")
        ranked = self.ranked()
        if not ranked:
            raise InputError("No cell of this sweep finished, so it has no winner. See its results.csv.")
        return [seeds[0] for seeds in ranked]


def _validation_score(cell: Cell) -> float:
    outcome = cell.outcome
    if outcome.status == "diverged":
        return CHANCE_AUC
    if outcome.valid_auc is None:
        return outcome.valid_accuracy or 0
    return outcome.valid_auc


def _mean_validation_score(cells: list[Cell]) -> float:
    return fmean(map(_validation_score, cells))


def _row(cell: Cell) -> dict[str, object]:
    """A cell's line of `RESULTS`, by column."""
    row: dict[str, object] = {"cell": cell.name}
    for name in ("backbone", "optimizer", "lr", "batch_size", "recipe", "seed"):
        row[name] = getattr(cell.settings, name)
    row["max_epochs"] = cell.settings.epochs
    row["stopping"] = cell.settings.stopping.rule
    for axis, value in cell.axes.items():
        # An axis of epochs is `max_epochs`. The column `epochs` is how many were run.
        if axis != "epochs":
            row.setdefault(axis, value)
    row |= cell.outcome.model_dump(exclude={"test", "reason"})
    for name in ("auc", "accuracy", "balanced_accuracy", "source"):
        row[f"test_{name}"] = getattr(cell.outcome.test, name, None)
    row["reason"] = cell.outcome.reason
    return row
