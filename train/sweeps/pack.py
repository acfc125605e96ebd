"""A pack: some of a sweep's cells, trained at once from one stream, in a process of their own."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinode.arrays import Floats
from sentinode.data import PatchSet
from sentinode.data.layouts import SAMPLE_SUBMISSION
from sentinode.data.layouts.kaggle import SUBMISSION_COLUMNS, official_test_patches, submission_patches
from sentinode.data.splitting.splits import Split, split_again
from sentinode.formats.data import DataRecord
from sentinode.formats.run import Run
from sentinode.formats.sweep import LOGITS, SUBMISSION, Cell, HeldOut, Outcome
from sentinode.logits import decisions, probabilities
from sentinode.progress import SILENT, Progress
from sentinode.system.atomic import sole_writer, write_arrays
from sentinode.tables import write_table
from sentinode.train.loop.epochs import fit, one_hot
from sentinode.train.loop.frozen import shared_logits
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.learner import Learner
from sentinode.train.networks.checkpoints import run_checkpoint, start_checkpoints
from sentinode.train.networks.network import scoring_network, starting_weights
from sentinode.train.runs.inheritance import record_seen_patches
from sentinode.train.runs.single import existing_run, new_run

# A worker that has just lost its parent or its cluster takes a moment to let go of its runs.
_LOCK_WAIT_S = 30


@dataclass(frozen=True)
class Pack:
    """All that a worker needs. On another machine, the paths must lead to the same files."""

    folder: Path
    cells: tuple[Cell, ...]
    data: DataRecord
    test_data: Path | None
    #: The files, runs and bundles that cells start from, by the hash in their settings.
    weights: dict[str, Path]
    device: str
    threads: int | None
    workers: int | None


def held_out_patches(split: Split, test_data: Path | None, limit: int | None, progress: Progress) -> PatchSet | None:
    """The labelled patches that a sweep reports on, if there are any."""
    patches = split.test
    if test_data is not None:
        patches = official_test_patches(test_data, split.record.facts.shape, progress)
    if patches is None or patches.labels is None:
        return None
    return patches.sample(limit)


def patches_to_submit(data: DataRecord) -> PatchSet | None:
    """Kaggle's test patches, where the data is its download."""
    is_download = data.facts.layout == "kaggle" and Path(data.path, SAMPLE_SUBMISSION).exists()
    if not is_download or data.facts.positive is None:
        return None
    return submission_patches(Path(data.path))


def run_pack(pack: Pack, progress: Progress) -> dict[str, Outcome]:
    """Bring each cell to its end, and score it."""
    hardware = Hardware.choose(pack.device, pack.threads, pack.workers)
    split = split_again(pack.data.facts, pack.data.path, pack.data.groups, cache=True)
    limit = pack.cells[0].settings.limit
    valid = split.valid.sample(limit)
    to_score = {
        "valid": valid,
        "test": held_out_patches(split, pack.test_data, limit, SILENT),
        "submission": patches_to_submit(pack.data),
    }
    patch_sets = {name: patches for name, patches in to_score.items() if patches is not None}
    with ExitStack() as stack:
        for cell in pack.cells:
            stack.enter_context(sole_writer(cell.folder(pack.folder), _LOCK_WAIT_S))
        _train(pack, split, valid, hardware, progress)
        return _score(pack, patch_sets, hardware, progress)


def _train(pack: Pack, split: Split, valid: PatchSet, hardware: Hardware, progress: Progress) -> None:
    patches = split.train.sample(pack.cells[0].settings.limit)
    targets = one_hot(patches.truth, len(pack.data.facts.classes))
    learners = []
    for cell in pack.cells:
        folder = cell.folder(pack.folder)
        run = new_run(cell.settings, split, str(hardware))
        weights = pack.weights.get(cell.settings.weights)
        stored = existing_run(folder, run)
        if stored is None:
            record_seen_patches(folder, split, start_checkpoints(weights))
        if stored is None or stored.status == "running":
            learners.append(Learner(folder, run, targets, hardware, starting_weights(cell.settings, weights)))
    if learners:
        fit(learners, patches, valid, hardware, progress)


def _score(pack: Pack, patch_sets: dict[str, PatchSet], hardware: Hardware, progress: Progress) -> dict[str, Outcome]:
    """Each cell's outcome. The finished cells score each set of patches together."""
    outcomes = {}
    finished = []
    networks = []
    for cell in pack.cells:
        folder = cell.folder(pack.folder)
        run = Run.read(folder)
        if run.status == "diverged":
            epochs = len(run.history)
            outcomes[cell.name] = Outcome(status="diverged", epochs=epochs, reason=f"not finite in epoch {epochs + 1}")
            continue
        network = scoring_network(run_checkpoint(folder))
        hardware.place(network)
        finished.append(cell)
        networks.append(network)

    logits_by_set = {}
    for name, patches in patch_sets.items():
        logits_by_set[name] = shared_logits(networks, patches, hardware, "Scoring", progress)
    for number, cell in enumerate(finished):
        logits = {name: by_cell[number] for name, by_cell in logits_by_set.items()}
        outcomes[cell.name] = _store_scores(cell.folder(pack.folder), logits, patch_sets)
    return outcomes


def _store_scores(folder: Path, logits: dict[str, Floats], patch_sets: dict[str, PatchSet]) -> Outcome:
    """Write a finished cell's logits and its submission, and return its outcome."""
    run = Run.read(folder)
    assert run.best is not None
    positive = run.data.facts.positive
    if not all(np.isfinite(values).all() for values in logits.values()):
        return Outcome(status="diverged", epochs=len(run.history), reason="not finite on test patches")
    if "submission" in logits:
        tumour_probabilities = probabilities(logits["submission"])[:, positive].tolist()
        rows = zip(patch_sets["submission"].ids, tumour_probabilities, strict=True)
        write_table(folder / SUBMISSION, SUBMISSION_COLUMNS, rows)
    write_arrays(folder / LOGITS, **{name: values for name, values in logits.items() if name != "submission"})
    test = None
    if "test" in logits:
        test = HeldOut.of("checkpoint", logits["test"], decisions(logits["test"], positive), patch_sets["test"].truth)
    return Outcome(
        status="finished",
        valid_auc=run.best.valid_auc,
        valid_accuracy=run.best.valid_accuracy,
        test=test,
        best_epoch=run.best.epoch,
        epochs=len(run.history),
        steps_to_converge=run.best.steps,
        seconds_to_converge=round(run.best.seconds, 2),
    )
