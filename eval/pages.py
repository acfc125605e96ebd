"""What every report shares: escaped templates, and plots and pictures held inside the page."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from sentinode import NOTICE, __version__
from sentinode.arrays import Pixels
from sentinode.wording import figure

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


def render(template: str, **values: Any) -> str:
    """A page from `templates/`, with every value escaped."""
    environment = Environment(
        loader=PackageLoader("sentinode.eval"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["figure"] = figure
    return environment.get_template(template).render(notice=NOTICE, version=__version__, **values)


@contextmanager
def plotting(width_in: float = 3.5, height_in: float = 3.2) -> Iterator[Axes]:
    """Axes in the reports' style, with no global pyplot state. Finish with `plot_uri` inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width_in, height_in), layout="constrained").add_subplot()


def plot_bytes(axes: Axes, kind: str) -> bytes:
    """The axes' figure as an `svg` or `png` file."""
    page = axes.get_figure(root=True)
    assert page is not None
    page.savefig(content := io.BytesIO(), format=kind, dpi=150, metadata={"Date": None})
    return content.getvalue()


def plot_uri(axes: Axes) -> str:
    """The axes' figure, for an image's `src`."""
    return f"data:image/svg+xml;base64,{base64.b64encode(plot_bytes(axes, 'svg')).decode()}"


def picture_uri(pixels: Pixels) -> str:
    """uint8 [H,W,3], for an image's `src`."""
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
