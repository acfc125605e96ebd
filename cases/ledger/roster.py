"""Who belongs to whom. Nothing else changes a slide's case, and each change is logged."""

import json
import sqlite3
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sentinode.cases.entries import Entry
from sentinode.cases.holds import Hold
from sentinode.cases.ledger.database import storable
from sentinode.cases.ledger.log import Log
from sentinode.cases.names import CaseKey, case_number
from sentinode.cases.places import Place, Source

_DETAILS = ("source", "listed_as", "table", "listed_with", "left_out", "patient")


@dataclass(frozen=True)
class Member:
    """A slide that has a record, or one that a case awaits."""

    #: Its record's name. An awaited slide's has a slash in it, so no record can have the same.
    slide: str
    #: None if it has no case.
    place: Place | None = None
    source: Source | None = None
    #: The row of a table that it answers, and what that row calls it.
    row: str | None = None
    listed_as: str | None = None
    is_awaited: bool = False
    #: The path of the table that lists an awaited slide, and the stems of its case's slides there.
    table: str | None = None
    listed_with: tuple[str, ...] = ()
    #: Why a person left it out.
    left_out: str | None = None
    #: A hash of the patient's id in its DICOM file.
    patient: str | None = None

    @property
    def key(self) -> CaseKey:
        """Its case, or itself."""
        return CaseKey(None, self.slide) if self.place is None else CaseKey(self.place.case)

    @property
    def label(self) -> str:
        """What people call it."""
        return self.listed_as if self.is_awaited and self.listed_as else self.slide


class KnownCase(NamedTuple):
    """A case that the ledger has heard of."""

    id: str
    #: As it was first spelled.
    name: str
    #: A case is listed from its first slide on, until a person renames or closes it.
    is_listed: bool
    renamed_to: str | None


