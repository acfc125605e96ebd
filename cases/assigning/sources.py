"""Where a scan takes its slides' cases from: the table, or else each slide's own file."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import get_args

from sentinode.cases.assigning.patterns import NamePattern, place_in_file
from sentinode.cases.assigning.registering import pair_registered
from sentinode.cases.assigning.rows import Inputs, Pairing
from sentinode.cases.assigning.table import CaseTable
from sentinode.cases.assigning.table_faults import note_faults
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.roster import Member
from sentinode.cases.names import CaseKey
from sentinode.cases.places import Place, Source
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.results.lookup import SlideNames, closest

_SOURCES = get_args(Source)


@dataclass(frozen=True)
class Sources:
    """What a command was given."""

    table: CaseTable | None = None
    pattern: NamePattern | None = None

    def assign(self, books: Books, files: Mapping[str, FoundSlide], inputs: Inputs) -> None:
        """Give cases to the slides that have arrived, whose `files` are by their records' names."""
        listed: set[str] = set()
        if self.table is not None:
            if self.table.fault is None:
                pairing = Pairing(books, self.table, inputs)
                pairing.apply()
                listed = pairing.listed
            note_faults(books, self.table)
        listed |= pair_registered(books, inputs)
        for name, slide in files.items():
            member = books.roster.member(name)
            assert member is not None
            member = _with_patient(books, member, slide)
            # A table that cannot be read may have a row for any of them.
            if name not in listed and not (self.table and self.table.fault):
                self._assign_from_file(books, member, slide, inputs)

    def cases_for(self, books: Books, slide: FoundSlide, member: Member) -> set[str]:
        """The ids of the cases that a file is said to be of, if it were to take the place of `member`'s."""
        fitting = []
        if self.table is not None and self.table.fault is None:
            fitting = self.table.rows_fitting(SlideNames(member.slide, slide.name, slide.source))
        if not fitting:
            in_file = place_in_file(slide, self.pattern)
            is_outranked = in_file is None or _outranks(member.source, in_file[1])
            return set() if in_file is None or is_outranked else {in_file[0].case_id}
        answered = books.roster.answered_rows()
        rows = [row for row in closest(fitting) if answered.get(row.key, member.slide) == member.slide]
        return {member.key.id if row.key == member.row else CaseKey(row.case).id for row in rows if not row.fault}

    def _assign_from_file(self, books: Books, member: Member, slide: FoundSlide, inputs: Inputs) -> None:
        in_file = place_in_file(slide, self.pattern)
        if in_file is None or member.left_out is not None:
            return
        place, source = in_file
        if member.place is None:
            repeats = books.failed_before(member, or_partly=True)
            earlier = books.roster.member(repeats or "")
            if earlier is not None and earlier.place is not None and earlier.place.block == place.block:
                place = place.model_copy(update={"repeats": repeats})
            books.place(member, place, source)
        elif not _outranks(member.source, source) and not _is_renamed(books, place):
            books.roster.clear_doubts_about(member.slide, "disputed")
            place = place.model_copy(update={"repeats": member.place.repeats})
            if inputs.is_watched and place.case_id != member.key.id:
                books.dispute(member, place)
            elif place.meaning != member.place.meaning:
                books.place(member, place, source)


def _outranks(one: Source | None, other: Source) -> bool:
    return one is not None and _SOURCES.index(one) < _SOURCES.index(other)


def _is_renamed(books: Books, place: Place) -> bool:
    known = books.roster.case(place.case_id)
    return known is not None and known.renamed_to is not None


def _with_patient(books: Books, member: Member, slide: FoundSlide) -> Member:
    """Patients' ids are only ever compared, so they are not kept."""
    patient_id = slide.identifiers.patient_id
    patient = patient_id and hashlib.sha256(patient_id.casefold().encode(errors="replace")).hexdigest()[:16]
    if patient and patient != member.patient:
        member = replace(member, patient=patient)
        books.roster.put(member)
    return member
