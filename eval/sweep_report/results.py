"""A stored sweep's results, in the forms that its findings and its report need."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import numpy as np
from scipy import stats

from sentinode import metrics
from sentinode.arrays import Floats
from sentinode.formats.sweep import CHANCE_AUC, LABELS, LOGITS, SLIDES, Cell, Sweep

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Difference:
    """One AUC minus another, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.low > 0 or self.high < 0


class SweepResults:
    """The cells that ran to an end, judged on test patches where there are any, and otherwise on validation."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sweep = Sweep.read(folder)
        self.split = "test" if self.sweep.test_patches else "valid"
        self.split_name = "test" if self.sweep.test_patches else "validation"
        self.cells = [cell for cell in self.sweep.cells if cell.outcome.status in ("finished", "diverged")]
        self.finished = [cell for cell in self.cells if cell.outcome.status == "finished"]

    def auc(self, cell: Cell) -> float:
        """NaN where it is undefined."""
        if cell.outcome.status == "diverged":
            return CHANCE_AUC
        auc = cell.outcome.test.auc if cell.outcome.test else cell.outcome.valid_auc
        return math.nan if auc is None else auc

    def accuracy(self, cell: Cell) -> float:
        """A cell that diverged counts as guessing."""
        assert self.sweep.data is not None
        chance = 1 / len(self.sweep.data.facts.classes)
        accuracy = cell.outcome.test.accuracy if cell.outcome.test else cell.outcome.valid_accuracy
        return chance if accuracy is None else accuracy

    def valid_auc(self, cell: Cell) -> float:
        """What chooses the winner. NaN where it is undefined."""
        if cell.outcome.status == "diverged":
            return CHANCE_AUC
        return math.nan if cell.outcome.valid_auc is None else cell.outcome.valid_auc

    def seeds_of(self, cell: Cell) -> list[Cell]:
        """The cells that differ from this one in their seed alone, itself among them."""
        return [other for other in self.cells if other.axes == cell.axes]

    def difference_across_seeds(self, first: Cell, second: Cell) -> Difference | None:
        """Of the two settings' mean AUCs, with Welch's interval. None unless each has seeds that differ."""
        first_aucs = [self.auc(seed) for seed in self.seeds_of(first)]
        second_aucs = [self.auc(seed) for seed in self.seeds_of(second)]
        seeds_differ = len(set(first_aucs)) > 1 and len(set(second_aucs)) > 1
        if not seeds_differ or np.isnan(first_aucs + second_aucs).any():
            return None
        low, high = stats.ttest_ind(first_aucs, second_aucs, equal_var=False).confidence_interval()
        return Difference(fmean(first_aucs) - fmean(second_aucs), float(low), float(high))

    def difference(self, first: Cell, second: Cell) -> Difference | None:
        """Of two checkpoints, with a paired bootstrap interval over patches. None where AUC is undefined."""
        with np.load(self.folder / LABELS) as stored:
            labels = stored[self.split]
        with np.load(self.folder / SLIDES) as stored:
            slides = stored.get(self.split)
        first_logits, second_logits = self._logits(first), self._logits(second)
        first_auc, second_auc = metrics.auc(first_logits, labels), metrics.auc(second_logits, labels)
        interval = metrics.auc_interval(first_logits, labels, slides, minus=second_logits)
        if first_auc is None or second_auc is None or interval is None:
            return None
        return Difference(first_auc - second_auc, *interval)

    def _logits(self, cell: Cell) -> Floats:
        with np.load(cell.folder(self.folder) / LOGITS) as stored:
            return np.asarray(stored[self.split])


def grouped(cells: Iterable[Cell], key: Callable[[Cell], Key]) -> dict[Key, list[Cell]]:
    """The cells by `key`, in the study's order."""
    groups: dict[Key, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return dict(groups)


def means(cells: Iterable[Cell], key: Callable[[Cell], Key], value: Callable[[Cell], float]) -> dict[Key, float]:
    """The mean `value` for each `key`."""
    return {name: fmean(map(value, members)) for name, members in grouped(cells, key).items()}