class Roster:
    """The roster, within one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.log = Log(connection)
        #: The ids of the cases that this transaction may have changed.
        self.touched: set[str] = set()
        #: Each slide that it has assigned, as it was before.
        self.assigned: list[Member] = []

    def case(self, case_id: str) -> KnownCase | None:
        """The case of this id."""
        return next(iter(self._cases("id = ?", case_id)), None)

    def cases_numbered(self, numbers: Iterable[str]) -> list[KnownCase]:
        """The cases that have one of these for their `case_number`."""
        condition = "renamed_to IS NULL AND number IN (SELECT value FROM json_each(?))"
        return self._cases(condition, json.dumps(sorted(numbers)))

    def case_names(self) -> list[str]:
        """The names of all the listed cases."""
        return [case.name for case in self._cases("is_listed")]

    def case_ids(self) -> set[str]:
        """The ids of all the cases, and of the slides that have none."""
        query = "SELECT id FROM cases UNION SELECT case_id FROM members"
        return {case_id for (case_id,) in self._connection.execute(query)}

    def member(self, slide: str) -> Member | None:
        """The slide of this name."""
        return next(iter(self._members("slide = ?", storable(slide))), None)

    def members_of(self, case_id: str) -> list[Member]:
        """A case's slides, with those that it awaits."""
        return self._members("case_id = ?", case_id)

    def answered_rows(self) -> dict[str, str]:
        """The record that answers each row that a table has had."""
        return dict(self._connection.execute("SELECT row, slide FROM members WHERE is_awaited = 0 AND row NOT NULL"))

    def awaited_rows(self) -> dict[str, str]:
        """The awaited slide that stands for each row whose slide has not come."""
        return dict(self._connection.execute("SELECT row, slide FROM members WHERE is_awaited = 1 AND row NOT NULL"))

    def cases_awaiting_others(self, rows: Container[str]) -> set[str]:
        """The ids of the cases that await a slide which has none of these rows."""
        awaited = self._connection.execute("SELECT row, case_id FROM members WHERE is_awaited = 1")
        return {case_id for row, case_id in awaited if row not in rows}

    def without_case(self) -> set[str]:
        """The names of the records that have no case."""
        return {name for (name,) in self._connection.execute("SELECT slide FROM members WHERE case_id GLOB 'slide:*'")}

    def put(self, member: Member) -> None:
        """Store a change that is no change of case, and so needs no entry."""
        details = {name: getattr(member, name) for name in _DETAILS}
        details["place"] = member.place and member.place.model_dump(exclude_none=True)
        row = [member.slide, member.key.id, member.row, member.is_awaited, json.dumps(details)]
        self._connection.execute("REPLACE INTO members VALUES (?, ?, ?, ?, ?)", row)
        self.touched.add(member.key.id)

    def remove(self, member: Member) -> None:
        """Forget a slide. Its entries stay."""
        self._connection.execute("DELETE FROM members WHERE slide = ?", [member.slide])
        self.clear_doubts_about(member.slide)
        self.touched.add(member.key.id)

    def record(self, entry: Entry, key: CaseKey, slide: str | None) -> Entry:
        """Log an entry about a case, or about one of its slides."""
        self.touched.add(key.id)
        return self.log.add(entry, key.id, slide)

    def assign(self, member: Member, entry: Entry, fills: Member | None = None) -> Entry:
        """Give a slide the entry's place. If it `fills` an awaited slide, it takes over that one's row and decisions.

        Decisions that were made in another case stay there.
        """
        assert entry.place is not None
        key = CaseKey(entry.place.case)
        self.open_case(entry.place.case, is_listed=not member.is_awaited)
        if member.place is None:
            self.log.refile_case(member.key.id, key.id)
        elif member.key.id != key.id:
            moved_out = Entry(
                kind="move_out",
                reviewer=entry.reviewer,
                account=entry.account,
                case=member.key.case,
                slide=member.label,
            )
            self.record(moved_out, member.key, member.slide)
        self.remove(member)
        self.assigned.append(member)
        if fills is not None:
            self.fill(fills, member)
            if entry.source != "table":
                member = replace(member, row=fills.row, listed_as=fills.listed_as)
        self.put(replace(member, place=entry.place, source=entry.source, left_out=None))
        return self.record(entry, key, member.slide)

    def fill(self, awaited: Member, member: Member) -> None:
        """An awaited slide has come. What was decided on its glass is now about `member`."""
        self.remove(awaited)
        self.log.refile_slide(awaited.slide, member.slide)

    def wait_for(
        self, listed_as: str, place: Place, source: Source, row: str | None = None, table: str | None = None
    ) -> Member:
        """Let a case await a slide."""
        self.open_case(place.case, is_listed=False)
        entry = Entry(kind="await", case=place.case, slide=listed_as, place=place, source=source)
        member = Member(f"{entry.key}/{listed_as}", place, source, row, listed_as, is_awaited=True, table=table)
        self.put(member)
        self.record(entry, member.key, member.slide)
        return member

    def stop_waiting(self, member: Member) -> None:
        """A table no longer lists this slide."""
        self.remove(member)
        self.record(Entry(kind="stop_waiting", case=member.key.case, slide=member.label), member.key, member.slide)

    def leave_out(self, member: Member, entry: Entry) -> Entry:
        """The slide stays where it is, and counts for nothing."""
        self.clear_doubts_about(member.slide)
        self.put(replace(member, left_out=entry.text))
        return self.record(entry, member.key, member.slide)

    def close(self, key: CaseKey, entry: Entry) -> Entry:
        """Take a case off the lists, until a slide joins it."""
        self._connection.execute("UPDATE cases SET is_listed = 0 WHERE id = ?", [key.id])
        return self.record(entry, key, None)

    def rename(self, old: CaseKey, entry: Entry) -> Entry:
        """Give a case the entry's name. If that is another case's, the two become one."""
        assert entry.to is not None
        new = CaseKey(entry.to)
        run = self._connection.execute
        run("UPDATE cases SET is_listed = 0, renamed_to = ? WHERE id = ?", [entry.to, old.id])
        self.open_case(entry.to, is_listed=True)
        run("UPDATE cases SET name = ?, renamed_to = NULL WHERE id = ?", [entry.to, new.id])
        run("UPDATE members SET case_id = ? WHERE case_id = ?", [new.id, old.id])
        run("DELETE FROM doubts WHERE case_id IN (?, ?) AND code = 'renamed'", [new.id, old.id])
        run("UPDATE doubts SET case_id = ? WHERE case_id = ?", [new.id, old.id])
        self.log.refile_case(old.id, new.id)
        self.touched.add(old.id)
        return self.record(entry, new, None)

    def follow(self, member: Member, new_name: str) -> None:
        """Someone has renamed a record's folder."""
        renamed = replace(member, slide=new_name)
        self._connection.execute("UPDATE doubts SET slide = ? WHERE slide = ?", [new_name, member.slide])
        self.remove(member)
        self.put(renamed)
        self.log.refile_slide(member.slide, new_name)
        self.log.refile_case(member.key.id, renamed.key.id)

    def open_case(self, name: str, *, is_listed: bool) -> None:
        """Make sure that the case is known. It keeps its first spelling."""
        self._connection.execute(
            """INSERT INTO cases VALUES (?, ?, ?, ?, NULL)
            ON CONFLICT DO UPDATE SET is_listed = is_listed OR excluded.is_listed""",
            [CaseKey(name).id, name, case_number(name), is_listed],
        )

    def doubts_on(self, case_id: str | None) -> list[Hold]:
        """The holds that assigning left on a case or, with None, on the folder as a whole."""
        rows = self._connection.execute("SELECT code, slide, detail FROM doubts WHERE case_id IS ?", [case_id])
        return [Hold(code=code, slide=slide, detail=detail) for code, slide, detail in rows]

    def doubts(self, *codes: str) -> set[tuple[str | None, Hold]]:
        """The holds of these kinds, each after the id of the case that it falls on."""
        query = "SELECT * FROM doubts WHERE code IN (SELECT value FROM json_each(?))"
        rows = self._connection.execute(query, [json.dumps(codes)])
        return {(case_id, Hold(code=code, slide=slide, detail=detail)) for case_id, code, slide, detail in rows}

    def add_doubt(self, case_id: str | None, hold: Hold) -> None:
        """Put a hold on a case, or on the folder."""
        self._connection.execute(
            "INSERT INTO doubts VALUES (?, ?, ?, ?)", [case_id, hold.code, hold.slide, hold.detail]
        )
        self.touched.add(case_id or "")

    def remove_doubt(self, case_id: str | None, hold: Hold) -> None:
        """Lift a hold."""
        query = "DELETE FROM doubts WHERE case_id IS ? AND code = ? AND slide IS ? AND detail IS ?"
        self._connection.execute(query, [case_id, hold.code, hold.slide, hold.detail])
        self.touched.add(case_id or "")

    def clear_doubts_about(self, slide: str, code: str | None = None) -> None:
        """Lift the holds, or those of one kind, that are about where this slide belongs."""
        which = "FROM doubts WHERE slide = ? AND code = ifnull(?, code)"
        rows = self._connection.execute(f"SELECT case_id {which}", [slide, code])
        self.touched.update(case_id for (case_id,) in rows)
        self._connection.execute(f"DELETE {which}", [slide, code])

    def _cases(self, condition: str, *values: object) -> list[KnownCase]:
        rows = self._connection.execute(f"SELECT id, name, is_listed, renamed_to FROM cases WHERE {condition}", values)
        return [KnownCase(*row) for row in rows]

    def _members(self, condition: str, *values: object) -> list[Member]:
        query = f"""SELECT slide, name, row, is_awaited, details FROM members LEFT JOIN cases ON id = case_id
            WHERE {condition}"""
        return [_member(*row) for row in self._connection.execute(query, values)]


def _member(slide: str, case: str | None, row: str | None, is_awaited: int, details: str) -> Member:
    fields: dict[str, Any] = json.loads(details)
    fields["listed_with"] = tuple(fields.get("listed_with", ()))
    if fields["place"] is not None:
        # The case may have been spelled otherwise before, or renamed since.
        fields["place"] = Place(**fields["place"] | {"case": case})
    return Member(slide, row=row, is_awaited=bool(is_awaited), **fields)
