"""`sentinode review`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sentinode.cli.service import AllowHost, Host, Port, TlsCert, TlsKey, TokenFile, read_token
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import UsageError, require

if TYPE_CHECKING:
    from sentinode.cases.casebook import Casebook
    from sentinode.slides.results.stored import StoredSlide

_OIDC_VARIABLES = ("secret", "scope", "claim", "reader", "signer")


def review(
    results: Annotated[Path, Argument(help="The folder that `sentinode slide` wrote, or is writing.")],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token_file: TokenFile = None,
    allow_host: AllowHost = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    oidc_issuer: Annotated[
        str | None, Option(envvar="SENTINODE_OIDC_ISSUER", help="The OpenID Connect provider that signs people in.")
    ] = None,
    oidc_client: Annotated[
        str | None, Option(envvar="SENTINODE_OIDC_CLIENT", help="The client's id. Set SENTINODE_OIDC_SECRET too.")
    ] = None,
    pacs: Annotated[
        str | None, Option(envvar="SENTINODE_PACS", help="The slides' DICOMweb server. It gets signed annotations.")
    ] = None,
    lis: Annotated[
        str | None, Option(envvar="SENTINODE_LIS", help="Where signed cases are posted, as FHIR transactions.")
    ] = None,
) -> None:
    """Look at each finding in a browser, decide, and sign off."""
    require("server", "fastapi", "uvicorn", "xstatic", "openslide", "shapely", "highdicom", "authlib")
    from sentinode.review.server import review
    from sentinode.review.signing_in.accounts import OpenId
    from sentinode.slides.results.privacy import write_privately

    if bool(oidc_issuer) != bool(oidc_client):
        raise UsageError("--oidc-issuer and --oidc-client need each other.")
    given = {name: os.environ.get(f"SENTINODE_OIDC_{name.upper()}") for name in _OIDC_VARIABLES}
    oidc = None
    if oidc_issuer and oidc_client:
        oidc = OpenId(oidc_issuer, oidc_client, **{name: value for name, value in given.items() if value})
    write_privately(results)

    review(
        results,
        host=host,
        port=port,
        token=read_token(token_file),
        allow_hosts=allow_host or (),
        tls_cert=tls_cert,
        tls_key=tls_key,
        oidc=oidc,
        pacs=pacs,
        pacs_login=os.environ.get("SENTINODE_PACS_LOGIN"),
        lis=lis,
        lis_login=os.environ.get("SENTINODE_LIS_LOGIN"),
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
