"""Comparing models on a site's patches, and deciding whether one should replace the model in use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.data import PatchSet
from sentinode.export.fitting import class_mean, patch_losses
from sentinode.logits import decisions

_RESAMPLES = 1000
# Smaller gains are not worth a new model, however sure they are.
_LEAST_LOSS_GAIN = 0.02
_LEAST_AUC_GAIN = 0.015
# Without slide ids the folds can share slides, and what is learned of those slides' looks helps no new slide.
_LEAST_AUC_GAIN_BY_PATCH = 0.02
# With shuffled labels, no candidate's AUC is surely above this.
_LEAST_AUC = 0.6

#: A figure of merit, with each patch counted so many times.
Measure = Callable[[Ints], float | None]


class Choice(StrEnum):
    """The candidates, from the least changed to the most."""

    UNCHANGED = "unchanged"
    RECALIBRATED = "recalibrated"
    FINE_TUNED = "fine-tuned"


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def text(self, form: str = ".3f") -> str:
        """As people read it: `0.951 (0.930 to 0.969)`."""
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


@dataclass(frozen=True)
class HeldOut:
    """A candidate's [N,classes] logits, each from a version of it that had not seen that patch's fold."""

    raw: Floats
    calibrated: Floats


class Comparison:
    """The figures of candidates on the same patches and the same resamples, so that differences are paired."""

    def __init__(self, patches: PatchSet, positive: int | None, candidates: Mapping[Choice, HeldOut]) -> None:
        self._labels = patches.truth
        self._slides = patches.slides
        self._positive = positive
        self.candidates = candidates

    def auc(self, choice: Choice) -> Measure:
        """From the raw logits: one calibration does not change an AUC, but a different one in each fold would."""
        return metrics.Auc(self.candidates[choice].raw, self._labels)

    def loss(self, choice: Choice) -> Measure:
        """Cross-entropy, with every class weighted alike."""
        losses = patch_losses(self.candidates[choice].calibrated, self._labels)
        return lambda weights: class_mean(losses, self._labels, weights)

    def recall(self, choice: Choice, threshold: float, label: int | None = None) -> Measure:
        """The share of class `label` that is found. With no label, the mean share: balanced accuracy."""
        right = decisions(self.candidates[choice].calibrated, self._positive, threshold) == self._labels
        counted = np.ones(len(right), bool) if label is None else self._labels == label
        return lambda weights: class_mean(right.astype(float), self._labels, weights * counted)

    def estimate(self, measure: Measure, minus: Measure | None = None) -> Estimate:
        """A figure, or its lead over another. The interval spans both the one by patch and the one by slide."""

        def figure(weights: Ints) -> float:
            value = measure(weights) or 0
            if minus is not None:
                value -= minus(weights) or 0
            return value

        ends = []
        for resamples in self._resamples:
            ends += np.percentile([figure(weights) for weights in resamples], [2.5, 97.5]).tolist()
        each_patch_once = np.ones(len(self._labels), np.int64)
        return Estimate(figure(each_patch_once), min(ends), max(ends))

    @cached_property
    def _resamples(self) -> list[list[Ints]]:
        """By patch, and by slide where known. A few slides can happen to agree, which gives too narrow an interval."""
        classes = len(np.unique(self._labels))
        kinds = []
        for slides in [None] if self._slides is None else [None, self._slides]:
            drawn = metrics.resamples(len(self._labels), slides, _RESAMPLES)
            kinds.append([weights for weights in drawn if len(np.unique(self._labels[weights > 0])) == classes])
        return kinds

    def why_labels_are_doubtful(self) -> str | None:
        """Why nothing should be fitted to these labels, if nothing should."""
        if self.estimate(self.auc(Choice.UNCHANGED)).high < 0.5:
            return (
                "The labels are mostly the opposite of the model's scores. Check that the classes are not swapped. "
                "If these are only the model's mistakes, add patches that it got right."
            )
        if all(self.estimate(self.auc(choice)).low < _LEAST_AUC for choice in self.candidates):
            return (
                "No candidate is shown to tell the classes apart much better than chance. "
                "Check the labels and the magnification, or the data may be too little to tell."
            )
        return None

    def best(self) -> Choice:
        """The most changed candidate that really gains on the model in use. Fine-tuning must also rank better."""
        if Choice.FINE_TUNED in self.candidates and self._gains(Choice.FINE_TUNED):
            loss_gain = self.estimate(self.loss(Choice.RECALIBRATED), minus=self.loss(Choice.FINE_TUNED))
            if self._auc_gain().value >= self._least_auc_gain and loss_gain.value >= _LEAST_LOSS_GAIN:
                return Choice.FINE_TUNED
        if self._gains(Choice.RECALIBRATED):
            return Choice.RECALIBRATED
        return Choice.UNCHANGED

    def best_by_ranking(self, threshold: float) -> Choice:
        """For patches that the model in use picked, where a lower loss would only mean fitting that bias."""
        if Choice.FINE_TUNED not in self.candidates:
            return Choice.UNCHANGED
        auc_gain = self._auc_gain()
        ranks_better = auc_gain.low > 0 and auc_gain.value >= self._least_auc_gain
        accuracy_gain = self.estimate(
            self.recall(Choice.FINE_TUNED, threshold), minus=self.recall(Choice.UNCHANGED, threshold)
        )
        return Choice.FINE_TUNED if ranks_better and accuracy_gain.low > 0 else Choice.UNCHANGED

    @property
    def _least_auc_gain(self) -> float:
        return _LEAST_AUC_GAIN_BY_PATCH if self._slides is None else _LEAST_AUC_GAIN

    def _auc_gain(self) -> Estimate:
        return self.estimate(self.auc(Choice.FINE_TUNED), minus=self.auc(Choice.UNCHANGED))

    def _gains(self, choice: Choice) -> bool:
        """Whether its loss is surely lower than the unchanged model's, and its balanced accuracy no lower."""
        loss_gain = self.estimate(self.loss(Choice.UNCHANGED), minus=self.loss(choice))
        accuracy_gain = self.estimate(self.recall(choice, 0.5), minus=self.recall(Choice.UNCHANGED, 0.5))
        return loss_gain.low > 0 and loss_gain.value >= _LEAST_LOSS_GAIN and accuracy_gain.value >= 0
