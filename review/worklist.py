"""The worklist: a row for each case, with what needs attention first."""

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from sentinode.cases.reviewed_case import CaseReview
from sentinode.slides.reading.inputs import folded

#: Why a row needs attention, most urgent first.
GROUPS = ("changed", "lesion", "suspicious", "incomplete", "clear", "pending", "signed")


class WorklistRow(NamedTuple):
    """A case, as the worklist sorts, searches and shows it."""

    #: The tabs that list it: its group's, `all`, and where they apply `open` and `incomplete`.
    tabs: set[str]
    order: tuple[int, float, float, str]
    #: The names of the case, its slides and whoever signed it, with no capitals.
    searched_text: str
    scanned_at: datetime | None
    #: What the page's script gets.
    for_browser: dict[str, Any]


def worklist_row(case: CaseReview) -> WorklistRow:
    """A case's row."""
    rows = [slide.summary for slide in case.slides]
    group = _group(case)
    largest_mm = max((row.largest_mm or 0.0 for row in rows), default=0.0)
    probability = max((row.probability or 0.0 for row in rows), default=0.0)
    scanned_at = max((datetime.fromisoformat(row.scanned_at) for row in rows if row.scanned_at), default=None)
    signed = case.signed
    if signed is not None and group == "signed":
        # The latest sign-off comes first.
        order = (GROUPS.index(group), -float(signed.number), 0.0, case.key.name)
    else:
        order = (GROUPS.index(group), -largest_mm, -probability, case.key.name)

    for_browser = {
        "case": case.key.case,
        "slide": case.key.slide,
        "group": group,
        "state": case.state,
        "conclusion": case.reviewed.text,
        "proposed": case.proposed.text,
        "slides": [{"name": row.slide, "verdict": row.verdict, "category": row.category} for row in rows],
        "largest_mm": largest_mm or None,
        "undecided": sum(slide.undecided for slide in case.slides),
        "incomplete": sum(row.status != "ok" for row in rows),
        "scanned_at": scanned_at.isoformat() if scanned_at else None,
        "signed": {"reviewer": signed.reviewer, "at": signed.at} if signed else None,
    }
    names = [case.key.name, *(row.slide for row in rows), signed.reviewer if signed else ""]
    tabs = {group, "all"}
    if group != "signed":
        tabs.add("open")
    if group not in ("signed", "pending") and for_browser["incomplete"]:
        tabs.add("incomplete")
    return WorklistRow(tabs, order, folded("\n".join(names)), scanned_at, for_browser)


def _group(case: CaseReview) -> str:
    if case.state in ("signed", "changed"):
        return case.state
    groups = ["pending" if slide.summary.status == "pending" else slide.summary.verdict for slide in case.slides]
    is_partly_scanned = "pending" in groups and any(group != "pending" for group in groups)
    if is_partly_scanned:
        groups.append("incomplete")
    return min(groups, key=GROUPS.index)


def select(rows: list[WorklistRow], show: str, search: str, since: datetime | None, limit: int) -> dict[str, Any]:
    """The first rows that match, and how many each tab has. `show` is a tab."""
    for word in folded(search).split():
        rows = [row for row in rows if word in row.searched_text]
    if since is not None:
        # A slide that has not been scanned has no date, and must not be hidden by one.
        rows = [row for row in rows if row.scanned_at is None or row.scanned_at >= since]
    counts = Counter(tab for row in rows for tab in row.tabs)
    rows = sorted((row for row in rows if show in row.tabs), key=lambda row: row.order)
    return {
        "counts": counts,
        "matching": len(rows),
        "slides": sum(len(row.for_browser["slides"]) for row in rows),
        "rows": [row.for_browser for row in rows[:limit]],
    }
