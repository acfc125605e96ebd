"""Cross-validation: a run for each fold of the training split, and a score for each patch from the run without it.

The validation split is in no fold. No run learns from it or chooses its epoch on it, so `export` can calibrate and
gate the folds' ensemble there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.data import PatchSet
from sentinode.data.splitting.folds import fold_indices
from sentinode.data.splitting.splits import Split, split_data
from sentinode.data.survey import Survey
from sentinode.errors import InputError, Refusal, SentinodeError, UsageError
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.folds import MAX_FOLDS, OUT_OF_FOLD, Folds, OutOfFold
from sentinode.formats.run import Fold, Run, TrainSettings
from sentinode.logits import probabilities
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.atomic import sole_writer
from sentinode.system.outputs import Claim, Output
from sentinode.tables import write_table
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import run_checkpoint, start_checkpoints
from sentinode.train.networks.network import scoring_network, starting_network, starting_weights
from sentinode.train.runs.inheritance import check_not_trained_on
from sentinode.train.runs.recipes import resolve, weights_path
from sentinode.train.runs.single import (
    check_sources_are_elsewhere,
    check_suits_data,
    existing_run,
    new_run,
    remove_folds,
    remove_run,
    train_run,
)


@dataclass(frozen=True)
class CrossValidated:
    """The out-of-fold figures, each fold's run, and the files that could not be read and were left out."""

    out_of_fold: OutOfFold
    runs: tuple[Run, ...]
    refused: tuple[Refusal, ...]


@dataclass(frozen=True)
class _FoldPlan:
    folder: Path
    settings: TrainSettings
    #: Its `valid` patches are those that the fold holds out.
    split: Split
    #: Their indices among all the folds' patches.
    held_out: Ints


def train_folds(
    data: str | Path,
    out: str | Path,
    folds: int = 5,
    *,
    groups: str | Path | None = None,
    options: DataOptions | None = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **settings: Any,
) -> CrossValidated:
    """As `train`, once for each of `folds` folds. Run again, it does only what is missing."""
    if not 2 <= folds <= MAX_FOLDS:
        raise UsageError(f"The number of folds must be from 2 to {MAX_FOLDS}.")
    folder = Path(out)
    resolved = resolve(**settings)
    weights = weights_path(settings.get("weights"))
    hardware = Hardware.choose(device, threads, workers, progress)
    split = split_data(data, options, groups=groups, progress=progress)
    whole = Survey(split.train, split.train_digests)[split.train.sample_places(resolved.limit)]
    record = Folds(count=folds, by_slide=whole.patches.slides is not None)

    starts = start_checkpoints(weights)
    check_sources_are_elsewhere(starts, folder)
    check_suits_data(resolved, split.record.facts)
    plans = list(_plan_folds(record.folders(folder), resolved, split, whole))
    # Every patch is held out of some fold.
    check_not_trained_on(whole.digests, starts, split, progress)
    check_not_trained_on(split.valid_digests, starts, split)
    if not record.by_slide and split.record.facts.split_by == "official":
        progress.note(
            f"Slide ids are unknown, so one slide may be in several folds, which flatters. "
            f"Give them with {Setting('groups')}."
        )

    with sole_writer(folder):
        try:
            figures = _existing_figures(folder, record, plans)
        except InputError:
            if not overwrite:
                raise
            # Whatever can still be refused is refused before anything is deleted.
            starting_network(resolved, split.record.facts, starting_weights(resolved, weights))
            remove_folds(folder)
            for run_folder in (folder, *record.folders(folder)):
                remove_run(run_folder)
            figures = None
        if figures is None:
            record.write(folder)
        runs = tuple(_train_fold(plan, hardware, weights, progress) for plan in plans)
        if figures is None:
            figures = _score_out_of_fold(folder, plans, runs, whole.patches, hardware, progress)
            record.model_copy(update={"out_of_fold": figures}).write(folder)
    return CrossValidated(figures, runs, split.refused)


