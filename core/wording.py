"""How figures are written for people."""

import math


def figure(value: float | None, form: str = ".4f") -> str:
    """A figure, which may be undefined."""
    return "undefined" if value is None or math.isnan(value) else format(value, form)


def count(number: int, noun: str, plural: str | None = None) -> str:
    """A number and its noun: `1 slide`, `2 slides`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def interval(ends: tuple[float, float] | None, form: str = ".4f") -> str:
    """A 95% interval in brackets, to follow its figure, or nothing where there is none."""
    if ends is None:
        return ""
    low, high = ends
    return f" (95% interval {low:{form}} to {high:{form}})"
