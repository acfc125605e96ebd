"""What is told to a sign-in provider, and what it tells of a person."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class OpenId:
    """How the workstation is registered with the provider."""

    issuer: str
    client: str
    secret: str | None = field(default=None, repr=False)
    scope: str = "openid profile"
    #: The claim that lists a person's roles, which may be nested, as `realm_access.roles` is; and its two values.
    claim: str = "roles"
    reader: str = "reader"
    signer: str = "signer"


class Person(NamedTuple):
    """Someone whom the provider has verified."""

    name: str
    #: The provider's id of them, which outlasts a change of name.
    account: str
    may_sign: bool


class Grant(NamedTuple):
    """What one sign-in, or its renewal, gave."""

    person: Person
    #: How long the provider vouches for it.
    lasts_s: float
    id_token: str
    refresh_token: str | None


class Attempt(NamedTuple):
    """The secrets of a sign-in that has begun."""

    redirect_uri: str
    state: str
    nonce: str
    verifier: str
