"""The synoptic block of a signed report, and its full pN category (AJCC, 8th edition; the CAP's breast protocol)."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from sentinode.cases.stages import NOT_ASSESSED, stage_of, worst_class
from sentinode.errors import UsageError
from sentinode.formats.slide import category_of, size_text
from sentinode.formats.stored import Frozen

MAX_NODES = 200
MAX_DIAMETER_MM = 100
#: With this many nodes in all, the axilla counts as dissected.
_TOO_MANY_FOR_SN = 6
_NOT_STATED = "Not stated"

Category = Literal[
    "pNX", "pN0", "pN0(i+)", "pN0(mol+)", "pN1mi", "pN1a", "pN1b", "pN1c", "pN2a", "pN2b", "pN3a", "pN3b", "pN3c"
]
#: Only the signer knows of nodes outside the axilla.
_AXILLARY = {"pN1": "pN1a", "pN2": "pN2a", "pN3": "pN3a"}

Side = Literal["left", "right"]
Extension = Literal["none", "up_to_2_mm", "over_2_mm", "cannot_be_told"]
Treatment = Literal["none", "effect", "no_effect", "effect_cannot_be_told"]
#: The words for each answer, by the field of `Statement` that holds it.
ANSWERS: dict[str, dict[str, str]] = {
    "side": {"left": "Left", "right": "Right"},
    "extension": {
        "none": "Not identified",
        "up_to_2_mm": "Present, 2 mm or less",
        "over_2_mm": "Present, over 2 mm",
        "cannot_be_told": "Cannot be told",
    },
    "treatment": {
        "none": "No known neoadjuvant treatment",
        "effect": "Treated: effect present",
        "no_effect": "Treated: no effect seen",
        "effect_cannot_be_told": "Treated: effect cannot be told",
    },
}

#: What the signer is asked, by the same fields.
QUESTIONS = {"side": "Side", "treatment": "Treatment effect", "extension": "Extranodal extension"}
#: The words for each field of `Tally`.
COUNT_NAMES = {
    "examined": "Nodes examined",
    "macrometastasis": "Nodes with macrometastases",
    "micrometastasis": "Nodes with micrometastases",
    "isolated_cells": "Nodes with isolated tumour cells",
    "largest_mm": "Largest deposit, in mm",
}

_Count = Annotated[int, Field(ge=0)]


class Tally(Frozen):
    """A case's nodes. Each is counted once, under the worst that it holds."""

    examined: _Count
    macrometastasis: _Count = 0
    micrometastasis: _Count = 0
    isolated_cells: _Count = 0
    largest_mm: float | None = Field(None, gt=0)

    @property
    def positive(self) -> int:
        """Isolated cells make no node positive."""
        return self.macrometastasis + self.micrometastasis

    @property
    def involved(self) -> list[str]:
        """The class of each node that has tumour."""
        return (
            ["macrometastasis"] * self.macrometastasis
            + ["micrometastasis"] * self.micrometastasis
            + ["isolated_cells"] * self.isolated_cells
        )


class Statement(Frozen):
    """What no slide shows, and what the signer overrides. None is not stated."""

    side: Side | None = None
    sentinel_nodes: _Count | None = None
    treatment: Treatment | None = None
    extension: Extension | None = None
    #: In place of what the findings give. Either takes a reason.
    tally: Tally | None = None
    category: Category | None = None
    reason: Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)] = ""

    @property
    def overrides(self) -> bool:
        """Whether the signer has set the counts or the category."""
        return self.tally is not None or self.category is not None

    @property
    def of_the_patient(self) -> "Statement":
        """The answers that hold whatever the slides show."""
        return Statement(side=self.side, treatment=self.treatment)


