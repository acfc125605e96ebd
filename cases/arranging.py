"""A person's word on who belongs to whom: assigning or moving a slide, leaving it out, and renaming a case."""

from sentinode.cases.actions import Action, ConflictError
from sentinode.cases.entries import Entry
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.roster import Member
from sentinode.cases.names import CaseKey
from sentinode.cases.places import MAX_NAME_CHARACTERS, Place
from sentinode.cases.reviewed_case import CaseReview
from sentinode.errors import UsageError


def arrange(action: Action, case: CaseReview, books: Books) -> Entry:
    """Do what a person asks of `case`, or of one of its slides. A signed case then shows as changed."""
    if action.kind == "rename":
        return _rename(action, case, books)
    if action.kind == "leave_out" and not action.text:
        raise UsageError("Leaving something out takes a reason.")
    if action.kind == "leave_out" and action.slide is None:
        return _close(action, case, books)
    if action.slide is None or action.case is not None:
        raise UsageError("Name the slide, and no case.")
    slide = case.slide(action.slide)
    action.check_not_overtaken(entry for entry in slide.entries if not entry.is_decision)
    member = slide.member
    if action.kind == "leave_out":
        return books.roster.leave_out(member, action.entry(case=case.key.case, slide=member.label, text=action.text))
    return _assign(action, member, books)


def _assign(action: Action, member: Member, books: Books) -> Entry:
    place = action.place
    if place is None:
        raise UsageError("Say which case the slide is in.")
    for name in filter(None, (place.case, place.node, place.stain)):
        if len(name) > MAX_NAME_CHARACTERS or not name.replace("\xa0", " ").isprintable():
            raise UsageError(f"A name is one line of at most {MAX_NAME_CHARACTERS} characters.")
    if place.repeats is not None:
        _check_repeats(member, place, books)
    entry = action.entry(case=place.case, slide=member.label, place=place, source="person", text=action.text or None)
    return books.roster.assign(member, entry, _filled(action, member, place, books))


def _check_repeats(member: Member, place: Place, books: Books) -> None:
    repeated = books.roster.member(place.repeats or "")
    if repeated is None or repeated.key.id != place.case_id or repeated.slide == member.slide:
        raise UsageError("A rescan stands for another slide of the same case.")
    if repeated.place is not None and repeated.place.repeats == member.slide:
        raise UsageError(f"{repeated.label} stands for this slide. Correct that first.")


def _filled(action: Action, member: Member, place: Place, books: Books) -> Member | None:
    """The awaited slide that this one is: the one that was named, or else the only one of its name."""
    if action.fills is None:
        fitting = books.awaited_as(member, place.case_id)
        return fitting[0] if len(fitting) == 1 and place.repeats is None else None
    awaited = books.roster.member(action.fills)
    if awaited is None or not awaited.is_awaited or awaited.key.id != place.case_id or member.is_awaited:
        raise ConflictError("The case no longer awaits that slide.")
    return awaited


def _close(action: Action, case: CaseReview, books: Books) -> Entry:
    if any(slide.role != "left_out" for slide in case.slides):
        raise ConflictError("The case still has slides. Move them, or leave them out, first.")
    return books.roster.close(case.key, action.entry(case=case.key.case, text=action.text))


def _rename(action: Action, case: CaseReview, books: Books) -> Entry:
    if case.key.case is None or action.to is None:
        raise UsageError("Name a case, and its new name.")
    other = books.roster.case(CaseKey(action.to).id)
    if other is not None and other.id != case.key.id and other.is_listed and not action.text:
        raise UsageError(f"There is a case {other.name} already. Making the two one takes a reason.")
    return books.roster.rename(case.key, action.entry(case=case.key.case, to=action.to, text=action.text or None))
