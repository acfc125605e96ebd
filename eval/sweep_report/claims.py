"""The papers' findings, each with the rule by which a sweep is said to bear it out."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any, NamedTuple

import numpy as np

from sentinode.eval.sweep_report.results import SweepResults, grouped, means
from sentinode.formats.sweep import Cell, Finding
from sentinode.wording import count

_ADAPTIVE_OPTIMIZERS = ("rmsprop", "adam", "adamax", "nadam")
_MIDDLE_RATE = 1e-4
_ACCURACY_MARGIN = 0.01


class _NotTestedError(Exception):
    """The sweep lacks the cells that a finding is about. The message says what it needs."""


class _Check(NamedTuple):
    """Whether a finding held, and the figures that say so."""

    held: bool
    evidence: str


@dataclass(frozen=True)
class _Claim:
    """A paper's claim, the rule that checks it in words, and that rule as a function."""

    text: str
    rule: str
    check: Callable[[SweepResults], _Check]


class CheckedFinding(NamedTuple):
    """A row of the report's table of findings."""

    claim: str
    rule: str
    #: `held`, `not held` or `not tested`.
    verdict: str
    evidence: str


def _listed(values: Mapping[Any, float], form: str = ".4f") -> str:
    return "; ".join(f"{name}: {value:{form}}" for name, value in values.items())


def _is_highest(values: Mapping[Any, float], name: object) -> bool:
    return all(value < values[name] for other, value in values.items() if other != name)


def _is_lowest(values: Mapping[Any, float], name: object) -> bool:
    return all(value > values[name] for other, value in values.items() if other != name)


def _auc_by_rate(results: SweepResults, cells: Iterable[Cell]) -> dict[float, float]:
    by_rate = means(cells, lambda cell: cell.settings.lr, results.auc)
    if len(by_rate) < 2:
        raise _NotTestedError("two or more rates for each optimizer in question")
    if any(math.isnan(auc) for auc in by_rate.values()):
        raise _NotTestedError("an AUC, and so both classes")
    return by_rate


def _cells_using(results: SweepResults, optimizer: str) -> list[Cell]:
    return [cell for cell in results.cells if cell.settings.optimizer == optimizer]


def _mean_accuracy(results: SweepResults, cells: list[Cell]) -> float:
    return fmean(results.accuracy(cell) for cell in cells)


def _mean_epochs(cells: list[Cell]) -> float:
    return fmean(cell.outcome.epochs or 0 for cell in cells)


def _adagrad_needs_highest_rate(results: SweepResults) -> _Check:
    by_rate = _auc_by_rate(results, _cells_using(results, "adagrad"))
    highest_rate = max(by_rate)
    return _Check(_is_highest(by_rate, highest_rate), f"Mean AUC by rate. {_listed(by_rate)}")


def _adaptive_need_low_rate(results: SweepResults) -> _Check:
    held = True
    best_rates = {}
    for optimizer in _ADAPTIVE_OPTIMIZERS:
        by_rate = _auc_by_rate(results, _cells_using(results, optimizer))
        # A tie goes to the higher rate, and so counts against the claim.
        _, best_rate = max((auc, rate) for rate, auc in by_rate.items())
        best_rates[optimizer] = best_rate
        if best_rate == max(by_rate):
            held = False
    return _Check(held, f"Best rates. {_listed(best_rates, 'g')}")


def _middle_rate_best(results: SweepResults) -> _Check:
    by_rate = _auc_by_rate(results, results.cells)
    if _MIDDLE_RATE not in by_rate or not min(by_rate) < _MIDDLE_RATE < max(by_rate):
        raise _NotTestedError(f"the rate {_MIDDLE_RATE} and one on each side")
    return _Check(_is_highest(by_rate, _MIDDLE_RATE), f"Mean AUC by rate. {_listed(by_rate)}")


