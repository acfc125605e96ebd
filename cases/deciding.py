"""The entry that a reviewer's decision becomes, if the case allows it."""

from typing import Any

from sentinode.cases.actions import Action, ConflictError
from sentinode.cases.deposits import for_keeping, mark_fields, measurement_of, named_finding
from sentinode.cases.entries import Entry, SignOff, standing
from sentinode.cases.open_points import OpenWork
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.errors import UsageError


def decision_for(action: Action, case: CaseReview) -> tuple[Entry, str | None]:
    """The entry that records a decision, and the slide that it is about. Raises if the case no longer allows it."""
    if action.kind == "undo":
        fields = _undo_fields(action, case)
    elif action.kind == "sign_off":
        fields = _sign_off_fields(action, case)
    elif action.kind == "settle":
        fields = _settle_fields(action, case)
    elif action.kind == "wait":
        fields = _wait_fields(action, case)
    else:
        fields = _decision_fields(action, case)
    slide = fields.pop("slide", None)
    label = None if slide is None else case.slide(slide).label
    return action.entry(case=case.key.case, slide=label, **fields), slide


def _check_not_signed(case: CaseReview) -> None:
    if case.signed is not None and case.state == "signed":
        raise ConflictError(f"{case.signed.reviewer} has signed this off. Reopen it first.")


def _undo_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    if case.signed is not None and action.undoes == case.signed.number:
        return {"slide": case.key.slide, "undoes": action.undoes}
    _check_not_signed(case)
    if any(entry.kind in ("settle", "wait") and entry.number == action.undoes for entry in standing(case.entries)):
        return {"undoes": action.undoes}
    for slide in case.slides:
        for entry in slide.standing:
            if entry.number != action.undoes:
                continue
            if entry.reviewer != action.reviewer:
                raise ConflictError(f"That is {entry.reviewer}'s decision. Make your own, which will then stand.")
            return {"slide": slide.name, "result_id": slide.result.result_id, "undoes": action.undoes}
    raise ConflictError("That decision has been taken back already.")


def _sign_off_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    _check_not_signed(case)
    if action.revision != case.revision:
        raise ConflictError("A result or a decision has changed since this was shown. Look again, and then sign.")
    if case.holds and not action.text:
        raise UsageError(f"The case is held, so signing it takes a reason. {case.holds[0].cause}")
    return {"slide": case.key.slide, "sign_off": _as_stated(action, case), "text": action.text or None}


def _as_stated(action: Action, case: CaseReview) -> SignOff:
    if action.statement.overrides and not action.statement.reason:
        raise UsageError("Overriding the counts or the category takes a reason.")
    return case.sign_off(action.statement)


def _wait_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    _check_not_signed(case)
    if case.key.case is None:
        raise UsageError("An immunostain can join only a case. Assign the slide to one first.")
    return {"seen": case.immunostains, "text": action.text or None, "draft": _as_stated(action, case)}


def _settle_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    if action.hold not in case.holds:
        raise ConflictError("The case no longer has that hold.")
    if not action.hold.is_from_outside:
        raise UsageError(action.hold.remedy)
    if not action.text:
        raise UsageError("Say what you checked.")
    return {"hold": action.hold, "text": action.text}


def _decision_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    _check_not_signed(case)
    if action.slide is None or action.case is not None:
        raise UsageError("A decision must name its slide, and no case.")
    slide = case.slide(action.slide)
    if action.result_id != slide.result.result_id:
        raise ConflictError("The slide has been scanned again since it was shown. Decide on the new result.")
    fields: dict[str, Any] = {
        "slide": slide.name,
        "result_id": slide.result.result_id,
        "model_sha256": slide.summary.model_sha256,
    }
    if slide.result.content is not None:
        fields |= {"content_sha256": slide.result.content.sha256, "content_stamp": slide.result.content.stamp}
    fields["file_was_damaged"] = "unreadable" in slide.result.missed_mm2
    fields["result_was_lost"] = slide.result.is_lost
    if action.kind == "read":
        return fields | {"is_free_of_tumour": not slide.tumour and not slide.undecided}
    if action.kind == "separate":
        return fields
    if action.kind == "nodes":
        return fields | _node_fields(action, slide)
    if action.kind == "mark":
        return fields | mark_fields(action, slide, case.nodes)
    if action.kind == "finish":
        return fields | _finish_fields(action, slide, case.work)
    if action.kind == "note":
        if not action.text:
            raise UsageError("The note is empty.")
        if action.last_entry:
            # If the slide has only since come into this case, the note may be about another patient.
            action.check_not_overtaken(slide.entries[:1])
        fields["text"] = action.text
        if action.finding is None:
            return fields

    reviewed = named_finding(slide, action.finding)
    if action.kind != "note":
        action.check_not_overtaken(reviewed.decisions)
    if action.kind == "reject" and reviewed.deposit is not None:
        piece, deposit = reviewed.finding.name, reviewed.deposit.name
        raise UsageError(f"{piece} counts in the size of {deposit}. Reject that first, and then join the rest again.")
    if action.kind == "accept":
        if reviewed.diameter_mm is None:
            raise UsageError(f"{reviewed.finding.name} has no size, which the stage needs. Measure it to accept it.")
        # It is accepted at this size, even if whoever measured it takes that back.
        fields["measurement"] = reviewed.measurement
    if action.kind == "measure":
        fields["measurement"] = measurement_of(action, reviewed, slide)
    return fields | {"finding": for_keeping(reviewed, slide)}


def _finish_fields(action: Action, slide: SlideReview, work: OpenWork) -> dict[str, Any]:
    if not slide.result.is_scanned:
        raise UsageError("The model has not scanned the slide. Read it, and say so.")
    action.check_not_overtaken(entry for entry in slide.entries if entry.is_decision and entry.kind != "note")
    is_free = work.may_be_free_of_tumour(slide)
    # Beside tumour a lesion goes on counting, so that it is still there if the larger deposit is taken back.
    left = [each for each in work.left_to_dismiss(slide) if is_free or each.finding.kind != "lesion"]
    seen = set(action.findings)
    return {
        "others": [for_keeping(each, slide) for each in left],
        "seen": [each.finding.id for each in left if each.finding.id in seen],
        "is_free_of_tumour": is_free,
    }


def _node_fields(action: Action, slide: SlideReview) -> dict[str, Any]:
    action.check_not_overtaken(entry for entry in slide.standing if entry.kind == "nodes")
    names = action.names or ("",) * len(slide.outlines)
    if len(names) < len(slide.outlines):
        raise UsageError(f"The slide has {len(slide.outlines)} outlines. Name the node that each is, or none.")
    for finding_id, index in action.placed.items():
        named_finding(slide, finding_id)
        if not 0 <= index < len(names):
            raise UsageError("A finding is put in a node that the slide does not have.")
    return {"names": names, "placed": action.placed}
