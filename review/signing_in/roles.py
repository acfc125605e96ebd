"""What each person may record, and under which name."""

from contextlib import suppress

from sentinode.cases.actions import Action
from sentinode.cases.casebook import Casebook, NotFoundError
from sentinode.review.signing_in.accounts import Person
from sentinode.web.limits import Rejected


def as_done_by(person: Person | None, action: Action, casebook: Casebook) -> Action:
    """The action, with the account that only the server can vouch for. A reader may do all but sign and reopen."""
    if person is None:
        return action.model_copy(update={"account": None})
    if action.reviewer != person.name:
        # A decision that waited in the browser must not pass to whoever signs in next.
        raise Rejected(403, f"That is {action.reviewer}'s decision, and {person.name} is signed in.")
    if not person.may_sign:
        if action.kind == "sign_off":
            raise Rejected(403, "A reader cannot sign. Ask a signer.")
        cases = [casebook.case(action.case, action.slide)]
        # A move or a rename also changes the case that it ends in, if there is one yet.
        for name in filter(None, (action.to, action.place.case if action.place else None)):
            with suppress(NotFoundError):
                cases.append(casebook.case(name))
        for case in cases:
            if case.signed is not None:
                who = case.signed.reviewer
                raise Rejected(403, f"{who} has signed off {case.key.name}, and only a signer can change it.")
    return action.model_copy(update={"account": person.account})
