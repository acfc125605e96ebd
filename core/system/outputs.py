"""The one answer to: is this output ours, finished, and made with the same things?"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sentinode.errors import InputError, UsageError, some
from sentinode.settings import Setting
from sentinode.system.atomic import locked, real_path, replacing, sha256_of, write_file


def remedy() -> str:
    """What to do about an output that is in the way."""
    return f"Change {Setting('out')}, or pass {Setting('overwrite', True)}."


@dataclass(frozen=True)
class Claim:
    """What a record says of the output beside it."""

    made_with: Mapping[str, Any]
    #: The SHA-256 of each file as it was written, where that is known.
    hashes: Mapping[str, str | None] = field(default_factory=dict)
    finished: bool = True


@dataclass(frozen=True)
class Output:
    """The files that a command is about to write, beside what is already there."""

    folder: Path
    names: Collection[str]
    made_with: Mapping[str, Any]
    #: None where the folder has no record of ours.
    claim: Claim | None

    @property
    def present(self) -> list[Path]:
        """Those of the files that exist."""
        return [self.folder / name for name in self.names if (self.folder / name).exists()]

    @property
    def differences(self) -> list[str]:
        """The things that the stored output was made with, and this one would not be."""
        if self.claim is None:
            return []
        stored = _without_release(self.claim.made_with)
        wanted = _without_release(self.made_with)
        return [name for name in stored | wanted if stored.get(name) != wanted.get(name)]

    @property
    def edited(self) -> list[Path]:
        """The files that have changed since we wrote them. It reads them all."""
        hashes = self.claim.hashes if self.claim else {}
        return [path for path in self.present if hashes.get(path.name) and hashes[path.name] != sha256_of(path)]

    @property
    def is_done(self) -> bool:
        """Whether it is all there, finished, and made with the same things."""
        if self.claim is None or not self.claim.finished or self.differences:
            return False
        return len(self.present) == len(self.names)

    def check_ours(self) -> None:
        """Raise if a file of one of these names is there with no record. Not even `overwrite` replaces it."""
        if self.claim is None and self.present:
            raise InputError(
                f"{self.present[0]} is in the way, and is no result that Sentinode knows. "
                f"Move it, or change {Setting('out')}."
            )

    def check_same(self, overwrite: bool) -> None:
        """Raise if what is there was made with other things, or by someone else."""
        if overwrite or not self.present:
            return
        if self.claim is None:
            raise InputError(f"{self.present[0]} exists, and Sentinode has no record of it. {remedy()}")
        if self.differences:
            raise InputError(f"{self.folder} holds a result that differs in: {some(self.differences)}. {remedy()}")

    def check_replaceable(self, overwrite: bool) -> None:
        """Raise if writing would lose anything: another result, or someone's corrections to this one."""
        self.check_same(overwrite)
        edited = [] if overwrite else self.edited
        if edited:
            raise InputError(f"{edited[0]} has changed since Sentinode wrote it. {remedy()}")


def _without_release(made_with: Mapping[str, Any]) -> dict[str, Any]:
    """Results record the release that made them, but another release alone does not make another result."""
    return {
        name: _without_release(value) if isinstance(value, Mapping) else value
        for name, value in made_with.items()
        if name != "sentinode"
    }


def write_json(path: Path, content: object) -> None:
    """Write strict JSON, whole or not at all."""
    write_file(path, _json_text(content))


def _json_text(content: object) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


@contextmanager
def recorded_files(
    record_path: Path, names: Collection[str], made_with: dict[str, Any], overwrite: bool
) -> Iterator[tuple[dict[str, Path], dict[str, Any]]]:
    """Yield a scratch path for each of the files beside a JSON record, and that record's content to add to."""
    folder = record_path.parent
    if real_path(folder).is_file():
        raise UsageError(f"{folder} is a file. Name a folder to write to.")
    record: dict[str, Any] = {"made_with": made_with}
    with locked(folder / f".{record_path.name}.lock", record_path), ExitStack() as stack:
        claim = _read_claim(record_path)
        Output(folder, [*names, record_path.name], made_with, claim).check_replaceable(overwrite)
        scratches = {name: stack.enter_context(replacing(folder / name)) for name in names}
        yield scratches, record

        hashes = {name: sha256_of(scratch) for name, scratch in scratches.items()}
        record["files"] = hashes
        # The record comes first, so that a rerun after a kill knows the files for its own.
        with replacing(record_path) as record_scratch:
            record_scratch.write_text(_json_text(record))
            for name in names:
                # An old file must never stand beside the new record. It goes once nothing more needs room.
                if overwrite or claim is None or claim.hashes.get(name) != hashes[name]:
                    real_path(folder / name).unlink(missing_ok=True)


@contextmanager
def recorded(path: Path, made_with: dict[str, Any], overwrite: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield a scratch path for the result `path`, and the content of `<path>.json`, which says what made it."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file to write.")
    if path.parent.is_file():
        raise InputError(f"{path.parent} is a file, so {path.name} cannot go in it. Change {Setting('out')}.")
    with recorded_files(path.with_name(f"{path.name}.json"), [path.name], made_with, overwrite) as (scratches, record):
        yield scratches[path.name], record


def _read_claim(record_path: Path) -> Claim | None:
    try:
        record = json.loads(record_path.read_bytes())
        return Claim(dict(record["made_with"]), dict(record.get("files", {})))
    except (OSError, ValueError, KeyError, TypeError):
        return None
