"""What a case's earlier signers said, on signing or on waiting for an immunostain, and how much of it still holds."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from sentinode.cases.entries import Entry
from sentinode.cases.stages import NODE_CLASSES, worst_class
from sentinode.cases.synoptic import ANSWERS, Statement, Synoptic, Tally

_EXTENSIONS_WORST_FIRST = ("over_2_mm", "up_to_2_mm", "cannot_be_told", "none")


class _Said(NamedTuple):
    entry: Entry
    block: Synoptic
    revision: str
    slides: set[str]

    def is_of_one_case_with(self, other: "_Said") -> bool:
        """Not if they were of two cases, which have been merged since."""
        return self.entry.case == other.entry.case or not self.slides.isdisjoint(other.slides)


class EarlierSignOffs:
    """An override is kept only while the case is as it was signed, since after that it could hide new tumour."""

    def __init__(self, entries: Sequence[Entry], revision: str, *, is_signed: bool) -> None:
        self._of_the_patient: dict[str, object] = {}
        self._standing: list[_Said] = []
        for entry in entries:
            form = entry.sign_off or entry.draft
            if form is not None and form.synoptic is not None:
                said = _Said(entry, form.synoptic, form.revision, {each.slide for each in form.slides})
                if entry.sign_off is not None:
                    self._standing = [each for each in self._standing if not said.is_of_one_case_with(each)]
                self._standing.append(said)
                self._of_the_patient |= said.block.statement.of_the_patient.model_dump(exclude_defaults=True)
        last = self._standing[-1] if self._standing else None
        self._kept = last if last and last.entry.sign_off and (is_signed or last.revision == revision) else None

    @property
    def comment(self) -> str | None:
        """The last signer's, if it is kept."""
        return self._kept.entry.text if self._kept else None

    @property
    def lapsed_overrides(self) -> list[str]:
        """A sentence for each override that is not kept."""
        return [
            f"{entry.reviewer} {'signed' if entry.sign_off else 'drafted'} {entry.case} as {block.category} "
            f"by an override (“{block.statement.reason}”). That now applies only if it is set again."
            for entry, block, *_ in self._standing
            if block.statement.overrides and not self._kept
        ]

    @property
    def conflicts(self) -> list[str]:
        """A sentence for each question on the patient that the signers of merged cases answered differently."""
        merged = [pair for pair in combinations(self._standing, 2) if not pair[0].is_of_one_case_with(pair[1])]
        points = []
        for field in ("side", "treatment"):
            answers = [getattr(each.block.statement, field) for pair in merged for each in pair]
            given = [ANSWERS[field][answer] for answer in dict.fromkeys(answers) if answer]
            if len(given) > 1:
                points.append(f"The cases that were merged were given different answers: {'; '.join(given)}.")
        return points

    def lapsed_extension(self, found: Tally) -> list[str]:
        """A sentence if extension was seen that is not kept, though there is still tumour that may have it."""
        seen = _worst_extension(self._last_of_each_case)
        if not found.involved or seen in (None, "none", self.statement_for(found).extension):
            return []
        return [f"Extranodal extension was given as “{ANSWERS['extension'][seen]}”, when there was more tumour."]

    @property
    def _last_of_each_case(self) -> list[Synoptic]:
        """There are several once cases have been merged."""
        standing = self._standing
        return [
            each.block
            for index, each in enumerate(standing, 1)
            if not any(map(each.is_of_one_case_with, standing[index:]))
        ]

    def statement_for(self, found: Tally) -> Statement:
        """The answers that still fit these findings."""
        if not self._standing:
            return Statement()
        last = self._standing[-1].block
        if self._kept and last.found == found:
            return last.statement.model_copy(update=self._of_the_patient)
        of_the_specimen = {
            "sentinel_nodes": last.statement.sentinel_nodes if last.tally.examined == found.examined else None,
            "extension": _worst_extension([each for each in self._last_of_each_case if _extension_fits(each, found)]),
        }
        return Statement().model_copy(update=self._of_the_patient | of_the_specimen)


def _worst_extension(blocks: Sequence[Synoptic]) -> str | None:
    given = {block.statement.extension for block in blocks}
    return next((each for each in _EXTENSIONS_WORST_FIRST if each in given), None)


def _extension_fits(block: Synoptic, found: Tally) -> bool:
    """Extension that was seen is there while tumour of its class is, but new tumour may have some."""
    then, now = (NODE_CLASSES.index(worst_class(tally.involved)) for tally in (block.found, found))
    return bool(found.involved) and (found == block.found if block.statement.extension == "none" else now >= then)
