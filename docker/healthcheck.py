"""Exit with 0 if the service in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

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
