"""An adapted bundle's folder, which also says what it was made with and what was found."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from sentinode import NOTICE
from sentinode.errors import InputError, Refusal
from sentinode.export.writing import (
    ADAPTATION_RECORD,
    ADAPTATION_REPORT,
    bundle_files,
    replacing_bundle,
    sole_bundle_writer,
)
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.formats.stored import Frozen
from sentinode.progress import Progress
from sentinode.system.atomic import write_file
from sentinode.system.outputs import Claim, Output, write_json


class Report(Frozen):
    """What `adapt` found. It names no patch, slide or path, since it travels with the bundle."""

    conclusion: str
    warnings: tuple[str, ...] = ()

    def table(self) -> list[tuple[str, ...]]:
        """A header, and the figures before and after. It is empty if nothing was compared."""
        raise NotImplementedError

    def markdown(self) -> str:
        """The report for people, with no title."""
        raise NotImplementedError


SomeReport = TypeVar("SomeReport", bound=Report)


@dataclass(frozen=True)
class Adapted(Generic[SomeReport]):
    """The bundle for the site, what was found, and the inputs that could not be used."""

    bundle: Bundle
    report: SomeReport
    refused: tuple[Refusal, ...]


def write_once(
    folder: Path,
    made_with: dict[str, Any],
    kind: type[SomeReport],
    write: Callable[[Path], tuple[Manifest, SomeReport]],
    overwrite: bool,
    progress: Progress,
) -> tuple[Bundle, SomeReport]:
    """Have `write` make a bundle in an empty folder, and put it in place, unless `folder` already holds that."""
    with sole_bundle_writer(folder):
        done = None if overwrite else _already_there(folder, made_with, kind)
        if done is not None:
            progress.note(f"{folder} already holds this bundle.")
            return done
        with replacing_bundle(folder) as draft:
            manifest, report = write(draft)
            write_file(draft / ADAPTATION_REPORT, f"# Adaptation to a site\n\n{NOTICE}\n\n{report.markdown()}")
            record = {"made_with": made_with, "model_sha256": manifest.sha256, "report": report.model_dump()}
            write_json(draft / ADAPTATION_RECORD, record)
        return Bundle.open(folder), report


def _already_there(folder: Path, made_with: dict[str, Any], kind: type[SomeReport]) -> tuple[Bundle, SomeReport] | None:
    """What `folder` holds, if it is whole and what was asked for. Another bundle is not ours to replace."""
    try:
        record = json.loads((folder / ADAPTATION_RECORD).read_bytes())
        claim = Claim(dict(record["made_with"]))
    except (OSError, ValueError, LookupError, TypeError):
        record, claim = {}, None
    names = [*bundle_files(folder), ADAPTATION_RECORD, ADAPTATION_REPORT]
    Output(folder, names, made_with, claim).check_same(overwrite=False)
    try:
        return Bundle.open(folder), kind.model_validate(record.get("report"))
    except (InputError, ValueError):
        return None
