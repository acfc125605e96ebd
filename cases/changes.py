"""What one command changes of the cases in a folder of results. A slide never changes case by accident."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sentinode.cases.assignment import CaseAndNode, Cases, add_origin, camelyon17_case
from sentinode.cases.lookup import SlideNames, look_up_slides
from sentinode.errors import InputError, some
from sentinode.formats.slide import SlideResult, Summary
from sentinode.progress import Progress
from sentinode.wording import count


class CaseChanges(NamedTuple):
    """The slides whose case or node changes, by name; and the slides that are listed and have not come."""

    origins: dict[str, CaseAndNode | None]
    awaited: tuple[Summary, ...]


def case_changes(
    results: Sequence[SlideResult],
    inputs: Collection[str],
    awaited: Sequence[Summary],
    cases: Cases | None,
    progress: Progress,
) -> CaseChanges:
    """Slides take their cases from the table, from an earlier table's rows that waited, or from their names.

    A slide that has a case is given another only if it is among the command's `inputs`. Otherwise a table's row for
    a new `A1` would move an earlier patient's `A1` too.
    """
    current = [result for result in results if not result.is_superseded]
    without_case = [_names(result) for result in current if result.summary.case is None]
    origins: dict[str, CaseAndNode | None] = {}
    for slide in without_case:
        origin = camelyon17_case(slide.file_name)
        if origin is not None:
            origins[slide.name] = origin
    waiting = {row.slide: CaseAndNode(row.case or "", row.node or "") for row in awaited}
    # A row that fits two newcomers goes on waiting.
    with suppress(InputError):
        for written, name in look_up_slides(waiting, without_case, Path()).items():
            origins[name] = waiting.pop(written)

    if cases is not None:
        listed = _look_up(cases, current, inputs)
        origins |= {name: cases.rows[written] for written, name in listed.items()}
        # A table has the last word on which slides its cases wait for.
        named = {origin.case for origin in cases.rows.values()}
        waiting = {written: origin for written, origin in waiting.items() if origin.case not in named}
        missing = {written: origin for written, origin in cases.rows.items() if written not in listed}
        waiting |= missing
        left_out = [slide.name for slide in without_case if slide.name in inputs and slide.name not in origins]
        _note_gaps(cases.path, missing, left_out, progress)

    for name in _replaced_failures(results, origins):
        origins[name] = None
    awaited_rows = []
    for name, origin in waiting.items():
        awaited_rows.append(Summary(slide=name, status="pending", source="", case=origin.case, node=origin.node))
    return CaseChanges(origins, tuple(awaited_rows))


def _note_gaps(table: Path, missing: Collection[str], left_out: Collection[str], progress: Progress) -> None:
    """Tell the user of the table's rows that have no slide, and of the slides that have no row."""
    if missing:
        progress.note(f"{table} names {count(len(missing), 'slide')} that cannot be found: {some(missing)}.")
    if left_out:
        progress.note(
            f"{table} has no row for {count(len(left_out), 'slide')}: {some(left_out)}. "
            "A slide with no case counts towards no stage."
        )


def _look_up(cases: Cases, results: Sequence[SlideResult], inputs: Collection[str]) -> dict[str, str]:
    """The slide that each row means: an input, one with no case, or one that is already in the row's case."""
    free = []
    settled: dict[str, list[SlideNames]] = defaultdict(list)
    for result in results:
        if result.summary.case is None or result.summary.slide in inputs:
            free.append(_names(result))
        else:
            settled[result.summary.case].append(_names(result))
    rows_by_case: dict[str, list[str]] = defaultdict(list)
    for written, origin in cases.rows.items():
        rows_by_case[origin.case].append(written)

    listed = look_up_slides(cases.rows, free, cases.path)
    for case in settled.keys() & rows_by_case.keys():
        for written, name in look_up_slides(rows_by_case[case], settled[case], cases.path).items():
            if listed.setdefault(written, name) != name:
                raise InputError(
                    f"{cases.path}: {written!r} fits both {name} and {listed[written]}. "
                    "Give each a row of its own, with enough of its path to tell them apart."
                )
    # This raises if two rows that name one slide disagree.
    first_origins: dict[str, CaseAndNode] = {}
    for written, name in listed.items():
        add_origin(first_origins, name, cases.rows[written], cases.path)
    return listed


def _replaced_failures(results: Sequence[SlideResult], origins: dict[str, CaseAndNode | None]) -> list[str]:
    """Failed scans with no lesion, whose files a new scan of the same node has replaced. They leave their case."""
    current_nodes = set()
    failed = []
    for result in results:
        row = result.summary
        if not result.is_superseded:
            current_nodes.add(origins.get(row.slide) or (row.case, row.node))
        elif row.case and row.status != "ok" and not row.lesions:
            failed.append(row)
    return [row.slide for row in failed if (row.case, row.node) in current_nodes]


def _names(result: SlideResult) -> SlideNames:
    return SlideNames(result.summary.slide, result.file_name, result.summary.source)
