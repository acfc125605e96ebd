"""The data for models that are used together: an ensemble's members, or a student's teachers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sentinode.data.splits import Split, split_again, split_data
from sentinode.errors import InputError, UsageError
from sentinode.formats.bundle import Manifest
from sentinode.formats.data import DataOptions
from sentinode.formats.run import Run
from sentinode.progress import Progress
from sentinode.train.checkpoints import TrainedModel
from sentinode.train.inheritance import check_not_trained_on, patches_seen_by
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

    Validation patches that a model has learned from elsewhere are left out.
    """
    split = _read_split(models, data, groups, progress)
    bundles = [model for model in models if isinstance(model.record, Manifest)]
    for bundle in bundles:
        bundle.check_scores(split.record.facts)
        bundle.facts.check_spacing(split.record.facts.spacing_um, Path(split.record.path))
    # A run's sources were checked against this split when it began.
    check_not_trained_on(split.valid_digests, bundles, split)
    return _without_leaked_patches(split, models, progress)


def _read_split(
    models: Sequence[TrainedModel], data: str | Path | None, groups: str | Path | None, progress: Progress
) -> Split:
    runs = [model.record for model in models if isinstance(model.record, Run)]
    if runs:
        recorded = runs[0].data
        if data is None and not Path(recorded.path).exists():
            raise InputError(f"The run's data is no longer at {recorded.path}. Say where it is with `data=`.")
        path = data or recorded.path
        return split_again(recorded.facts, path, groups or recorded.groups, cache=True, progress=progress)
    if data is None:
        raise UsageError("A bundle does not say where its data is. Name labelled patches with `data=`.")
    options = DataOptions(valid_fraction=models[0].facts.options.valid_fraction)
    return split_data(data, options, groups=groups, progress=progress)


def _without_leaked_patches(split: Split, models: Sequence[TrainedModel], progress: Progress) -> Split:
    is_learned = patches_seen_by(models, split).train.holds(split.valid_digests)
    # An official split's own overlap has been reported, and is used as it is.
    is_leaked = is_learned & ~split.seen.train.holds(split.valid_digests)
    if not is_leaked.any():
        return split
    leaked = count(int(is_leaked.sum()), "validation patch", "validation patches")
    progress.note(f"Leaving out {leaked} that an earlier model was trained on.")
    return replace(split, valid=split.valid[~is_leaked], valid_digests=split.valid_digests[~is_leaked])
