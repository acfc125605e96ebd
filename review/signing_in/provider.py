"""The hospital's OpenID Connect provider: the code flow with PKCE, and what its tokens say of a person."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from authlib.common.errors import AuthlibBaseError
from authlib.common.urls import add_params_to_uri
from authlib.integrations.requests_client import OAuth2Session
from authlib.oidc.core import CodeIDToken
from cachetools import TTLCache, cached
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from sentinode.errors import UsageError
from sentinode.review.signing_in.accounts import Attempt, Grant, OpenId, Person
from sentinode.system.remote import TIMEOUT_S, Remote, why_failed
from sentinode.web.access import is_loopback
from sentinode.web.limits import Rejected

# Only the provider's published keys can make these.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
_CLOCK_SKEW_S = 60
_DISCOVERY_KEPT_S = 3600
_NAME_CLAIMS = ("name", "preferred_username", "email", "sub")
_MAX_NAME_CHARACTERS = 100


class Provider:
    """It is first called when someone signs in, so the workstation starts while it is down."""

    def __init__(self, settings: OpenId) -> None:
        self._settings = settings
        self._remote = Remote.at(settings.issuer, None, "OIDC")
        address = urlsplit(self._remote.url)
        if address.scheme != "https" and not is_loopback(address.hostname or ""):
            raise UsageError("The provider's address must begin with https://, or anyone could pose as it.")

    def begin(self, redirect_uri: str, *, ask_again: bool) -> tuple[str, Attempt]:
        """Where to send the browser, and what to keep until it is back."""
        attempt = Attempt(redirect_uri, *(secrets.token_urlsafe(48) for _ in range(3)))
        with _refusing():
            url, _ = self._client(redirect_uri).create_authorization_url(
                self._discovered()["authorization_endpoint"],
                state=attempt.state,
                code_verifier=attempt.verifier,
                nonce=attempt.nonce,
                **({"prompt": "login"} if ask_again else {}),
            )
        return url, attempt

    def finish(self, attempt: Attempt, code: str) -> Grant:
        """Redeem the code that the browser has brought back."""
        with _refusing():
            tokens = self._client(attempt.redirect_uri).fetch_token(
                self._discovered()["token_endpoint"], code=code, code_verifier=attempt.verifier
            )
            return self.grant_in(tokens, attempt.nonce)

    def renew(self, grant: Grant) -> Grant:
        """Ask again who the person is, and what they may do."""
        with _refusing():
            tokens = self._client().refresh_token(self._discovered()["token_endpoint"], grant.refresh_token)
            if "id_token" in tokens:
                renewed = self.grant_in(tokens, None)
            else:
                person = self._person(self._user_info(tokens))
                renewed = Grant(
                    person, tokens.get("expires_in", grant.lasts_s), grant.id_token, tokens["refresh_token"]
                )
        if renewed.person.account != grant.person.account:
            raise Rejected(401, "The sign-in was refused: it was renewed for someone else.")
        return renewed

    def grant_in(self, tokens: dict[str, Any], nonce: str | None) -> Grant:
        """Raises unless the ID token is the provider's own, is for this client, and gives a role."""
        with _refusing():
            discovered = self._discovered()
            token = jwt.decode(
                tokens["id_token"], KeySet.import_key_set(self._get(discovered["jwks_uri"])), _ALGORITHMS
            )
            wanted = {"iss": discovered["issuer"], "aud": self._settings.client}
            claims = CodeIDToken(
                token.claims,
                token.header,
                {name: {"essential": True, "values": [value]} for name, value in wanted.items()},
                {"nonce": nonce, "client_id": self._settings.client, "access_token": tokens["access_token"]},
            )
            claims.validate(leeway=_CLOCK_SKEW_S)
            said = dict(claims)
            if not (self._roles(said) and "name" in said) and "userinfo_endpoint" in discovered:
                more = self._user_info(tokens)
                said = more | said if more["sub"] == said["sub"] else said
        return Grant(self._person(said), said["exp"] - said["iat"], tokens["id_token"], tokens.get("refresh_token"))

    def sign_out_url(self, grant: Grant) -> str | None:
        """Where a browser ends its session with the provider, if that can be done."""
        with _refusing():
            url = self._discovered().get("end_session_endpoint")
        hint = {"id_token_hint": grant.id_token, "client_id": self._settings.client}
        return str(add_params_to_uri(url, hint)) if url else None

    def _user_info(self, tokens: dict[str, Any]) -> Any:
        return self._get(self._discovered()["userinfo_endpoint"], Authorization=f"Bearer {tokens['access_token']}")

    def _person(self, claims: dict[str, Any]) -> Person:
        settings, roles = self._settings, self._roles(claims)
        if settings.signer not in roles and settings.reader not in roles:
            raise Rejected(
                403, f"Your account is neither {settings.reader} nor {settings.signer} in its claim {settings.claim}."
            )
        names = ("".join(filter(str.isprintable, str(claims.get(key) or ""))).strip() for key in _NAME_CLAIMS)
        name = next(filter(None, names), "Unnamed")[:_MAX_NAME_CHARACTERS].strip()
        return Person(name, str(claims["sub"]), settings.signer in roles)

    def _roles(self, claims: dict[str, Any]) -> list[Any]:
        value: Any = claims
        # A claim that is named by a URL has dots of its own.
        for key in [self._settings.claim] if self._settings.claim in claims else self._settings.claim.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, list) else [value] if value else []

    @cached(TTLCache(1, _DISCOVERY_KEPT_S), lock=threading.Lock())
    def _discovered(self) -> dict[str, Any]:
        discovered: dict[str, Any] = self._get(f"{self._remote.url}/.well-known/openid-configuration")
        if discovered["issuer"].rstrip("/") != self._remote.url:
            raise Rejected(502, "The sign-in provider calls itself by another address than the workstation was given.")
        return discovered

    def _get(self, url: str, **headers: str) -> Any:
        with self._remote.session() as session:
            reply = session.get(url, headers=headers, timeout=TIMEOUT_S)
        reply.raise_for_status()
        return reply.json()

    def _client(self, redirect_uri: str | None = None) -> OAuth2Session:
        settings = self._settings
        client = OAuth2Session(
            settings.client,
            settings.secret,
            scope=settings.scope if redirect_uri else None,
            redirect_uri=redirect_uri,
            code_challenge_method="S256",
            default_timeout=TIMEOUT_S,
        )
        client.max_redirects = 0
        return client


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (AuthlibBaseError, JoseError) as error:
        raise Rejected(401, f"The sign-in was refused: {error.error}. {error.description or ''}".strip()) from None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Rejected(502, f"The sign-in provider {why_failed(error)}.") from None
