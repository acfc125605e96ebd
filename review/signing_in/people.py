"""The people who are signed in, and the routes by which they come and go. A restart signs them all out."""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from cachetools import TTLCache
from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response

from sentinode.cases.ledger.whereabouts import marked_id
from sentinode.cases.upkeep.access_log import log_access
from sentinode.review.signing_in.accounts import Attempt, Grant, Person
from sentinode.web.limits import Rejected

if TYPE_CHECKING:
    from sentinode.review.signing_in.provider import Provider

#: However often the provider renews a sign-in, it ends after this.
SESSION_S = 12 * 3600
SIGN_IN_PATH, CALLBACK_PATH = "/auth/sign-in", "/auth/callback"
_ATTEMPT_S = 900
_MOST_SESSIONS = 10_000


@dataclass
class _Session:
    grant: Grant
    granted_at: float
    #: A refresh token may be good for one use only, and a page asks for many tiles at once.
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def has_run_out(self) -> bool:
        return time.time() > self.granted_at + self.grant.lasts_s


class People:
    """Only the event loop touches the sessions."""

    def __init__(self, provider: "Provider", results: Path) -> None:
        self._provider = provider
        self._results = results
        # A browser shares cookies between a machine's ports, and each workstation has results of its own.
        self._cookie = f"sentinode-{(marked_id(results) or '')[:8]}"
        self._sessions: TTLCache[str, _Session] = TTLCache(_MOST_SESSIONS, SESSION_S, time.time)
        #: By the secret in the browser's cookie and the `state`: each attempt, and the page that it is to end on.
        self._attempts: TTLCache[tuple[str, str], tuple[Attempt, str]] = TTLCache(_MOST_SESSIONS, _ATTEMPT_S)

    async def person(self, request: HTTPConnection) -> Person | None:
        """Whose browser this is, for as long as the provider vouches for them."""
        key = request.cookies.get(self._cookie, "")
        session = self._sessions.get(key)
        if session is None:
            return None
        async with session.renewing:
            if session.has_run_out and session.grant.refresh_token is not None and key in self._sessions:
                with suppress(Rejected):
                    session.grant = await run_in_threadpool(self._provider.renew, session.grant)
                    session.granted_at = time.time()
            if session.has_run_out:
                self._sessions.pop(key, None)
                return None
        return session.grant.person

    def routes(self) -> APIRouter:
        """Signing in and out."""
        routes = APIRouter()
        attempt_cookie = f"{self._cookie}-attempt"

        @routes.get(SIGN_IN_PATH)
        async def sign_in(request: Request, page: str = "", again: bool = False) -> Response:
            # Behind a proxy, only the page knows the address that the browser has.
            own = urlsplit(request.headers.get("referer") or str(request.url))
            redirect_uri = f"{own.scheme}://{own.netloc}{CALLBACK_PATH}"
            url, attempt = await run_in_threadpool(self._provider.begin, redirect_uri, ask_again=again)
            browser = request.cookies.get(attempt_cookie) or secrets.token_urlsafe()
            self._attempts[browser, attempt.state] = attempt, page
            reply = RedirectResponse(url, 303)
            # It must come back with the provider's redirect, which a strict cookie would not.
            reply.set_cookie(attempt_cookie, browser, httponly=True, samesite="lax", secure=own.scheme == "https")
            return reply

        @routes.get(CALLBACK_PATH)
        async def callback(request: Request, state: str = "", code: str = "") -> Response:
            attempt, page = self._attempts.pop((request.cookies.get(attempt_cookie, ""), state), (None, ""))
            if attempt is None or not code:
                raise Rejected(401, "The sign-in was not completed, or took too long. Open the workstation again.")
            grant = await run_in_threadpool(self._provider.finish, attempt, code)
            await self._log("signed in", grant.person)
            key = secrets.token_urlsafe()
            self._sessions[key] = _Session(grant, time.time())
            reply = RedirectResponse(f"/#{quote(page, safe='%&=+')}", 303)
            is_https = attempt.redirect_uri.startswith("https:")
            reply.set_cookie(self._cookie, key, httponly=True, samesite="strict", secure=is_https)
            return reply

        @routes.post("/api/sign-out")
        async def sign_out(request: Request) -> Response:
            session = self._sessions.pop(request.cookies.get(self._cookie, ""), None)
            url = None
            if session is not None:
                await self._log("signed out", session.grant.person)
                with suppress(Rejected):
                    url = await run_in_threadpool(self._provider.sign_out_url, session.grant)
            # Unless it is told to ask again, the provider would sign the same person in at once.
            reply = JSONResponse({"next": url or f"{SIGN_IN_PATH}?again=true"})
            reply.delete_cookie(self._cookie)
            return reply

        return routes

    async def _log(self, event: str, person: Person) -> None:
        await run_in_threadpool(log_access, self._results, event=event, name=person.name, account=person.account)
