"""The HTTP service. Needs the `server` extra."""

from sentinode.errors import require

require("server", "fastapi", "uvicorn", "httptools", "uvloop", "prometheus_client", "python_multipart")

from sentinode.serve.http.server import serve  # noqa: E402

__all__ = ["serve"]
