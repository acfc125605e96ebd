"""What a case is known by, and in which order names come."""

import re
from typing import NamedTuple

from sentinode.slides.results.lookup import identity

_WORD_OR_NUMBER = re.compile(r"[^\W\d_]+|\d+")
#: More than any laboratory's case number has.
_MOST_PARTS_IN_A_NUMBER = 8


class CaseKey(NamedTuple):
    """What is signed off as one: a case, or a slide that has none. One of the two is None."""

    case: str | None
    slide: str | None = None

    @property
    def name(self) -> str:
        """The case's or the slide's name."""
        return self.case or self.slide or ""

    @property
    def id(self) -> str:
        """What the ledger files it under, however the case is spelled."""
        return f"slide:{self.slide}" if self.case is None else f"case:{identity(self.case)}"


def case_number(case: str) -> str:
    """A case's name with nothing but its letters and digits."""
    return "".join(_WORD_OR_NUMBER.findall(identity(case)))


def numbers_in(name: str) -> set[str]:
    """Each `case_number` that a file's name could be said to bear. `P12_B` bears `p12`, and not `p1`."""
    parts = [identity(part) for part in _WORD_OR_NUMBER.findall(name)]
    numbers = set()
    for start in range(len(parts)):
        for length in range(1, _MOST_PARTS_IN_A_NUMBER + 1):
            numbers.add("".join(parts[start : start + length]))
    return numbers


def natural_order(name: str) -> str:
    """A key that puts node 2 before node 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())
