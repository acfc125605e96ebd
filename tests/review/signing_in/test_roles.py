"""A reader changes no signed case, from either side of a move."""

import uuid

import pytest

from sentinode.cases.actions import Action
from sentinode.cases.places import Place
from sentinode.review.signing_in.accounts import Person
from sentinode.review.signing_in.roles import as_done_by
from sentinode.web.limits import Rejected
from tests.made_laboratory import glass


@pytest.mark.parametrize(
    "asking",
    [
        lambda case: {"kind": "assign", "slide": "b", "place": Place(case=case, node="A2")},
        lambda case: {"kind": "rename", "case": "P2", "to": case, "text": "One patient."},
    ],
)
def test_a_reader_puts_nothing_into_a_signed_case(lab, asking):
    lab.put("a.tif", glass(0))
    lab.put("b.tif", glass(1))
    lab.list("a,P1,A1", "b,P2,A1")
    lab.scan()
    lab.sign("P1")

    def ask(case, may_sign):
        action = Action(key=uuid.uuid4().hex, reviewer="R", **asking(case))
        return as_done_by(Person("R", "id", may_sign), action, lab.workstation)

    with pytest.raises(Rejected, match="only a signer"):
        ask("p1", may_sign=False)
    assert ask("P1", may_sign=True).account == ask("P3", may_sign=False).account == "id"
