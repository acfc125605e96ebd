"""Stopping rules and rate schedules. Both are functions of the history, so a resume cannot lose a counter."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sentinode.formats.run import Epoch, Stopping, TrainSettings

#: The default patience. A short run would end before the long one ran out.
LONG_PATIENCE, _SHORT_PATIENCE = 10, 3
_SHORT_RUN_EPOCHS = 15


@dataclass
class Verdict:
    """What the validation curve so far means for the next epoch."""

    batch_size: int
    rate_factor: float = 1.0
    best_epoch: int | None = None
    stop: bool = False


def watched(rule: Stopping, epoch: Epoch) -> float:
    """The figure that the rule follows; higher is better. Where AUC is undefined, loss stands in."""
    if rule.watch == "accuracy":
        return epoch.valid_accuracy
    return epoch.valid_auc if rule.watch == "auc" and epoch.valid_auc is not None else -epoch.valid_loss


def stopping_rule(settings: TrainSettings) -> Stopping:
    """A run's rule. Unless a patience was given, it has one with which it can act within the run."""
    if settings.stopping.patience is None and settings.epochs <= _SHORT_RUN_EPOCHS:
        return settings.stopping.model_copy(update={"patience": _SHORT_PATIENCE})
    return settings.stopping


def why_rule_cannot_act(settings: TrainSettings) -> str | None:
    """A sentence, if the user asked for a rule or a patience that the run is too short for."""
    asked = settings.stopping.rule == "lrbs" or (settings.stopping.rule == "early" and settings.stopping.patience)
    if not asked or _patience(stopping_rule(settings), 0) < settings.epochs - 1:
        return None
    name = "LRBS" if settings.stopping.rule == "lrbs" else "Early stopping"
    return f"{name} cannot act within {settings.epochs} epochs. Raise --epochs, or lower --patience."


def judge(rule: Stopping, batch_size: int, curve: Iterable[float]) -> Verdict:
    """Replay a validation curve, one value an epoch. A NaN is never a gain."""
    verdict = Verdict(batch_size)
    best = -math.inf
    stale = waited = actions = 0
    for epoch, value in enumerate(curve, 1):
        stale, waited = stale + 1, waited + 1
        if value > best:
            best, verdict.best_epoch, stale, waited = value, epoch, 0, 0
        if rule.rule == "early":
            verdict.stop = stale >= _patience(rule, 0)
        elif rule.rule == "lrbs":
            if waited >= _patience(rule, actions):
                _act(rule, rule.actions[actions % len(rule.actions)], verdict)
                actions, waited = actions + 1, 0
            verdict.stop = 0 < rule.last_action <= actions or 0 < rule.last_stale_epoch <= stale
    return verdict


def _patience(rule: Stopping, actions: int) -> int:
    first = rule.patience or LONG_PATIENCE
    if not actions:
        return first
    cut = first / rule.gamma ** min(actions, 100)
    return max(math.ceil(cut) if rule.rounding == "up" else round(cut), rule.min_patience)


def _act(rule: Stopping, action: str, verdict: Verdict) -> None:
    if action == "rate":
        verdict.rate_factor *= rule.rate_factor
    else:
        grown = verdict.batch_size * rule.batch_factor + rule.batch_step
        verdict.batch_size = max(verdict.batch_size, min(grown, rule.batch_cap))


def scheduled_rate(settings: TrainSettings, start: float, stop: float) -> float:
    """The rate for the step that takes training from `start` to `stop`, both in epochs."""
    rate = settings.lr * min(1.0, stop / settings.warmup_epochs if settings.warmup_epochs else 1.0)
    if settings.schedule == "cosine":
        return rate * (1 + math.cos(math.pi * start / settings.epochs)) / 2
    if settings.schedule == "milestones":
        return rate * settings.milestone_factor ** sum(start >= epoch for epoch in settings.milestones)
    return rate
