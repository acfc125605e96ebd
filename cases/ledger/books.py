"""The roster and the index together, and keeping both in step with the folder."""

import sqlite3
from collections.abc import Iterable

from sentinode.cases.entries import Entry
from sentinode.cases.holds import Hold
from sentinode.cases.ledger.records import RecordFiles, Records, numbers_borne
from sentinode.cases.ledger.roster import Member, Roster
from sentinode.cases.names import CaseKey, numbers_in
from sentinode.cases.places import Place, Source
from sentinode.formats.slide import SUPERSEDED, SlideResult
from sentinode.slides.results.lookup import Lookup, SlideNames
from sentinode.slides.results.stored import StoredSlide


class Books:
    """All that the ledger has, within one transaction."""

    def __init__(self, connection: sqlite3.Connection, files: RecordFiles) -> None:
        self.connection = connection
        self.roster = Roster(connection)
        self.log = self.roster.log
        self.records = Records(connection, files)

    def take_in(self, names: Iterable[str]) -> None:
        """Look again at these records, which may have come, changed or gone."""
        files = self.records.files
        gone = []
        for name in sorted(names):
            stamp = files.stamp(name)
            stored = files.read(name)
            member = self.roster.member(name)
            if stored is not None and not (stored.is_stand_in and member):
                self.add(stored, stamp)
            elif member is not None:
                self.records.note_lost(name, stamp)
                self.roster.touched.add(member.key.id)
                if stored is None:
                    gone.append(name)
        for name in gone:
            self._forget_unless_needed(name)

    def add(self, stored: StoredSlide, stamp: str | None) -> None:
        """Index a record. One that the ledger has given no case brings the case that it names."""
        member = self.roster.member(stored.name) or self._enrol(stored)
        self.records.note(stored, stamp)
        self.roster.touched.add(member.key.id)
        row = stored.result.summary
        if member.place is None and row.case is not None:
            self.place(member, Place(case=row.case, node=row.node), "earlier")

    def place(self, member: Member, place: Place, source: Source, fills: Member | None = None) -> None:
        """Assign a slide on the word of a table, a name or a file."""
        if fills is None:
            fitting = self.awaited_as(member, place.case_id)
            fills = next((each for each in fitting if each.place and each.place.block == place.block), None)
        entry = Entry(kind="assign", case=place.case, slide=member.slide, place=place, source=source)
        self.roster.assign(member, entry, fills)
        known = self.roster.case(place.case_id)
        if known is not None and known.renamed_to is not None:
            # It may be a late slide of that case, or the first of another that rightly has the name.
            for case_id in (known.id, CaseKey(known.renamed_to).id):
                self.roster.add_doubt(case_id, Hold(code="renamed", slide=member.slide, detail=known.name))

    def dispute(self, member: Member, place: Place) -> None:
        """Leave a slide in its case, and hold both that and the one that it is now said to be in."""
        for case_id in (member.key.id, place.case_id):
            self.roster.add_doubt(case_id, Hold(code="disputed", slide=member.slide, detail=place.case))

    def is_superseded(self, member: Member) -> bool:
        """Whether a different slide now lies where this one's file was."""
        return self._last_known(member).is_superseded

    def failed_before(self, member: Member, *, or_partly: bool = False) -> str | None:
        """The slide whose file this one's has replaced, if that could not be scanned, or else only partly."""
        source = self._last_known(member).summary.source
        failures = ("refused", "pending", "partial", "no_tissue") if or_partly else ("refused", "pending")
        for name in self.records.named("source", source + SUPERSEDED)[:1]:
            known = self.records.last_known(name)
            if known is not None and known.summary.status in failures:
                return name
        return None

    def awaited_as(self, member: Member, case_id: str) -> list[Member]:
        """The slides that a case awaits under a name that fits this one."""
        awaited = [each for each in self.roster.members_of(case_id) if each.is_awaited]
        if member.is_awaited or member.key.id == case_id or not awaited:
            return []
        fits = Lookup(each.label for each in awaited).fits(self.names_of(member))
        return sorted((each for each in awaited if each.label in fits), key=lambda each: -fits[each.label])

    def names_of(self, member: Member) -> SlideNames:
        """The ways in which a table may name a slide that has a record."""
        return SlideNames.of(self._last_known(member), (member.listed_as,) if member.listed_as else ())

    def numbers_of(self, member: Member) -> set[str]:
        """Each case number that a slide's name could be said to bear."""
        return numbers_in(member.label) if member.is_awaited else numbers_borne(self._last_known(member))

    def _last_known(self, member: Member) -> SlideResult:
        result = self.records.last_known(member.slide)
        assert result is not None
        return result

    def _enrol(self, stored: StoredSlide) -> Member:
        """A record under a new name is a new slide, unless its folder has only been renamed."""
        for former_name in self.records.named("result", stored.result.result_id):
            former = self.roster.member(former_name)
            known = self.records.last_known(former_name)
            is_same = known is not None and known.summary.source == stored.result.summary.source
            if former is not None and is_same and self.records.files.stamp(former_name) is None:
                self.roster.follow(former, stored.name)
                self.records.forget(former_name)
                break
        else:
            self.roster.put(Member(stored.name))
        member = self.roster.member(stored.name)
        assert member is not None
        return member

    def _forget_unless_needed(self, name: str) -> None:
        """Deleting a slide's folder removes the slide, unless a case or a reviewer counts on it."""
        member = self.roster.member(name)
        if member is not None and member.place is None and not self.log.of_slide(name):
            self.roster.remove(member)
            self.records.forget(name)
