"""Stopping rules and rate schedules. Both are functions of the history, so a resume cannot lose a counter."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sentinode.formats.run import Epoch, Stopping, TrainSettings
from sentinode.settings import Setting

#: The default patience. A short run would end before the long one ran out.
LONG_PATIENCE = 10
_SHORT_PATIENCE = 3
_SHORT_RUN_EPOCHS = 15


@dataclass
class RuleState:
    """What the validation curve so far means for the next epoch."""

    batch_size: int
    rate_factor: float = 1.0
    best_epoch: int | None = None
    stop: bool = False


def watched(rule: Stopping, epoch: Epoch) -> float:
    """The figure that the rule follows; higher is better. Where AUC is undefined, loss stands in."""
    if rule.watch == "accuracy":
        return epoch.valid_accuracy
    if rule.watch == "auc" and epoch.valid_auc is not None:
        return epoch.valid_auc
    return -epoch.valid_loss


def stopping_rule(settings: TrainSettings) -> Stopping:
    """A run's rule. Unless a patience was given, it has one with which it can act within the run."""
    if settings.stopping.patience is None and settings.epochs <= _SHORT_RUN_EPOCHS:
        return settings.stopping.model_copy(update={"patience": _SHORT_PATIENCE})
    return settings.stopping


def why_rule_cannot_act(settings: TrainSettings) -> str | None:
    """A sentence, if the user asked for a rule or a patience that the run is too short for."""
    rule = settings.stopping
    is_asked_for = rule.rule == "lrbs" or (rule.rule == "early" and rule.patience is not None)
    # The first epoch is a gain, and acting after the last would change nothing.
    can_act = _patience(stopping_rule(settings), actions=0) < settings.epochs - 1
    if can_act or not is_asked_for:
        return None
    name = "LRBS" if rule.rule == "lrbs" else "Early stopping"
    return f"{name} cannot act within {settings.epochs} epochs. Raise {Setting('epochs')}, or lower the patience."


def replay(rule: Stopping, batch_size: int, curve: Iterable[float]) -> RuleState:
    """Replay a validation curve, one value an epoch. A NaN is never a gain."""
    state = RuleState(batch_size)
    best = -math.inf
    epochs_without_gain = 0
    # Since the last gain or the last action.
    epochs_waited = 0
    actions = 0
    for epoch, value in enumerate(curve, 1):
        if value > best:
            best = value
            state.best_epoch = epoch
            epochs_without_gain = 0
            epochs_waited = 0
        else:
            epochs_without_gain += 1
            epochs_waited += 1
        if rule.rule == "early":
            state.stop = epochs_without_gain >= _patience(rule, actions=0)
        elif rule.rule == "lrbs":
            if epochs_waited >= _patience(rule, actions):
                _act(rule, rule.actions[actions % len(rule.actions)], state)
                actions += 1
                epochs_waited = 0
            is_out_of_actions = _has_reached(actions, rule.last_action)
            state.stop = is_out_of_actions or _has_reached(epochs_without_gain, rule.last_stale_epoch)
    return state


def _has_reached(count: int, limit: int) -> bool:
    """A limit of zero means never."""
    return limit > 0 and count >= limit


def _patience(rule: Stopping, actions: int) -> int:
    """LRBS divides its patience by gamma at each action."""
    first = rule.patience or LONG_PATIENCE
    if not actions:
        return first
    # The cap keeps the power from overflowing.
    divided = first / rule.gamma ** min(actions, 100)
    rounded = math.ceil(divided) if rule.rounding == "up" else round(divided)
    return max(rounded, rule.min_patience)


def _act(rule: Stopping, action: str, state: RuleState) -> None:
    if action == "rate":
        state.rate_factor *= rule.rate_factor
    else:
        grown = state.batch_size * rule.batch_factor + rule.batch_step
        state.batch_size = max(state.batch_size, min(grown, rule.batch_cap))


def scheduled_rate(settings: TrainSettings, start: float, stop: float) -> float:
    """The rate for the step that takes training from `start` to `stop`, both in epochs."""
    rate = settings.lr
    if stop < settings.warmup_epochs:
        rate *= stop / settings.warmup_epochs
    if settings.schedule == "cosine":
        return rate * (1 + math.cos(math.pi * start / settings.epochs)) / 2
    if settings.schedule == "milestones":
        passed = sum(start >= epoch for epoch in settings.milestones)
        return rate * settings.milestone_factor**passed
    return rate
