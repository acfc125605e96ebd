"""The page that lists a folder of results: its slides by verdict, and its cases' stages."""

from collections import Counter
from pathlib import Path

from sentinode.cases.casebook import PATIENT_WAIT_S, Casebook
from sentinode.cases.overview import Overview, SlideRow, newest_cases, newest_slides
from sentinode.cases.reviewed_case import STATES
from sentinode.cases.stages import NOT_ASSESSED, STAGE_ORDER
from sentinode.eval.pages import VERDICT_ORDER, render
from sentinode.formats.slide import INDEX, REPORT
from sentinode.slides.findings.spots import MAX_SUSPICIOUS_SPOTS
from sentinode.slides.results.stored import check_is_results
from sentinode.system.atomic import write_file

#: A longer page is slow to write and to open. The tables have them all.
MOST_SLIDES = 1000
MOST_CASES = 500

_NO_LESION, *_STAGES_WITH_LESIONS = STAGE_ORDER
# A case that could not be staged needs a look sooner than one with no lesion.
_STAGES_BY_URGENCY = (*reversed(_STAGES_WITH_LESIONS), NOT_ASSESSED, _NO_LESION)


def write_index(out: str | Path, casebook: Casebook | None = None) -> Path:
    """Write `index.html` for the held cases and the newest results in `out`. It takes no lock."""
    folder = Path(out)
    if casebook is None:
        check_is_results(folder)
        casebook = Casebook(folder, read_only=True)
    with casebook.reading(PATIENT_WAIT_S) as books:
        total_slides, slides = newest_slides(books, MOST_SLIDES)
        total_cases, cases = newest_cases(books, MOST_CASES)
        notices = books.roster.doubts_on(None)
    by_verdict: dict[str, list[SlideRow]] = {verdict: [] for verdict in (*VERDICT_ORDER, "unscored")}
    for slide in sorted(slides, key=_slide_order):
        by_verdict["unscored" if slide.summary.status == "unscored" else slide.summary.verdict].append(slide)
    if not by_verdict["unscored"]:
        del by_verdict["unscored"]
    page = render(
        "slide_index.html",
        total=total_slides,
        total_cases=total_cases,
        is_cut_short=total_slides > len(slides) or total_cases > len(cases),
        by_verdict=by_verdict,
        cases=sorted(cases, key=_case_order),
        notices=notices,
        states=STATES,
        scans=Counter((slide.settings, slide.quality_checked) for slide in slides if slide.settings),
        most_spots=MAX_SUSPICIOUS_SPOTS,
        report=REPORT,
    )
    write_file(folder / INDEX, page)
    return folder / INDEX


def _slide_order(slide: SlideRow) -> tuple[float, float]:
    """The longest lesion first, then the highest score."""
    return -(slide.summary.largest_mm or 0), -(slide.summary.probability or 0)


def _case_order(case: Overview) -> tuple[bool, int, int]:
    assert case.stage is not None
    return not case.is_held, _STAGES_BY_URGENCY.index(case.stage.stage), -case.stage.suspicious_slides
