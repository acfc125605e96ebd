"""The papers' findings, each with the rule by which a sweep is said to bear it out."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from sentinode.eval.sweep_results import Results, grouped, means
from sentinode.formats.sweep import Cell, Finding

_ADAPTIVE = ("rmsprop", "adam", "adamax", "nadam")
_ACCURACY_MARGIN = 0.01


class NotTested(Exception):
    """The sweep lacks the cells that a finding is about."""


@dataclass(frozen=True)
class Test:
    """A claim, the rule in words, and the rule as a function that gives its verdict and evidence."""

    claim: str
    rule: str
    apply: Callable[[Results], tuple[bool, str]]


def _need(condition: object, what: str) -> None:
    if not condition:
        raise NotTested(f"It needs {what}.")


def _listed(values: Mapping[Any, float], form: str = ".4f") -> str:
    return "; ".join(f"{name}: {value:{form}}" for name, value in values.items())


def _auc_by_rate(results: Results, cells: Iterable[Cell]) -> dict[float, float]:
    by_rate = means(cells, lambda cell: cell.settings.lr, results.auc)
    _need(len(by_rate) > 1, "two or more rates for each optimizer in question")
    _need(not any(map(math.isnan, by_rate.values())), "an AUC, and so both classes")
    return by_rate


def _using(results: Results, optimizer: str) -> list[Cell]:
    return [cell for cell in results.cells if cell.settings.optimizer == optimizer]


def _is_top(values: Mapping[Any, float], name: object) -> bool:
    return all(value < values[name] for other, value in values.items() if other != name)


def _adagrad(results: Results) -> tuple[bool, str]:
    by_rate = _auc_by_rate(results, _using(results, "adagrad"))
    return _is_top(by_rate, max(by_rate)), _listed(by_rate)


def _adaptive(results: Results) -> tuple[bool, str]:
    tables = {name: _auc_by_rate(results, _using(results, name)) for name in _ADAPTIVE}
    best = {name: max(table, key=lambda rate: (table[rate], rate)) for name, table in tables.items()}
    return all(best[name] < max(table) for name, table in tables.items()), f"Best rates. {_listed(best, 'g')}"


def _middle_rate(results: Results) -> tuple[bool, str]:
    by_rate = _auc_by_rate(results, results.cells)
    _need(min(by_rate) < 1e-4 < max(by_rate) and 1e-4 in by_rate, "the rate 0.0001 and one on each side")
    return _is_top(by_rate, 1e-4), _listed(by_rate)


def _backbones(results: Results) -> tuple[bool, str]:
    _need(len({cell.settings.backbone for cell in results.finished}) > 1, "two or more backbones")
    first, *others = results.sweep.winners("backbone").values()
    alike, intervals = True, []
    for cell in others:
        difference = results.difference(first, cell)
        if difference is None:
            raise NotTested("It needs an AUC, and so both classes.")
        alike = alike and not difference.is_significant
        intervals.append(f"{cell.settings.backbone}: {difference.low:+.4f} to {difference.high:+.4f}")
    return alike, f"The AUC of {first.settings.backbone} minus that of {'; of '.join(intervals)}"


def _convergence(results: Results) -> tuple[bool, str]:
    steps = means(
        results.finished, lambda cell: cell.settings.optimizer, lambda cell: cell.outcome.steps_to_converge or 0
    )
    _need({"rmsprop", "adagrad"} <= steps.keys(), "RMSProp and AdaGrad")
    _need(any((cell.outcome.epochs or 0) > 1 for cell in results.finished), "more than one epoch")
    fastest = _is_top({name: -count for name, count in steps.items()}, "rmsprop")
    return fastest and _is_top(steps, "adagrad"), f"Mean steps. {_listed(steps, ',.0f')}"


def _batch_and_rate(results: Results) -> tuple[bool, str]:
    rates = sorted(_auc_by_rate(results, results.cells))
    slopes = {}
    for rate in (rates[-1], rates[0]):
        cells = [cell for cell in results.cells if cell.settings.lr == rate]
        by_size = means(cells, lambda cell: math.log2(cell.settings.batch_size), results.auc)
        _need(len(by_size) > 1, "two or more batch sizes")
        slopes[rate] = float(np.polyfit(list(by_size), list(by_size.values()), 1)[0])
    return slopes[rates[-1]] > 0 > slopes[rates[0]], f"AUC for each doubling, by rate. {_listed(slopes, '+.4f')}"


def _half_the_epochs(results: Results) -> tuple[bool, str]:
    verdicts, evidence = [], []
    for backbone, cells in grouped(results.cells, lambda cell: cell.settings.backbone).items():
        baseline = [cell for cell in cells if cell.settings.stopping.rule == "fixed"]
        best = next(
            (
                group[0]
                for group in results.sweep.ranked()
                if group[0] in cells and group[0].settings.stopping.rule == "lrbs"
            ),
            None,
        )
        _need(baseline and best, "the fixed baseline and a dynamic rule for each backbone")
        dynamic = [cell for cell in cells if best and cell.axes == best.axes]
        accuracy, base_accuracy = (fmean(map(results.accuracy, group)) for group in (dynamic, baseline))
        epochs, base_epochs = (fmean(cell.outcome.epochs or 0 for cell in group) for group in (dynamic, baseline))
        verdicts.append(accuracy >= base_accuracy - _ACCURACY_MARGIN and epochs <= base_epochs / 2)
        evidence.append(
            f"{backbone}: {accuracy:.1%} in {epochs:.0f} epochs, against {base_accuracy:.1%} in {base_epochs:.0f}"
        )
    _need(verdicts, "cells that ran")
    return all(verdicts), "; ".join(evidence)


def _by_method(results: Results, figure: Callable[[list[Cell]], float]) -> tuple[dict[str, float], float, list[float]]:
    """A figure for each stopping method; LRBS's; and the others'."""
    methods = grouped(results.cells, lambda cell: cell.axes.get("method", cell.settings.stopping.rule))
    dynamic = [name for name, cells in methods.items() if cells[0].settings.stopping.rule == "lrbs"]
    _need(len(dynamic) == 1 and len(methods) > 1, "one LRBS method and another to compare it with")
    figures = {name: figure(cells) for name, cells in methods.items()}
    return figures, figures[dynamic[0]], [value for name, value in figures.items() if name != dynamic[0]]


def _as_accurate(results: Results) -> tuple[bool, str]:
    figures, ours, others = _by_method(results, lambda cells: fmean(map(results.accuracy, cells)))
    return ours >= max(others) - _ACCURACY_MARGIN, f"Mean accuracy. {_listed(figures, '.1%')}"


def _less_sensitive(results: Results) -> tuple[bool, str]:
    def spread(cells: list[Cell]) -> float:
        by_start = means(
            cells, lambda cell: (cell.settings.optimizer, cell.settings.lr, cell.settings.batch_size), results.accuracy
        )
        _need(len(by_start) > 1, "two or more starting rates or batch sizes")
        return pstdev(by_start.values())

    figures, ours, others = _by_method(results, spread)
    return ours < min(others) / 2, f"Standard deviation. {_listed(figures, '.1%')}"


FINDINGS: dict[Finding, Test] = {
    "adagrad_needs_highest_rate": Test(
        "AdaGrad needs the highest rate.", "Its mean AUC is greatest at the highest rate.", _adagrad
    ),
    "adaptive_need_low_rate": Test(
        "The other adaptive optimizers need a low rate.",
        "RMSProp, Adam, Adamax and Nadam each have their greatest mean AUC below the highest rate.",
        _adaptive,
    ),
    "middle_rate_best": Test(
        "The rate 0.0001 is best overall.", "Its mean AUC over all cells is greatest.", _middle_rate
    ),
    "backbones_alike": Test(
        "The backbones' best cells do not differ significantly.",
        "The paired 95% interval of the difference between the winner and each other backbone's best includes zero.",
        _backbones,
    ),
    "rmsprop_fastest_adagrad_slowest": Test(
        "RMSProp converges fastest, and AdaGrad slowest.",
        "Mean steps to the best validation epoch are fewest for RMSProp and most for AdaGrad.",
        _convergence,
    ),
    "batch_follows_rate": Test(
        "A high rate prefers a large batch, and a low rate a small one.",
        "The slope of AUC on log batch size is positive at the highest rate and negative at the lowest.",
        _batch_and_rate,
    ),
    "same_accuracy_in_half_the_epochs": Test(
        "Dynamic stopping gives the same accuracy in at most half the epochs.",
        "For each backbone, the dynamic setting that is best on validation is within one point of the baseline's "
        "mean accuracy, in at most half its epochs.",
        _half_the_epochs,
    ),
    "lrbs_as_accurate": Test(
        "LRBS is as accurate as the other rules.",
        "Its mean accuracy is within one point of the best other's.",
        _as_accurate,
    ),
    "lrbs_less_sensitive": Test(
        "LRBS is far less sensitive to its starting values.",
        "Its accuracy's standard deviation across starting values is under half of every other rule's.",
        _less_sensitive,
    ),
}


def judge_findings(results: Results) -> list[dict[str, str]]:
    """Each of the sweep's findings as `held`, `not held` or `not tested`, with its evidence."""
    judged = []
    for name in results.sweep.findings:
        test = FINDINGS[name]
        try:
            held, evidence = test.apply(results)
            verdict = "held" if held else "not held"
        except NotTested as reason:
            verdict, evidence = "not tested", str(reason)
        judged.append({"claim": test.claim, "rule": test.rule, "verdict": verdict, "evidence": evidence})
    return judged
