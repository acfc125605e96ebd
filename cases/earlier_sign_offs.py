"""What a case's earlier signers said, and how much of it the next one starts from."""

from collections.abc import Sequence
from typing import NamedTuple

from sentinode.cases.entries import Entry
from sentinode.cases.synoptic import ANSWERS, Statement, Synoptic, Tally


class _Signed(NamedTuple):
    entry: Entry
    block: Synoptic
    revision: str
    slides: set[str]

    def replaces(self, earlier: "_Signed") -> bool:
        """Not if they were of two cases, which have been merged since."""
        return self.entry.case == earlier.entry.case or not self.slides.isdisjoint(earlier.slides)


class EarlierSignOffs:
    """All that was said is kept while the case is as it was signed. After that an override could hide new tumour."""

    def __init__(self, entries: Sequence[Entry], revision: str, *, is_signed: bool) -> None:
        self._entries = entries
        self._latest: list[_Signed] = []
        for entry in entries:
            if entry.sign_off is not None and entry.sign_off.synoptic is not None:
                slides = {each.slide for each in entry.sign_off.slides}
                signed = _Signed(entry, entry.sign_off.synoptic, entry.sign_off.revision, slides)
                self._latest = [each for each in self._latest if not signed.replaces(each)] + [signed]
        last = self._latest[-1] if self._latest else None
        self._kept = last if last and (is_signed or last.revision == revision) else None
        self._lapsed = [] if self._kept else self._latest

    @property
    def comment(self) -> str | None:
        """The last signer's, if it is kept."""
        return self._kept.entry.text if self._kept else None

    @property
    def lapsed_overrides(self) -> list[str]:
        """A sentence for each override that is not kept."""
        return [
            f"{entry.reviewer} signed {entry.case} as {block.category} by an override (“{block.statement.reason}”). "
            "The case has changed since, so that no longer applies."
            for entry, block, *_ in self._lapsed
            if block.statement.overrides
        ]

    @property
    def conflicts(self) -> list[str]:
        """A sentence for each question on the patient that the signers of merged cases answered differently."""
        points = []
        for field in ("side", "treatment"):
            answers = [getattr(each.block.statement, field) for each in self._lapsed]
            given = [ANSWERS[field][answer] for answer in dict.fromkeys(answers) if answer]
            if len(given) > 1:
                points.append(f"The cases that were merged were signed with different answers: {'; '.join(given)}.")
        return points

    def statement_for(self, found: Tally) -> Statement:
        """The answers that still fit these findings, with any that were given on waiting for an immunostain."""
        answers: dict[str, object] = {}
        for entry in self._entries:
            block = entry.sign_off.synoptic if entry.sign_off else None
            said = block.statement if block else entry.statement
            if said is not None:
                answers |= said.of_the_patient.model_dump(exclude_defaults=True)
        if not self._latest:
            return Statement().model_copy(update=answers)
        block = self._latest[-1].block
        if self._kept and block.found == found:
            return block.statement.model_copy(update=answers)
        if found.examined == block.tally.examined:
            answers["sentinel_nodes"] = block.statement.sentinel_nodes
        # Extension that was seen is still there, but new tumour may have some.
        if found.involved and (found == block.found or block.statement.extension != "none"):
            answers["extension"] = block.statement.extension
        return Statement().model_copy(update=answers)
