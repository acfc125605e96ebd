"""From logits to probabilities and decisions, in float64. No other module does this."""

import numpy as np

from sentinode.arrays import Floats, Ints


def log_probabilities(logits: Floats) -> Floats:
    """Log-softmax of [N,classes]."""
    wide = logits.astype(np.float64)
    result: Floats = wide - np.logaddexp.reduce(wide, axis=1, keepdims=True)
    return result


def probabilities(logits: Floats) -> Floats:
    """Softmax of [N,classes]."""
    odds = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    result: Floats = odds / odds.sum(axis=1, keepdims=True)
    return result


def log_odds(logits: Floats, label: int) -> Floats:
    """[N] log-odds of one class against the rest. They keep their order where probabilities round to 1."""
    wide = logits.astype(np.float64)
    result: Floats = wide[:, label] - np.logaddexp.reduce(np.delete(wide, label, axis=1), axis=1)
    return result


def decisions(logits: Floats, positive: int | None, threshold: float = 0.5) -> Ints:
    """[N] classes: the positive one from `threshold` up or, where there is none, the likeliest."""
    if positive is None:
        return np.asarray(logits.argmax(axis=1))
    return np.where(probabilities(logits)[:, positive] >= threshold, positive, 1 - positive)
