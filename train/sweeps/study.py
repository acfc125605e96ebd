"""A study is a TOML file of settings and axes. Its plan is a cell for each combination and seed."""

import math
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from sentinode.errors import InputError, UsageError, check_choice
from sentinode.formats.bundle import bundle_folder
from sentinode.formats.data import DataOptions
from sentinode.formats.run import PUBLISHED_WEIGHTS, TrainSettings
from sentinode.formats.stored import Frozen, explain
from sentinode.formats.sweep import Cell, Finding, Published, Sweep, folder_name
from sentinode.tables import read_table, read_text
from sentinode.train.runs.recipes import resolve, weights_path
from sentinode.wording import count

MAX_CELLS = 10_000
# Of a label in a cell's name. A longer one keeps its end.
_MAX_LABEL_LENGTH = 40
_SHIPPED = Path(__file__).parent / "studies"


class _Study(Frozen):
    title: str = ""
    citation: str = ""
    published: str | None = None
    findings: tuple[Finding, ...] = ()
    seeds: int = Field(1, ge=1)
    data: DataOptions = DataOptions()
    settings: dict[str, Any] = Field(default_factory=dict)
    #: A setting with a list of values, or a name of the study's own with a table of named groups of settings.
    axes: dict[str, list[str | bool | int | float] | dict[str, dict[str, Any]]] = Field(min_length=1)


class Grid:
    """All of a study's cells at one scale. A plan is a slice of them, and a folder may hold several slices."""

    def __init__(self, path: Path, study: _Study, epochs: int | None, limit: int | None) -> None:
        self._path = path
        self._study = study
        self._epochs = epochs
        self._limit = limit
        #: For each axis, the settings that each of its labels stands for.
        self.axes = {key: _choices(path, key, values) for key, values in study.axes.items()}
        #: The files, runs and bundles that the cells planned so far start from, by their hash.
        self.weights: dict[str, Path] = {}
        self._resolved: dict[tuple[str, ...], TrainSettings] = {}

    def has(self, labels: dict[str, str]) -> bool:
        """Whether `labels` name a value on each of the study's axes, and nothing else."""
        return list(labels) == list(self.axes) and all(label in self.axes[key] for key, label in labels.items())

    def cell(self, labels: dict[str, str], seed: int) -> Cell:
        """The planned cell with these labels and this seed."""
        name = "_".join([*map(_name_part, labels.values()), f"seed{seed}"])
        settings = _scaled(self.settings(labels), seed, self._epochs, self._limit)
        return Cell(name=name, axes=labels, settings=settings)

    def settings(self, labels: dict[str, str]) -> TrainSettings:
        """The study's own settings for these labels, before any scaling down."""
        combination = tuple(labels.values())
        if combination not in self._resolved:
            layers = [self.axes[key][label] for key, label in labels.items()]
            self._resolved[combination] = self._resolve(_merged(self._study.settings, *layers))
        return self._resolved[combination]

    def _resolve(self, values: dict[str, Any]) -> TrainSettings:
        weights = values.get("weights", "none")
        if weights not in (*PUBLISHED_WEIGHTS, "none"):
            beside_study = self._path.parent / str(weights)
            values["weights"] = beside_study if beside_study.exists() else bundle_folder(str(weights))
        try:
            settings = resolve(**values)
        except UsageError as error:
            raise InputError(f"{self._path}: {error}") from None
        start = weights_path(values.get("weights"))
        if start is not None:
            self.weights[settings.weights] = start
        return settings

    def sort_key(self, cell: Cell) -> tuple[int, ...]:
        """A key that sorts cells into the study's order."""
        positions = [list(self.axes[key]).index(label) for key, label in cell.axes.items()]
        return (*positions, cell.settings.seed)

    def scaled_down(self, cells: Sequence[Cell]) -> tuple[str, ...]:
        """Each way in which `cells` are less than the study."""
        ways = []
        study_size = _combination_count(self.axes) * self._study.seeds
        if len(cells) < study_size:
            ways.append(f"{len(cells)} of the study's {study_size} cells")
        narrowed = []
        for key, choices in self.axes.items():
            used = {cell.axes[key] for cell in cells}
            labels = [label for label in choices if label in used]
            if len(labels) < len(choices):
                narrowed.append(f"{key}={','.join(labels)}")
        if narrowed:
            ways.append(f"only {', '.join(narrowed)}")
        seeds_by_setting = Counter(tuple(cell.axes.values()) for cell in cells)
        seeds = max(seeds_by_setting.values())
        if seeds < self._study.seeds:
            ways.append(f"{seeds} of {self._study.seeds} seeds")
        if self._epochs is not None and any(self._epochs < self.settings(cell.axes).epochs for cell in cells):
            ways.append(f"at most {count(self._epochs, 'epoch')}")
        if self._limit is not None:
            ways.append(f"at most {self._limit} patches of each split")
        return tuple(ways)


@dataclass(frozen=True)
class Plan:
    """A sweep in which every cell is still planned, how its data is split, and the study that it is a slice of."""

    sweep: Sweep
    options: DataOptions
    grid: Grid


