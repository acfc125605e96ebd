"""Stored results of slides that were never scanned, made from maps of scores."""

import numpy as np
from PIL import Image
from scipy.special import logit

from sentinode.cases.assigning.patterns import camelyon17_place
from sentinode.causes import Cause
from sentinode.formats.slide import SCAN, Grid, LesionRule, ScanSettings, SlideResult, Summary
from sentinode.slides.findings.lesions import interpret
from sentinode.slides.findings.nodes import TissueMap
from sentinode.slides.findings.verdict import missed_by_cause, summarise
from sentinode.slides.findings.window_scores import Scan
from sentinode.slides.results.exports import write_outputs
from sentinode.slides.results.stored import StoredSlide

RULE = LesionRule(threshold=0.9, smoothing_um=0, min_area_mm2=0.005)


def scores_with(probability=0.01, length_mm=0.5):
    """A strip of tissue, of which `length_mm` scores `probability`."""
    scores = np.full((5, 90), 0.01)
    scores[1:4, 2 : 2 + round(length_mm / 0.032)] = probability
    return scores


def _case_in(name):
    place = camelyon17_place(name)
    return {"case": place.case, "node": place.node} if place else {}


def store_slide(out, name, probability, model_sha256="0" * 64, *, quality=0, rule=RULE, nodes=None, **row):
    """The result for [rows,columns] probabilities and qualities, on windows that are 32 um apart."""
    rows, columns = probability.shape
    grid = Grid(
        rows=rows,
        columns=columns,
        first_centre_level0=(48, 48),
        step_level0=(32, 32),
        spacing_um=(1, 1),
        bounds_level0=(0, 0, 32 * columns + 64, 32 * rows + 64),
    )
    logits = np.column_stack([np.zeros(probability.size), logit(probability.ravel())]).astype(np.float32)
    scan = Scan(np.arange(probability.size), logits, np.full(probability.shape, quality, np.uint8).ravel(), key="")
    findings = interpret(scan.score_map(grid, 1), rule)
    node = Image.new("RGB", (columns, rows), (120, 80, 150))
    tissue = TissueMap.of(node, (32, 32, 32 * columns + 32, 32 * rows + 32), scan, grid)
    cells = summarise(scan, grid, 32, findings, tissue) | _case_in(name) | row
    settings = {"model_spacing_um": 1, "positive": 1, "stride": 32, "dense": True, "runtime": "", "precision": ""}
    result = SlideResult(
        summary=Summary(slide=name, source=f"/gone/{name}.tif", **cells),
        file_name=name,
        result_id=name,
        settings=ScanSettings(model_sha256=model_sha256, rule=rule, **settings),
        engine={"precision": "fp32", "engine": "none"},
        grid=grid,
        lesions=findings.lesions,
        spots=findings.spots,
        nodes=nodes or (((0, 0), (32 * columns, 0), (32 * columns, 32 * rows), (0, 32 * rows)),),
        spots_found=findings.spots_found,
        missed_mm2=missed_by_cause(scan, grid),
    )
    folder = out / name
    folder.mkdir(parents=True)
    scan.write(folder / SCAN)
    write_outputs(folder, name, scan, grid, 1, findings)
    result.write(folder)
    return StoredSlide(folder, result)


def store_refused(out, name, reason="is damaged."):
    """`reason` is a cause, or the words of one that has no code."""
    cause = reason if isinstance(reason, Cause) else Cause.of("other", text=reason)
    row = Summary(slide=name, status="refused", cause=cause, source=f"/gone/{name}.tif", **_case_in(name))
    SlideResult(summary=row, file_name=name).write(out / name)