def _backbones_alike(results: SweepResults) -> _Check:
    if len({cell.settings.backbone for cell in results.finished}) < 2:
        raise _NotTestedError("two or more backbones")
    winner, *others = results.sweep.winners("backbone").values()
    held = True
    intervals = []
    for cell in others:
        difference = results.difference(winner, cell)
        if difference is None:
            raise _NotTestedError("an AUC, and so both classes")
        if difference.is_significant:
            held = False
        intervals.append(f"{cell.settings.backbone}: {difference.low:+.4f} to {difference.high:+.4f}")
    return _Check(held, f"The AUC of {winner.settings.backbone} minus that of {'; of '.join(intervals)}")


def _rmsprop_fastest_adagrad_slowest(results: SweepResults) -> _Check:
    steps = means(
        results.finished, lambda cell: cell.settings.optimizer, lambda cell: cell.outcome.steps_to_converge or 0
    )
    if "rmsprop" not in steps or "adagrad" not in steps:
        raise _NotTestedError("RMSProp and AdaGrad")
    if all((cell.outcome.epochs or 0) <= 1 for cell in results.finished):
        raise _NotTestedError("more than one epoch")
    held = _is_lowest(steps, "rmsprop") and _is_highest(steps, "adagrad")
    return _Check(held, f"Mean steps. {_listed(steps, ',.0f')}")


def _gain_per_doubled_batch(results: SweepResults, rate: float) -> float:
    """The slope of AUC on the base-2 logarithm of the batch size."""
    cells = [cell for cell in results.cells if cell.settings.lr == rate]
    by_size = means(cells, lambda cell: cell.settings.batch_size, results.auc)
    if len(by_size) < 2:
        raise _NotTestedError("two or more batch sizes")
    slope, _ = np.polyfit(np.log2(list(by_size)), list(by_size.values()), deg=1)
    return float(slope)


def _batch_follows_rate(results: SweepResults) -> _Check:
    rates = list(_auc_by_rate(results, results.cells))
    highest, lowest = max(rates), min(rates)
    gains = {rate: _gain_per_doubled_batch(results, rate) for rate in (highest, lowest)}
    held = gains[highest] > 0 and gains[lowest] < 0
    return _Check(held, f"AUC gained by doubling the batch, by rate. {_listed(gains, '+.4f')}")


def _best_dynamic_setting(results: SweepResults, backbone: str) -> list[Cell]:
    """The seeds of this backbone's LRBS setting that is best on validation, or none."""
    for best_seed, *_ in results.sweep.ranked():
        if best_seed.settings.backbone == backbone and best_seed.settings.stopping.rule == "lrbs":
            return results.seeds_of(best_seed)
    return []


def _same_accuracy_in_half_the_epochs(results: SweepResults) -> _Check:
    if not results.cells:
        raise _NotTestedError("cells that ran")
    held = True
    evidence = []
    for backbone, cells in grouped(results.cells, lambda cell: cell.settings.backbone).items():
        baseline = [cell for cell in cells if cell.settings.stopping.rule == "fixed"]
        dynamic = _best_dynamic_setting(results, backbone)
        if not baseline or not dynamic:
            raise _NotTestedError("the fixed baseline and a dynamic rule for each backbone")
        accuracy, baseline_accuracy = _mean_accuracy(results, dynamic), _mean_accuracy(results, baseline)
        epochs, baseline_epochs = _mean_epochs(dynamic), _mean_epochs(baseline)
        if accuracy < baseline_accuracy - _ACCURACY_MARGIN or epochs > baseline_epochs / 2:
            held = False
        evidence.append(
            f"{backbone}: {accuracy:.1%} in {count(round(epochs), 'epoch')}, "
            f"against {baseline_accuracy:.1%} in {baseline_epochs:.0f}"
        )
    return _Check(held, "; ".join(evidence))


def _stopping_methods(results: SweepResults) -> tuple[dict[str, list[Cell]], str]:
    """The cells of each stopping method, and the name of the one that is LRBS."""
    methods = grouped(results.cells, lambda cell: cell.axes.get("method", cell.settings.stopping.rule))
    lrbs_names = [name for name, cells in methods.items() if cells[0].settings.stopping.rule == "lrbs"]
    if len(lrbs_names) != 1 or len(methods) < 2:
        raise _NotTestedError("one LRBS method and another to compare it with")
    return methods, lrbs_names[0]


