"""Messages, sizes and pictures, as the reports and the workstation hold them."""

import base64
import io
import re
from typing import Any

from PIL import Image

from sentinode.formats.slide import category_of
from sentinode.setting_names import without_settings

# Release 0.1.0 stored one warning whose flags stand in sentences that a reader must not lose.
_CLAUSES_WITH_FLAGS = (", from --mpp", ": leave --mpp out for this slide")
# Whole phrases, since a message may quote a name such as "levels 4 um".
_WITH_REAL_UNITS = {" um per pixel": " µm per pixel", " mm2 was not scanned": " mm² was not scanned"}
_SENTENCE_WITH_COMMAND = re.compile(r"(?<=\.) [A-Z][^.]*`sentinode [^`]+`[^.]*\.")


def for_page(message: str) -> str:
    """A library's message, or a stored one, for someone at a browser: with real units, and no settings."""
    for clause in _CLAUSES_WITH_FLAGS:
        message = message.replace(clause, "")
    for phrase, with_real_unit in _WITH_REAL_UNITS.items():
        message = message.replace(phrase, with_real_unit)
    return without_settings(message)


def for_reviewer(message: str) -> str:
    """As `for_page`, and without advice to run a command, which is for whoever runs the scans."""
    return for_page(_SENTENCE_WITH_COMMAND.sub("", message))


def size_text(diameter_mm: float | None) -> str:
    """A size, for people. It is never rounded into another class: 2.004 mm is a macrometastasis, and 2.00 is not."""
    if diameter_mm is None:
        return ""
    keeps_class = category_of(round(diameter_mm, 2)) == category_of(diameter_mm)
    return f"{diameter_mm:.2f} mm" if keeps_class else f"{diameter_mm:g} mm"


def data_uri(media_type: str, content: bytes) -> str:
    """A file's content, for an image's `src`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def image_uri(image: Image.Image, kind: str = "png", **options: Any) -> str:
    """The image as a `png` or `jpeg` file, saved with Pillow's `options`, for an image's `src`."""
    content = io.BytesIO()
    image.save(content, kind, **options)
    return data_uri(f"image/{kind}", content.getvalue())
