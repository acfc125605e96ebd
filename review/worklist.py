"""The worklist: a row for each case, with what needs attention first."""

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from sentinode.cases.holds import Hold
from sentinode.cases.overview import Overview
from sentinode.slides.reading.inputs import folded

#: Why a row needs attention, most urgent first.
GROUPS = ("held", "changed", "lesion", "suspicious", "incomplete", "clear", "pending", "signed", "left_out")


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


def worklist_row(case: Overview) -> WorklistRow:
    """A case's row."""
    rows = [slide for slide in case.slides if slide.role != "left_out"]
    group = _group(case)
    largest_mm, probability = case.largest_mm, case.probability
    scanned_at = datetime.fromisoformat(case.scanned_at) if case.scanned_at else None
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
        "conclusion": case.conclusion,
        "proposed": case.proposed,
        "holds": [hold_view(hold) for hold in case.holds],
        "slides": [{"name": row.label, "verdict": row.verdict, "category": row.category} for row in rows],
        "largest_mm": largest_mm or None,
        "undecided": case.undecided,
        "incomplete": sum(row.role == "node" and row.status != "ok" for row in rows),
        "scanned_at": scanned_at.isoformat() if scanned_at else None,
        "signed": {"reviewer": signed.reviewer, "at": signed.at} if signed else None,
    }
    names = [case.key.name, *(row.label for row in case.slides), signed.reviewer if signed else ""]
    tabs = {group, "all"}
    if group not in ("signed", "left_out"):
        tabs.add("open")
    if group == "held":
        tabs.add(_group(case.model_copy(update={"holds": ()})))
    if group not in ("signed", "pending") and for_browser["incomplete"]:
        tabs.add("incomplete")
    return WorklistRow(tabs, order, folded("\n".join(names)), scanned_at, for_browser)


def hold_view(hold: Hold) -> dict[str, Any]:
    """A hold, as the page's scripts get it."""
    return hold.model_dump() | {"cause": hold.cause, "remedy": hold.remedy, "can_settle": hold.is_from_outside}


def _group(case: Overview) -> str:
    if case.is_held:
        return "held"
    if case.state in ("signed", "changed"):
        return case.state
    slides = [slide for slide in case.slides if slide.role == "node" or slide.verdict in ("lesion", "suspicious")]
    groups = ["pending" if slide.status == "pending" else slide.verdict for slide in slides if slide.role != "left_out"]
    is_partly_scanned = "pending" in groups and any(group != "pending" for group in groups)
    if is_partly_scanned:
        groups.append("incomplete")
    return min(groups, key=GROUPS.index, default="left_out")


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
