"""Plots in the reports' style. They are apart from the pages, since matplotlib is slow to import."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sentinode.data_uris import data_uri

ACCENT = "#7a2e8e"
_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eeeeee",
    "font.size": 9,
    "legend.frameon": False,
    # A user's label with two dollar signs is still text.
    "text.parse_math": False,
    "svg.hashsalt": "sentinode",
}


@contextmanager
def plotting(width_in: float = 3.5, height_in: float = 3.2) -> Iterator[Axes]:
    """Axes in the reports' style, with no global pyplot state. Finish with `plot_uri` inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width_in, height_in), layout="constrained").add_subplot()


def plot_bytes(axes: Axes, kind: str) -> bytes:
    """The axes' figure as an `svg` or `png` file."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=150, metadata={"Date": None})
    return content.getvalue()


def plot_uri(axes: Axes) -> str:
    """The axes' figure, for an image's `src`."""
    return data_uri("image/svg+xml", plot_bytes(axes, "svg"))
