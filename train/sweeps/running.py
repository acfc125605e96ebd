"""Running a study's plan: what is missing, in which packs, and where."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sentinode.data import PatchSet
from sentinode.data.splitting.splits import Split, split_data
from sentinode.data.survey import survey
from sentinode.errors import InputError, Refusal, UsageError
from sentinode.formats.data import DataOptions
from sentinode.formats.sweep import LABELS, RUNS, SLIDES, Cell, Outcome, Sweep
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.atomic import real_path, sole_writer, write_arrays
from sentinode.system.cluster import Cluster
from sentinode.system.isolation import JobFailed, call_isolated
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.stream import stream_key
from sentinode.train.networks.checkpoints import start_checkpoints
from sentinode.train.networks.network import starting_network, starting_weights
from sentinode.train.runs.inheritance import check_not_trained_on
from sentinode.train.runs.single import check_suits_data
from sentinode.train.sweeps.ending import end_sweep
from sentinode.train.sweeps.folder import cells_to_run, continued, earlier_test_data
from sentinode.train.sweeps.pack import Pack, held_out_patches, patches_to_submit, run_pack
from sentinode.train.sweeps.study import Plan

DEFAULT_PACK = 6


@dataclass(frozen=True)
class Swept:
    """A sweep's record, the labelled test patches that it reports on, and the files that were left out."""

    sweep: Sweep
    test: PatchSet | None = None
    refused: tuple[Refusal, ...] = ()
    #: None after a dry run.
    report: Path | None = None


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
    engines: bool = True,
    progress: Progress = SILENT,
) -> Swept:
    """Add to `out` the cells of `plan` that it lacks, `pack` at a time, and write its report.

    Failed cells are tried again. With `engines`, each backbone's winner is exported, and tested as an engine.
    """
    folder = real_path(Path(out))
    options = _data_options(plan, positive, spacing_um)
    with sole_writer(folder):
        if dry_run:
            return Swept(_write_plan(folder, plan))
        if cluster is None:
            # A device that cannot be used is refused now, and not by each pack.
            Hardware.choose(device, threads, workers, progress)
        split = split_data(data, options, groups=groups, progress=progress)
        _check_starts(plan, split, folder, progress)
        _check_cells(plan, split)
        pcam = Path(test_data).resolve() if test_data else earlier_test_data(folder, split.record.facts)
        sweep, test = _with_data(plan.sweep, split, pcam, progress)
        sweep = continued(folder, sweep, plan.grid, overwrite)
        _write_labels(folder, split.valid.sample(_shared_limit(sweep)), test)
        sweep.write(folder)

        missing = cells_to_run(folder, sweep, plan.sweep)
        progress.note(f"{len(missing)} of {len(sweep.cells)} cells are to run.")
        progress.update("Cells", 0, len(missing))
        on_ray = Cluster(cluster, use_gpus=device != "cpu", threads=threads) if cluster and missing else nullcontext()
        with on_ray as ray:
            pack_threads = ray.threads if ray else threads
            packs = [
                Pack(folder, cells, split.record, pcam, plan.grid.weights, device, pack_threads, workers)
                for cells in _packed(missing, pack or DEFAULT_PACK)
            ]
            done = 0
            for outcomes in _run_packs(packs, ray, progress):
                sweep = sweep.with_outcomes(outcomes)
                sweep.write(folder)
                done += len(outcomes)
                progress.update("Cells", done, len(missing))
        sweep, report = end_sweep(folder, sweep, test if engines else None, device, threads, progress)
    return Swept(sweep, test, split.refused, report)


def _data_options(plan: Plan, positive: str | None, spacing_um: float | None) -> DataOptions:
    """The study's options, with the caller's in their place where they are given."""
    values = plan.options.model_dump()
    if positive is not None:
        values["positive"] = positive
    if spacing_um is not None:
        values["spacing_um"] = spacing_um
    return DataOptions.checked(**values)


def _write_plan(folder: Path, plan: Plan) -> Sweep:
    """A dry run deletes nothing, whatever else was asked, and leaves a begun sweep's record as it is."""
    sweep = continued(folder, plan.sweep, plan.grid, overwrite=False)
    if sweep.data is None:
        sweep.write(folder)
    else:
        sweep.write_results(folder)
    return sweep


def _check_starts(plan: Plan, split: Split, folder: Path, progress: Progress) -> None:
    """Refuse to start from a model that has learned the validation patches, or that this sweep could replace."""
    for weights in plan.grid.weights.values():
        starts = start_checkpoints(weights)
        check_not_trained_on(split.valid_digests, starts, split, progress)
        if any(real_path(start.folder).parent == folder / RUNS for start in starts):
            raise UsageError(
                f"The study starts from {weights}, a cell of {folder}. Name another folder with {Setting('out')}."
            )