def _plan_folds(folders: Sequence[Path], settings: TrainSettings, split: Split, whole: Survey) -> Iterator[_FoldPlan]:
    for index, (trained_on, held_out) in enumerate(fold_indices(whole, len(folders))):
        train, valid = whole[trained_on], whole[held_out]
        fold = Fold(number=index + 1, of=len(folders), fingerprint=valid.fingerprint())
        # It keeps the whole split's record, by which `export` finds the patches that no fold has seen.
        fold_split = replace(
            split, train=train.patches, train_digests=train.digests, valid=valid.patches, valid_digests=valid.digests
        )
        yield _FoldPlan(folders[index], settings.model_copy(update={"fold": fold}), fold_split, held_out)


def _existing_figures(folder: Path, wanted: Folds, plans: Sequence[_FoldPlan]) -> OutOfFold | None:
    """The figures in `folder`, if they are those of its runs as they stand. Anything else there is refused."""
    if Run.is_in(folder):
        raise InputError(
            f"{folder} holds a run without folds. Change {Setting('out')}, or pass {Setting('overwrite', True)}."
        )
    stored = Folds.read(folder) if Folds.is_in(folder) else None
    claim = Claim({"folds": stored.count}) if stored else None
    Output(folder, (Folds.FILE, OUT_OF_FOLD), {"folds": wanted.count}, claim).check_same(overwrite=False)
    runs = [existing_run(plan.folder, new_run(plan.settings, plan.split)) for plan in plans]
    if stored is None or stored.out_of_fold is None or not (folder / OUT_OF_FOLD).exists():
        return None
    hashes = tuple(run.weights_sha256 if run else None for run in runs)
    return stored.out_of_fold if stored.out_of_fold.weights_sha256 == hashes else None


def _train_fold(plan: _FoldPlan, hardware: Hardware, weights: Path | None, progress: Progress) -> Run:
    run = train_run(plan.folder, plan.settings, plan.split, hardware, weights, progress=progress).run
    if run.status == "diverged":
        raise SentinodeError(
            f"{plan.folder} diverged in epoch {len(run.history) + 1}. Train with a lower {Setting('lr')}."
        )
    return run


def _score_out_of_fold(
    folder: Path,
    plans: Sequence[_FoldPlan],
    runs: Sequence[Run],
    patches: PatchSet,
    hardware: Hardware,
    progress: Progress,
) -> OutOfFold:
    facts = runs[0].data.facts
    logits = np.empty((len(patches), len(facts.classes)), np.float32)
    fold_numbers = np.empty(len(patches), np.int64)
    # bfloat16 would add its rounding to every score.
    hardware = hardware.exact()
    for number, plan in enumerate(plans, 1):
        network = scoring_network(run_checkpoint(plan.folder))
        hardware.place(network)
        [fold_logits] = hardware.logits([network], plan.split.valid, f"Scoring fold {number}", progress)
        logits[plan.held_out] = fold_logits
        fold_numbers[plan.held_out] = number
    if not np.isfinite(logits).all():
        raise SentinodeError(
            f"The folds in {folder} give scores that are not finite. Train with a lower {Setting('lr')}."
        )
    _write_scores(folder / OUT_OF_FOLD, patches, fold_numbers, logits, facts)
    return OutOfFold(
        patches=len(patches),
        auc=metrics.auc(logits, patches.truth),
        fold_aucs=tuple(metrics.auc(logits[plan.held_out], plan.split.valid.truth) for plan in plans),
        weights_sha256=tuple(str(run.weights_sha256) for run in runs),
    )


def _write_scores(path: Path, patches: PatchSet, fold_numbers: Ints, logits: Floats, facts: DataFacts) -> None:
    columns: dict[str, list[Any]] = {"id": patches.ids.tolist(), "fold": fold_numbers.tolist()}
    if patches.slides is not None:
        columns["slide"] = patches.slides.tolist()
    columns["label"] = [facts.classes[label] for label in patches.truth]
    by_class = probabilities(logits)
    for name, label in facts.probability_columns.items():
        columns[name] = by_class[:, label].tolist()
    write_table(path, list(columns), zip(*columns.values(), strict=True))
