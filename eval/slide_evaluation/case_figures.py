"""How the model's conclusions on whole cases agree with pathologists'."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.cases.assigning.patterns import camelyon17_place
from sentinode.cases.casebook import Casebook
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.stages import NODE_CLASSES, NOT_ASSESSED, STAGE_ORDER, stage_of, worst_class
from sentinode.eval.slide_evaluation.figures import share, unless_a_point
from sentinode.formats.slide import Summary
from sentinode.slides.annotations.diagnoses import Diagnoses, shows_tumour
from sentinode.slides.results.lookup import comparable
from sentinode.slides.results.stored import StoredSlide


def cases_of_slides(slides: Sequence[StoredSlide]) -> dict[str, str]:
    """The case of each slide that has one."""
    return {row.slide: row.case for row in map(_row_with_case, slides) if row.case}


def _row_with_case(slide: StoredSlide) -> Summary:
    """Release 0.1.0 stored no cases, so those of its slides are taken from their names."""
    row = slide.result.summary
    origin = camelyon17_place(slide.result.file_name)
    if row.case is None and origin:
        return row.model_copy(update={"case": origin.case, "node": origin.node})
    return row


def case_figures(
    results: str | Path,
    slides: Sequence[StoredSlide],
    diagnoses: Diagnoses,
    excluded: Collection[str],
    fitted: Collection[str],
) -> dict[str, Any]:
    """How many cases with tumour were found, and how the stages agree. Either is None where no case has a label."""
    rows = [_row_with_case(slide) for slide in slides if slide.name not in fitted]
    cases = [case for case in Casebook(Path(results), read_only=True).cases() if case.key.case is not None]
    cases = [case for case in cases if not any(slide.name in fitted for slide in case.slides)]
    cases_lacking = set()
    for case in cases:
        if any(slide.is_awaited or slide.name in excluded for slide in case.slides):
            cases_lacking.add(case.key.name)
    for written in diagnoses.unmatched:
        origin = camelyon17_place(Path(written).stem)
        if origin:
            cases_lacking.add(origin.case)
    given = {case: stage for case, stage in diagnoses.cases.items() if stage in STAGE_ORDER}
    return {
        "tumour_cases": _tumour_cases([row for row in rows if row.slide not in excluded], diagnoses),
        "stages": stage_figures(cases, diagnoses.slides, given, cases_lacking),
    }


def _tumour_cases(rows: Sequence[Summary], diagnoses: Diagnoses) -> dict[str, Any] | None:
    """A label for a whole case does not say which slide has the tumour, so a lesion on any of them counts."""
    verdicts = defaultdict(set)
    for row in rows:
        case = diagnoses.case_of.get(row.slide)
        if case in diagnoses.cases and shows_tumour(diagnoses.cases[case]):
            verdicts[case].add(row.verdict)
    if not verdicts:
        return None
    missed = [case for case, given in verdicts.items() if "lesion" not in given]
    return share("sensitivity", len(verdicts) - len(missed), len(verdicts)) | {"missed": missed}


def stage_figures(
    cases: Sequence[CaseReview],
    diagnoses: Mapping[str, str],
    given_stages: Mapping[str, str],
    cases_lacking: Collection[str],
) -> dict[str, Any] | None:
    """Kappa and the table behind it, or None where no case has both a true stage and a proposed one.

    A case's true stage is the given one or, without that, follows from its slides' `diagnoses`. `cases_lacking` are
    the cases of which some slide is missing or excluded.
    """
    true_stages = _stages_from_diagnoses(cases, diagnoses)
    true_stages |= {comparable(case): stage for case, stage in given_stages.items()}
    compared, left_out = [], []
    for proposal in filter(None, (case.proposed.stage for case in cases)):
        true_stage = true_stages.get(comparable(proposal.case))
        if true_stage is None:
            continue
        case = {"case": proposal.case, "stage": true_stage, "proposed": proposal.stage}
        if proposal.case in cases_lacking:
            left_out.append(case | {"cause": "not all its slides are here"})
        elif proposal.stage == NOT_ASSESSED:
            left_out.append(case | {"cause": "a slide was not wholly judged"})
        else:
            compared.append(case)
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


def _stages_from_diagnoses(cases: Sequence[CaseReview], diagnoses: Mapping[str, str]) -> dict[str, str]:
    """The true stage of each case whose slides' diagnoses all say which size class, if any, they hold."""
    stages = {}
    for case in cases:
        by_node = defaultdict(list)
        for slide in case.slides:
            if slide.role == "node" and not slide.is_awaited:
                by_node[slide.block].append(diagnoses.get(slide.name, ""))
        if by_node and all(label in NODE_CLASSES for labels in by_node.values() for label in labels):
            stages[comparable(case.key.name)] = stage_of(map(worst_class, by_node.values()))
    return stages
