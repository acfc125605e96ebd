"""What both web apps share: listening, access and limits. Needs the `server` extra."""

from sentinode.errors import require

require("server", "fastapi", "uvicorn", "h11", "uvloop")
