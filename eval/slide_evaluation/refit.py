"""Fitting the lesion rule to a site's own slides, and cross-validating that fit.

The least area, the threshold and the limit of `clear` are fitted. The smoothing is kept: a site has too few slides to
fit that too.
"""

import dataclasses
import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from sentinode import metrics
from sentinode.arrays import Floats, Ints, Mask
from sentinode.data.splitting.folds import deal_folds
from sentinode.errors import InputError
from sentinode.eval.slide_evaluation import clear
from sentinode.eval.slide_evaluation.figures import as_logits, share, slide_figures
from sentinode.eval.slide_evaluation.reference import DiagnosedSlide
from sentinode.eval.slide_evaluation.selection import fingerprint
from sentinode.formats.rule import FittedRule
from sentinode.formats.slide import ClearLimit, LesionRule
from sentinode.progress import Progress
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.lesions import interpret, slide_probability
from sentinode.slides.findings.regions import OUTLINE_LEVEL

FOLDS = 5
#: A refit needs this many slides with tumour, and as many without.
MIN_SLIDES = 10
_MIN_AREAS_MM2 = (0.002, 0.005, 0.015, 0.03)


class Refit(NamedTuple):
    """A rule that was fitted to all the slides, and what to expect of it."""

    fitted: FittedRule
    figures: dict[str, Any]


def refit_rule(
    diagnosed: Sequence[DiagnosedSlide], specificity: float, sensitivity: float, progress: Progress
) -> Refit:
    """Find the least area that ranks the slides best, the threshold for `specificity`, and the limit of `clear`."""
    slides = [slide for slide in diagnosed if slide.summary.probability is not None]
    _check_enough(slides)
    settings = slides[0].stored.settings
    # The current area comes first, so that it wins a tie.
    areas = list(dict.fromkeys([settings.rule.min_area_mm2, *_MIN_AREAS_MM2]))
    candidates = [settings.rule.model_copy(update={"min_area_mm2": area}) for area in areas]
    scores = np.empty((len(slides), len(candidates)))
    for number, slide in enumerate(slides):
        score_map = _score_map(slide)
        scores[number] = [slide_probability(score_map, rule) or 0 for rule in candidates]
        progress.update("Refitting", number + 1, len(slides))
    labels = np.array([slide.has_tumour for slide in slides], np.int64)
    tumour_cases = len(_tumour_case_scores(slides))
    rank = clear.rank_of_limit(tumour_cases, sensitivity)

    def rule_from(chosen: Mask) -> LesionRule:
        rule = fit_rule(candidates, scores[chosen], labels[chosen], specificity)
        return rule.model_copy(update={"clear": _clear_limit(list(compress(slides, chosen)), rank, sensitivity)})

    folds = assign_folds([slide.group for slide in slides], labels)
    fold_rules = [rule_from(folds != fold) for fold in range(FOLDS)]
    held_out = []
    for slide, fold in zip(slides, folds, strict=True):
        held_out.append(slide.outcome(interpret(_score_map(slide), fold_rules[fold])))
        progress.update("Cross-validating", len(held_out), len(slides))
    unscored = [slide.outcome() for slide in diagnosed if slide.summary.probability is None]

    rule = rule_from(np.ones(len(slides), bool))
    figures = slide_figures(held_out + unscored)
    figures |= {"folds": FOLDS, "rule": rule.model_dump()}
    figures["clear"] = {
        "sensitivity": sensitivity,
        "confidence": clear.CONFIDENCE,
        "cases": tumour_cases,
        "cases_needed": clear.cases_needed(sensitivity),
        "sensitivity_in_reach": clear.sensitivity_in_reach(tumour_cases),
    }
    if rule.clear:
        has_no_lesion = scores[:, areas.index(rule.min_area_mm2)] < rule.threshold
        cleared = [slide for slide in compress(slides, has_no_lesion) if _is_cleared(slide, rule.clear)]
        normal_cleared = sum(not slide.has_tumour for slide in cleared)
        figures["clear"] |= share("normal_cleared", normal_cleared, int((labels == 0).sum()))
    fitted_on = tuple(sorted(filter(None, {fingerprint(slide.stored) for slide in slides})))
    return Refit(FittedRule(model_sha256=settings.model_sha256, rule=rule, fitted_on=fitted_on), figures)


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
    """The fold of each slide. A case stays in one fold."""
    _, case_numbers = np.unique(cases, return_inverse=True)
    return deal_folds(labels, case_numbers, FOLDS)


def _score_map(slide: DiagnosedSlide) -> ScoreMap:
    # A stored slide keeps the scan that it has read. A copy lets go of it, so that only one is in memory.
    stored = dataclasses.replace(slide.stored)
    return stored.scan.score_map(stored.grid, stored.settings.positive)


def _highest_spot(slide: DiagnosedSlide) -> float:
    return max(spot.probability for spot in slide.stored.spots)


def _is_cleared(slide: DiagnosedSlide, limit: ClearLimit) -> bool:
    """For a slide with no lesion."""
    return slide.summary.status == "ok" and _highest_spot(slide) < limit.limit


def _tumour_case_scores(slides: Sequence[DiagnosedSlide]) -> list[float]:
    """A slide that was not judged whole is never clear, so it says nothing about the limit."""
    judged = [slide for slide in slides if slide.has_tumour and slide.summary.status == "ok"]
    return clear.lowest_by_case([_highest_spot(slide) for slide in judged], [slide.group for slide in judged])


def _clear_limit(slides: Sequence[DiagnosedSlide], rank: int, sensitivity: float) -> ClearLimit | None:
    """The folds take the rank of the whole set. By their own numbers they might have no limit at all."""
    scores = _tumour_case_scores(slides)
    lowest = scores[:rank]
    if not lowest:
        return None
    settings = slides[0].stored.settings
    return ClearLimit(
        limit=lowest[-1],
        sensitivity=sensitivity,
        cases=len(scores),
        stride=settings.stride,
        screen_sha256=settings.screen_sha256,
    )


def _check_enough(slides: Sequence[DiagnosedSlide]) -> None:
    tumour = [slide for slide in slides if slide.has_tumour]
    normal = [slide for slide in slides if not slide.has_tumour]
    if min(len(tumour), len(normal)) < MIN_SLIDES:
        raise InputError(
            f"Too few slides to refit the rule: {len(tumour)} with tumour and {len(normal)} without have a score, "
            f"and it takes at least {MIN_SLIDES} of each. Scan more, or evaluate without refitting."
        )
    tumour_cases = len({slide.group for slide in tumour})
    normal_cases = len({slide.group for slide in normal})
    if min(tumour_cases, normal_cases) < FOLDS:
        raise InputError(
            f"Too few cases to refit the rule: the slides with tumour come from {tumour_cases} and those without from "
            f"{normal_cases}, and it takes at least {FOLDS} for each. Scan more, or evaluate without refitting."
        )
    if not slides[0].stored.result.quality_checked:
        raise InputError("Release 0.1.0 scanned these slides, under a rule of another kind. Scan them again to refit.")