def _lrbs_as_accurate(results: SweepResults) -> _Check:
    methods, lrbs = _stopping_methods(results)
    accuracies = {name: _mean_accuracy(results, cells) for name, cells in methods.items()}
    best_other = max(accuracy for name, accuracy in accuracies.items() if name != lrbs)
    return _Check(accuracies[lrbs] >= best_other - _ACCURACY_MARGIN, f"Mean accuracy. {_listed(accuracies, '.1%')}")


def _spread_across_starts(results: SweepResults, cells: list[Cell]) -> float:
    """The standard deviation of accuracy, across starting values."""

    def start_of(cell: Cell) -> tuple[str, float, int]:
        return cell.settings.optimizer, cell.settings.lr, cell.settings.batch_size

    by_start = means(cells, start_of, results.accuracy)
    if len(by_start) < 2:
        raise _NotTestedError("two or more starting rates or batch sizes")
    return pstdev(by_start.values())


def _lrbs_less_sensitive(results: SweepResults) -> _Check:
    methods, lrbs = _stopping_methods(results)
    spreads = {name: _spread_across_starts(results, cells) for name, cells in methods.items()}
    least_other = min(spread for name, spread in spreads.items() if name != lrbs)
    return _Check(spreads[lrbs] < least_other / 2, f"Standard deviation. {_listed(spreads, '.1%')}")


_CLAIMS: dict[Finding, _Claim] = {
    "adagrad_needs_highest_rate": _Claim(
        "AdaGrad needs the highest rate.", "Its mean AUC is greatest at the highest rate.", _adagrad_needs_highest_rate
    ),
    "adaptive_need_low_rate": _Claim(
        "The other adaptive optimizers need a low rate.",
        "RMSProp, Adam, Adamax and Nadam each have their greatest mean AUC below the highest rate.",
        _adaptive_need_low_rate,
    ),
    "middle_rate_best": _Claim(
        "The rate 0.0001 is best overall.", "Its mean AUC over all cells is greatest.", _middle_rate_best
    ),
    "backbones_alike": _Claim(
        "The backbones' best cells do not differ significantly.",
        "The paired 95% interval of the difference between the winner and each other backbone's best includes zero.",
        _backbones_alike,
    ),
    "rmsprop_fastest_adagrad_slowest": _Claim(
        "RMSProp converges fastest, and AdaGrad slowest.",
        "Mean steps to the best validation epoch are fewest for RMSProp and most for AdaGrad.",
        _rmsprop_fastest_adagrad_slowest,
    ),
    "batch_follows_rate": _Claim(
        "A high rate prefers a large batch, and a low rate a small one.",
        "The slope of AUC on log batch size is positive at the highest rate and negative at the lowest.",
        _batch_follows_rate,
    ),
    "same_accuracy_in_half_the_epochs": _Claim(
        "Dynamic stopping gives the same accuracy in at most half the epochs.",
        "For each backbone, the dynamic setting that is best on validation is within one point of the baseline's "
        "mean accuracy, in at most half its epochs.",
        _same_accuracy_in_half_the_epochs,
    ),
    "lrbs_as_accurate": _Claim(
        "LRBS is as accurate as the other rules.",
        "Its mean accuracy is within one point of the best other's.",
        _lrbs_as_accurate,
    ),
    "lrbs_less_sensitive": _Claim(
        "LRBS is far less sensitive to its starting values.",
        "Its accuracy's standard deviation across starting values is under half of every other rule's.",
        _lrbs_less_sensitive,
    ),
}


def check_findings(results: SweepResults) -> list[CheckedFinding]:
    """Each of the findings that the sweep's study lists."""
    return [_checked(_CLAIMS[name], results) for name in results.sweep.findings]


def _checked(claim: _Claim, results: SweepResults) -> CheckedFinding:
    try:
        held, evidence = claim.check(results)
    except _NotTestedError as needed:
        return CheckedFinding(claim.text, claim.rule, "not tested", f"It needs {needed}.")
    return CheckedFinding(claim.text, claim.rule, "held" if held else "not held", evidence)
