"""Pairing a table's rows with slides. A row is answered by one slide, and until then its case awaits one."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from sentinode.cases.assigning.table import CaseTable, ListedSlide
from sentinode.cases.holds import Hold
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.roster import Member
from sentinode.cases.names import CaseKey, case_number
from sentinode.slides.results.lookup import Lookup, closest, stem_of, stems_of

_UNPAIRED = ("ambiguous", "namesake", "refused_row")


@dataclass(frozen=True)
class Inputs:
    """The names of the records that a command, or one round of a watcher, is about."""

    arrived: Collection[str]
    #: All whose files are among the inputs. For a watcher, those that arrived earlier are too.
    present: Collection[str]
    #: Those whose files a person named, one by one.
    named: Collection[str] = ()
    is_watched: bool = False


class Pairing:
    """One reading of a table. Its steps go from the surest pairs to the least sure."""

    def __init__(self, books: Books, table: CaseTable, inputs: Inputs) -> None:
        self._books = books
        self._roster = books.roster
        self._table = table
        self._inputs = inputs
        self._answered = self._roster.answered_rows()
        self._awaited = self._roster.awaited_rows()
        self._disputes = self._roster.doubts("disputed")
        #: The nodes that have a row which the ledger had not seen.
        self._new_blocks: set[tuple[str, str]] = set()
        #: The slides that some row fits, whether or not it was given to them.
        self.listed: set[str] = set()

    def apply(self) -> None:
        """Bring the roster up to date with the table."""
        rows = self._rows_to_look_at()
        for row in rows:
            self._confirm(row, same_node=True)
        self._place_newcomers(rows)
        for row in self._still_open(rows):
            self._confirm(row, same_node=False)
        self._lift_disputes()
        self._return_second_copies()
        for row in self._still_open(rows):
            self._move_or_dispute(row)
        for row in self._still_open(rows):
            if row.key not in self._awaited:
                self._wait_for(row)
        self._withdraw()
        self._note_companions()

    def _rows_to_look_at(self) -> list[ListedSlide]:
        """The new rows, and the waiting ones that could mean a slide which has arrived or is disputed."""
        rows = [row for key, row in self._table.rows.items() if key not in self._answered and key not in self._awaited]
        stems = set()
        if self._awaited:
            for member in self._members({*self._inputs.arrived, *(hold.slide for _, hold in self._disputes)}):
                stems |= stems_of(self._books.names_of(member))
        return self._still_open(dict.fromkeys(rows + self._table.rows_with_stems(stems)))

    def _still_open(self, rows: Iterable[ListedSlide]) -> list[ListedSlide]:
        return [row for row in rows if row.fault is None and row.key not in self._answered]

    def _confirm(self, row: ListedSlide, *, same_node: bool) -> None:
        """Give a row to a slide of its own case whose row it has replaced, or which had none."""
        place = row.place
        ranks = {}
        for member in self._roster.members_of(place.case_id):
            if member.is_awaited or member.row in self._table.rows:
                continue
            assert member.place is not None
            is_replaced = self._books.is_superseded(member)
            rank = self._rank(row, member)
            if rank is not None and (member.place.block == place.block or not (same_node or is_replaced)):
                # Of two slides from one path, the one that lies there now comes first.
                ranks[member] = (rank, not is_replaced)
        if ranks:
            self._give(row, max(ranks, key=ranks.__getitem__))

    def _place_newcomers(self, rows: Iterable[ListedSlide]) -> None:
        """Give open rows to the slides that have no case."""
        newcomers = self._newcomers(rows)
        # Each round pairs those that leave no doubt, which may settle others.
        while newcomers:
            claims: dict[ListedSlide, list[tuple[Member, int]]] = defaultdict(list)
            for member in newcomers:
                open_rows = [(row, rank) for row, rank in self._closest_rows(member) if self._is_open(row, member)]
                if len({row.fault or row.place.meaning for row, _ in open_rows}) == 1:
                    row, rank = open_rows[0]
                    claims[row].append((member, rank))
            pairs = [(row, closest(claimants)) for row, claimants in claims.items() if row.fault is None]
            sure = {best[0]: row for row, best in pairs if len(best) == 1}
            for member, row in sure.items():
                self._give(row, member)
            newcomers = [member for member in newcomers if member not in sure]
            if not sure:
                break
        for member in newcomers:
            self._hold_unpaired(member)

    def _newcomers(self, rows: Iterable[ListedSlide]) -> list[Member]:
        """A slide that is not among the inputs may be another day's, so it needs the case's number in its name."""
        names = set(self._inputs.arrived)
        unpaired = {str(hold.slide) for _, hold in self._roster.doubts(*_UNPAIRED)}
        names |= {name for name in unpaired if name in self._inputs.present}
        for case in {row.case for row in rows}:
            bearers = self._members(set(self._books.records.named("number", case_number(case))))
            names |= {each.slide for each in bearers if each.place is None and self._is_listed_in(each, case)}
        members = self._members(names)
        return [each for each in members if each.place is None and not self._is_out_of_play(each)]

    def _is_listed_in(self, member: Member, case: str) -> bool:
        return {row.case for row, _ in self._closest_rows(member)} == {case}

    def _is_out_of_play(self, member: Member) -> bool:
        """Whether no row can mean it any longer."""
        return member.left_out is not None or self._books.is_superseded(member)

    def _closest_rows(self, member: Member) -> list[tuple[ListedSlide, int]]:
        fitting = self._table.rows_fitting(self._books.names_of(member))
        if fitting:
            self.listed.add(member.slide)
        return closest(((row, rank), rank) for row, rank in fitting)

    def _is_open(self, row: ListedSlide, member: Member) -> bool:
        """A row whose file could not be read, and has been replaced by this one, has not had its slide yet."""
        return row.key not in self._answered or self._books.failed_before(member) == self._answered[row.key]

    def _hold_unpaired(self, member: Member) -> None:
        """Hold the cases of the rows that fit a slide which none of them was given."""
        rows = [row for row, _ in self._closest_rows(member)]
        if not rows:
            return
        open_rows = [row for row in rows if self._is_open(row, member)]
        code = "refused_row" if any(row.fault for row in open_rows) else "ambiguous"
        cases = {case for row in open_rows for case in row.might_be_of(self._table.cases.values())}
        case_ids = {CaseKey(case).id for case in cases}
        if not open_rows:
            code = "namesake"
            case_ids = {other.key.id for other in self._members({self._answered[rows[-1].key]})}
        self._roster.clear_doubts_about(member.slide)
        for case_id in case_ids:
            self._roster.add_doubt(case_id, Hold(code=code, slide=member.slide))

    def _lift_disputes(self) -> None:
        """Those that this table has anything to say about are raised again if they still hold."""
        for member in self._members({hold.slide for _, hold in self._disputes}):
            if self._books.is_superseded(member) or self._closest_rows(member):
                self._roster.clear_doubts_about(member.slide, "disputed")

    def _return_second_copies(self) -> None:
        """A named slide may take the row of the unreadable file that it replaced, if a slip had put it elsewhere."""
        for member in self._members(self._inputs.named):
            failed = self._books.failed_before(member)
            for row, _ in self._closest_rows(member) if failed else ():
                if self._answered.get(row.key) == failed and self._is_contested(member, row):
                    self._give(row, member)
                    break

    def _move_or_dispute(self, row: ListedSlide) -> None:
        """For a row that could mean a slide of another case. Of several namesakes, that is the newest."""
        names = self._books.records.named("stem", stem_of(row.slide))
        named = [each for each in self._members(set(names) & set(self._inputs.named)) if self._is_contested(each, row)]
        members = named or (self._roster.member(name) for name in names)
        member = next((each for each in members if each and self._is_contested(each, row)), None)
        if member is None:
            return
        # Only a table can have meant a namesake, so a table's word is overruled only by naming the file.
        is_from_file = member.source not in ("table", "earlier") and member.slide in self._inputs.arrived
        is_asked_for = not self._inputs.is_watched and (len(named) == 1 or is_from_file)
        rivals = {other.case for other, _ in self._closest_rows(member) if other.key not in self._answered}
        if is_asked_for and len(rivals) == 1:
            self._give(row, member)
        else:
            self._books.dispute(member, row.place)

    def _is_contested(self, member: Member, row: ListedSlide) -> bool:
        """Whether a row is now the best that a slide of another case has, and no person has placed that slide."""
        is_concerned = member.slide in self._inputs.present or member.key.id in self._table.cases
        if not is_concerned or member.source in (None, "person") or member.key.id == row.place.case_id:
            return False
        if member.row in self._table.rows and member.listed_as == row.slide:
            return False
        best = [each for each, _ in self._closest_rows(member)]
        return row in best and all(each.key != member.row for each in best) and not self._is_out_of_play(member)

    def _wait_for(self, row: ListedSlide) -> None:
        """Unless it only says again what another row says, or is a new wording of an awaited slide's row."""
        place = row.place
        self._new_blocks.add(place.block)
        for member in self._roster.members_of(place.case_id):
            assert member.place is not None
            if member.is_awaited and member.row not in self._table.rows and member.place.block == place.block:
                if stem_of(member.label) == stem_of(row.slide):
                    kept = member.place if member.source == "person" else place
                    self._roster.put(replace(member, place=kept, row=row.key, listed_as=row.slide))
                    return
            elif not member.is_awaited and member.place.meaning == place.meaning and self._rank(row, member):
                return
        awaited = self._roster.wait_for(row.slide, place, "table", row.key, str(self._table.path))
        self._books.records.note_awaited(awaited.slide, row.slide)

    def _withdraw(self) -> None:
        """A case stops waiting for a row that was deleted or rewritten, if the table still lists its other slides.

        A table that has only new slides of the case is another day's, even if it lies at the same path.
        """
        faulty = {CaseKey(row.case).id for row in self._table.bad_rows}
        for case_id in self._roster.cases_awaiting_others(self._table.rows) & (self._table.cases.keys() - faulty):
            members = self._roster.members_of(case_id)
            came = [each for each in members if not each.is_awaited and each.source in ("table", "earlier")]
            if not all(each.row in self._table.rows or self._is_out_of_play(each) for each in came):
                continue
            listed = self._listed_stems(members)
            for member in members:
                if not member.is_awaited or member.row in self._table.rows or member.source == "person":
                    continue
                is_its_table = member.table in (None, str(self._table.path))
                was_deleted = not listed.isdisjoint(member.listed_with)
                was_rewritten = member.place is not None and member.place.block in self._new_blocks
                has_decisions = any(entry.is_decision for entry in self._books.log.of_slide(member.slide))
                if is_its_table and (was_deleted or was_rewritten) and not has_decisions:
                    self._roster.stop_waiting(member)

    def _note_companions(self) -> None:
        """Let each awaited slide remember which others of its case the table lists with it."""
        for case_id in {case_id for case_id, _ in self._new_blocks}:
            members = self._roster.members_of(case_id)
            listed = tuple(sorted(self._listed_stems(members)))
            for member in members:
                if member.is_awaited and member.row in self._table.rows:
                    self._roster.put(replace(member, listed_with=listed))

    def _listed_stems(self, members: Iterable[Member]) -> set[str]:
        return {stem_of(each.listed_as) for each in members if each.listed_as and each.row in self._table.rows}

    def _give(self, row: ListedSlide, member: Member) -> None:
        """Let a slide answer a row. A person's word on the slide stands."""
        place = row.place
        awaited = self._roster.member(self._awaited.pop(row.key, ""))
        if awaited is not None and awaited.place is not None:
            # Its case may have been renamed, or a person may have moved it.
            place = awaited.place
        else:
            self._new_blocks.add(place.block)
        for earlier in self._members({self._answered.get(row.key)}):
            self._roster.put(replace(earlier, row=None))
            place = place.model_copy(update={"repeats": earlier.slide})
        self._answered.pop(member.row or "", None)
        self._answered[row.key] = member.slide
        self.listed.add(member.slide)

        member = replace(member, row=row.key, listed_as=row.slide)
        is_same = member.place is not None and member.place.meaning == place.meaning
        if is_same or member.source == "person" or member.left_out is not None:
            self._roster.put(member if member.source == "person" else replace(member, source="table"))
            if awaited is not None:
                self._roster.fill(awaited, member)
        else:
            self._books.place(member, place, "table", awaited)

    def _rank(self, row: ListedSlide, member: Member) -> int | None:
        return Lookup([row.slide]).fits(self._books.names_of(member)).get(row.slide)

    def _members(self, names: Collection[str | None]) -> list[Member]:
        members = (self._roster.member(name) for name in sorted(filter(None, names)))
        return [member for member in members if member is not None]
