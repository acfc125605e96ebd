"""The cases of a folder of results, kept up to date for the threads that answer requests."""

import threading
import time
from pathlib import Path

from sentinode.cases.casebook import Casebook
from sentinode.cases.ledger.whereabouts import FILE
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.views import Views, WriteIndex, WriteReport
from sentinode.causes import cause_of
from sentinode.errors import InputError, SentinodeError, local_path
from sentinode.formats.slide import SlideBatch, SlideResult
from sentinode.review.worklist import WorklistRow, worklist_row
from sentinode.slides.results.stored import may_be_slide

_REFRESH_EVERY_S = 1.0
_MAX_WAIT_S = 10.0


class Workstation(Casebook):
    """A folder of results under review. `index` and `report` draw the static pages again when a case changes."""

    def __init__(self, results: Path, index: WriteIndex | None = None, report: WriteReport | None = None) -> None:
        _check_is_results(results)
        super().__init__(results)
        self._views = Views(self, index, report)
        self._lock = threading.Lock()
        #: By the case's id, as of a change of the ledger.
        self._rows: dict[str, WorklistRow] = {}
        self._change: int | None = None
        #: Why the folder could not be followed, the last time that it was tried.
        self.problem: str | None = None

    def keep_up(self) -> None:
        """Take in the results that have come, changed or gone, and show any change in the tables and static pages."""
        try:
            self.refresh()
            if SlideBatch.is_in(self.folder):
                self._views.write_if_behind()
            self.problem = None
        except (SentinodeError, OSError) as error:
            self.problem = cause_of(error).for_page()

    def follow(self, stopping: threading.Event) -> None:
        """Keep up every second until `stopping` is set; less often where that would take over a tenth of the time."""
        wait_s = _REFRESH_EVERY_S
        while not stopping.wait(wait_s):
            started = time.monotonic()
            self.keep_up()
            spent_s = time.monotonic() - started
            wait_s = max(_REFRESH_EVERY_S, min(10 * spent_s, _MAX_WAIT_S))

    def worklist(self) -> list[WorklistRow]:
        """A row for each case, and for each slide that has no case."""
        with self._lock:
            changes = self.changes(self._change)
            if changes.is_whole:
                self._rows.clear()
            for case_id, overview in changes.overviews.items():
                if overview is None:
                    self._rows.pop(case_id, None)
                else:
                    self._rows[case_id] = worklist_row(overview)
            self._change = changes.latest
            return list(self._rows.values())

    def slide(self, name: str) -> SlideReview:
        """A slide as it stands now."""
        return self.case(None, name).slide(name)


def _check_is_results(results: Path) -> None:
    """An empty folder will do, since a scan that starts at the same time may not have written yet."""
    results = local_path(results)
    remedy = "Name the folder that `sentinode slide` wrote"
    if not results.is_dir():
        cause = "it is a file" if results.exists() else "it does not exist"
        raise InputError(f"{results} is not a {SlideBatch.KIND}: {cause}. {remedy}.")
    if SlideBatch.is_in(results) or (results / FILE).exists():
        return
    below = [path for path in results.iterdir() if may_be_slide(path.name)]
    if below and not any(map(SlideResult.is_in, below)):
        if SlideResult.is_in(results):
            remedy = "Name the folder above it"
        raise InputError(f"{results} is not a {SlideBatch.KIND}: it has no {SlideBatch.FILE}. {remedy}.")
