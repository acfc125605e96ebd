"""A slide's place in a case, and who says so."""

import re
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from sentinode.cases.names import CaseKey
from sentinode.formats.stored import Frozen
from sentinode.slides.results.lookup import identity

MAX_NODES_ON_A_SLIDE = 50
MAX_NAME_CHARACTERS = 500

#: Where an assignment comes from, the first that applies. `earlier` is what the slide's own record says.
Source = Literal["person", "table", "earlier", "pattern", "dicom", "camelyon17"]
#: Only a `node` is a node's H&E. A `repeated` slide has a rescan that stands for it.
Role = Literal["node", "no_node", "stain", "repeated", "left_out"]

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

# Laboratories also write a level or a recut where the stain goes, and those are H&E.
_H_AND_E = re.compile(
    r"(?<![a-z])(h[\W_]*(and|et|und|u|n|y)?[\W_]*es?|hps|(?<!pd-)l|lvl?|levels?|recut|deeper|rescan|frozen|fs)(?![a-z])"
    r"|step|serial|h(a?e|ä)mat|routine|^[\W\d]*$",
    re.IGNORECASE,
)


class Place(Frozen):
    """Where a slide was cut from, and what it shows."""

    case: Name
    #: Slides of one node are its levels. With None, nobody has said whose level it is.
    node: Name | None = None
    #: How many nodes it shows, if anyone has said.
    nodes: int | None = Field(None, ge=0, le=MAX_NODES_ON_A_SLIDE)
    #: None for H&E.
    stain: Name | None = None
    #: The slide of the same case for which this rescan stands.
    repeats: Name | None = None

    @property
    def case_id(self) -> str:
        """What the ledger files its case under."""
        return CaseKey(self.case).id

    @property
    def role(self) -> Role:
        """What its slide is to the case, unless it has been repeated or left out."""
        if self.stain is not None and not _H_AND_E.search(self.stain):
            return "stain"
        return "no_node" if self.nodes == 0 else "node"

    @property
    def block(self) -> tuple[str, str]:
        """Equal for the slides of one node of one case."""
        return self.case_id, identity(self.node)

    @property
    def meaning(self) -> tuple[object, ...]:
        """Equal for two places that differ only in spelling."""
        stain = identity(self.stain) if self.role == "stain" else None
        return self.block, self.nodes, stain, identity(self.repeats)

    def describe(self) -> str:
        """In a few words."""
        parts = {"case": self.case, "node": self.node, "nodes": self.nodes, "stain": self.stain, "for": self.repeats}
        return ", ".join(f"{name} {value}" for name, value in parts.items() if value is not None)


def node_names_in(block: str) -> list[str]:
    """What a block's nodes are called, unless a person names them."""
    return [block, *(f"{block} ({number})" for number in range(2, MAX_NODES_ON_A_SLIDE + 1))]
