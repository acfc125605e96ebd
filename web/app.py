"""What each web app starts from: one that calls no other host, and its form of an error."""

from typing import Any

from fastapi import FastAPI
from starlette.responses import JSONResponse

from sentinode import NOTICE, __version__
from sentinode.web.limits import Rejected

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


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


def error_reply(error: Rejected) -> JSONResponse:
    """An error, as the Open Inference Protocol has it."""
    return JSONResponse({"error": str(error)}, error.status, _ERROR_HEADERS.get(error.status))