class Synoptic(Frozen):
    """A report's block. It keeps its category, so that what was signed does not depend on today's rules."""

    found: Tally
    statement: Statement
    category: str
    #: What the findings alone give.
    found_category: str

    @classmethod
    def of(cls, found: Tally, statement: Statement, *, held_at: str | None = None) -> "Synoptic":
        """The block for these findings. A case that is held has only a lower bound: the stage that it is `held_at`."""
        is_held = held_at is not None
        found_category = _category(held_at or stage_of(found.involved), found, statement, is_held)
        if statement.category is not None:
            category = _in_full(statement.category, statement.tally or found, statement)
        elif statement.tally is not None:
            category = _category(stage_of(statement.tally.involved), statement.tally, statement, is_held)
        else:
            category = found_category
        return cls(found=found, statement=statement, category=category, found_category=found_category)

    @property
    def tally(self) -> Tally:
        """The signer's counts, or else the findings'."""
        return self.statement.tally or self.found

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Each item's name, and its answer."""
        statement = self.statement
        tally = self.tally
        sentinel_nodes = statement.sentinel_nodes
        lines = [
            _answer("side", statement.side),
            (COUNT_NAMES["examined"], str(tally.examined)),
            ("Sentinel nodes examined", _NOT_STATED if sentinel_nodes is None else str(sentinel_nodes)),
            (COUNT_NAMES["macrometastasis"], str(tally.macrometastasis)),
            (COUNT_NAMES["micrometastasis"], str(tally.micrometastasis)),
            (COUNT_NAMES["isolated_cells"], str(tally.isolated_cells)),
        ]
        if tally.involved:
            lines.append(("Largest deposit", size_text(tally.largest_mm) or _NOT_STATED))
        if tally.involved or statement.extension is not None:
            lines.append(_answer("extension", statement.extension))
        return [*lines, _answer("treatment", statement.treatment), ("Category", self.category)]

    @property
    def override_note(self) -> str | None:
        """What the signer set in place of the findings, and why."""
        if not self.statement.overrides:
            return None
        parts = {"the counts": self.statement.tally, "the category": self.statement.category}
        what = " and ".join(name for name, value in parts.items() if value is not None)
        found = self.found
        return (
            f"The signer set {what}. The slides gave {self.found_category}, with tumour in {len(found.involved)} "
            f"of {found.examined}. Reason: {self.statement.reason}"
        )

    def as_text(self, heading: str) -> str:
        """The block, for pasting into a laboratory's own report."""
        lines = [heading, *(f"{name}: {answer}" for name, answer in self.lines), self.override_note]
        return "\n".join(filter(None, lines))


def check_statement(statement: Statement, found: Tally) -> None:
    """Raise if the block would contradict itself."""
    if statement.tally is not None:
        _check_tally(statement.tally)
    tally = statement.tally or found
    if (statement.sentinel_nodes or 0) > tally.examined:
        raise UsageError(f"There are more sentinel nodes than the {tally.examined} examined.")
    if statement.extension in ("up_to_2_mm", "over_2_mm") and not tally.involved:
        raise UsageError("There is extranodal extension, and no node with tumour.")


def _check_tally(tally: Tally) -> None:
    if tally.examined > MAX_NODES or (tally.largest_mm or 0) > MAX_DIAMETER_MM:
        raise UsageError(f"A case has at most {MAX_NODES} nodes, and a deposit at most {MAX_DIAMETER_MM} mm.")
    if tally.macrometastasis + tally.micrometastasis + tally.isolated_cells > tally.examined:
        raise UsageError(f"More nodes have tumour than the {tally.examined} examined.")
    if tally.largest_mm is None:
        return
    by_size, worst = category_of(tally.largest_mm), worst_class(tally.involved)
    may_be_many_cells = (by_size, worst) == ("isolated_cells", "micrometastasis")
    if by_size != worst and not may_be_many_cells:
        raise UsageError(f"A largest deposit of {size_text(tally.largest_mm)} does not fit these counts.")


def _category(stage: str, tally: Tally, statement: Statement, is_held: bool) -> str:
    if not tally.examined or (stage == "pN0" and is_held):
        stage = NOT_ASSESSED
    category = _in_full(_AXILLARY.get(stage, stage), tally, statement)
    return f"{category} or higher" if is_held and stage != NOT_ASSESSED else category


def _in_full(category: str, tally: Tally, statement: Statement) -> str:
    prefix = "" if statement.treatment in (None, "none") else "y"
    is_sentinel_only = statement.sentinel_nodes == tally.examined and tally.examined < _TOO_MANY_FOR_SN
    suffix = "(sn)" if is_sentinel_only and category != NOT_ASSESSED else ""
    return f"{prefix}{category}{suffix}"


def _answer(field: str, value: str | None) -> tuple[str, str]:
    return QUESTIONS[field], _NOT_STATED if value is None else ANSWERS[field][value]
