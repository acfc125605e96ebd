"""Filling in the reports' templates."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sentinode import NOTICE, __version__
from sentinode.formats.slide import size_text
from sentinode.wording import count, figure, higher_or_lower

#: The verdicts of slides, from the one that needs a look soonest.
VERDICT_ORDER = ("lesion", "suspicious", "incomplete", "clear")


def render(template: str, **values: Any) -> str:
    """A page from `templates/`, with every value escaped."""
    return _environment().get_template(template).render(notice=NOTICE, version=__version__, **values)


@cache
def _environment() -> Environment:
    """There is one, so that each template is compiled once."""
    environment = Environment(
        loader=PackageLoader("sentinode.eval"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(figure=figure, counted=count, higher_or_lower=higher_or_lower, size=size_text)
    return environment
