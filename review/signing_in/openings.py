"""Logging who opens which case, before anything of it is sent."""

from contextlib import suppress
from functools import partial

from cachetools import TTLCache
from fastapi import Request
from starlette.concurrency import run_in_threadpool

from sentinode.cases.casebook import Casebook, NotFoundError
from sentinode.cases.upkeep.access_log import log_access
from sentinode.review.sessions import person_of

# A page asks for its case every few seconds, and for hundreds of tiles.
_ONE_VISIT_S = 900
_MOST_VISITS = 10_000


class Openings:
    """Only the event loop may use it."""

    def __init__(self, casebook: Casebook) -> None:
        self._casebook = casebook
        self._logged: TTLCache[tuple[str | None, ...], bool] = TTLCache(_MOST_VISITS, _ONE_VISIT_S)

    async def note(self, request: Request) -> None:
        """Log a request that names a case or a slide, and each export. If that fails, so does the request."""
        case, slide = request.query_params.get("case"), request.query_params.get("slide")
        is_export = request.url.path.startswith("/export/")
        if case is None and slide is None and not is_export:
            return
        person = person_of(request)
        who: dict[str, str | None] = {
            "event": f"exported {request.url.path.rpartition('/')[2]}" if is_export else "opened",
            "name": person.name if person else None,
            "account": person.account if person else None,
            "address": request.client.host if request.client else None,
        }
        visit = (*who.values(), case, slide)
        if is_export or visit not in self._logged:
            self._logged[visit] = True
            is_logged = False
            try:
                is_logged = await run_in_threadpool(partial(self._log, case, slide, **who))
            finally:
                if not is_logged:
                    self._logged.pop(visit, None)

    def _log(self, case: str | None, slide: str | None, **who: str | None) -> bool:
        """A name that the results do not have is not logged: it may be one that has just been erased."""
        try:
            if case is not None or slide is not None:
                case = self._case_of(case, slide)
        except NotFoundError:
            return False
        log_access(self._casebook.folder, **who, case=case, slide=slide)
        return True

    def _case_of(self, case: str | None, slide: str | None) -> str | None:
        """A slide's record has its case, so a tile need not wait for the ledger."""
        if case is None and slide is not None:
            with suppress(NotFoundError):
                return self._casebook.stored(slide).result.summary.case
        return self._casebook.case(case, slide).key.case
