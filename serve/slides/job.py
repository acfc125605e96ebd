"""One slide's way from its file to its record: score, interpret, write."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import Any

from PIL import Image

from sentinode.causes import Cause, FileError, cause_of
from sentinode.errors import InputError, SentinodeError, UsageError
from sentinode.formats.slide import (
    HEAT_MAP,
    OVERVIEW,
    REPORT,
    SCAN,
    Content,
    LesionRule,
    ScanSettings,
    SlideResult,
    Summary,
)
from sentinode.serve.slides.scoring.scanner import UNFINISHED_FILES, Scanner, Scored
from sentinode.serve.slides.settings import ScanRequest, default_threshold
from sentinode.serve.slides.unscored import unscored_result
from sentinode.slides.findings.lesions import interpret
from sentinode.slides.findings.nodes import TissueMap, propose_nodes
from sentinode.slides.findings.verdict import missed_by_cause, summarise
from sentinode.slides.findings.window_scores import Scan
from sentinode.slides.reading.content import content_now, hashed_content, stamped_content
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.reading.slide import Slide
from sentinode.slides.results.exports import output_files, write_outputs
from sentinode.slides.results.replacing import commit, finish_commit, keep_a_copy, new_draft
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.atomic import sole_writer
from sentinode.system.outputs import Claim, Output

# A worker that has just lost its cluster takes a moment to let go of its slide.
_LOCK_WAIT_S = 30


@dataclass(frozen=True)
class SlideJob:
    """A slide to scan, and its record."""

    input: FoundSlide
    stored: StoredSlide
    #: Whether the file is a new version of the slide that the record has, and is to take its place.
    replaces: bool = False
    #: False for an immunostain.
    is_scored: bool = True


@dataclass(frozen=True)
class Outcome:
    """A slide's record after its job."""

    stored: StoredSlide
    #: Why the job was not done, where an earlier result still stands.
    kept_because: Cause | None = None

    @property
    def row(self) -> Summary:
        """What the caller is told of this input."""
        if self.kept_because is None:
            return self.stored.result.summary
        return _fresh_row(self.stored.result.summary, status="refused", cause=self.kept_because)


class _Work(Enum):
    """The first step that a stored result needs again."""

    NOTHING = auto()
    INTERPRET = auto()
    SCORE = auto()


def result_files(name: str, *, with_report: bool = True) -> list[str]:
    """All that a scanned slide has, apart from its record."""
    names = [SCAN, OVERVIEW, *output_files(name)]
    if with_report:
        names += [HEAT_MAP, REPORT]
    return names


def run_job(job: SlideJob, request: ScanRequest, scanner: Scanner) -> Outcome:
    """Bring the slide's folder up to date. A fault of the slide is not raised, but told in the outcome."""
    try:
        with sole_writer(job.stored.folder, _LOCK_WAIT_S):
            finish_commit(job.stored)
            try:
                return Outcome(_update(job, request, scanner))
            except (InputError, UsageError) as error:
                finish_commit(job.stored)
                return refuse(job, cause_of(error))
    except PermissionError as error:
        return Outcome(job.stored, Cause.of("not_writable", path=error.filename))


def refuse(job: SlideJob, cause: Cause) -> Outcome:
    """Record why the slide was not scanned. A refusal never takes the place of a result."""
    stored = job.stored
    if stored.result.is_viewable:
        return Outcome(stored, Cause.of("earlier_result_stands", because=cause))
    row = _fresh_row(stored.result.summary, status="refused", cause=cause)
    content = stored.result.content
    if content is not None and not content.hashes:
        # By these bytes it is known again if it is a copy that has only paused.
        content = hashed_content(job.input) or content
    result = stored.result.model_copy(update={"summary": row, "content": content})
    result.write(stored.folder)
    return Outcome(StoredSlide(stored.folder, result))


@contextmanager
def _decoder_errors_as_refusals() -> Iterator[None]:
    """Decoders raise errors of any kind for a damaged header, and one such file must not stop the others."""
    try:
        yield
    except (SentinodeError, OSError):
        raise
    except Exception as error:
        raise FileError("decoder_failed", detail=f"{type(error).__name__}: {error}") from error


def _update(job: SlideJob, request: ScanRequest, scanner: Scanner) -> StoredSlide:
    if not job.is_scored:
        return _keep_unscored(job, request)
    has_result = job.stored.result.is_scanned and not job.replaces
    try:
        with _decoder_errors_as_refusals():
            slide = Slide(job.input.path, request.spacing_um, force_spacing=request.force_spacing)
    except InputError as error:
        if not has_result:
            raise
        scanner.progress.note(f"{job.input.source} {error} Its result stands.")
        work = _work_left(job.stored, request, scanner, None)
        if work is _Work.SCORE:
            raise
        return _finish(work, job, request, scanner, None)
    with slide:
        if not has_result:
            return _make_result(job, request, scanner, slide, keep_files=False)
        return _finish(_work_left(job.stored, request, scanner, slide), job, request, scanner, slide)


