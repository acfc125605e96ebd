"""Exit with 0 if the server in this container is ready or, given a folder of results, if its watcher is well."""

import json
import os
import ssl
import sys
import time
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

# A watcher is silent while it scans a slide.
MAX_SILENCE_S = 15 * 60

if len(sys.argv) > 1:
    pulse = Path(sys.argv[1], ".watcher.json")
    if not pulse.exists() or time.time() - pulse.stat().st_mtime > MAX_SILENCE_S:
        sys.exit("The watcher is silent.")
    sys.exit("The watcher's last look failed." if json.loads(pulse.read_bytes())["is_failing"] else 0)

port = int(os.environ.get("SENTINODE_PORT", "8000"))
connection = HTTPConnection("127.0.0.1", port, timeout=5)
if os.environ.get("SENTINODE_TLS_CERT"):
    # The certificate names the machine, not loopback, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", port, timeout=5, context=context)
try:
    connection.request("GET", "/v2/health/ready")
    sys.exit(connection.getresponse().status != 200)
except OSError as error:
    sys.exit(str(error))
