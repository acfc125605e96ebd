"""A server of the hospital's that Sentinode was told to call: its address, its credentials and its failures."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from sentinode.errors import UsageError

if TYPE_CHECKING:
    from requests import Session

#: The seconds to wait for a connection, and then for each part of the reply.
TIMEOUT_S = (10, 120)
_CONNECTIONS = 64


@dataclass(frozen=True)
class Remote:
    """`url` has no credentials and no query, so it may be shown and stored."""

    url: str
    query: str = field(default="", repr=False)
    #: `user:password`, or else a bearer token.
    login: str | None = field(default=None, repr=False)

    @classmethod
    def at(cls, address: str, login: str | None, name: str) -> "Remote":
        """`name` is what the messages call the server. They never repeat the address, which may hold a password."""
        parts = re.fullmatch(r"(https?://[^/?#\s]+[^?#\s]*?)/*(?:\?([^#]*))?", address.strip())
        if parts is None:
            raise UsageError(f"The address of the {name} must begin with https:// or http://.")
        if "@" in parts[1].split("/")[2]:
            raise UsageError(
                f"Other users can read a password in the address of the {name}. "
                f"Put user:password in SENTINODE_{name}_LOGIN."
            )
        try:
            _ = urlsplit(parts[1]).port
        except ValueError:
            raise UsageError(f"The address of the {name} has no valid host and port.") from None
        if login and not (login.isprintable() and (":" in login or login.isascii())):
            raise UsageError(f"The login of the {name} must be user:password, or a token, on one line.")
        return cls(parts[1], parts[2] or "", login or None)

    def session(self) -> "Session":
        """It follows no redirect, so neither the credentials nor a patient's data can be sent on."""
        import requests

        session = requests.Session()
        session.max_redirects = 0
        session.mount(self.url, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS))
        if self.login and ":" in self.login:
            session.headers["Authorization"] = f"Basic {b64encode(self.login.encode()).decode()}"
        elif self.login:
            session.headers["Authorization"] = f"Bearer {self.login}"
        return session


def why_failed(error: Exception) -> str:
    """What a server did, as the end of a sentence. The error's own text may quote a header or a query."""
    from requests import exceptions

    if isinstance(error, exceptions.TooManyRedirects):
        return "answered with a redirect, which is not followed"
    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        status = error.response.status_code
        return f"refused the login (status {status})" if status in (401, 403) else f"answered with status {status}"
    if isinstance(error, exceptions.SSLError):
        return "has a certificate that is not trusted, or does not speak TLS"
    if isinstance(error, exceptions.Timeout):
        return "did not answer in time"
    if isinstance(error, exceptions.ConnectionError | exceptions.ChunkedEncodingError):
        return "could not be reached, or broke off"
    return "sent a reply that is not understood"
