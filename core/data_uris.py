"""Pictures inside a page, so that it is one file."""

import base64
import io
from typing import Any

from PIL import Image


def data_uri(media_type: str, content: bytes) -> str:
    """A file's content, for an image's `src`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def image_uri(image: Image.Image, kind: str = "png", **options: Any) -> str:
    """The image as a `png` or `jpeg` file, saved with Pillow's `options`, for an image's `src`."""
    content = io.BytesIO()
    image.save(content, kind, **options)
    return data_uri(f"image/{kind}", content.getvalue())
