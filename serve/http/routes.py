"""The service's routes."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from sentinode import NOTICE, __version__
from sentinode.formats.bundle import MODEL, VERSION
from sentinode.serve.http import metadata, openapi
from sentinode.serve.http.answers import answer_files, answer_tensor
from sentinode.serve.http.monitoring import is_for_scores
from sentinode.serve.http.service import Service
from sentinode.web.app import error_reply, offline_app
from sentinode.web.limits import Rejected

_MODEL_PATHS = (f"/v2/models/{MODEL}", f"/v2/models/{MODEL}/versions/{VERSION}")
_EXTENSIONS = ("binary_tensor_data", "model_configuration", "statistics")


def make_app(service: Service) -> ASGIApp:
    """The routes, with no access check: `AuditMiddleware` goes around them."""
    app = offline_app(exception_handlers=dict.fromkeys((Rejected, HTTPException, RequestValidationError), _on_error))
    _add_model_routes(app, service)
    _add_server_routes(app, service)
    app.openapi_schema = openapi.completed(app.openapi())
    return _with_shortcut(app)


def _add_model_routes(app: FastAPI, service: Service) -> None:
    async def infer(request: Request) -> Response:
        """Score a tensor of patches. If any is refused, the request is."""
        return await answer_tensor(service, request)

    async def model() -> dict[str, Any]:
        """The model's tensors, hash, classes, threshold and device."""
        return metadata.model_metadata(service.manifest, service.engine_facts)

    async def config() -> dict[str, Any]:
        """The same, in the form of a Triton model's configuration."""
        return metadata.model_config(service.manifest, service.engine_facts)

    async def statistics() -> dict[str, Any]:
        """Requests, patches and batches since the start, in Triton's form."""
        return metadata.model_statistics(service.metrics)

    async def model_ready() -> dict[str, Any]:
        """200 while the model can score."""
        service.check_ready()
        return {"name": MODEL, "ready": True}

    for path in _MODEL_PATHS:
        app.post(f"{path}/infer", openapi_extra=openapi.INFER)(infer)
        app.get(path)(model)
        app.get(f"{path}/config")(config)
        app.get(f"{path}/stats")(statistics)
        app.get(f"{path}/ready")(model_ready)
    app.get("/v2/models/stats")(statistics)

    @app.post("/v2/repository/index")
    async def repository_index() -> list[dict[str, str]]:
        """The one model, and its state."""
        return metadata.repository_index(service.why_unready())

    @app.post("/predict", openapi_extra=openapi.PREDICT)
    async def predict(request: Request, preview: bool = False) -> Response:
        """Score image files. Each gets its scores, or why it was refused. `preview` adds it as a PNG."""
        return await answer_files(service, request, preview)


def _add_server_routes(app: FastAPI, service: Service) -> None:
    page, page_policy = _page()

    @app.get("/v2/health/ready")
    async def ready() -> dict[str, bool]:
        """200 while the engine and the audit log both work."""
        service.check_ready()
        return {"ready": True}

    @app.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        """200 while the process answers."""
        return {"live": True}

    @app.get("/v2")
    async def server() -> dict[str, Any]:
        """The server's name, version and extensions."""
        return {"name": "sentinode", "version": __version__, "extensions": _EXTENSIONS}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", response_class=HTMLResponse)
    async def index() -> Response:
        """A page on which to drop patches."""
        return HTMLResponse(page, headers={"Content-Security-Policy": page_policy})


def _with_shortcut(app: FastAPI) -> ASGIApp:
    """Requests for scores go round FastAPI, whose layers cost as much as a small model. Only a query needs them."""
    routes = {route.path: route for route in app.routes if isinstance(route, Route) and is_for_scores(route.path)}

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or scope["path"] not in routes or scope["query_string"]:
            await app(scope, receive, send)
            return
        route = routes[scope["path"]]
        scope["route"] = route
        reply = await route.endpoint(Request(scope, receive))
        await reply(scope, receive, send)

    return dispatch


async def _on_error(request: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        reason = f"{error.detail}. The model's name is {MODEL}, and /openapi.json lists the routes."
        return JSONResponse({"error": reason}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        # It is the only parameter that FastAPI checks.
        return error_reply(Rejected(400, "preview must be true or false."))
    return error_reply(error)


def _page() -> tuple[str, str]:
    """The page with its script inside it, and a content security policy that lets nothing else run or load."""
    markup = Path(__file__).with_name("page.html").read_text("utf-8")
    script = Path(__file__).with_name("page.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )
    return markup.replace("{{ notice }}", NOTICE).replace("{{ script }}", script), policy
