"""A case, as the page's scripts get it. It has its sizes, classes and states in words."""

from typing import Any, get_args

from sentinode.cases.conclusion import category_name
from sentinode.cases.entries import Entry, undone_numbers
from sentinode.cases.holds import Hold
from sentinode.cases.open_points import OpenWork, model_limits
from sentinode.cases.reviewed_case import STATES, CaseReview
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.shapes import outline_of, rings
from sentinode.cases.synoptic import ANSWERS, COUNT_NAMES, QUESTIONS, Category
from sentinode.formats.slide import size_text
from sentinode.review import wording
from sentinode.wording import count

#: A score is never rounded to certainty.
_LEAST_SHOWN = 0.01


def case_view(case: CaseReview) -> dict[str, Any]:
    """All that changes with a decision. The model's outlines do not, and come with the slide's geometry."""
    category = wording.current_category(case)
    return {
        "case": case.key.case,
        "slide": case.key.slide,
        "subtitle": _subtitle(case),
        "revision": case.revision,
        "last_entry": max((entry.number for entry in case.entries), default=0),
        "state": case.state,
        "conclusion": category,
        "proposed": case.proposed.text,
        "holds": [_hold_view(hold, case) for hold in case.holds],
        "open_points": [{"slide": name, "text": text} for name, text in case.open_points],
        "synoptic": _synoptic_view(case),
        "block_text": wording.block_text(case),
        "signed": _signed_view(case.signed) if case.signed else None,
        "changes": case.changes,
        "comparison": wording.comparison(case),
        "waiting": _waiting_view(case),
        "slides": [_slide_view(slide, case) for slide in case.slides],
        "history": _history_view(case),
    }


def hold_view(hold: Hold) -> dict[str, Any]:
    """A hold, with its words."""
    return hold.model_dump() | {"cause": hold.cause, "remedy": hold.remedy, "can_settle": hold.is_from_outside}


def _hold_view(hold: Hold, case: CaseReview) -> dict[str, Any]:
    names = {slide.label: slide.name for slide in case.slides} | {slide.name: slide.name for slide in case.slides}
    return hold_view(hold) | {"own_slide": names.get(hold.slide or "")}


def _subtitle(case: CaseReview) -> str:
    """It never says "0 positive", since nobody may have checked the model yet."""
    block = wording.current_block(case)
    if block is None:
        return "A slide with no case"
    tally = block.tally
    return count(tally.examined, "node") + (f", {tally.positive} positive" if tally.positive else "")


def _synoptic_view(case: CaseReview) -> dict[str, Any] | None:
    """What the sign-off's form is made from."""
    block = case.synoptic(case.earlier_statement)
    if block is None:
        return None
    return {
        "found": block.found.model_dump(),
        "statement": block.statement.model_dump(),
        "comment": case.earlier_sign_offs.comment,
        "questions": [{"name": name, "label": label, "answers": ANSWERS[name]} for name, label in QUESTIONS.items()],
        "count_names": COUNT_NAMES,
        "categories": get_args(Category),
    }


def _signed_view(entry: Entry) -> dict[str, Any]:
    assert entry.sign_off is not None
    return _entry_view(entry) | {"conclusion": entry.sign_off.category}


def _waiting_view(case: CaseReview) -> dict[str, Any] | None:
    if case.waiting is None:
        return None
    title = STATES["waiting" if case.is_waiting else "resumed"]
    return _entry_view(case.waiting) | {"title": title, "is_waiting": case.is_waiting}


def _history_view(case: CaseReview) -> list[dict[str, Any]]:
    undone = undone_numbers(case.entries)
    earlier = case.earlier_entries
    slides = {entry.number: slide.name for slide in case.slides for entry in slide.entries}
    undoable = {entry.number for slide in case.slides for entry in slide.standing}
    undoable |= {entry.number for entry in case.entries if entry.kind == "settle" or entry == case.waiting} - undone
    return [
        _entry_view(entry)
        | {
            "own_slide": slides.get(entry.number),
            "is_undone": entry.number in undone,
            "is_earlier": entry.number in earlier,
            "can_be_undone": entry.number in undoable,
        }
        for entry in case.entries
    ]


