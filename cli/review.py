"""`sentinode review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from sentinode.cli.service import AllowHost, Host, Port, TlsCert, TlsKey, TokenFile, read_token
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import require

if TYPE_CHECKING:
    from sentinode.cases.casebook import Casebook
    from sentinode.slides.results.stored import StoredSlide


def review(
    results: Annotated[Path, Argument(help="The folder that `sentinode slide` wrote, or is writing.")],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token_file: TokenFile = None,
    allow_host: AllowHost = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Look at each finding in a browser, decide, and sign off."""
    require("server", "fastapi", "uvicorn", "xstatic", "openslide", "shapely", "highdicom")
    from sentinode.review.server import review

    review(
        results,
        host=host,
        port=port,
        token=read_token(token_file),
        allow_hosts=allow_host or (),
        tls_cert=tls_cert,
        tls_key=tls_key,
        index=_write_index,
        report=_write_report,
        progress=TERMINAL,
    )


# The static pages are drawn again only when a case changes, so the workstation starts without their libraries.
def _write_index(results: Path, casebook: "Casebook") -> None:
    from sentinode.eval.slide_report import write_index

    write_index(results, casebook)


def _write_report(slide: "StoredSlide") -> None:
    from sentinode.eval.slide_report import write_report

    write_report(slide)
