"""The HTTP service. Needs the `server` extra."""

from sentinode.errors import require

require("server", "fastapi", "uvicorn", "h11", "uvloop", "prometheus_client", "python_multipart")

from sentinode.serve.http.audit import AuditFile  # noqa: E402
from sentinode.serve.http.server import serve  # noqa: E402
from sentinode.serve.http.service import StuckError  # noqa: E402

__all__ = ["AuditFile", "StuckError", "serve"]
