"""What each person may record, and under which name."""

from sentinode.cases.actions import Action
from sentinode.cases.casebook import Casebook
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
        signed = casebook.case(action.case, action.slide).signed
        if signed is not None:
            raise Rejected(403, f"{signed.reviewer} has signed this off, and only a signer can change it.")
    return action.model_copy(update={"account": person.account})
