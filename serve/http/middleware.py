"""What every request passes through: the access check on its way in, the audit log on its way out."""

from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sentinode.serve.http.access import HEALTH_PATHS, OPEN_PATHS, Access
from sentinode.serve.http.limits import Rejected
from sentinode.serve.http.monitoring import RequestLog
from sentinode.serve.http.service import Service

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}
_EVERY_REPLY = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


def error_reply(error: Rejected) -> JSONResponse:
    """An error, as the Open Inference Protocol has it."""
    return JSONResponse({"error": str(error)}, error.status, _ERROR_HEADERS.get(error.status))


class AuditMiddleware:
    """ASGI middleware. The routes find the request's `RequestLog` in `scope["log"]`."""

    def __init__(self, app: ASGIApp, service: Service, access: Access, audit: Callable[[str], None]) -> None:
        self._app, self._service, self._access, self._audit = app, service, access, audit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["log"] = log = RequestLog(client=scope["client"][0] if scope.get("client") else "")

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                log.status = message["status"]
                message["headers"] = [*message["headers"], *_EVERY_REPLY, (b"x-request-id", log.request_id.encode())]
                self._record(scope, log)
            await send(message)

        try:
            self._access.check_sender(scope)
            if scope["path"] not in OPEN_PATHS:
                self._access.check_token(Headers(scope=scope))
        except Rejected as error:
            await error_reply(error)(scope, receive, send_marked)
        else:
            await self._app(scope, receive, send_marked)

    def _record(self, scope: Scope, log: RequestLog) -> None:
        log.route = getattr(scope.get("route"), "path", log.route)
        self._service.metrics.count(log)
        if log.route not in HEALTH_PATHS:
            try:
                self._audit(log.audit_line(self._service.manifest.sha256))
            except OSError as error:
                self._service.fail("The audit log cannot be written.", error)
