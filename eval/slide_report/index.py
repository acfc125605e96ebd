"""The page that lists a folder of results: its slides by verdict, and its cases' stages."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sentinode.cases.stages import NOT_ASSESSED, STAGE_ORDER, CaseStage, propose_stages
from sentinode.eval.pages import VERDICT_ORDER, render
from sentinode.formats.slide import INDEX, REPORT
from sentinode.slides.findings.spots import MAX_SUSPICIOUS_SPOTS
from sentinode.slides.results.stored import StoredSlide, awaited_rows, read_results
from sentinode.system.atomic import write_file

_NO_LESION, *_STAGES_WITH_LESIONS = STAGE_ORDER
# A case that could not be staged needs a look sooner than one with no lesion.
_STAGES_BY_URGENCY = (*reversed(_STAGES_WITH_LESIONS), NOT_ASSESSED, _NO_LESION)


def write_index(out: str | Path, slides: Sequence[StoredSlide] | None = None) -> Path:
    """Write `index.html` for these slides, or for all that `out` holds. It takes no lock."""
    folder = Path(out)
    if slides is None:
        slides = read_results(folder)
    by_verdict: dict[str, list[StoredSlide]] = {verdict: [] for verdict in VERDICT_ORDER}
    for slide in sorted(slides, key=_slide_order):
        by_verdict[slide.result.summary.verdict].append(slide)
    rows = [slide.result.summary for slide in slides]
    stages = propose_stages([*rows, *awaited_rows(folder, rows)])
    scanned = [slide for slide in slides if slide.result.is_scanned]
    page = render(
        "slide_index.html",
        total=len(slides),
        by_verdict=by_verdict,
        stages=sorted(stages, key=_case_order),
        scans=Counter((slide.settings, slide.result.quality_checked) for slide in scanned),
        most_spots=MAX_SUSPICIOUS_SPOTS,
        report=REPORT,
    )
    write_file(folder / INDEX, page)
    return folder / INDEX


def _slide_order(slide: StoredSlide) -> tuple[float, float]:
    """The longest lesion first, then the highest score."""
    row = slide.result.summary
    return -(row.largest_mm or 0), -(row.probability or 0)


def _case_order(case: CaseStage) -> tuple[int, int]:
    return _STAGES_BY_URGENCY.index(case.stage), -case.suspicious_slides