def _keep_unscored(job: SlideJob, request: ScanRequest) -> StoredSlide:
    stored = job.stored
    if stored.result.is_viewable and not job.replaces:
        return stored
    with (
        _decoder_errors_as_refusals(),
        Slide(job.input.path, request.spacing_um, force_spacing=request.force_spacing) as slide,
    ):
        result = unscored_result(job.input, slide, stored.result)
    if stored.result.is_scanned:
        keep_a_copy(stored)
    return commit(new_draft(stored.folder), result, stored)


def _finish(work: _Work, job: SlideJob, request: ScanRequest, scanner: Scanner, slide: Slide | None) -> StoredSlide:
    if work is _Work.NOTHING:
        return job.stored
    to_score = slide if work is _Work.SCORE else None
    return _make_result(job, request, scanner, to_score, keep_files=not request.overwrite)


def _work_left(stored: StoredSlide, request: ScanRequest, scanner: Scanner, slide: Slide | None) -> _Work:
    """For a slide that has a result. `slide` is None if its file cannot be opened."""
    output = _output(stored, request, scanner, slide)
    try:
        output.check_same(request.overwrite)
    except InputError as error:
        raise FileError("not_scanned_again", detail=error) from None

    # What could not be read is tried again: the fault may have been the network's.
    if slide is not None and "unreadable" in stored.result.missed_mm2:
        return _Work.SCORE
    is_version_1 = not stored.result.quality_checked
    if is_version_1:
        return _Work.SCORE if request.overwrite else _Work.NOTHING
    must_undo_edits = request.overwrite and output.edited
    if output.is_done and not must_undo_edits:
        return _Work.NOTHING

    only_rule_differs = set(output.differences) <= {"rule"}
    intact_files = set(output.present) - set(output.edited)
    scores_are_intact = {stored.folder / SCAN, stored.folder / OVERVIEW} <= intact_files
    return _Work.INTERPRET if only_rule_differs and scores_are_intact else _Work.SCORE


def _output(stored: StoredSlide, request: ScanRequest, scanner: Scanner, slide: Slide | None) -> Output:
    """The result that is asked for, beside the one that is there."""
    result = stored.result
    spacing_um = stored.grid.spacing_um if slide is None else slide.spacing_um
    engine = result.engine if scanner.accepts(result.engine["precision"]) else scanner.engine
    wanted = _made_with(request.settings, engine, spacing_um)
    made_with = _made_with(stored.settings, result.engine, stored.grid.spacing_um)
    if not result.quality_checked:
        # Release 0.1.0 had another rule. Its default counts as today's, since the user did not ask for a change.
        made_with["rule"] = LesionRule(threshold=default_threshold(stored.settings.rule.threshold)).model_dump()
    claim = Claim(made_with, result.files, finished="unreadable" not in result.missed_mm2)
    return Output(stored.folder, result_files(stored.name, with_report=request.report is not None), wanted, claim)


def _made_with(settings: ScanSettings, engine: dict[str, Any], spacing_um: tuple[float, float]) -> dict[str, Any]:
    """What decides a result. The precision is the one that ran, whatever was asked for."""
    screen = {} if settings.screen is None else {"screen": settings.screen.model_dump()}
    return screen | {
        "model": [settings.model_sha256, settings.model_spacing_um, settings.positive],
        "stride": settings.stride,
        "dense": settings.dense,
        "runtime": settings.runtime,
        "precision": engine["precision"],
        "microns per pixel": [round(spacing, 6) for spacing in spacing_um],
        "rule": settings.rule.model_dump(),
    }


def _make_result(
    job: SlideJob, request: ScanRequest, scanner: Scanner, slide: Slide | None, *, keep_files: bool
) -> StoredSlide:
    """Score `slide` or, with none, take the stored scores; interpret them, and commit the result.

    With `keep_files`, a result that comes out the same only gains the files that it lacks.
    """
    stored = job.stored
    _check_nothing_in_the_way(stored, request)
    draft = new_draft(stored.folder)
    if slide is None:
        content, scored = _stored_scores(stored, draft)
    else:
        content, scored = _new_scores(job, scanner, slide, draft)
    result = _interpret(job, request, content, scored, draft)
    is_same_result = keep_files and _identity(result) == _identity(stored.result)
    if is_same_result:
        result = stored.result
    elif keep_files:
        _check_nothing_edited(stored)
    if request.report is not None:
        request.report(StoredSlide(draft, result))
    if is_same_result:
        for path in list(draft.iterdir()):
            if (stored.folder / path.name).exists():
                path.unlink()

    if job.replaces and stored.result.is_scanned:
        keep_a_copy(stored)
    committed = commit(draft, result, stored)
    for name in UNFINISHED_FILES:
        (stored.folder / name).unlink(missing_ok=True)
    for warning in result.summary.warnings:
        scanner.progress.note(f"{stored.name}: {warning}")
    return committed