def _slide_view(slide: SlideReview, case: CaseReview) -> dict[str, Any]:
    row = slide.summary
    awaiting = {each.finding.id for each in case.work.findings(slide)}
    needs_reading = case.work.needs_reading(slide)
    awaits_reader = bool(awaiting) or case.work.is_unopened(slide) or needs_reading
    on_slide = case.nodes.on_slide.get(slide.name)
    return {
        "name": slide.name,
        "label": slide.label,
        "title": _slide_title(slide, case),
        "role": slide.role,
        "place": slide.place.model_dump() if slide.place else None,
        "result_id": slide.result.result_id,
        "source": row.source,
        "is_awaited": slide.is_awaited,
        "is_scanned": slide.result.is_scanned,
        "is_viewable": slide.result.is_viewable,
        "tone": wording.tone(row.verdict, row.category),
        "conclusion": wording.slide_result(slide),
        "largest": size_text(row.largest_mm),
        "proposed": wording.slide_proposal(slide),
        "open": len(awaiting),
        "awaits_reader": awaits_reader,
        "needs_reading": needs_reading,
        "is_read": bool(slide.read_by),
        "is_finished": slide.is_reviewed and not any(case.work.points(slide)),
        "finishing": _finishing(slide, case.work),
        "limits": list(model_limits(slide)),
        "remarks": wording.slide_remarks(slide) + _earlier_remark(slide),
        "notes": [_entry_view(entry) for entry in slide.notes],
        "beside": _companions(slide, case),
        "nodes": _node_views(slide, case),
        "can_count_nodes": slide.role in ("node", "no_node") or (slide.role != "left_out" and bool(slide.tumour)),
        "nodes_confirmed": on_slide is not None and on_slide.is_counted,
        "findings": [_finding_view(each, slide, case.work, each.finding.id in awaiting) for each in slide.findings],
    }


def _slide_title(slide: SlideReview, case: CaseReview) -> str:
    if slide.place is not None and slide.place.role == "stain":
        return " · ".join(filter(None, (slide.place.stain, slide.place.node)))
    if slide.role == "left_out":
        return "Not counted"
    nodes = len(wording.node_names(slide, case))
    if slide.place is None or slide.place.node is None:
        return count(nodes, "node")
    return f"Node {slide.place.node}" if nodes == 1 else f"{slide.place.node} · {count(nodes, 'node')}"


def _earlier_remark(slide: SlideReview) -> list[str]:
    earlier = sum(entry.result_id != slide.result.result_id for entry in slide.standing)
    return [f"{count(earlier, 'decision')} made on an earlier result: see History."] if earlier else []


def _finishing(slide: SlideReview, work: OpenWork) -> str | None:
    """What it would mean to dismiss all that is undecided, unless there is nothing to it."""
    if not slide.result.is_scanned or slide.role in ("stain", "left_out"):
        return None
    left = len(work.left_to_dismiss(slide))
    if not work.may_be_free_of_tumour(slide):
        return f"Dismiss the other {left}" if left else None
    if slide.tumour:
        return f"No tumour: dismiss {count(len(slide.tumour), 'lesion')}"
    return "No tumour on this slide" if left or not slide.was_finished else None


def _companions(slide: SlideReview, case: CaseReview) -> list[str]:
    """The slides that can be shown beside it: its block's other stains first, and then its levels and scans."""
    others = [each for each in case.slides if each is not slide and each.result.is_viewable]
    loose_stains = [each for each in others if each.role == "stain" and not each.has_stated_node]
    companions = [each for each in others if each.block == slide.block or each in loose_stains]
    companions.sort(key=lambda each: (each.role == "stain") == (slide.role == "stain"))
    return [each.name for each in companions]


