"""How the model's conclusions on whole cases agree with pathologists'."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.cases.assigning.patterns import camelyon17_place
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.stages import NODE_CLASSES, NOT_ASSESSED, STAGE_ORDER, stage_of, worst_class
from sentinode.eval.slide_evaluation.figures import share, unless_a_point
from sentinode.slides.annotations.diagnoses import Diagnoses, shows_tumour
from sentinode.slides.results.stored import StoredSlide


def tumour_case_figures(slides: Sequence[StoredSlide], diagnoses: Diagnoses) -> dict[str, Any] | None:
    """Of the cases that are labelled with tumour, if any. The label names no slide, so a lesion on any counts."""
    verdicts = defaultdict(set)
    for slide in slides:
        case = diagnoses.case_of.get(slide.name)
        if case in diagnoses.cases and shows_tumour(diagnoses.cases[case]):
            verdicts[case].add(slide.result.summary.verdict)
    if not verdicts:
        return None
    missed = [case for case, given in verdicts.items() if "lesion" not in given]
    return share("sensitivity", len(verdicts) - len(missed), len(verdicts)) | {"missed": missed}


def stage_figures(
    cases: Sequence[CaseReview], diagnoses: Diagnoses, excluded: Collection[str]
) -> dict[str, Any] | None:
    """Kappa and the table behind it, or None where no case has both a true stage and a proposed one.

    A stage that is only a lower bound counts as it stands, since leaving it out would flatter.
    """
    # CAMELYON17's table says which slides a patient has.
    places = [camelyon17_place(Path(written).stem) for written in diagnoses.unmatched]
    partly_fetched = {place.case for place in places if place}
    compared, left_out = [], []
    for case in cases:
        proposed_stage = case.proposed.stage
        true_stage = diagnoses.cases.get(case.key.name)
        if true_stage not in STAGE_ORDER:
            true_stage = _stage_from_slides(case, diagnoses.slides)
        if proposed_stage is None or true_stage is None:
            continue
        row = {"case": case.key.name, "stage": true_stage, "proposed": proposed_stage.stage}
        holds = " ".join(hold.cause for hold in case.proposed.holds)
        if case.key.name in partly_fetched or any(slide.is_awaited or slide.name in excluded for slide in case.slides):
            left_out.append(row | {"cause": "Not all its slides are here."})
        elif proposed_stage.stage == NOT_ASSESSED:
            left_out.append(row | {"cause": holds})
        else:
            compared.append(row | {"holds": holds})
    if not compared and not left_out:
        return None

    truth = np.array([STAGE_ORDER.index(case["stage"]) for case in compared], np.int64)
    proposed = np.array([STAGE_ORDER.index(case["proposed"]) for case in compared], np.int64)
    return {
        "cases": len(compared),
        "kappa": metrics.quadratic_kappa(truth, proposed),
        "kappa_interval": unless_a_point(metrics.kappa_interval(truth, proposed)),
        "exact": int((proposed == truth).sum()),
        "too_low": int((proposed < truth).sum()),
        "too_high": int((proposed > truth).sum()),
        "order": STAGE_ORDER,
        "confusion": metrics.confusion(truth, proposed, len(STAGE_ORDER)).tolist(),
        "disagreements": [case for case in compared if case["stage"] != case["proposed"]],
        "left_out": left_out,
    }


def _stage_from_slides(case: CaseReview, diagnoses: Mapping[str, str]) -> str | None:
    """None unless each slide's diagnosis gives a size class, and it is not in doubt how many nodes those are in."""
    by_node = defaultdict(list)
    for slide in case.slides:
        if slide.role == "node" and not slide.is_awaited:
            by_node[slide.block].append(diagnoses.get(slide.name, ""))
    has_sizes = all(label in NODE_CLASSES for labels in by_node.values() for label in labels)
    if not by_node or not has_sizes or any(hold.code == "node_count" for hold in case.proposed.holds):
        return None
    return stage_of(map(worst_class, by_node.values()))
