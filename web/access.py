"""Who may use the service and the workstation: the token, and where a request says that it came from."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import Scope

from sentinode.errors import UsageError
from sentinode.web.limits import Rejected

HEALTH_PATHS = ("/v2/health/live", "/v2/health/ready")
#: What the service answers with no token.
OPEN_PATHS = ("/", *HEALTH_PATHS)
_PROXY_HEADERS = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip")


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. Nothing is looked up."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _name_of(authority: str) -> str:
    """`name`, from `name:port` or `[name]:port`."""
    return re.sub(r":\d*$", "", authority.lower()).removeprefix("[").removesuffix("]")


def _came_through_proxy(scope: Scope, headers: Headers) -> bool:
    # A bare `proxy_pass` of nginx's adds no header and rewrites Host, but speaks HTTP/1.0, which no browser does.
    return scope["http_version"] == "1.0" or any(map(_PROXY_HEADERS.fullmatch, headers.keys()))


class Access:
    """The rules of a server that listens on `host`. `proxy_names` are those that a proxy in front of it goes by."""

    def __init__(self, host: str, token: str | None, proxy_names: Sequence[str] = ()) -> None:
        self._on_loopback = is_loopback(host)
        self._proxy_names = {_name_of(name) for name in proxy_names}
        if not token and (proxy_names or not self._on_loopback):
            raise UsageError(
                "Other machines could reach this service, so it needs a token. The commands read it from "
                "SENTINODE_TOKEN. To make one: python -c 'import secrets; print(secrets.token_urlsafe())'"
            )
        if token and not re.fullmatch(r"[!-~]+", token):
            raise UsageError("The token must be one word of printable ASCII characters.")
        # Digests are compared, so that the time does not give the token's length away.
        self._token_digest = hashlib.sha256(token.encode()).digest() if token else None

    @property
    def needs_token(self) -> bool:
        """Whether there is a token."""
        return self._token_digest is not None

    def check_sender(self, scope: Scope) -> None:
        """Raise if a request is for another name, from another site's page, or from a proxy that nothing guards."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        name = _name_of(host)
        # A page elsewhere can point its own name at 127.0.0.1, but cannot change the Host that the browser sends.
        if self._on_loopback and not is_loopback(name) and name not in self._proxy_names:
            raise Rejected(403, "The Host header names neither this machine nor a proxy that the server was told of.")
        if not self.needs_token and scope["path"] not in HEALTH_PATHS and _came_through_proxy(scope, headers):
            raise Rejected(
                403,
                "This request came through a proxy, or in HTTP/1.0, so it may be from another machine. "
                "That needs the server to be started with a token.",
            )
        if "origin" in headers:
            self.check_page(headers["origin"], host)

    def check_page(self, url: str, host: str) -> None:
        """Raise unless the page at `url` is this server's own. `host` is the request's Host header."""
        _, _, after_scheme = url.lower().partition("://")
        authority, _, _ = after_scheme.partition("/")
        is_own = authority == host.lower() or _name_of(authority) in self._proxy_names
        if not (authority and is_own):
            raise Rejected(403, "Requests from another site's page are refused.")

    def check_token(self, headers: Headers) -> None:
        """Raise unless a request has the token, or none is needed."""
        if self._token_digest is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        given_digest = hashlib.sha256(given.strip().encode()).digest()
        is_same = hmac.compare_digest(given_digest, self._token_digest)
        if not (is_same and scheme.lower() == "bearer"):
            raise Rejected(401, "The token is missing or wrong. Send the header Authorization: Bearer TOKEN.")

    def signature(self, text: str) -> str:
        """An HMAC of `text`, keyed by the token. It does not give the token away."""
        assert self._token_digest is not None
        return hmac.new(self._token_digest, text.encode(), hashlib.sha256).hexdigest()
