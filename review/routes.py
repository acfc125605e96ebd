"""The workstation's routes. Names travel in the query and are only looked up, so no request names a file."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import AwareDatetime, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles
from xstatic.pkg import leaflet

from sentinode import NOTICE
from sentinode.cases import exports
from sentinode.cases.actions import Action, ConflictError
from sentinode.cases.casebook import NotFoundError
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.sending.courier import what_is_stuck
from sentinode.cases.sending.drawing import drawing_of
from sentinode.cases.synoptic import Statement
from sentinode.causes import cause_of
from sentinode.errors import InputError, SentinodeError, UnavailableError, UsageError, some
from sentinode.formats.stored import explain
from sentinode.review import pictures
from sentinode.review.hospital.interface import interface_routes
from sentinode.review.hospital.monitoring import monitoring_routes
from sentinode.review.page_data import case_view, hold_view
from sentinode.review.report import case_report
from sentinode.review.sessions import ME_PATH, is_for_a_person, person_of, start_session
from sentinode.review.signing_in.openings import Openings
from sentinode.review.signing_in.people import People
from sentinode.review.signing_in.roles import as_done_by
from sentinode.review.tiles import OpenSlides, jpeg
from sentinode.review.worklist import select
from sentinode.review.workstation import Workstation
from sentinode.slides.results.stored import StoredSlide
from sentinode.web.access import Access
from sentinode.web.app import offline_app
from sentinode.web.limits import Rejected

_STATIC = Path(__file__).with_name("static")
_SMALL_OVERVIEW_PX = 320
_SMALL_CLOSE_UP_PX = 200
_STATUSES = {UsageError: 400, NotFoundError: 404, ConflictError: 409, InputError: 422, UnavailableError: 503}

_Index = Annotated[int, Query(ge=0, le=1 << 20)]
_Level0 = Annotated[int, Query(ge=-(1 << 30), le=1 << 30)]
_Field = Annotated[int, Query(ge=50, le=200_000)]


def make_app(workstation: Workstation, access: Access, people: People | None = None) -> FastAPI:
    """The routes, with no access check: `AccessMiddleware` goes around them."""
    errors = (SentinodeError, OSError, HTTPException, RequestValidationError)
    app = offline_app(openapi_url=None, exception_handlers=dict.fromkeys(errors, _on_error))
    slides = OpenSlides()
    logged = [Depends(Openings(workstation).note)]
    app.include_router(_page_routes(access, people))
    app.include_router(monitoring_routes(workstation))
    app.include_router(_decision_routes(workstation), prefix="/api", dependencies=logged)
    app.include_router(_picture_routes(workstation, slides), prefix="/api", dependencies=logged)
    app.include_router(_export_routes(workstation, slides), prefix="/export", dependencies=logged)
    app.include_router(interface_routes(workstation), dependencies=logged)
    if people is not None:
        app.include_router(people.routes())
    app.mount("/static/leaflet", StaticFiles(directory=leaflet.BASE_DIR))
    # An editable install links its files.
    app.mount("/static", StaticFiles(directory=_STATIC, follow_symlink=True))
    return app


def _page_routes(access: Access, people: People | None) -> APIRouter:
    routes = APIRouter()

    @routes.get("/")
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @routes.post("/api/session")
    async def session(request: Request) -> Response:
        # A cookie must not be able to renew itself.
        access.check_token(request.headers)
        reply = _json({})
        start_session(access, request, reply)
        return reply

    @routes.get(ME_PATH)
    async def me(request: Request) -> Response:
        person = person_of(request)
        return _json({"has_provider": people is not None, "person": person and person._asdict()})

    return routes


def _decision_routes(workstation: Workstation) -> APIRouter:
    routes = APIRouter()

    @routes.get("/worklist")
    def worklist(show: str = "open", search: str = "", since: AwareDatetime | None = None, limit: _Index = 100) -> Any:
        chosen = select(workstation.worklist(), show, search, since, limit)
        notices = [hold_view(hold) for hold in workstation.notices()]
        chosen["stuck"] = [
            {
                "cause": f"Not yet sent to the {receiver}: {some(dict.fromkeys(names))}.",
                "remedy": f"{why} It is kept, and tried again.",
            }
            for (receiver, why), names in what_is_stuck(workstation).items()
        ]
        return _json(chosen | {"notices": notices, "problem": workstation.problem, "notice": NOTICE})

    @routes.get("/case")
    def one_case(case: str | None = None, slide: str | None = None) -> Response:
        return _json(case_view(workstation.case(case, slide)))

    @routes.get("/synoptic")
    def synoptic(case: str, statement: str) -> Response:
        try:
            block = workstation.case(case).synoptic(Statement.model_validate_json(statement))
        except ValidationError as error:
            raise UsageError(f"{explain(error)}.") from None
        assert block is not None
        return _json({"category": block.category, "lines": block.lines})

    @routes.post("/decisions")
    async def decide(request: Request) -> Response:
        action = await _read_action(request)

        def record() -> Response:
            entry = workstation.record(as_done_by(person_of(request), action, workstation))
            case = None
            # It is saved, and the reply must say so even if the case has gone or cannot be read.
            with suppress(SentinodeError):
                if action.kind != "leave_out" or action.slide is not None:
                    case = case_view(workstation.case(action.to or action.case, action.slide))
            return _json({"number": entry.number, "case": case})

        return await run_in_threadpool(record)

    return routes


def _picture_routes(workstation: Workstation, slides: OpenSlides) -> APIRouter:
    routes = APIRouter()

    def whole_result(slide: str, result: str | None) -> StoredSlide:
        return _checked(workstation.stored(slide), result)

    def scores_of(slide: str, result: str | None) -> StoredSlide:
        stored = whole_result(slide, result)
        if not stored.result.is_scanned:
            raise NotFoundError("The slide has no scores.")
        return stored

    @routes.get("/geometry")
    def geometry(slide: str, result: str | None = None) -> Response:
        return _json(pictures.geometry_view(whole_result(slide, result), slides))

    @routes.get("/tile")
    def tile(slide: str, zoom_out: _Index, column: _Index, row: _Index, result: str | None = None) -> Response:
        stored = _checked(workstation.stored(slide), result)
        with _about_the_file():
            pixels = slides.open(stored).tile(zoom_out, column, row)
        if pixels is None:
            raise NotFoundError("The slide has no such tile.")
        return Response(jpeg(pixels), media_type="image/jpeg")

    @routes.get("/overview")
    def overview(slide: str, result: str | None = None, small: bool = False) -> Response:
        stored = _checked(workstation.stored(slide), result)
        with _about_the_file():
            picture = pictures.overview(stored, slides, _SMALL_OVERVIEW_PX if small else pictures.OVERVIEW_PX)
        return Response(jpeg(picture.pixels), media_type="image/jpeg")

    @routes.get("/heat")
    def heat(slide: str, result: str | None = None) -> Response:
        return Response(pictures.heat_layer(scores_of(slide, result)), media_type="image/png")

    @routes.get("/unjudged")
    def unjudged(slide: str, result: str | None = None) -> Response:
        return Response(pictures.unjudged_layer(scores_of(slide, result)), media_type="image/png")

    @routes.get("/close-up")
    def close_up(
        slide: str, x: _Level0, y: _Level0, side_um: _Field, result: str | None = None, small: bool = False
    ) -> Response:
        stored = whole_result(slide, result)
        with _about_the_file():
            picture = pictures.close_up(
                stored, slides, (x, y), side_um, _SMALL_CLOSE_UP_PX if small else pictures.CLOSE_UP_PX
            )
        return Response(jpeg(picture.pixels), media_type="image/jpeg")

    return routes


def _export_routes(workstation: Workstation, slides: OpenSlides) -> APIRouter:
    routes = APIRouter()

    def scanned(name: str) -> tuple[CaseReview, SlideReview]:
        case = workstation.case(None, name)
        slide = case.slide(name)
        _checked(slide.stored)
        return case, slide

    @routes.get("/report.html")
    def report(case: str | None = None, slide: str | None = None, decisions: bool = False) -> Response:
        page = case_report(workstation.case(case, slide), slides, with_decisions=decisions)
        return HTMLResponse(page.encode(errors="backslashreplace"))

    @routes.get("/findings.csv")
    def findings(case: str | None = None, slide: str | None = None) -> Response:
        if case is None and slide is None:
            return _download(exports.findings_csv(workstation.cases()), "findings.csv", "text/csv")
        chosen = workstation.case(case, slide)
        return _download(exports.findings_csv([chosen]), f"{chosen.key.name}-findings.csv", "text/csv")

    @routes.get("/cases.csv")
    def cases() -> Response:
        return _download(exports.cases_csv(workstation.cases()), "cases.csv", "text/csv")

    @routes.get("/decisions.csv")
    def decisions() -> Response:
        return _download(exports.entries_csv(workstation.entries()), "decisions.csv", "text/csv")

    @routes.get("/findings.geojson")
    def outlines(slide: str) -> Response:
        _, review = scanned(slide)
        content = json.dumps(exports.findings_geojson(review))
        return _download(content.encode(), f"{slide}-reviewed.geojson", "application/geo+json")

    @routes.get("/annotations.dcm")
    def annotations(slide: str) -> Response:
        # highdicom takes a second to import.
        from sentinode.cases.sending import dicom

        case, review = scanned(slide)
        with _about_the_file():
            header = slides.open(review.stored).slide.dicom_header
        if header is None:
            raise InputError("The slide is not DICOM, so there is no series for annotations to refer to.")
        drawing = drawing_of(case, review)
        if drawing is None:
            raise InputError("The slide has no tumour to outline, and never had any to withdraw.")
        content = io.BytesIO()
        dicom.annotations(drawing, header).save_as(content, enforce_file_format=True)
        return _download(content.getvalue(), f"{slide}-annotations.dcm", "application/dicom")

    return routes


def _checked(stored: StoredSlide, result_id: str | None = None) -> StoredSlide:
    """The slide, unless it has no result, or the page asks for one that has since been replaced."""
    if not stored.result.is_viewable:
        raise NotFoundError("The slide has not been scanned.")
    if result_id not in (None, stored.result.result_id):
        raise ConflictError("The slide has been scanned again.")
    return stored


@contextmanager
def _about_the_file() -> Iterator[None]:
    """The reader's errors lack their subject, as in "is damaged". This gives them one."""
    try:
        yield
    except InputError as error:
        raise InputError(f"The slide's file {error}") from None


