"""How figures are written for people."""

import math


def figure(value: float | None, form: str = ".4f") -> str:
    """A figure, which may be undefined."""
    return "undefined" if value is None or math.isnan(value) else format(value, form)
