"""What a case's earlier signers said, on signing or on waiting for an immunostain, and how much of it still holds."""

from collections.abc import Sequence
from typing import NamedTuple

from sentinode.cases.entries import Entry
from sentinode.cases.synoptic import ANSWERS, Statement, Synoptic, Tally

_EXTENSIONS_WORST_FIRST = ("over_2_mm", "up_to_2_mm", "cannot_be_told", "none")


class _Said(NamedTuple):
    entry: Entry
    block: Synoptic
    revision: str
    slides: set[str]

    def replaces(self, earlier: "_Said") -> bool:
        """Only a sign-off does, and not if they were of two cases, which have been merged since."""
        is_one_case = self.entry.case == earlier.entry.case or not self.slides.isdisjoint(earlier.slides)
        return self.entry.kind == "sign_off" and is_one_case


class EarlierSignOffs:
    """All that was said is kept while the case is as it was then. After that an override could hide new tumour."""

    def __init__(self, entries: Sequence[Entry], revision: str, *, is_signed: bool) -> None:
        self._of_the_patient: dict[str, object] = {}
        self._standing: list[_Said] = []
        for entry in entries:
            form = entry.sign_off or entry.draft
            if form is not None and form.synoptic is not None:
                said = _Said(entry, form.synoptic, form.revision, {each.slide for each in form.slides})
                self._standing = [each for each in self._standing if not said.replaces(each)] + [said]
                self._of_the_patient |= said.block.statement.of_the_patient.model_dump(exclude_defaults=True)
        self._kept = [each for each in self._standing if is_signed or each.revision == revision]

    @property
    def comment(self) -> str | None:
        """The last signer's, if it is kept."""
        return next((each.entry.text for each in reversed(self._kept) if each.entry.kind == "sign_off"), None)

    @property
    def lapsed_overrides(self) -> list[str]:
        """A sentence for each override that is not kept."""
        return [
            f"{entry.reviewer} {'signed' if entry.sign_off else 'drafted'} {entry.case} as {block.category} "
            f"by an override (“{block.statement.reason}”). The case has changed since, so that no longer applies."
            for entry, block, *_ in (each for each in self._standing if each not in self._kept)
            if block.statement.overrides
        ]

    @property
    def _last_of_each_case(self) -> list[Synoptic]:
        """There are several once cases have been merged."""
        return list({each.entry.case: each.block for each in self._standing}.values())

    @property
    def conflicts(self) -> list[str]:
        """A sentence for each question on the patient that the signers of merged cases answered differently."""
        points = []
        for field in ("side", "treatment"):
            answers = [getattr(block.statement, field) for block in self._last_of_each_case]
            given = [ANSWERS[field][answer] for answer in dict.fromkeys(answers) if answer]
            if len(given) > 1:
                points.append(f"The cases that were merged were given different answers: {'; '.join(given)}.")
        return points

    def statement_for(self, found: Tally) -> Statement:
        """The answers that still fit these findings."""
        if not self._standing:
            return Statement()
        last = self._standing[-1]
        if last in self._kept and last.block.found == found:
            return last.block.statement.model_copy(update=self._of_the_patient)
        extensions = {block.statement.extension for block in self._last_of_each_case if _extension_fits(block, found)}
        of_the_specimen = {
            "sentinel_nodes": last.block.statement.sentinel_nodes
            if last.block.tally.examined == found.examined
            else None,
            "extension": next((each for each in _EXTENSIONS_WORST_FIRST if each in extensions), None),
        }
        return Statement().model_copy(update=self._of_the_patient | of_the_specimen)


def _extension_fits(block: Synoptic, found: Tally) -> bool:
    """Extension that was seen is there while its tumour is, but new tumour may have some."""
    then = block.found
    has_lost_none = found.macrometastasis >= then.macrometastasis and found.positive >= then.positive
    return bool(found.involved) and (found == then if block.statement.extension == "none" else has_lost_none)
