"""What every request passes through: the access check on its way in, the audit log on its way out."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sentinode.serve.http.audit import UnloggedError
from sentinode.serve.http.monitoring import RequestLog
from sentinode.serve.http.service import Service
from sentinode.web.access import HEALTH_PATHS, OPEN_PATHS, Access
from sentinode.web.app import error_reply
from sentinode.web.limits import Rejected

_EVERY_REPLY = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class AuditMiddleware:
    """ASGI middleware. The routes find the request's `RequestLog` in `scope["log"]`."""

    def __init__(self, app: ASGIApp, service: Service, access: Access) -> None:
        self._app = app
        self._service = service
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        log = RequestLog(client=scope["client"][0] if scope.get("client") else "")
        scope["log"] = log

        async def send_logged(message: Message) -> None:
            if message["type"] == "http.response.start":
                log.status = message["status"]
                log.route = getattr(scope.get("route"), "path", log.route)
                await self._record(log)
                message["headers"] = [*message["headers"], *_EVERY_REPLY, (b"x-request-id", log.request_id.encode())]
            await send(message)

        try:
            self._access.check_sender(scope)
            if scope["path"] not in OPEN_PATHS:
                self._access.check_token(Headers(scope=scope))
            await self._app(scope, receive, send_logged)
        except Rejected as error:
            await error_reply(error)(scope, receive, send_logged)
        except UnloggedError as error:
            # It is no `Rejected`, since FastAPI would handle that and find its reply already begun.
            log.scored = 0
            await error_reply(Rejected(503, str(error)))(scope, receive, send_logged)

    async def _record(self, log: RequestLog) -> None:
        """Log and count a reply that is about to go. Scores do not go unless their line has been written."""
        if log.route not in HEALTH_PATHS:
            try:
                await self._service.audit.write(log.audit_line(self._service.manifest.sha256))
            except UnloggedError:
                if log.scored:
                    raise
        self._service.metrics.count(log)
