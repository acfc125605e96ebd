"""What every report shares: escaped templates, and pictures held inside the page."""

import base64
import io
import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from PIL import Image

from sentinode import NOTICE, __version__
from sentinode.arrays import Pixels
from sentinode.wording import count, figure, higher_or_lower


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
    environment.filters.update(figure=figure, counted=count, higher_or_lower=higher_or_lower, typeset=typeset)
    return environment


def typeset(message: str) -> Markup:
    """A message that was written for a terminal, as HTML: with real units, and code in place of backticks."""
    html = str(escape(message))
    html = re.sub(r"(?<=\d) mm2\b", " mm²", html)
    html = re.sub(r"(?<=\d) um\b", " µm", html)
    html = re.sub(r"`([^`]+)`", r"<code>\1</code>", html)
    return Markup(html)


def data_uri(media_type: str, content: bytes) -> str:
    """A file's content, for an image's `src`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def image_uri(image: Image.Image, kind: str = "png", **options: Any) -> str:
    """The image as a `png` or `jpeg` file, saved with Pillow's `options`, for an image's `src`."""
    content = io.BytesIO()
    image.save(content, kind, **options)
    return data_uri(f"image/{kind}", content.getvalue())


def picture_uri(pixels: Pixels) -> str:
    """uint8 [H,W,3], for an image's `src`."""
    return image_uri(Image.fromarray(pixels))
