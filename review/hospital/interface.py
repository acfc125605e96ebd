"""The API for an interface engine. Its schema is at /lis/openapi.json."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends
from fastapi.openapi.utils import get_openapi
from fastapi.security import HTTPBearer
from pydantic import ConfigDict, Field, StringConstraints
from starlette.responses import JSONResponse

from sentinode import __version__
from sentinode.cases.actions import ConflictError
from sentinode.cases.assigning.registering import register
from sentinode.cases.assigning.table import ListedSlide
from sentinode.cases.casebook import Casebook
from sentinode.cases.places import MAX_NAME_CHARACTERS, MAX_NODES_ON_A_SLIDE, Role
from sentinode.cases.sending import fhir
from sentinode.cases.sending.courier import waiting_parcels
from sentinode.formats.slide import Status, Verdict
from sentinode.formats.stored import Frozen

MAX_SLIDES = 500
_Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_CHARACTERS, pattern=r"^[^\x00-\x1f]*$"),
]


class RegisteredSlide(Frozen):
    """A row of the table of cases."""

    slide: _Name = Field(description="Its file's name, or its name in slides.csv.")
    node: _Name = Field(description="Slides of one node are its levels.")
    nodes: int | None = Field(None, ge=0, le=MAX_NODES_ON_A_SLIDE, description="How many nodes it shows.")
    stain: _Name | None = Field(None, description="H&E if it is left out.")


class Registration(Frozen):
    """All of a case's slides. The case is held until they have come."""

    # FastAPI needs a body's model built at once.
    model_config = ConfigDict(defer_build=False)

    case: _Name
    slides: list[RegisteredSlide] = Field(min_length=1, max_length=MAX_SLIDES)


class SlideState(Frozen):
    """A slide of a case, after the decisions."""

    slide: str
    node: str | None
    role: Role
    status: Status | Literal["awaited"]
    verdict: Verdict


class CaseState(Frozen):
    """Where a case stands."""

    case: str
    state: str = Field(description="new, started, waiting, resumed, signed, or changed since it was signed.")
    stage: str = Field(description="After the decisions so far. It is no diagnosis until the state is signed.")
    holds: list[str] = Field(description="What leaves it in doubt.")
    signed_category: str | None = Field(description="That of its latest sign-off, unless it was taken back.")
    signed_at: str | None
    unsent: int = Field(description="Its reports and annotations that have not reached the LIS or the PACS.")
    slides: list[SlideState]


class Error(Frozen):
    """Why a request was refused."""

    error: str


def interface_routes(casebook: Casebook) -> APIRouter:
    """The token is checked before any route, so here it is only declared."""
    routes = APIRouter(
        prefix="/lis",
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses={"4XX": {"model": Error}, 503: {"model": Error}},
    )

    @routes.put("/case", operation_id="register")
    def register_slides(registration: Registration) -> CaseState:
        """Say which slides a case has, before or after they are scanned. It may be sent again, or with another list."""
        rows = [_row(registration.case, slide) for slide in registration.slides]
        with casebook.changing() as books:
            register(books, registration.case, rows)
        return state(registration.case)

    @routes.get("/case", operation_id="state")
    def state(case: str) -> CaseState:
        """Where a case stands."""
        review = casebook.case(case)
        signed = review.signed
        slides = [
            SlideState(
                slide=slide.label,
                node=slide.summary.node,
                role=slide.role,
                status="awaited" if slide.is_awaited else slide.summary.status,
                verdict=slide.summary.verdict,
            )
            for slide in review.slides
        ]
        return CaseState(
            case=review.key.name,
            state=review.state,
            stage=review.reviewed.text,
            holds=[hold.cause for hold in review.holds],
            signed_category=signed.sign_off.category if signed and signed.sign_off else None,
            signed_at=signed.at if signed else None,
            unsent=sum(parcel.case_id == review.key.id for parcel in waiting_parcels(casebook)),
            slides=slides,
        )

    @routes.get("/report", operation_id="report", response_class=_Fhir)
    def report(case: str) -> Any:
        """A signed case's FHIR R4 transaction, with the withdrawal of any under a former number."""
        review = casebook.case(case)
        if review.signed is None or review.state != "signed":
            raise ConflictError("The case is not signed off as it now stands, so it has no report.")
        with casebook.reading() as books:
            reports = fhir.reports(books, review.entries)
        return fhir.transaction(review.signed, [resource for each in reports.values() for resource in each])

    @routes.get("/openapi.json", include_in_schema=False)
    def schema() -> Any:
        return get_openapi(title="Sentinode's interface for a LIS", version=__version__, routes=routes.routes)

    return routes


class _Fhir(JSONResponse):
    media_type = fhir.MEDIA_TYPE


def _row(case: str, slide: RegisteredSlide) -> ListedSlide:
    nodes = "" if slide.nodes is None else str(slide.nodes)
    return ListedSlide(slide.slide, case, slide.node, nodes, slide.stain or "", "")