async def _read_action(request: Request) -> Action:
    # Another site's page cannot send this type without a CORS preflight, which this server never allows.
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise Rejected(415, "Send the decision as application/json.")
    try:
        return Action.model_validate_json(await request.body())
    except ClientDisconnect:
        raise Rejected(400, "The connection closed before the body was whole.") from None
    except ValidationError as error:
        raise UsageError(f"The decision is not valid. {explain(error)}.") from None


def _json(content: object, status: int = 200) -> Response:
    # In ASCII, since a file's name need not be valid UTF-8.
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


def _download(content: bytes, name: str, media_type: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return Response(content, headers={"Content-Disposition": disposition}, media_type=media_type)


async def _on_error(request: Request, error: Any) -> Response:
    message, status = _explained(error)
    if is_for_a_person(request):
        return PlainTextResponse(message.encode(errors="backslashreplace"), status)
    return _json({"error": message}, status)


def _explained(error: Any) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        return f"{error.detail}.", error.status_code
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return f"{problem['loc'][-1]}: {problem['msg']}.", 400
    if isinstance(error, OSError):
        return f"{error.filename or 'A file'} cannot be used: {error.strerror}.", 503
    status = error.status if isinstance(error, Rejected) else _STATUSES.get(type(error), 500)
    return cause_of(error).for_page(), status
