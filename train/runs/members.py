"""The data for models that are used together: an ensemble's members, or a student's teachers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sentinode import gate
from sentinode.arrays import Mask
from sentinode.data import open_data
from sentinode.data.splitting.splits import Split, split_again, split_data
from sentinode.errors import InputError, UsageError
from sentinode.formats.bundle import Manifest
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.imported import is_imported
from sentinode.formats.run import Run
from sentinode.formats.seen import MAX_TRAINED_SHARE
from sentinode.progress import Progress
from sentinode.settings import Setting
from sentinode.train.networks.checkpoints import TrainedModel
from sentinode.train.runs.inheritance import check_not_trained_on, patches_seen_by
from sentinode.wording import count


def check_together(models: Sequence[TrainedModel]) -> None:
    """Raise unless they score the same patches and classes, and the runs among them share a split."""
    runs = [model for model in models if isinstance(model.record, Run)]
    for run in runs[1:]:
        first = runs[0]
        if run.facts.fingerprint != first.facts.fingerprint or run.facts.positive != first.facts.positive:
            raise InputError(
                f"{run.folder} and {first.folder} differ in their split or classes, so one could be validated on the "
                "other's training patches. Train them on the same data."
            )
    for model in models:
        model.check_scores(models[0].facts)


def shared_split(
    models: Sequence[TrainedModel], data: str | Path | None, groups: str | Path | None, progress: Progress
) -> Split:
    """The runs' own split, from where its data was or from `data`. Bundles alone take any `data` that fits them.

    Validation patches that a model has learned from elsewhere are left out, unless that leaves too few.
    """
    split = _read_split(models, data, groups, progress)
    facts = split.record.facts
    for model in models:
        # A run's sources were checked against this split when it began.
        if not isinstance(model.record, Manifest):
            continue
        model.check_scores(facts)
        model.facts.check_spacing(facts.spacing_um, Path(split.record.path))
        # An imported model is taken to have learned all of a training split, so no part that we hold out would do.
        if facts.split_by == "official" or not is_imported(model.record):
            check_not_trained_on(split.valid_digests, [model], split)
    return _without_leaked_patches(split, models, progress)


def _read_split(
    models: Sequence[TrainedModel], data: str | Path | None, groups: str | Path | None, progress: Progress
) -> Split:
    runs = [model.record for model in models if isinstance(model.record, Run)]
    if runs:
        recorded = runs[0].data
        if data is None and not Path(recorded.path).exists():
            raise InputError(f"The run's data is no longer at {recorded.path}. Say where it is with {Setting('data')}.")
        path = data or recorded.path
        return split_again(recorded.facts, path, groups or recorded.groups, cache=True, progress=progress)
    if data is None:
        raise UsageError(f"A bundle does not say where its data is. Name labelled patches with {Setting('data')}.")
    return _split_for_bundle(models[0].facts, data, groups, progress)


def _split_for_bundle(facts: DataFacts, data: str | Path, groups: str | Path | None, progress: Progress) -> Split:
    """What was said of a bundle's data need not be said again: its positive class, and its spacing."""
    positive = facts.options.positive
    if positive is not None and set(open_data(data).classes) != set(facts.classes):
        positive = None
    options = DataOptions(positive=positive, valid_fraction=facts.options.valid_fraction)
    split = split_data(data, options, groups=groups, progress=progress)
    data_facts = split.record.facts
    if data_facts.spacing_um is not None or data_facts.fingerprint != facts.fingerprint:
        return split
    with_spacing = data_facts.model_copy(update={"spacing_um": facts.spacing_um})
    return replace(split, record=split.record.model_copy(update={"facts": with_spacing}))


def leaked_validation(split: Split, models: Sequence[TrainedModel]) -> Mask:
    """Which validation patches one of `models`, or an earlier model behind it, was trained on."""
    is_learned = patches_seen_by(models, split).train.holds(split.valid_digests)
    # An official split's own overlap has been reported, and is used as it is.
    return is_learned & ~split.seen.train.holds(split.valid_digests)


def leak_warning(is_leaked: Mask) -> str:
    """What to say of leaked validation patches that are used all the same."""
    return (
        f"A teacher may have been trained on {int(is_leaked.sum()):,} of the {len(is_leaked):,} validation patches, "
        "and too few others are left. The student does not train on them, but its figures on them may flatter it."
    )


def _without_leaked_patches(split: Split, models: Sequence[TrainedModel], progress: Progress) -> Split:
    is_leaked = leaked_validation(split, models)
    if not is_leaked.any():
        return split
    if is_leaked.mean() > MAX_TRAINED_SHARE and np.sum(~is_leaked) < gate.MIN_PATCHES:
        progress.note(leak_warning(is_leaked))
        return split
    leaked = count(int(is_leaked.sum()), "validation patch", "validation patches")
    progress.note(f"Leaving out {leaked} that an earlier model was trained on.")
    return replace(split, valid=split.valid[~is_leaked], valid_digests=split.valid_digests[~is_leaked])