def _check_cells(plan: Plan, split: Split) -> None:
    """Refuse now what a cell would refuse hours later, and download what the cells need."""
    built = set()
    for cell in plan.sweep.cells:
        settings = cell.settings
        check_suits_data(settings, split.record.facts)
        start_from = starting_weights(settings, plan.grid.weights.get(settings.weights))
        network_key = settings.model_dump_json(include={"timm", "input_size", "weights", "train_blocks"})
        # Only building a timm network shows whether it takes these weights, sizes and blocks.
        if settings.timm is not None and network_key not in built:
            starting_network(settings, split.record.facts, start_from)
            built.add(network_key)
    to_submit = patches_to_submit(split.record)
    needed = set(to_submit.source.files()) if to_submit else set()
    for source, reason in split.refused:
        if source in needed:
            raise InputError(f"Each cell's submission needs every test patch, but {source} {reason}")


def _shared_limit(sweep: Sweep) -> int | None:
    limits = {cell.settings.limit for cell in sweep.cells}
    if len(limits) > 1:
        raise InputError("The cells differ in `limit`, so they would be validated on different patches.")
    return limits.pop()


def _with_data(sweep: Sweep, split: Split, pcam: Path | None, progress: Progress) -> tuple[Sweep, PatchSet | None]:
    """The sweep with its data recorded, and its test patches. Those come from `pcam` if it is given."""
    if pcam and split.record.facts.layout != "kaggle":
        raise UsageError(
            f"Separate test data is only for Kaggle's download, whose test labels are hidden. "
            f"Leave out {Setting('test_data')}."
        )
    test = held_out_patches(split, pcam, _shared_limit(sweep), progress)
    changes: dict[str, object] = {"data": split.record}
    if test is not None:
        source = "PCam's valid and test files, without duplicates" if pcam else "the test split"
        changes["test_data"] = str(pcam) if pcam else None
        changes["test_patches"] = f"{len(test):,} patches of {source}"
        changes["test_fingerprint"] = survey(test, split.record.facts.shape).fingerprint()
    return sweep.model_copy(update=changes), test


def _write_labels(folder: Path, valid: PatchSet, test: PatchSet | None) -> None:
    labels = {}
    slide_numbers = {}
    for name, patches in (("valid", valid), ("test", test)):
        if patches is None:
            continue
        labels[name] = patches.truth
        if patches.slides is not None:
            _, slide_numbers[name] = np.unique(patches.slides.astype(str), return_inverse=True)
    write_arrays(folder / LABELS, **labels)
    write_arrays(folder / SLIDES, **slide_numbers)


def _packed(cells: Sequence[Cell], size: int) -> list[tuple[Cell, ...]]:
    """Packs of cells that one stream can feed. Cells with frozen blocks stand together, so that they share them."""
    by_stream: dict[object, list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=_frozen_base):
        by_stream[stream_key(cell.settings)].append(cell)
    packs = []
    for group in by_stream.values():
        packs += [tuple(group[start : start + size]) for start in range(0, len(group), size)]
    return packs


def _frozen_base(cell: Cell) -> tuple[str, ...]:
    return () if cell.settings.train_blocks is None else (cell.settings.backbone, cell.settings.weights)


def _run_packs(packs: list[Pack], cluster: Cluster | None, progress: Progress) -> Iterator[dict[str, Outcome]]:
    """When a pack fails its cells go on one by one, so that only the one at fault is lost."""
    results = cluster.map(run_pack, packs) if cluster else _run_here(packs, progress)
    alone = []
    for pack, result in results:
        if not isinstance(result, JobFailed):
            yield result
        elif len(pack.cells) > 1:
            progress.note(f"A pack of {len(pack.cells)} cells failed ({result}). They will continue one at a time.")
            alone += [replace(pack, cells=(cell,)) for cell in pack.cells]
        else:
            yield {pack.cells[0].name: Outcome(status="failed", reason=str(result))}
    if alone:
        yield from _run_packs(alone, cluster, progress)


def _run_here(packs: list[Pack], progress: Progress) -> Iterator[tuple[Pack, dict[str, Outcome] | JobFailed]]:
    for pack in packs:
        try:
            yield pack, call_isolated(run_pack, pack, progress)
        except JobFailed as failure:
            yield pack, failure
