"""`sentinode serve`, and the options that `review` shares with it."""

import os
import threading
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL
from sentinode.engine_options import FASTEST_ENGINE, EngineOptions
from sentinode.errors import InputError

Host = Annotated[str, Option(envvar="SENTINODE_HOST", help="The address to listen on. Any but loopback needs a token.")]
Port = Annotated[int, Option(envvar="SENTINODE_PORT", min=0, max=65535, help="0 takes a free one.")]
TokenFile = Annotated[
    Path | None, Option(envvar="SENTINODE_TOKEN_FILE", help="A file that holds the token. Or set SENTINODE_TOKEN.")
]
AllowHost = Annotated[
    list[str] | None, Option(envvar="SENTINODE_ALLOW_HOST", help="The name of a proxy in front. May be repeated.")
]
TlsCert = Annotated[Path | None, Option(envvar="SENTINODE_TLS_CERT", help="A PEM certificate chain.")]
TlsKey = Annotated[Path | None, Option(envvar="SENTINODE_TLS_KEY", help="Its private key.")]


def read_token(token_file: Path | None) -> str:
    """The token in the file, or else in SENTINODE_TOKEN. It is empty if there is none."""
    from sentinode.tables import read_text

    if token_file is None:
        return os.environ.get("SENTINODE_TOKEN", "").strip()
    token = read_text(token_file).strip()
    if not token:
        raise InputError(f"{token_file} is empty. Put the token in it.")
    return token


def serve(
    bundle: options.Bundle,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token_file: TokenFile = None,
    allow_host: AllowHost = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    audit_log: Annotated[Path | None, Option(help="A file to append to. [default: standard output]")] = None,
    engine: EngineOptions = FASTEST_ENGINE,
    batch_size: options.EngineBatch = None,
) -> None:
    """Score patches over HTTP."""
    from sentinode.serve.http import AuditFile, StuckError, serve

    token = read_token(token_file)
    try:
        serve(
            bundle,
            audit=AuditFile(audit_log),
            host=host,
            port=port,
            token=token,
            allow_hosts=allow_host or (),
            tls_cert=tls_cert,
            tls_key=tls_key,
            batch_size=batch_size,
            progress=TERMINAL,
            **engine.keywords(),
        )
    except StuckError as error:
        _exit_now(f"Error: {error}")


def _exit_now(message: str) -> NoReturn:
    """Python's own exit can wait for ever on a hung runtime or a full pipe, and so can the message."""
    telling = threading.Thread(target=TERMINAL.note, args=[message], daemon=True)
    telling.start()
    telling.join(1)
    os._exit(1)
