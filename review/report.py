"""A case's report: one page that holds its own pictures, for printing or keeping."""

from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from PIL import Image, ImageDraw

from sentinode import NOTICE, __version__
from sentinode.cases.conclusion import category_name, slide_conclusion
from sentinode.cases.entries import undone_numbers
from sentinode.cases.exports import exported_findings, shape_of
from sentinode.cases.reviewed_case import CaseReview, model_limits
from sentinode.cases.reviewed_slide import ReviewedFinding, SlideReview
from sentinode.data_uris import image_uri
from sentinode.errors import InputError
from sentinode.formats.slide import size_text
from sentinode.review.pictures import PlacedPicture, close_up, overview
from sentinode.review.tiles import OpenSlides
from sentinode.system.machine import usable_cores
from sentinode.system.ordered import in_order

_PICTURE_PX = 420
_CLOSE_UPS = 3
#: A shorter outline would be too small to see, and is drawn as a ring.
_MIN_VISIBLE_LENGTH_PX = 24
_RING_RADIUS_PX = 9
_SMOOTH_ENOUGH_PX = 0.3
#: Amber within black, and their widths: it shows on any stain, and in grey.
_STROKES = (("black", 6), ("#ffb020", 3))


class Figure(NamedTuple):
    """A picture in the report."""

    uri: str
    caption: str


def case_report(case: CaseReview, slides: OpenSlides) -> str:
    """The report's HTML."""
    figures = in_order(lambda slide: _figures(slide, slides), case.slides, usable_cores())
    return _template().render(
        case=case,
        figures=dict(zip([slide.name for slide in case.slides], figures, strict=True)),
        undone=undone_numbers(case.history),
        earlier=case.earlier_entries,
        now=datetime.now(UTC).isoformat(),
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("sentinode.review"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(moment=_moment, category=category_name, conclusion=slide_conclusion)
    environment.globals.update(
        notice=NOTICE,
        version=__version__,
        size=size_text,
        exported_findings=exported_findings,
        model_limits=model_limits,
    )
    return environment.get_template("report.html")


def _moment(iso: str) -> str:
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M %Z")


def _figures(slide: SlideReview, slides: OpenSlides) -> list[Figure]:
    """The whole slide, and its largest tumour. A slide with none, or with no pixels to be had, gets no pictures."""
    tumour = [each for each in slide.findings if each.counts_as_tumour and each.has_position]
    tumour.sort(key=lambda each: -(each.diameter_mm or 0))
    if not (tumour and slide.result.is_viewable):
        return []
    try:
        whole = overview(slide.stored, slides, _PICTURE_PX)
        figures = [Figure(_drawn(whole, tumour, slide), "The slide")]
        for each in tumour[:_CLOSE_UPS]:
            picture = close_up(each.finding, slide.stored, slides, _PICTURE_PX)
            caption = f"{each.finding.name}, {size_text(each.diameter_mm)}"
            figures.append(Figure(_drawn(picture, [each], slide), caption))
    except InputError:
        return []
    return figures


def _drawn(picture: PlacedPicture, findings: list[ReviewedFinding], slide: SlideReview) -> str:
    """The picture with the findings' shapes on it, for an image's `src`."""
    image = Image.fromarray(picture.pixels)
    top_left, bottom_right = picture.corners_level0
    scale = np.array(image.size) / (bottom_right - top_left)
    pen = ImageDraw.Draw(image)
    for each in findings:
        shape = shapely.transform(shape_of(each, slide), lambda points: (points - top_left) * scale)
        if shape.length < _MIN_VISIBLE_LENGTH_PX:
            shape = shape.centroid.buffer(_RING_RADIUS_PX).simplify(_SMOOTH_ENOUGH_PX)
        lines = [shape] if shape.geom_type == "LineString" else shapely.get_rings(shapely.get_parts(shape))
        for line in lines:
            for colour, width in _STROKES:
                pen.line(shapely.get_coordinates(line).ravel().tolist(), colour, width, joint="curve")
    return image_uri(image, "jpeg", quality=85)