def _node_views(slide: SlideReview, case: CaseReview) -> list[dict[str, Any]]:
    """One for each outline, and for each node that has none."""
    on_slide = case.nodes.on_slide.get(slide.name)
    if on_slide is None:
        return []
    names = list(on_slide.names)
    # Where a table gives fewer nodes than there are outlines, the rest are pieces of the last.
    names += [names[-1] if names else ""] * (len(slide.outlines) - len(names))
    outlines = dict(enumerate(slide.outlines))
    return [
        {
            "name": name,
            "outline": outlines.get(index),
            "findings": [each.finding.id for each in slide.tumour if on_slide.index_of(each) == index],
        }
        for index, name in enumerate(names)
    ]


def _finding_view(reviewed: ReviewedFinding, slide: SlideReview, work: OpenWork, is_open: bool) -> dict[str, Any]:
    finding = reviewed.finding
    is_in_geometry = finding.kind != "marked" and not reviewed.is_earlier
    outline = None if is_in_geometry else outline_of(finding, slide.stored)
    shows_score = finding.kind in ("suspicious", "low") and not reviewed.counts_as_tumour
    opinions = [{"text": str(opinion), "at": opinion.entry.at} for opinion in reviewed.opinions]
    earlier = slide.earlier_decision_near(reviewed)
    if earlier is not None:
        opinions.append({"text": f"On an earlier result, {earlier.reviewer}: {earlier.describe()}", "at": earlier.at})
    kind, _, number = finding.name.partition(" ")
    return {
        "id": finding.id,
        "name": finding.name,
        "label": kind[0] + number + ("\N{PRIME}" if reviewed.is_earlier else ""),
        "kind": finding.kind,
        "x": finding.x_level0,
        "y": finding.y_level0,
        "diameter_mm": reviewed.diameter_mm,
        "has_many_cells": reviewed.has_many_cells,
        "size": size_text(reviewed.diameter_mm),
        "figure": _score_text(finding.probability) if shows_score else size_text(reviewed.diameter_mm),
        "facts": _facts(reviewed),
        "state": reviewed.state,
        "status": _status(reviewed, is_open),
        "is_open": is_open,
        "is_tumour": reviewed.counts_as_tumour,
        "is_earlier": reviewed.is_earlier,
        "dispute": " ".join(work.disputes(slide).about(reviewed)) or None,
        "outline": None if outline is None else rings(outline),
        "line": reviewed.line,
        "opinions": opinions,
        "notes": [_entry_view(entry) for entry in reviewed.notes],
    }


def _status(reviewed: ReviewedFinding, is_open: bool) -> str:
    if reviewed.needs_decision and not is_open:
        return "Needs no decision"
    if reviewed.state == "undecided" and reviewed.finding.kind == "low":
        return "Next-best"
    deposit = reviewed.deposit if reviewed.state == "joined" else None
    return f"Part of {deposit.name}" if deposit else reviewed.state.capitalize()


def _facts(reviewed: ReviewedFinding) -> list[str]:
    size = str(reviewed.measurement or size_text(reviewed.diameter_mm))
    if reviewed.model_diameter_mm not in (None, reviewed.diameter_mm):
        size += f" (model: {size_text(reviewed.model_diameter_mm)})"
    score = _score_text(reviewed.finding.probability)
    return list(filter(None, [size, category_name(reviewed.category or ""), score and f"score {score}"]))


def _score_text(probability: float | None) -> str:
    if probability is None:
        return ""
    if probability > 1 - _LEAST_SHOWN:
        return "> 99%"
    return "< 1%" if probability < _LEAST_SHOWN else f"{probability:.0%}"


def _entry_view(entry: Entry) -> dict[str, Any]:
    return {
        "number": entry.number,
        "key": entry.key,
        "at": entry.at,
        "reviewer": entry.reviewer,
        "signature": entry.signature,
        "kind": entry.kind,
        "slide": entry.slide,
        "finding": entry.finding.id if entry.finding else None,
        "description": entry.describe(),
        "text": entry.text,
    }
