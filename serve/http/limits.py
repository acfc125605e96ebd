"""What one request to the service may ask, and how long its engine and its audit log may take."""

from sentinode.images import PatchShape
from sentinode.web.limits import MAX_BODY_BYTES, Rejected

MAX_JSON_BYTES = 32 << 20
MAX_JSON_DEPTH = 16
# An empty array takes three bytes to send and sixty to hold.
MAX_JSON_CONTAINERS = 3_000_000
MAX_PATCHES = 1024
#: The service holds this many of the largest requests at once.
REQUESTS_HELD = 4
#: A batch that takes longer has hung, unless the engine's check showed that the model is so slow.
MAX_BATCH_S = 10.0
#: An audit log that takes longer to take a line is blocked.
MAX_AUDIT_WRITE_S = 3.0
#: Lines that are kept for a blocked audit log. None of those beyond it is of a reply with scores.
MAX_AUDIT_BACKLOG = 10_000

# Once the server is stopping, stalls are given up sooner. Docker kills a container 10 s after its SIGTERM.
MAX_BUILD_AT_STOP_S = 5.0
MAX_BATCH_AT_STOP_S = 3.0
MAX_AUDIT_WRITE_AT_STOP_S = 1.0


def max_patches(shape: PatchShape) -> int:
    """The most patches in a request. Large ones are fewer, so that their pixels stay within a body's size."""
    return min(MAX_PATCHES, MAX_BODY_BYTES // (shape.height * shape.width * 3))


def check_count(count: int, shape: PatchShape) -> None:
    """Raise if a request has too many patches."""
    most = max_patches(shape)
    if count > most:
        raise Rejected(413, f"The request has over {most:,} patches, which is the limit. Send them in several.")
