"""The worklist: a row for each case, with what needs attention first."""

import unicodedata
from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from sentinode.cases.overview import Overview
from sentinode.cases.reviewed_case import STATES
from sentinode.formats.slide import size_text
from sentinode.review.wording import tone
from sentinode.slides.results.lookup import stem_of

#: Why a row needs attention, most urgent first.
GROUPS = (
    "held", "changed", "resumed", "lesion", "suspicious", "incomplete", "clear", "pending", "waiting", "signed",
    "left_out",
)  # fmt: skip
#: What colours a row: the first of these that any of its slides has.
_TONES = ("macrometastasis", "micrometastasis", "isolated_cells", "suspicious", "incomplete", "clear")


class WorklistRow(NamedTuple):
    """A case, as the worklist sorts, searches and shows it."""

    #: The tabs that list it: its group's, `all`, and any other that applies.
    tabs: set[str]
    order: tuple[int, float, float, str]
    #: The names of the case, its slides and whoever signed it, as `_searchable` has them.
    searched_text: str
    scanned_at: datetime | None
    #: What the page's script gets.
    for_browser: dict[str, Any]


def worklist_row(case: Overview) -> WorklistRow:
    """A case's row."""
    counting = [slide for slide in case.slides if slide.role != "left_out"]
    groups = _groups(case)
    group = min(groups, key=GROUPS.index)
    signed = case.signed
    if signed is not None and group == "signed":
        # The latest sign-off comes first.
        order = (GROUPS.index(group), -float(signed.number), 0.0, case.key.name)
    else:
        order = (GROUPS.index(group), -case.largest_mm, -case.probability, case.key.name)

    slides = [{"name": slide.label, "tone": tone(slide.verdict, slide.category)} for slide in counting]
    tones = [tone(each.verdict, each.category) for each in counting if each.role == "node" or each.verdict == "lesion"]
    for_browser = {
        "case": case.key.case,
        "slide": case.key.slide,
        "state": case.state,
        "state_text": STATES[case.state],
        "conclusion": case.reviewed_stage,
        "proposed": case.proposed,
        "tone": min(tones, key=_TONES.index, default="incomplete"),
        "holds": [{"cause": hold.cause, "remedy": hold.remedy} for hold in case.holds if "held" in groups],
        "slides": slides,
        "largest": size_text(case.largest_mm or None),
        "undecided": case.undecided,
        "incomplete": sum(slide.role == "node" and slide.status != "ok" for slide in counting),
        "scanned_at": case.scanned_at,
        "signed": {"reviewer": signed.reviewer, "at": signed.at} if signed else None,
    }
    tabs = groups | {"all"}
    if group not in ("signed", "waiting", "left_out"):
        tabs.add("open")
    names = [case.key.name, *(slide.label for slide in case.slides), signed.reviewer if signed else ""]
    scanned_at = datetime.fromisoformat(case.scanned_at) if case.scanned_at else None
    return WorklistRow(tabs, order, _searchable("\n".join(names)), scanned_at, for_browser)


def _groups(case: Overview) -> set[str]:
    """The most urgent of its slides' verdicts, and whatever else is to be said of it."""
    slides = [slide for slide in case.slides if slide.role == "node" or slide.verdict == "lesion"]
    if case.state == "waiting" and any(hold.is_from_outside for hold in case.holds):
        return {"waiting", "held"}
    if case.state in ("signed", "waiting"):
        return {case.state}
    if case.key.case is None and all(slide.role == "left_out" for slide in case.slides):
        return {"left_out"}
    verdicts = ["pending" if slide.status == "pending" else slide.verdict for slide in slides]
    if set(verdicts) == {"pending"}:
        groups = {"pending"}
    else:
        groups = {min(verdicts, key=GROUPS.index, default="incomplete")}
        groups |= {"incomplete" for slide in slides if slide.status != "ok"}
    if case.is_held:
        groups.add("held")
    return groups | ({case.state} & {"changed", "resumed"})


def _searchable(text: str) -> str:
    """With no capitals and no accents."""
    return "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(each))


def select(rows: list[WorklistRow], show: str, search: str, since: datetime | None, limit: int) -> dict[str, Any]:
    """The first rows that match, and how many each tab has. `show` is a tab."""
    for word in _searchable(search).split():
        # A slide's name has no extension, and its file's does.
        stem = stem_of(word) if "." in word else word
        rows = [row for row in rows if stem in row.searched_text]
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
