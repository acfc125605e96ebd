"""The bound on `clear`, in studies that are simulated so that the truth is known."""

import numpy as np
import pytest

from sentinode.eval.slide_evaluation.clear import cases_needed, lowest_by_case, rank_of_limit, sensitivity_in_reach


def draw_cases(rng, cases, slides):
    """[cases,slides] scores. The slides of a case are much alike."""
    return rng.normal(size=(cases, 1)) + rng.normal(scale=0.3, size=(cases, slides))


def share_of_studies_that_hold(cases, slides, sensitivity, studies=1000, extra_ranks=0):
    rng = np.random.default_rng(0)
    population = np.sort(draw_cases(rng, 500_000, slides).min(axis=1))
    names = np.repeat(np.arange(cases), slides).tolist()
    rank = rank_of_limit(cases, sensitivity) + extra_ranks
    limits = [lowest_by_case(draw_cases(rng, cases, slides).ravel().tolist(), names)[rank - 1] for _ in range(studies)]
    share_cleared = np.searchsorted(population, limits) / len(population)
    return np.mean(share_cleared <= 1 - sensitivity)


@pytest.mark.parametrize(("cases", "slides", "sensitivity"), [(299, 1, 0.99), (59, 3, 0.95), (80, 2, 0.9)])
def test_the_bound_holds_as_often_as_it_claims_and_no_higher_limit_would(cases, slides, sensitivity):
    # Three standard errors of 1,000 studies are 0.02.
    assert share_of_studies_that_hold(cases, slides, sensitivity) > 0.93
    assert share_of_studies_that_hold(cases, slides, sensitivity, extra_ranks=1) < 0.93


@pytest.mark.parametrize(("sensitivity", "needed"), [(0.9, 29), (0.95, 59), (0.99, 299)])
def test_the_cases_needed_are_those_of_wilkss_table(sensitivity, needed):
    assert cases_needed(sensitivity) == needed
    assert (rank_of_limit(needed - 1, sensitivity), rank_of_limit(needed, sensitivity)) == (0, 1)
    assert sensitivity_in_reach(needed - 1) < sensitivity <= sensitivity_in_reach(needed)
