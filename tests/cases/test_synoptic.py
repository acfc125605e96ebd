"""Worked cases, written from the AJCC's rules (8th edition) for the axilla."""

import pytest

from sentinode.cases.synoptic import Statement, Synoptic, Tally, check_statement
from sentinode.errors import UsageError

# Nodes examined; how many were sentinel; nodes with macrometastases, micrometastases and isolated cells; the category.
WORKED_CASES = [
    (1, 1, 0, 0, 0, "pN0(sn)"),
    (5, 5, 0, 0, 0, "pN0(sn)"),
    (6, 6, 0, 0, 0, "pN0"),  # Six nodes are a dissection, even if each was sentinel.
    (3, 2, 0, 0, 0, "pN0"),  # One was not sentinel.
    (3, None, 0, 0, 0, "pN0"),
    (14, 0, 0, 0, 0, "pN0"),
    (2, 2, 0, 0, 1, "pN0(i+)(sn)"),
    (12, 0, 0, 0, 11, "pN0(i+)"),  # Isolated cells make no node positive, however many have them.
    (3, 3, 0, 1, 0, "pN1mi(sn)"),
    (3, 3, 0, 1, 2, "pN1mi(sn)"),
    (15, 2, 0, 4, 0, "pN1mi"),  # With no deposit over 2 mm, the count does not matter.
    (15, 2, 0, 10, 0, "pN1mi"),
    (1, 1, 1, 0, 0, "pN1a(sn)"),
    (5, 5, 1, 2, 2, "pN1a(sn)"),  # Three are positive.
    (12, 2, 3, 0, 0, "pN1a"),
    (12, 0, 3, 0, 7, "pN1a"),
    (4, 4, 4, 0, 0, "pN2a(sn)"),
    (5, 5, 1, 3, 0, "pN2a(sn)"),  # Beside a macrometastasis, micrometastases count.
    (12, 0, 4, 0, 0, "pN2a"),
    (20, 3, 2, 7, 5, "pN2a"),
    (20, 0, 9, 0, 0, "pN2a"),
    (20, 0, 1, 9, 0, "pN3a"),
    (10, 10, 10, 0, 0, "pN3a"),
    (31, 0, 28, 1, 1, "pN3a"),
    (0, 0, 0, 0, 0, "pNX"),  # The specimen had no node.
]
PREFIXES = {None: "", "none": "", "effect": "y", "no_effect": "y", "effect_cannot_be_told": "y"}


def tally(examined, macro=0, micro=0, isolated=0, largest_mm=None):
    counts = {"macrometastasis": macro, "micrometastasis": micro, "isolated_cells": isolated}
    return Tally(examined=examined, largest_mm=largest_mm, **counts)


@pytest.mark.parametrize(("examined", "sentinel", "macro", "micro", "isolated", "category"), WORKED_CASES)
def test_every_axillary_category(examined, sentinel, macro, micro, isolated, category):
    for treatment, prefix in PREFIXES.items():
        statement = Statement(sentinel_nodes=sentinel, treatment=treatment)
        assert Synoptic.of(tally(examined, macro, micro, isolated), statement).category == prefix + category


@pytest.mark.parametrize(
    ("found", "stage", "category"),
    [
        (tally(2), "pNX", "pNX"),
        (tally(2, isolated=1), "pN0(i+)", "pN0(i+)(sn) or higher"),
        (tally(2, macro=1), "pN1", "pN1a(sn) or higher"),
    ],
)
def test_a_held_case_gives_a_lower_bound_even_with_the_signers_counts(found, stage, category):
    for statement in (Statement(sentinel_nodes=2), Statement(sentinel_nodes=2, tally=found)):
        assert Synoptic.of(found, statement, held_at=stage).category == category


def test_a_lower_bound_claims_no_more_than_is_sure_of_an_unconfirmed_count():
    assert Synoptic.of(tally(4, macro=4), Statement(), held_at="pN1").category == "pN1a or higher"


def test_the_signer_overrides_the_counts_or_the_category_and_the_block_says_so():
    found = tally(2, macro=1, largest_mm=2.4)
    recounted = Statement(sentinel_nodes=5, tally=tally(5, 1, 3, 0, 2.4), side="left", reason="Three in block B.")
    assert Synoptic.of(found, recounted).as_text("S1").splitlines() == [
        "S1",
        "Side: Left",
        "Nodes examined: 5",
        "Sentinel nodes examined: 5",
        "Nodes with macrometastases: 1",
        "Nodes with micrometastases: 3",
        "Nodes with isolated tumour cells: 0",
        "Largest deposit: 2.40 mm",
        "Extranodal extension: Not stated",
        "Treatment effect: Not stated",
        "Category: pN2a(sn)",
        "The signer set the counts. The slides gave pN1a, with tumour in 1 of 2. Reason: Three in block B.",
    ]
    internal_mammary = Statement(sentinel_nodes=2, treatment="effect", category="pN1c")
    assert Synoptic.of(found, internal_mammary, held_at="pN1").category == "ypN1c(sn)"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        (Statement(sentinel_nodes=3), "more sentinel nodes"),
        (Statement(extension="over_2_mm"), "no node with tumour"),
        (Statement(tally=tally(2, 1, 1, 1)), "More nodes have tumour"),
        (Statement(tally=tally(2, micro=1, largest_mm=2.01)), "does not fit"),
        (Statement(tally=tally(2, macro=1, largest_mm=2.0)), "does not fit"),
        (Statement(tally=tally(2, largest_mm=0.1)), "does not fit"),
        (Statement(tally=tally(10**9, macro=10**9)), "at most 200"),
    ],
)
def test_a_block_that_contradicts_itself_is_refused(statement, cause):
    with pytest.raises(UsageError, match=cause):
        check_statement(statement, tally(2))


def test_many_scattered_cells_are_a_micrometastasis_of_any_small_size():
    statement = Statement(tally=tally(2, micro=1, largest_mm=0.1))
    check_statement(statement, tally(2))
    assert Synoptic.of(tally(2), statement).category == "pN1mi"
