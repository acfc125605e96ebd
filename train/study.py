"""A study is a TOML file of settings and axes. Its plan is a cell for each combination and seed."""

import math
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from sentinode.errors import InputError, UsageError, check_choice
from sentinode.formats.data import DataOptions
from sentinode.formats.run import TrainSettings
from sentinode.formats.stored import Frozen, explain
from sentinode.formats.sweep import Cell, Finding, Published, Sweep
from sentinode.tables import read_table, read_text
from sentinode.train.recipes import resolve

MAX_CELLS = 10_000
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


@dataclass(frozen=True)
class Plan:
    """A sweep in which every cell is still planned, how its data is split, and its weights files by hash."""

    sweep: Sweep
    options: DataOptions
    weights: dict[str, Path]


def plan_sweep(
    study: str | Path,
    *,
    only: Sequence[str] = (),
    epochs: int | None = None,
    limit: int | None = None,
    seeds: int | None = None,
) -> Plan:
    """The plan of a shipped study or a TOML file, scaled down by the other arguments."""
    path, found = _read(str(study))
    if seeds is not None and seeds < 1:
        raise UsageError("--seeds must be at least 1.")
    axes = {key: _choices(path, key, values) for key, values in found.axes.items()}
    whole = math.prod(map(len, axes.values())) * found.seeds
    axes = _narrowed(axes, only)
    repeats = seeds or found.seeds
    if (count := math.prod(map(len, axes.values())) * repeats) > MAX_CELLS:
        raise InputError(f"{path} makes {count:,} cells; the limit is {MAX_CELLS:,}.")
    cells, capped = [], False
    weights: dict[str, Path] = {}
    for combination in product(*(choices.items() for choices in axes.values())):
        values = _merged(found.settings, *(settings for _, settings in combination))
        if (file := values.get("weights", "none")) not in ("imagenet", "none"):
            values["weights"] = file = (path.parent / str(file)).resolve()
        try:
            settings = resolve(**values)
        except UsageError as error:
            raise InputError(f"{path}: {error}") from None
        weights |= {settings.weights: file} if isinstance(file, Path) else {}
        capped |= epochs is not None and epochs < settings.epochs
        labels = {key: label for key, (label, _) in zip(axes, combination, strict=True)}
        for seed in range(settings.seed, settings.seed + repeats):
            name = "_".join(
                [*(re.sub(r"[^\w.-]+", "-", label)[-40:].lstrip(".-") for label in labels.values()), f"seed{seed}"]
            )
            cells.append(Cell(name=name, axes=labels, settings=_scaled(settings, seed, epochs, limit)))
    if len({cell.name.lower() for cell in cells}) < len(cells):
        raise InputError(f"{path} has values on one axis that make the same folder name. Rename one.")
    scaled_down = {
        f"{count} of the study's {whole} cells": count < whole,
        f"only {', '.join(only)}": bool(only),
        f"{repeats} of {found.seeds} seeds": repeats < found.seeds,
        f"at most {epochs} epoch{'s' * (epochs != 1)}": capped,
        f"at most {limit} patches of each split": limit is not None,
    }
    sweep = Sweep(
        title=found.title or path.stem,
        citation=found.citation,
        findings=found.findings,
        published=_published(path.parent / found.published) if found.published else (),
        scaled_down=tuple(text for text, applies in scaled_down.items() if applies),
        cells=tuple(cells),
    )
    return Plan(sweep, found.data, weights)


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
    try:
        return tuple(
            Published.model_validate(dict(zip(columns, row, strict=True))) for row in read_table(path, *columns)
        )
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
    wanted: dict[str, set[str]] = {}
    for term in only:
        key, _, values = term.partition("=")
        check_choice("axis in --only", key := key.strip().replace("batch-size", "batch_size"), axes)
        labels = {_canonical(label): label for label in axes[key]}
        for value in values.split(","):
            check_choice(key, label := labels.get(_canonical(value), value), axes[key])
            wanted.setdefault(key, set()).add(label)
    return {
        key: {label: settings for label, settings in choices.items() if label in wanted.get(key, choices)}
        for key, choices in axes.items()
    }


def _canonical(label: str) -> float | str:
    """So that 1e-4 finds 0.0001."""
    try:
        return float(label)
    except ValueError:
        return label.strip()


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both else value
    return merged


def _scaled(settings: TrainSettings, seed: int, epochs: int | None, limit: int | None) -> TrainSettings:
    values = settings.model_dump() | {"seed": seed, "limit": settings.limit if limit is None else limit}
    if epochs is not None and epochs < settings.epochs:
        values["epochs"] = epochs
        if settings.schedule == "milestones":
            values["milestones"] = [max(1, round(at * epochs / settings.epochs)) for at in settings.milestones]
    return TrainSettings.checked(**values)