def _check_nothing_edited(stored: StoredSlide) -> None:
    hashes = stored.result.files
    Output(stored.folder, hashes, {}, Claim({}, hashes)).check_replaceable(overwrite=False)


def _check_nothing_in_the_way(stored: StoredSlide, request: ScanRequest) -> None:
    names = result_files(stored.name, with_report=request.report is not None)
    for name in names:
        if name not in stored.result.files and (stored.folder / name).exists():
            raise FileError("in_the_way", path=stored.folder / name)


def _stored_scores(stored: StoredSlide, draft: Path) -> tuple[Content, Scored]:
    result = stored.result
    assert result.content is not None
    for name in (SCAN, OVERVIEW):
        shutil.copyfile(stored.folder / name, draft / name)
    return result.content, Scored(result.engine, stored.grid, result.level, result.overview_level0)


def _new_scores(job: SlideJob, scanner: Scanner, slide: Slide, draft: Path) -> tuple[Content, Scored]:
    stored = job.stored
    before = stamped_content(job.input)
    if before is None:
        raise FileError("out_of_reach")
    # Hashing mostly waits for the disk, so it runs beside the scan.
    with ThreadPoolExecutor(1) as pool, _decoder_errors_as_refusals():
        hashing = pool.submit(hashed_content, job.input)
        scored = scanner.score(slide, before.stamp, stored, draft)
    content = hashing.result()
    if content is None:
        raise FileError("unreadable_to_end")
    after = content_now(job.input)
    changed = after is None or after.stamp != before.stamp
    known = stored.result.content
    if stored.result.is_scanned and not job.replaces and known is not None and known.hashes:
        changed = changed or known.hashes != content.hashes
    if changed:
        raise FileError("changed_during_scan")
    return content, scored


def _interpret(job: SlideJob, request: ScanRequest, content: Content, scored: Scored, draft: Path) -> SlideResult:
    """The record for the scores in `draft`, whose tables are written there."""
    before = job.stored.result
    settings = request.settings
    grid = scored.grid
    scan = Scan.read(draft / SCAN)
    findings = interpret(scan.score_map(grid, settings.positive), settings.rule)
    write_outputs(draft, job.stored.name, scan, grid, settings.positive, findings)
    assert scored.overview_level0 is not None
    with Image.open(draft / OVERVIEW) as overview:
        tissue = TissueMap.of(overview, scored.overview_level0, scan, grid)
    cells = summarise(scan, grid, settings.stride, findings, tissue)
    scanned_at = datetime.now().astimezone().isoformat(timespec="seconds")
    result = SlideResult(
        summary=_fresh_row(before.summary, **cells, model_sha256=settings.model_sha256, scanned_at=scanned_at),
        file_name=before.file_name,
        position=before.position,
        content=content,
        settings=settings,
        fitted=request.fitted.get(content.sha256),
        engine=scored.engine,
        grid=grid,
        level=scored.level,
        overview_level0=scored.overview_level0,
        lesions=findings.lesions,
        spots=findings.spots,
        spots_found=findings.spots_found,
        nodes=propose_nodes(tissue),
        judged_by=scan.judged_by,
        missed_mm2=missed_by_cause(scan, grid),
    )
    return result.model_copy(update={"result_id": _identity(result)})


def _identity(result: SlideResult) -> str | None:
    """A hash of the slide, the settings and the findings. None for a record that lacks them."""
    if result.content is None or result.settings is None or result.grid is None:
        return None
    row = result.summary
    made_with = _made_with(result.settings, result.engine, result.grid.spacing_um)
    findings = [row.status, row.verdict, row.probability, result.missed_mm2, repr(result.lesions), repr(result.spots)]
    identity = json.dumps([result.content.sha256, made_with, findings], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _fresh_row(row: Summary, **cells: object) -> Summary:
    """A row for the same slide, with these cells and nothing of its earlier result."""
    kept = row.model_dump(include={"slide", "source", "case", "node", "model_sha256"})
    return Summary.model_validate(kept | cells)
