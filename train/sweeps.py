"""Running a study's plan: what is missing, in which packs, and where."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sentinode.atomic import real_path, sole_writer, write_arrays
from sentinode.cluster import Cluster
from sentinode.data import PatchSet
from sentinode.data.splits import Split, split_data
from sentinode.data.survey import survey
from sentinode.errors import InputError, Refusal, UsageError, some
from sentinode.formats.data import DataOptions
from sentinode.formats.run import BEST_WEIGHTS
from sentinode.formats.sweep import LABELS, LOGITS, REPORT, RESULTS, SLIDES, SUBMISSION, Cell, Outcome, Sweep
from sentinode.isolation import JobFailed, call_isolated
from sentinode.progress import SILENT, Progress
from sentinode.results import Output
from sentinode.train.hardware import Hardware
from sentinode.train.network import starting_weights
from sentinode.train.pack import Pack, held_out_patches, patches_to_submit, run_pack
from sentinode.train.recipes import as_begun
from sentinode.train.runs import new_run, remove_run
from sentinode.train.stream import stream_key
from sentinode.train.study import Plan

DEFAULT_PACK = 6
_ENDED = ("finished", "diverged")


@dataclass(frozen=True)
class Swept:
    """A sweep's record, the labelled test patches that it reports on, and the files that were left out."""

    sweep: Sweep
    test: PatchSet | None = None
    refused: tuple[Refusal, ...] = ()


