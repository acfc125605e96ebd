"""A pack: some of a sweep's cells, trained at once from one stream, in a process of their own."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinode.atomic import sole_writer, write_arrays
from sentinode.data import PatchSet
from sentinode.data.kaggle import SUBMISSION_COLUMNS, official_test_patches, submission_patches
from sentinode.data.layouts import SAMPLE_SUBMISSION
from sentinode.data.splits import Split, split_again
from sentinode.formats.data import DataRecord
from sentinode.formats.run import Run
from sentinode.formats.sweep import LOGITS, SUBMISSION, Cell, HeldOut, Outcome
from sentinode.progress import SILENT, Progress
from sentinode.scores import decisions, probabilities
from sentinode.tables import write_table
from sentinode.train.frozen import shared_logits
from sentinode.train.hardware import Hardware
from sentinode.train.learner import Learner
from sentinode.train.loop import fit, one_hot
from sentinode.train.network import load_run, starting_weights
from sentinode.train.runs import existing_run, new_run

# A worker that has just lost its parent or its cluster takes a moment to let go of its runs.
_LOCK_WAIT_S = 30


@dataclass(frozen=True)
class Pack:
    """All that a worker needs, given the same paths."""

    folder: Path
    cells: tuple[Cell, ...]
    data: DataRecord
    test_data: Path | None
    weights: dict[str, Path]
    device: str
    threads: int | None
    workers: int | None


def held_out_patches(split: Split, test_data: Path | None, limit: int | None, progress: Progress) -> PatchSet | None:
    """The labelled patches that a sweep reports on, if there are any."""
    patches = official_test_patches(test_data, split.record.facts.shape, progress) if test_data else split.test
    return None if patches is None or patches.labels is None else patches.sample(limit)


def patches_to_submit(data: DataRecord) -> PatchSet | None:
    """Kaggle's test patches, where the data is its download."""
    wanted = data.facts.layout == "kaggle" and data.facts.positive is not None
    return submission_patches(Path(data.path)) if wanted and Path(data.path, SAMPLE_SUBMISSION).exists() else None


def run_pack(pack: Pack, progress: Progress) -> dict[str, Outcome]:
    """Bring each cell to its end, and score it."""
    hardware = Hardware.choose(pack.device, pack.threads, pack.workers)
    split = split_again(pack.data.facts, pack.data.path, pack.data.groups, cache=True)
    limit = pack.cells[0].settings.limit
    scored = {"valid": split.valid.sample(limit)}
    if (test := held_out_patches(split, pack.test_data, limit, SILENT)) is not None:
        scored["test"] = test
    with ExitStack() as stack:
        for cell in pack.cells:
            stack.enter_context(sole_writer(cell.folder(pack.folder), _LOCK_WAIT_S))
        _train(pack, split, scored["valid"], hardware, progress)
        return _score(pack, scored, hardware, progress)


def _train(pack: Pack, split: Split, valid: PatchSet, hardware: Hardware, progress: Progress) -> None:
    patches = split.train.sample(pack.cells[0].settings.limit)
    targets = one_hot(patches.truth, len(pack.data.facts.classes))
    learners = []
    for cell in pack.cells:
        folder, run = cell.folder(pack.folder), new_run(cell.settings, split, str(hardware))
        if (existing_run(folder, run) or run).status == "running":
            weights = starting_weights(cell.settings, pack.weights.get(cell.settings.weights))
            learners.append(Learner(folder, run, targets, hardware, weights))
    if learners:
        fit(learners, patches, valid, hardware, progress)


def _score(pack: Pack, scored: dict[str, PatchSet], hardware: Hardware, progress: Progress) -> dict[str, Outcome]:
    runs = {cell.name: Run.read(cell.folder(pack.folder)) for cell in pack.cells}
    outcomes = {
        name: Outcome(status="diverged", epochs=len(run.history), reason=f"not finite in epoch {len(run.history) + 1}")
        for name, run in runs.items()
        if run.status == "diverged"
    }
    finished = [cell for cell in pack.cells if cell.name not in outcomes]
    networks = [load_run(cell.folder(pack.folder))[1] for cell in finished]
    for network in networks:
        hardware.place(network)
    positive, kaggle = pack.data.facts.positive, patches_to_submit(pack.data)
    sets = scored | ({"submission": kaggle} if kaggle else {})
    found = {name: shared_logits(networks, patches, hardware, "Scoring", progress) for name, patches in sets.items()}
    for number, cell in enumerate(finished):
        folder, run = cell.folder(pack.folder), runs[cell.name]
        logits = {name: each[number] for name, each in found.items()}
        if not all(np.isfinite(values).all() for values in logits.values()):
            outcomes[cell.name] = Outcome(
                status="diverged", epochs=len(run.history), reason="not finite on test patches"
            )
            continue
        if kaggle:
            chances = probabilities(logits.pop("submission"))[:, positive].tolist()
            write_table(folder / SUBMISSION, SUBMISSION_COLUMNS, zip(sets["submission"].ids, chances, strict=True))
        write_arrays(folder / LOGITS, **logits)
        test = None
        if "test" in logits:
            test = HeldOut.of("checkpoint", logits["test"], decisions(logits["test"], positive), sets["test"].truth)
        assert run.best is not None
        outcomes[cell.name] = Outcome(
            status="finished",
            valid_auc=run.best.valid_auc,
            valid_accuracy=run.best.valid_accuracy,
            test=test,
            best_epoch=run.best.epoch,
            epochs=len(run.history),
            steps_to_converge=run.best.steps,
            seconds_to_converge=round(run.best.seconds, 2),
        )
    return outcomes
