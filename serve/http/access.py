"""Who may use the service: the token, and the Host and Origin headers."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Sequence

from starlette.datastructures import Headers

from sentinode.errors import UsageError
from sentinode.serve.http.limits import Rejected

HEALTH_PATHS = ("/v2/health/live", "/v2/health/ready")
OPEN_PATHS = ("/", *HEALTH_PATHS)


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. Nothing is looked up."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _name_of(authority: str) -> str:
    """`name`, from `name:port` or `[name]:port`."""
    return re.sub(r":\d*$", "", authority.lower()).removeprefix("[").removesuffix("]")


class Access:
    """The rules of a service that listens on `host`. `names` are those that a proxy in front of it goes by."""

    def __init__(self, host: str, token: str | None, names: Sequence[str] = ()) -> None:
        self._on_loopback, self._names = is_loopback(host), {_name_of(name) for name in names}
        if not token and (names or not self._on_loopback):
            raise UsageError(
                "Other machines could reach this service, so it needs a token. Set SENTINODE_TOKEN, or give "
                "--token-file. To make one: python -c 'import secrets; print(secrets.token_urlsafe())'"
            )
        if token and not re.fullmatch(r"[!-~]+", token):
            raise UsageError("The token must be one word of printable ASCII characters.")
        self._token = hashlib.sha256(token.encode()).digest() if token else None

    def check(self, path: str, headers: Headers) -> None:
        """Raise unless a request may go ahead."""
        host = headers.get("host", "").lower()
        # A page elsewhere can point its own name at 127.0.0.1, but cannot change the Host that the browser sends.
        if self._on_loopback and not (is_loopback(name := _name_of(host)) or name in self._names):
            raise Rejected(403, "The Host header does not name this machine. For a proxy's name, see --allow-host.")
        if (origin := headers.get("origin")) is not None:
            authority = origin.lower().partition("://")[2]
            if not authority or (authority != host and _name_of(authority) not in self._names):
                raise Rejected(403, "Requests from another site's page are refused.")
        if self._token is not None and path not in OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            # Digests, so that the time does not give the token's length away either.
            same = hmac.compare_digest(hashlib.sha256(given.strip().encode()).digest(), self._token)
            if not (same and scheme.lower() == "bearer"):
                raise Rejected(401, "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`.")
