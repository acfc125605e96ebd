"""The service's routes."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, Response

from sentinode import NOTICE, __version__
from sentinode.formats.bundle import MODEL, VERSION
from sentinode.serve.http import openapi, protocol
from sentinode.serve.http.answers import answer_files, answer_tensor
from sentinode.serve.http.limits import Rejected
from sentinode.serve.http.middleware import error_reply
from sentinode.serve.http.service import Service

_MODEL_PATHS = (f"/v2/models/{MODEL}", f"/v2/models/{MODEL}/versions/{VERSION}")


def offline_app(**settings: Any) -> FastAPI:
    """An app with no routes yet, which calls no other host. `settings` are FastAPI's."""
    return FastAPI(
        title="Sentinode",
        version=__version__,
        description=NOTICE,
        # FastAPI's own pages load scripts from elsewhere, and its telemetry can be switched on from outside.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        **settings,
    )


def make_app(service: Service) -> FastAPI:
    """The routes, with no access check: `AuditMiddleware` goes around them."""
    app = offline_app(exception_handlers=dict.fromkeys((Rejected, HTTPException, RequestValidationError), _on_error))
    page = _page()

    async def infer(request: Request) -> Response:
        """Score a tensor of patches. If any is refused, the request is."""
        return await answer_tensor(service, request)

    async def model() -> dict[str, Any]:
        """The model's tensors, hash, classes, threshold and device."""
        return protocol.model_metadata(service.manifest, service.engine_facts)

    async def ready() -> dict[str, bool]:
        """200 once the engine has passed its check, and until it fails."""
        service.check_ready()
        return {"ready": True}

    for path in _MODEL_PATHS:
        app.post(f"{path}/infer", openapi_extra=openapi.INFER)(infer)
        app.get(path)(model)
        app.get(f"{path}/ready")(ready)
    app.get("/v2/health/ready")(ready)

    @app.post("/predict", openapi_extra=openapi.PREDICT)
    async def predict(request: Request, preview: bool = False) -> Response:
        """Score image files. Each gets its scores, or why it was refused. `preview` adds it as a PNG."""
        return await answer_files(service, request, preview)

    @app.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        """200 while the process answers."""
        return {"live": True}

    @app.get("/v2")
    async def server() -> dict[str, Any]:
        """The server's name, version and extensions."""
        return {"name": "sentinode", "version": __version__, "extensions": ["binary_tensor_data"]}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", response_class=HTMLResponse)
    async def index() -> Response:
        """A page on which to drop patches."""
        return HTMLResponse(*page)

    app.openapi_schema = openapi.completed(app.openapi())
    return app


async def _on_error(request: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        reason = f"{error.detail}. The model's name is {MODEL}, and /openapi.json lists the routes."
        return JSONResponse({"error": reason}, error.status_code, error.headers)
    return error_reply(error if isinstance(error, Rejected) else Rejected(400, "preview must be true or false."))


def _page() -> tuple[str, int, dict[str, str]]:
    """The page with its script inside it, under a policy that lets nothing else run or load."""
    markup, script = (Path(__file__).with_name(name).read_text("utf-8") for name in ("page.html", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )
    parts = {"script": script, "notice": NOTICE}
    return re.sub(r"\{\{ (\w+) \}\}", lambda found: parts[found[1]], markup), 200, {"Content-Security-Policy": policy}