def run_sweep(
    plan: Plan,
    data: str | Path,
    out: str | Path,
    *,
    dry_run: bool = False,
    test_data: str | Path | None = None,
    pack: int | None = None,
    cluster: str | None = None,
    groups: str | Path | None = None,
    positive: str | None = None,
    spacing_um: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Swept:
    """Run the cells of `plan` that `out` lacks, `pack` at a time. Failed ones are tried again."""
    folder = real_path(Path(out))
    given = {name: value for name, value in (("positive", positive), ("spacing_um", spacing_um)) if value is not None}
    options = DataOptions.checked(**plan.options.model_dump() | given)
    with sole_writer(folder), ExitStack() as stack:
        if dry_run:
            # A dry run deletes nothing, whatever else was asked, and leaves a begun sweep's record as it is.
            sweep = _continued(folder, plan.sweep, overwrite=False)
            if sweep.data is None:
                sweep.write(folder)
            else:
                sweep.write_results(folder)
            return Swept(sweep)
        if cluster is None:
            Hardware.choose(device, threads, workers, progress)
        split = split_data(data, options, groups=groups, progress=progress)
        for cell in plan.sweep.cells:
            new_run(cell.settings, split, "")
            starting_weights(cell.settings)
        needed = set(kaggle.source.files()) if (kaggle := patches_to_submit(split.record)) else set()
        for source, reason in split.refused:
            if source in needed:
                raise InputError(f"Each cell's submission needs every test patch, but {source} {reason}")
        official = Path(test_data).resolve() if test_data else None
        sweep, test = _with_data(plan.sweep, split, official, progress)
        sweep = _continued(folder, sweep, overwrite)
        _write_labels(folder, split.valid.sample(sweep.cells[0].settings.limit), test)
        sweep.write(folder)

        missing = [cell for cell in sweep.cells if cell.outcome.status not in _ENDED]
        ray = (
            stack.enter_context(Cluster(cluster, use_gpus=device != "cpu", threads=threads))
            if cluster and missing
            else None
        )
        blank = Pack(folder, (), split.record, official, plan.weights, device, ray.threads if ray else threads, workers)
        progress.note(f"{len(missing)} of {len(sweep.cells)} cells are to run.")
        progress.update("Cells", 0, len(missing))
        done = 0
        for outcomes in _run(
            [replace(blank, cells=cells) for cells in _packed(missing, pack or DEFAULT_PACK)], ray, progress
        ):
            sweep = sweep.with_outcomes(outcomes)
            sweep.write(folder)
            progress.update("Cells", done := done + len(outcomes), len(missing))
    return Swept(sweep, test, split.refused)


def _with_data(sweep: Sweep, split: Split, official: Path | None, progress: Progress) -> tuple[Sweep, PatchSet | None]:
    if len(limits := {cell.settings.limit for cell in sweep.cells}) > 1:
        raise InputError("The cells differ in `limit`, so they would be validated on different patches.")
    if official and split.record.facts.layout != "kaggle":
        raise UsageError("--test-data is for Kaggle's download, whose test labels are hidden. Leave it out.")
    test = held_out_patches(split, official, limits.pop(), progress)
    described = None
    if test is not None:
        source = "PCam's valid and test files, without duplicates" if official else "the test split"
        described = f"{len(test):,} patches of {source}"
    fingerprint = None if test is None else survey(test, split.record.facts.shape).fingerprint()
    return sweep.model_copy(
        update={"data": split.record, "test_patches": described, "test_fingerprint": fingerprint}
    ), test


def _continued(folder: Path, sweep: Sweep, overwrite: bool) -> Sweep:
    """`sweep` with the outcomes that `folder` already has. Work that does not fit it is kept unless `overwrite`."""
    if not Sweep.is_in(folder):
        Output(folder, (RESULTS, REPORT), {}, claim=None).check_same(overwrite)
        return sweep
    old = Sweep.read(folder)
    if old.data is not None:
        sweep = _as_begun(sweep, old)
    if sweep.data is None:
        sweep = sweep.model_copy(
            update={name: getattr(old, name) for name in ("data", "test_patches", "test_fingerprint")}
        )
    same_data = old.data is None or (sweep.data is not None and old.data.facts == sweep.data.facts)
    wanted = {cell.name: cell.settings for cell in sweep.cells} if same_data else {}
    kept = [cell for cell in old.cells if wanted.get(cell.name) == cell.settings]
    misfits = [cell for cell in old.cells if wanted.get(cell.name) != cell.settings and cell.folder(folder).exists()]
    if misfits and not overwrite:
        raise InputError(
            f"{folder} holds {len(misfits)} cells of {'other settings' if same_data else 'other data'}: "
            f"{some((cell.name for cell in misfits), 3)}. Change --out, or pass --overwrite to delete them."
        )
    for cell in misfits:
        remove_run(cell.folder(folder))
        for name in (LOGITS, SUBMISSION):
            (cell.folder(folder) / name).unlink(missing_ok=True)
    if old.test_fingerprint != sweep.test_fingerprint:
        # The runs stay, and are only scored again.
        return sweep
    intact = [
        cell
        for cell in kept
        if cell.outcome.status != "finished"
        or all((cell.folder(folder) / name).exists() for name in (BEST_WEIGHTS, LOGITS))
    ]
    return sweep.with_outcomes({cell.name: cell.outcome for cell in intact})


def _as_begun(sweep: Sweep, old: Sweep) -> Sweep:
    """All of a sweep's cells keep to the recipe as it was when the sweep began, so that they can be compared."""
    cells = list(sweep.cells)
    planned = {cell.name: cell.settings for cell in cells}
    for stored in old.cells:
        wanted = planned.get(stored.name)
        if wanted is not None and as_begun(wanted, stored.settings) != wanted:
            cells = [cell.model_copy(update={"settings": as_begun(cell.settings, stored.settings)}) for cell in cells]
            break
    return sweep.model_copy(update={"cells": tuple(cells)})


def _write_labels(folder: Path, valid: PatchSet, test: PatchSet | None) -> None:
    sets = {name: patches for name, patches in (("valid", valid), ("test", test)) if patches is not None}
    write_arrays(folder / LABELS, **{name: patches.truth for name, patches in sets.items()})
    numbered = {
        name: np.unique(patches.slides.astype(str), return_inverse=True)[1]
        for name, patches in sets.items()
        if patches.slides is not None
    }
    write_arrays(folder / SLIDES, **numbered)


def _packed(cells: Sequence[Cell], size: int) -> list[tuple[Cell, ...]]:
    by_stream: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_stream[stream_key(cell.settings)].append(cell)
    return [tuple(group[start : start + size]) for group in by_stream.values() for start in range(0, len(group), size)]


def _run(packs: list[Pack], cluster: Cluster | None, progress: Progress) -> Iterator[dict[str, Outcome]]:
    """When a pack fails its cells go on one by one, so that only the one at fault is lost."""
    alone = []
    for pack, result in cluster.map(run_pack, packs) if cluster else _here(packs, progress):
        if not isinstance(result, JobFailed):
            yield result
        elif len(pack.cells) > 1:
            progress.note(f"A pack of {len(pack.cells)} cells failed ({result}). They will continue one at a time.")
            alone += [replace(pack, cells=(cell,)) for cell in pack.cells]
        else:
            yield {pack.cells[0].name: Outcome(status="failed", reason=str(result))}
    if alone:
        yield from _run(alone, cluster, progress)


def _here(packs: list[Pack], progress: Progress) -> Iterator[tuple[Pack, dict[str, Outcome] | JobFailed]]:
    for pack in packs:
        try:
            yield pack, call_isolated(run_pack, pack, progress)
        except JobFailed as failure:
            yield pack, failure
