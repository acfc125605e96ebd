"""Fitting the lesion rule to a site's own slides, and cross-validating that fit.

The least area and the threshold are fitted. The smoothing is kept: a site has too few slides to fit all three.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.errors import InputError
from sentinode.eval.slide_evaluation.figures import Outcome, as_logits
from sentinode.eval.slide_evaluation.reference import DiagnosedSlide
from sentinode.formats.slide import LesionRule
from sentinode.progress import Progress
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.lesions import interpret, slide_probability
from sentinode.slides.findings.regions import OUTLINE_LEVEL
from sentinode.slides.findings.verdict import verdict_of

FOLDS = 5
#: A refit needs this many slides with tumour, and as many without.
MIN_SLIDES = 10
_MIN_AREAS_MM2 = (0.002, 0.005, 0.015, 0.03)


class Refit(NamedTuple):
    """A fitted rule, and what to expect of it."""

    #: Fitted to all the slides.
    rule: LesionRule
    #: Of each slide, under a rule that was fitted without its case.
    held_out: list[Outcome]


def refit_rule(slides: Sequence[DiagnosedSlide], specificity: float, progress: Progress) -> Refit:
    """Find the least area that ranks the slides best, and the threshold that gives `specificity` with it."""
    _check_enough(slides)
    current = slides[0].stored.settings.rule
    # The current area comes first, so that it wins a tie.
    areas = dict.fromkeys([current.min_area_mm2, *_MIN_AREAS_MM2])
    candidates = [current.model_copy(update={"min_area_mm2": area}) for area in areas]
    scores = np.empty((len(slides), len(candidates)))
    for number, slide in enumerate(slides):
        score_map = _score_map(slide)
        scores[number] = [slide_probability(score_map, rule) or 0 for rule in candidates]
        progress.update("Refitting", number + 1, len(slides))

    labels = np.array([slide.has_tumour for slide in slides], np.int64)
    folds = assign_folds([_case_of(slide) for slide in slides], labels)
    fold_rules = []
    for fold in range(FOLDS):
        in_other_folds = folds != fold
        fold_rules.append(fit_rule(candidates, scores[in_other_folds], labels[in_other_folds], specificity))
    held_out = []
    for slide, fold in zip(slides, folds, strict=True):
        findings = interpret(_score_map(slide), fold_rules[fold])
        verdict = verdict_of(slide.summary.status, findings)
        held_out.append(Outcome(slide.diagnosis, findings.probability or 0, verdict, slide.hits(findings.lesions)))
        progress.update("Cross-validating", len(held_out), len(slides))
    return Refit(fit_rule(candidates, scores, labels, specificity), held_out)


def fit_rule(candidates: Sequence[LesionRule], scores: Floats, labels: Ints, specificity: float) -> LesionRule:
    """The candidate whose [slides,candidates] scores have the best AUC, with a threshold that gives `specificity`."""
    aucs = [metrics.auc(as_logits(column), labels) or 0 for column in scores.T]
    best = int(np.argmax(aucs))
    odds = logit(np.clip(scores[:, best], 1e-12, 1 - 1e-12))
    normal = np.sort(odds[labels == 0])
    # Without the rounding, 0.07 of 100 slides would be just over 7, and so 8.
    must_have_no_lesion = max(1, math.ceil(round(specificity * len(normal), 9)))
    highest_with_no_lesion = normal[must_have_no_lesion - 1]
    next_higher = min(odds[odds > highest_with_no_lesion], default=highest_with_no_lesion + 1)
    # Half-way to the next slide leaves the most room on both sides. Under the outlines' level, a lesion has no size.
    level = max((highest_with_no_lesion + next_higher) / 2, OUTLINE_LEVEL)
    return candidates[best].model_copy(update={"threshold": float(expit(level))})


def assign_folds(cases: Sequence[str], labels: Ints) -> Ints:
    """The fold of each slide. A case stays in one fold, and each kind of case is dealt out in turn."""
    labels_in: dict[str, set[int]] = defaultdict(set)
    for case, label in zip(cases, labels.tolist(), strict=True):
        labels_in[case].add(label)
    # Normal cases, then mixed ones, then those with tumour on every slide.
    kinds = [{0}, {0, 1}, {1}]
    in_order = sorted(labels_in, key=lambda case: (kinds.index(labels_in[case]), case))
    fold_of = {case: number % FOLDS for number, case in enumerate(in_order)}
    return np.array([fold_of[case] for case in cases])


def _score_map(slide: DiagnosedSlide) -> ScoreMap:
    # A stored slide keeps the scan that it has read. A copy lets go of it, so that only one is in memory.
    stored = dataclasses.replace(slide.stored)
    return stored.scan.score_map(stored.grid, stored.settings.positive)


def _case_of(slide: DiagnosedSlide) -> str:
    case = slide.summary.case
    return f"slide {slide.stored.name}" if case is None else f"case {case}"


def _check_enough(slides: Sequence[DiagnosedSlide]) -> None:
    tumour = [slide for slide in slides if slide.has_tumour]
    normal = [slide for slide in slides if not slide.has_tumour]
    if min(len(tumour), len(normal)) < MIN_SLIDES:
        raise InputError(
            f"Too few slides to refit the rule: {len(tumour)} with tumour and {len(normal)} without have a score, "
            f"and it takes at least {MIN_SLIDES} of each. Scan more, or evaluate without refitting."
        )
    tumour_cases = len({_case_of(slide) for slide in tumour})
    normal_cases = len({_case_of(slide) for slide in normal})
    if min(tumour_cases, normal_cases) < FOLDS:
        raise InputError(
            f"Too few cases to refit the rule: the slides with tumour come from {tumour_cases} and those without from "
            f"{normal_cases}, and it takes at least {FOLDS} for each. Scan more, or evaluate without refitting."
        )
    if not slides[0].stored.result.quality_checked:
        raise InputError("Release 0.1.0 scanned these slides, under a rule of another kind. Scan them again to refit.")
