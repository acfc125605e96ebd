"""How figures and classes are written for people."""

import math
from collections.abc import Sequence


def figure(value: float | None, form: str = ".4f") -> str:
    """A figure, which may be undefined."""
    return "undefined" if value is None or math.isnan(value) else format(value, form)


def count(number: int, noun: str, plural: str | None = None) -> str:
    """A number and its noun: `1 slide`, `2 slides`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def interval(ends: tuple[float, float] | None, form: str = ".4f") -> str:
    """A 95% interval in brackets, to follow its figure. One of no width would claim certainty, so it is left out."""
    if ends is None:
        return ""
    low, high = ends
    if low == high:
        return ""
    return f" (95% interval {low:{form}} to {high:{form}})"


def higher_or_lower(difference: float) -> str:
    """A difference in AUC, in words that follow its sign: `0.0120 lower`."""
    if difference == 0:
        return "the same"
    size = f"{abs(difference):.4f}" if abs(difference) >= 0.00005 else "under 0.0001"
    return f"{size} {'higher' if difference > 0 else 'lower'}"


def shown_classes(classes: Sequence[str], positive: int | None, layout: str) -> tuple[str, ...]:
    """The classes' names for people to read. Files, and answers to programs, keep the stored names."""
    # MedMNIST's numbers stand for other diseases.
    if sorted(classes) == ["0", "1"] and positive is not None and layout != "medmnist":
        return ("normal", "tumour") if positive == 1 else ("tumour", "normal")
    return tuple(f"class {name}" if name.isdigit() else name for name in classes)
