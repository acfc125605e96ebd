"""How the model's conclusions on whole cases agree with pathologists'."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.cases.assignment import camelyon17_case
from sentinode.cases.stages import NODE_CLASSES, NOT_ASSESSED, STAGE_ORDER, propose_stages
from sentinode.eval.slide_evaluation.figures import share, unless_a_point
from sentinode.formats.slide import Summary
from sentinode.slides.annotations.diagnoses import Diagnoses, shows_tumour
from sentinode.slides.results.lookup import comparable
from sentinode.slides.results.stored import StoredSlide, awaited_rows


def cases_of_slides(slides: Sequence[StoredSlide]) -> dict[str, str]:
    """The case of each slide that has one."""
    return {row.slide: row.case for row in map(_row_with_case, slides) if row.case}


def _row_with_case(slide: StoredSlide) -> Summary:
    """Release 0.1.0 stored no cases, so those of its slides are taken from their names."""
    row = slide.result.summary
    origin = camelyon17_case(slide.result.file_name)
    if row.case is None and origin:
        return row.model_copy(update=origin._asdict())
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
    absent = [row for row in rows if row.slide in excluded] + awaited_rows(results, rows)
    cases_lacking = {row.case for row in absent if row.case}
    for written in diagnoses.unmatched:
        origin = camelyon17_case(Path(written).stem)
        if origin:
            cases_lacking.add(origin.case)
    given = {case: stage for case, stage in diagnoses.cases.items() if stage in STAGE_ORDER}
    return {
        "tumour_cases": _tumour_cases([row for row in rows if row.slide not in excluded], diagnoses),
        "stages": stage_figures(rows, diagnoses.slides, given, cases_lacking),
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
    rows: Sequence[Summary],
    diagnoses: Mapping[str, str],
    given_stages: Mapping[str, str],
    cases_lacking: Collection[str],
) -> dict[str, Any] | None:
    """Kappa and the table behind it, or None where no case has both a true stage and a proposed one.

    A case's true stage is the given one or, without that, follows from its slides' `diagnoses`. `cases_lacking` are
    the cases of which some slide is not among `rows`.
    """
    true_stages = _stages_from_diagnoses(rows, diagnoses)
    true_stages |= {comparable(case): stage for case, stage in given_stages.items()}
    compared, left_out = [], []
    for proposal in propose_stages(rows):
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


def _stages_from_diagnoses(rows: Sequence[Summary], diagnoses: Mapping[str, str]) -> dict[str, str]:
    """The true stage of each case whose slides' diagnoses all say which size class, if any, they hold."""
    by_case: dict[str | None, list[Summary]] = defaultdict(list)
    for row in rows:
        by_case[row.case].append(row)
    as_diagnosed = []
    for slides in by_case.values():
        if not all(diagnoses.get(row.slide) in NODE_CLASSES for row in slides):
            continue
        for row in slides:
            as_diagnosed.append(row.model_copy(update={"category": diagnoses[row.slide], "status": "ok"}))
    return {comparable(case.case): case.stage for case in propose_stages(as_diagnosed)}
