"""Finished runs that are used together: an ensemble's members, or a student's teachers."""

from collections.abc import Sequence
from pathlib import Path

from sentinode.data.splits import Split, split_again
from sentinode.errors import InputError, UsageError
from sentinode.formats.run import Run
from sentinode.formats.sweep import Sweep
from sentinode.progress import Progress
from sentinode.train.network import Network, load_run


def load_members(paths: str | Path | Sequence[str | Path]) -> tuple[list[Run], list[Network]]:
    """Load runs that share a split. A sweep stands for its winner."""
    named = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not named:
        raise UsageError("Name at least one run.")
    folders = [Sweep.read(path).winner().folder(path) if Sweep.is_in(path) else path for path in named]
    runs, networks = zip(*map(load_run, folders), strict=True)
    first = runs[0].data.facts
    for folder, run in zip(folders, runs, strict=True):
        facts = run.data.facts
        if (facts.fingerprint, facts.positive, len(facts.classes)) != (
            first.fingerprint,
            first.positive,
            len(first.classes),
        ):
            raise InputError(
                f"{folder} and {folders[0]} differ in their split or classes, so one could be validated on the "
                "other's training patches. Train them on the same data."
            )
    return list(runs), list(networks)


def split_of(run: Run, data: str | Path | None, groups: str | Path | None, progress: Progress) -> Split:
    """The run's own split, from where its data was or from `data`."""
    if data is None and not Path(run.data.path).exists():
        raise InputError(f"The run's data is no longer at {run.data.path}. Say where it is with --data.")
    return split_again(run.data.facts, data or run.data.path, groups or run.data.groups, cache=True, progress=progress)
