"""What one command changes of the cases in a folder of results. A slide never changes hands by accident."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sentinode.errors import InputError, some
from sentinode.formats.slide import SlideResult, Summary
from sentinode.progress import Progress
from sentinode.serve.slides.cases import CaseAndNode, Cases, add_origin, camelyon17_case
from sentinode.serve.slides.lookup import SlideNames, look_up_slides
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

    A slide that has a case is given another only if it is among the command's `inputs`. Otherwise tomorrow's `A1`
    would take today's.
    """
    current = [result for result in results if not result.is_superseded]
    without_case = [_names(result) for result in current if result.summary.case is None]
    origins: dict[str, CaseAndNode | None] = {}
    for slide in without_case:
        if origin := camelyon17_case(slide.file_name):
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
        if missing:
            progress.note(f"{cases.path} names {count(len(missing), 'slide')} that cannot be found: {some(missing)}.")
        left_out = [slide.name for slide in without_case if slide.name in inputs and slide.name not in origins]
        if left_out:
            progress.note(
                f"{cases.path} has no row for {count(len(left_out), 'slide')}: {some(left_out)}. "
                "A slide with no case counts towards no stage."
            )

    origins |= dict.fromkeys(_made_up_for(results, origins))
    rows = (
        Summary(slide=name, status="pending", source="", case=case, node=node) for name, (case, node) in waiting.items()
    )
    return CaseChanges(origins, tuple(rows))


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
    first_origins: dict[str, CaseAndNode] = {}
    for written, name in listed.items():
        add_origin(first_origins, name, cases.rows[written], cases.path)
    return listed


def _made_up_for(results: Sequence[SlideResult], origins: dict[str, CaseAndNode | None]) -> list[str]:
    """Failed scans with no lesion, whose files a new scan of the same node has replaced. They leave their case."""
    current = {
        origins.get(result.summary.slide) or (result.summary.case, result.summary.node)
        for result in results
        if not result.is_superseded
    }
    failed = [result.summary for result in results if result.is_superseded and result.summary.status != "ok"]
    return [row.slide for row in failed if row.case and not row.lesions and (row.case, row.node) in current]


def _names(result: SlideResult) -> SlideNames:
    return SlideNames(result.summary.slide, result.file_name, result.summary.source)
