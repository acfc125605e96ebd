"""The one function that assembles a case. Every table, page and export is drawn from what it returns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sentinode.cases.entries import Entry, standing
from sentinode.cases.holds import Hold
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.records import content_key
from sentinode.cases.ledger.roster import Member
from sentinode.cases.names import CaseKey, case_number, natural_order
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.formats.slide import SlideResult, Summary
from sentinode.slides.results.lookup import Lookup, closest
from sentinode.slides.results.stored import StoredSlide

#: A shorter case number, such as 12 or P1, turns up in other cases' names by chance.
_SHORTEST_TELLING_NUMBER = 5


def assemble(books: Books, case_id: str) -> CaseReview | None:
    """The case of this id, or the slide that has none, as it now stands. None if the ledger has neither."""
    members = books.roster.members_of(case_id)
    known = books.roster.case(case_id)
    if known is None and not members:
        return None
    key = members[0].key if known is None else CaseKey(known.name)

    filed = books.log.of_case(case_id)
    entries_by_slide: dict[str | None, list[Entry]] = defaultdict(list)
    for slide, entry in filed:
        entries_by_slide[slide].append(entry)
    rescans = _rescans(members, books)
    slides = [
        SlideReview(_record_of(member, books), member, entries_by_slide[member.slide], rescans.get(member.slide))
        for member in members
    ]
    slides.sort(key=lambda slide: (natural_order(slide.summary.node or ""), natural_order(slide.label), slide.name))
    doubts = [] if key.case is None else list(_doubts(key, slides, books))
    return CaseReview(key, slides, [entry for _, entry in filed], doubts)


def cases_concerned(case: CaseReview, books: Books) -> set[str]:
    """The ids of the other cases that one of this case's slides may hold."""
    case_ids = set()
    for slide in case.slides:
        case_ids |= {twin.key.id for twin in _twins(slide, books)}
        case_ids |= {other.id for other in books.roster.cases_numbered(books.numbers_of(slide.member))}
    if case.key.case is not None:
        case_ids |= {member.key.id for member in _bearers(case.key, books) if member.place is not None}
    return case_ids - {case.key.id}


def _record_of(member: Member, books: Books) -> StoredSlide:
    if not member.is_awaited:
        return books.records.read(member.slide)
    row = Summary(slide=member.label, status="pending", source="")
    return StoredSlide(books.records.files.folder, SlideResult(summary=row, file_name=member.label), is_stand_in=True)


def _rescans(members: Sequence[Member], books: Books) -> dict[str, Member]:
    """The last rescan of each slide that has one, by that slide's name."""
    direct = {}
    for member in members:
        repeats = member.place.repeats if member.place and member.left_out is None else None
        if repeats is None:
            continue
        others = [each for each in members if each is not member]
        named = [each for each in others if each.slide == repeats]
        lookup = Lookup([repeats])
        ranks = [(each, lookup.fits(books.names_of(each)).get(repeats)) for each in others if not each.is_awaited]
        fitting = named or closest((each, rank) for each, rank in ranks if rank is not None)
        if len(fitting) == 1 and _may_repeat(member, fitting[0]):
            direct[fitting[0].slide] = member

    rescans = {}
    for name, rescan in direct.items():
        for _ in direct:
            rescan = direct.get(rescan.slide, rescan)
        # Slides that are said to repeat each other all count.
        if rescan.slide not in direct:
            rescans[name] = rescan
    return rescans


def _may_repeat(rescan: Member, repeated: Member) -> bool:
    """A slip in a table must not make two nodes one, or let an immunostain stand for an H&E."""
    now, then = rescan.place, repeated.place
    assert now is not None and then is not None
    is_same_node = now.block == then.block or then.node is None or repeated.source == "dicom"
    return rescan.source == "person" or (is_same_node and (now.role == "stain") == (then.role == "stain"))


def _doubts(key: CaseKey, slides: Sequence[SlideReview], books: Books) -> Iterator[Hold]:
    """The holds that come from outside the case's own slides."""
    yield from books.roster.doubts_on(key.id)
    for bearer in _bearers(key, books):
        if bearer.place is None:
            yield Hold(code="stray", slide=bearer.slide)
        elif _is_misnamed(bearer, key.name, books):
            yield Hold(code="misnamed", slide=bearer.label, detail=key.name)

    counting = [slide for slide in slides if slide.role != "left_out"]
    patients = {slide.name: slide.member.patient for slide in counting if slide.member.patient}
    if len(set(patients.values())) > 1:
        # Whoever settles it has checked these slides, and no later one.
        yield Hold(code="patients", detail=", ".join(sorted(patients)))
    for slide in counting:
        for other in books.roster.cases_numbered(books.numbers_of(slide.member)):
            if other.id != key.id and _is_misnamed(slide.member, other.name, books):
                yield Hold(code="misnamed", slide=slide.label, detail=other.name)
        for twin in _twins(slide, books):
            yield _twin_hold(slide.name, twin.slide)
        if not slide.read_by and not _confirm_tumour(slide.on_this_file):
            if _confirm_tumour(slide.on_other_file):
                yield Hold(code="marked_earlier", slide=slide.name)
            elif _confirm_tumour(standing(books.log.of_slide(slide.name, outside=key.id))):
                yield Hold(code="marked_elsewhere", slide=slide.name)


def _confirm_tumour(entries: Sequence[Entry]) -> bool:
    return any(entry.confirms_tumour for entry in entries)


def _bearers(key: CaseKey, books: Books) -> list[Member]:
    """The slides outside a case that bear its number."""
    members = map(books.roster.member, sorted(books.records.named("number", case_number(key.name))))
    return [member for member in members if member and member.key.id != key.id and member.left_out is None]


def _is_misnamed(member: Member, case: str, books: Books) -> bool:
    """For a slide that bears the number of a `case` which it is not in."""
    if member.source == "person" or len(case_number(case)) < _SHORTEST_TELLING_NUMBER:
        return False
    return case_number(member.key.name) not in books.numbers_of(member)


def _twins(slide: SlideReview, books: Books) -> Iterator[Member]:
    """The slides with the same bytes that are said to be of another case or node."""
    content = slide.result.content
    if content is None or not content.hashes or slide.result.result_id is None or slide.place is None:
        return
    for name in sorted(books.records.named("content", content_key(content))):
        twin = books.roster.member(name)
        if twin and twin.place and twin.left_out is None and twin.place.block != slide.place.block:
            yield twin


def _twin_hold(*names: str) -> Hold:
    """It is the same from either side."""
    first, second = sorted(names)
    return Hold(code="twin", slide=first, detail=second)
