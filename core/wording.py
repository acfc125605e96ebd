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
