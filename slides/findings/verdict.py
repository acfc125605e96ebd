"""A slide's status and verdict, from what was judged and what was found."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from sentinode.causes import DOUBTS, Cause
from sentinode.formats.slide import Grid, Status, Verdict
from sentinode.slides.findings.heat_map import MEASURING_STRIDE
from sentinode.slides.findings.lesions import Findings
from sentinode.slides.findings.nodes import TissueMap
from sentinode.slides.findings.unjudged import could_hide_tumour
from sentinode.slides.findings.window_scores import UNJUDGED, Scan

# Where so much is unjudged, the fault is the whole slide's, and its colours cannot be trusted to show the nodes.
_MAX_UNJUDGED_SHARE = 0.25
# Less than this, amid glass, is a speck of dust.
_MIN_TISSUE_MM2 = 0.015


def missed_by_cause(scan: Scan, grid: Grid) -> dict[str, float]:
    """The mm2 of unjudged tissue for each cause that has any, the largest first."""
    causes = scan.causes
    counts = Counter({cause: int((causes == code).sum()) for code, cause in UNJUDGED.items()})
    return {cause: round(count * grid.cell_mm2, 6) for cause, count in counts.most_common() if count}


def summarise(scan: Scan, grid: Grid, stride: int, findings: Findings, tissue: TissueMap) -> dict[str, Any]:
    """The cells of the slide's row that come from its scores."""
    missed = missed_by_cause(scan, grid)
    status, cause = _status(scan, grid, missed, findings, tissue)
    row: dict[str, Any] = {
        "status": status,
        "cause": cause,
        "verdict": verdict_of(status, findings),
        "cautions": tuple(each for each in scan.warnings if not cause or each not in cause.values.values()),
        "windows": int((~scan.unread).sum()),
    }
    if status == "no_tissue":
        return row
    if stride > MEASURING_STRIDE:
        gap_mm = grid.cell_um.max() / 1000
        row["cautions"] += (Cause.of("wide_stride", gap_mm=gap_mm),)
    missed_mm2 = sum(missed.values())
    row["missed_mm2"] = round(missed_mm2, 6)
    row["scanned_mm2"] = round(max(0, len(scan.cells) * grid.cell_mm2 - missed_mm2), 6)
    if findings.probability is None:
        return row
    row["probability"] = findings.probability
    row["lesions"] = len(findings.lesions)
    row["category"] = "none"
    row["largest_mm"] = None
    if findings.lesions:
        largest = findings.lesions[0]
        row["category"] = largest.category
        row["largest_mm"] = largest.diameter_mm
    return row


def _status(
    scan: Scan, grid: Grid, missed: Mapping[str, float], findings: Findings, tissue: TissueMap
) -> tuple[Status, Cause | None]:
    judged_mm2 = int(scan.judged.sum()) * grid.cell_mm2
    missed_mm2 = sum(missed.values())
    slide_mm2 = grid.rows * grid.columns * grid.cell_mm2
    tissue_mm2 = judged_mm2 + missed_mm2
    is_speck = tissue_mm2 <= min(_MIN_TISSUE_MM2, slide_mm2 / 2) and "unreadable" not in missed
    if is_speck and all(spot.kind == "low" for spot in findings.spots):
        return "no_tissue", Cause("no_tissue" if slide_mm2 else "under_one_window")
    too_much = missed_mm2 > _MAX_UNJUDGED_SHARE * tissue_mm2
    if "unreadable" in missed or too_much or could_hide_tumour(scan, grid, tissue):
        return "partial", Cause.of("partly_judged", **missed)
    for warning in scan.warnings:
        if warning.code in DOUBTS:
            return "partial", Cause.of("may_not_be_whole", because=warning)
    return "ok", None


def verdict_of(status: Status, findings: Findings) -> Verdict:
    """Only a slide that was judged whole can be clear."""
    if findings.lesions:
        return "lesion"
    if any(spot.kind == "suspicious" for spot in findings.spots):
        return "suspicious"
    return "clear" if status == "ok" else "incomplete"
