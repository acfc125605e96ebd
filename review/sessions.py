"""The service's access rules, for a browser: a cookie stands for the token, or for a person's sign-in."""

import hmac
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sentinode.review.signing_in.accounts import Person
from sentinode.review.signing_in.people import CALLBACK_PATH, SESSION_S, SIGN_IN_PATH, People
from sentinode.web.access import OPEN_PATHS, Access
from sentinode.web.app import error_reply
from sentinode.web.body import length_header
from sentinode.web.limits import Rejected

MAX_BODY_BYTES = 256 << 10
ME_PATH = "/api/me"
REPORT_PATH = "/export/report.html"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_EVERY_REPLY = {
    # Patients' pixels stay out of the browser's cache on disk. The viewer keeps its own, in memory.
    "cache-control": "no-store",
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def _cookie_name(access: Access) -> str:
    # A browser shares cookies between a machine's ports, and another workstation there may have another token.
    return f"sentinode-{access.signature('cookie')[:8]}"


def start_session(access: Access, request: HTTPConnection, reply: Response) -> None:
    """Give a browser that has shown the token a cookie. It is signed and not stored, so it outlives a restart."""
    if not access.needs_token:
        return
    ends = str(int(time.time()) + SESSION_S)
    # Behind a proxy, only the page's origin says that the browser speaks TLS.
    is_https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    cookie = f"{ends}.{access.signature(ends)}"
    reply.set_cookie(_cookie_name(access), cookie, httponly=True, samesite="strict", secure=is_https)


def _has_session(access: Access, request: HTTPConnection) -> bool:
    ends, _, signature = request.cookies.get(_cookie_name(access), "").partition(".")
    is_genuine = hmac.compare_digest(signature.encode(), access.signature(ends).encode())
    return is_genuine and int(ends) > time.time()


def person_of(request: HTTPConnection) -> Person | None:
    """Who is signed in. None for whoever has only the token."""
    person: Person | None = request.scope.get("person")
    return person


def is_for_a_person(request: HTTPConnection) -> bool:
    """Whether the browser will show the reply as a page, as it does for a link."""
    return "text/html" in request.headers.get("accept", "")


def _refusal(scope: Scope, error: Rejected) -> ASGIApp:
    """A link to a report goes by way of the workstation's page, which signs its reader in and then opens it."""
    request = HTTPConnection(scope)
    if scope["path"] == REPORT_PATH and is_for_a_person(request):
        return RedirectResponse(f"/#report&{request.query_params}", 303)
    return error_reply(error)


class AccessMiddleware:
    """Every request passes through this, tiles too. Only the empty page and its scripts are open to all."""

    def __init__(self, app: ASGIApp, access: Access, people: People | None = None) -> None:
        self._app = app
        self._people = people
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_EVERY_REPLY)
            await send(message)

        try:
            await self._check(scope)
        except Rejected as error:
            reply = _refusal(scope, error)
            await reply(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)

    async def _check(self, scope: Scope) -> None:
        self._access.check_sender(scope)
        # The callback comes from the provider's page, and proves itself by its `state`.
        if scope["path"] in (*OPEN_PATHS, CALLBACK_PATH) or scope["path"].startswith("/static/"):
            return
        headers = Headers(scope=scope)
        # An image or a link on another site's page sends no Origin.
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise Rejected(403, "Requests from another site's page are refused.")
        if "referer" in headers:
            self._access.check_page(headers["referer"], headers.get("host", ""))
        request = Request(scope)
        if self._people is not None:
            scope["person"] = await self._people.person(request)
        if scope["path"] not in (ME_PATH, SIGN_IN_PATH):
            self._check_identity(request)
        if "transfer-encoding" in headers:
            raise Rejected(411, "Send a Content-Length.")
        if (length_header(request, "Content-Length") or 0) > MAX_BODY_BYTES:
            raise Rejected(413, f"The body is over the limit of {MAX_BODY_BYTES >> 10} kB.")

    def _check_identity(self, request: Request) -> None:
        """With a provider, the token is for programs. They read and register (PUT), and people decide (POST)."""
        if self._people is None:
            if self._access.needs_token and not _has_session(self._access, request):
                self._access.check_token(request.headers)
        elif person_of(request) is None or request.method == "PUT":
            self._access.check_token(request.headers)
            if request.method == "POST":
                raise Rejected(403, "Only someone who has signed in can decide.")