def plan_sweep(
    study: str | Path,
    *,
    only: Sequence[str] = (),
    epochs: int | None = None,
    limit: int | None = None,
    seeds: int | None = None,
) -> Plan:
    """The plan of a shipped study or a TOML file, scaled down by the other arguments."""
    path, content = _read(str(study))
    if seeds is not None and seeds < 1:
        raise UsageError("The number of seeds must be at least 1.")
    grid = Grid(path, content, epochs, limit)
    axes = _narrowed(grid.axes, only)
    repeats = seeds or content.seeds
    size = _combination_count(axes) * repeats
    if size > MAX_CELLS:
        raise InputError(f"{path} makes {size:,} cells; the limit is {MAX_CELLS:,}.")
    cells = []
    for combination in product(*axes.values()):
        labels = dict(zip(axes, combination, strict=True))
        first_seed = grid.settings(labels).seed
        cells += [grid.cell(labels, seed) for seed in range(first_seed, first_seed + repeats)]
    _check_folder_names(path, grid, cells)
    sweep = Sweep(
        title=content.title or path.stem,
        citation=content.citation,
        findings=content.findings,
        published=_published(path.parent / content.published) if content.published else (),
        scaled_down=grid.scaled_down(cells),
        cells=tuple(cells),
    )
    return Plan(sweep, content.data, grid)


def _combination_count(axes: dict[str, dict[str, Any]]) -> int:
    return math.prod(len(choices) for choices in axes.values())


def _check_folder_names(path: Path, grid: Grid, cells: Sequence[Cell]) -> None:
    """Each cell needs a folder of its own, in a later slice too, and on a file system that ignores case."""
    for key, choices in grid.axes.items():
        if len({_name_part(label).lower() for label in choices}) < len(choices):
            raise InputError(f"{path} has values on the axis {key!r} that make the same folder name. Rename one.")
    if len({cell.name.lower() for cell in cells}) < len(cells):
        raise InputError(f"{path} has values that make the same folder name for two cells. Rename one.")


def _name_part(label: str) -> str:
    return folder_name(label)[-_MAX_LABEL_LENGTH:].lstrip(".-")


def _read(study: str) -> tuple[Path, _Study]:
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}
    path = Path(study) if Path(study).is_file() else shipped.get(study)
    if path is None:
        raise UsageError(f"{study} is not a file, nor one of the shipped studies: {', '.join(shipped)}.")
    try:
        return path, _Study.model_validate(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, ValidationError, RecursionError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise InputError(f"{path} is not a valid study. {cause}.") from None


def _published(path: Path) -> tuple[Published, ...]:
    columns = list(Published.model_fields)
    rows = [dict(zip(columns, row, strict=True)) for row in read_table(path, *columns)]
    try:
        return tuple(Published.model_validate(row) for row in rows)
    except ValidationError as error:
        raise InputError(f"{path} has a cell that cannot be read. {explain(error)}.") from None


def _choices(path: Path, key: str, values: list[Any] | dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The settings that each value of an axis stands for, by its label."""
    choices = values if isinstance(values, dict) else {str(value): {key: value} for value in values}
    if not choices or len(choices) < len(values):
        raise InputError(f"{path}: the axis {key!r} is empty or repeats a value.")
    if any("seed" in settings for settings in choices.values()):
        raise InputError(f"{path}: the seed cannot be on an axis. Give `seeds = N` at the top.")
    return choices


def _narrowed(axes: dict[str, dict[str, Any]], only: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The axes with only the values that terms such as `lr=0.1,0.01` ask for. An axis with no term keeps all."""
    wanted: dict[str, set[str]] = {}
    for term in only:
        key, _, values = term.partition("=")
        key = key.strip().replace("batch-size", "batch_size")
        check_choice("axis", key, axes)
        labels = {_canonical(label): label for label in axes[key]}
        for value in values.split(","):
            label = labels.get(_canonical(value), value)
            check_choice(key, label, axes[key])
            wanted.setdefault(key, set()).add(label)
    narrowed = dict(axes)
    for key, wanted_labels in wanted.items():
        narrowed[key] = {label: settings for label, settings in axes[key].items() if label in wanted_labels}
    return narrowed


def _canonical(label: str) -> float | str:
    """So that 1e-4 finds 0.0001."""
    try:
        return float(label)
    except ValueError:
        return label.strip()


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. Tables, such as `stopping`, are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                merged[key] = merged[key] | value
            else:
                merged[key] = value
    return merged


def _scaled(settings: TrainSettings, seed: int, epochs: int | None, limit: int | None) -> TrainSettings:
    values = settings.model_dump() | {"seed": seed}
    if limit is not None:
        values["limit"] = limit
    if epochs is not None and epochs < settings.epochs:
        values["epochs"] = epochs
        if settings.schedule == "milestones":
            values["milestones"] = [max(1, round(epoch * epochs / settings.epochs)) for epoch in settings.milestones]
    return TrainSettings.checked(**values)
