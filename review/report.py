"""A case's report: one page that holds its own pictures, for printing or keeping."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from PIL import Image, ImageDraw

from sentinode import NOTICE, __version__
from sentinode.cases.conclusion import category_name
from sentinode.cases.entries import Entry, undone_numbers
from sentinode.cases.open_points import model_limits
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.shapes import shown_shape
from sentinode.data_uris import image_uri
from sentinode.errors import InputError
from sentinode.formats.slide import size_text
from sentinode.review import wording
from sentinode.review.pictures import PlacedPicture, close_up, cut_from_overview, overview
from sentinode.review.tiles import OpenSlides

_PICTURE_PX = 420
_CLOSE_UPS = 3
_SURROUNDINGS_UM = 120
_HASH_CHARACTERS = 12
#: A shorter outline would be too small to see, and is drawn as a ring.
_MIN_VISIBLE_LENGTH_PX = 24
_RING_RADIUS_PX = 9
_SMOOTH_ENOUGH_PX = 0.3
#: Amber within black, and their widths: it shows on any stain, and in grey.
_STROKES = (("black", 4), ("#ffb020", 2))


class Figure(NamedTuple):
    """A picture in the report."""

    uri: str
    caption: str


def case_report(case: CaseReview, slides: OpenSlides, *, with_decisions: bool = False) -> str:
    """The report's HTML. `with_decisions` adds the record of all that was done, from a new page."""
    models = dict.fromkeys(slide.summary.model_sha256 for slide in case.slides if slide.result.is_scanned)
    return _template().render(
        case=case,
        category=wording.current_category(case),
        block=wording.current_block(case),
        block_text=wording.block_text(case),
        comparison=wording.comparison(case),
        open_points=_open_points(case),
        figures=_figures(case, slides),
        notes=list(_notes(case)),
        models=[model[:_HASH_CHARACTERS] for model in models if model],
        with_decisions=with_decisions,
        undone=undone_numbers(case.entries),
        now=datetime.now(UTC).isoformat(),
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("sentinode.review"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(moment=_moment, category=category_name, size=size_text, css=_in_css_string)
    environment.globals.update(notice=NOTICE, version=__version__, wording=wording, model_limits=model_limits)
    return environment.get_template("report.html")


def _moment(iso: str) -> str:
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M %Z")


def _in_css_string(text: str) -> str:
    return "".join(f"\\{ord(character):06x}" for character in text)


def _open_points(case: CaseReview) -> list[str]:
    """For a signed case, those that its signer was shown."""
    if case.signed and case.signed.sign_off and case.state == "signed":
        signed = case.signed.sign_off
        return [*(hold.cause for hold in signed.holds), *signed.open_points]
    return [*(hold.cause for hold in case.holds), *(f"{name}: {point}" for name, point in case.open_points)]


def _notes(case: CaseReview) -> Iterator[tuple[str, Entry]]:
    """Each note, after what it is about."""
    for slide in case.slides:
        yield from ((slide.label, entry) for entry in slide.notes)
        for each in slide.findings:
            yield from ((f"{slide.label}, {each.finding.name}", entry) for entry in each.notes)


def _figures(case: CaseReview, slides: OpenSlides) -> list[Figure]:
    """The largest deposits, and the slide of the first. What has no pixels to be had is left out."""
    shown = [slide for slide in case.slides if slide.result.is_viewable and slide.role != "left_out"]
    deposits = [(slide, each) for slide in shown for each in slide.tumour if each.has_position]
    deposits.sort(key=lambda deposit: -(deposit[1].diameter_mm or 0))
    figures: list[Figure] = []
    telling = [(slide, each) for slide, each in deposits if each.state == "accepted" or case.work.matters(slide, each)]
    for slide, reviewed in telling[:_CLOSE_UPS]:
        with suppress(InputError):
            if not figures:
                tumour = [each for on, each in deposits if on is slide]
                figures.append(Figure(_drawn(overview(slide.stored, slides, _PICTURE_PX), tumour, slide), slide.label))
            caption = f"{slide.label}\n{reviewed.finding.name}, {size_text(reviewed.diameter_mm)}"
            caption += "" if reviewed.state == "accepted" else ", not reviewed"
            figures.append(Figure(_drawn(_close_up(reviewed, slide, slides), [reviewed], slide), caption))
    return figures


def _close_up(reviewed: ReviewedFinding, slide: SlideReview, slides: OpenSlides) -> PlacedPicture:
    extent = np.reshape(shown_shape(reviewed, slide.stored).bounds, (2, 2))
    longest_um = (np.ptp(extent, axis=0) * slide.stored.grid.spacing_um).max()
    x_level0, y_level0 = extent.mean(axis=0)
    field = (x_level0, y_level0), longest_um + 2 * _SURROUNDINGS_UM
    try:
        return close_up(slide.stored, slides, *field)
    except InputError:
        return cut_from_overview(slide.stored, slides, *field)


def _drawn(picture: PlacedPicture, findings: list[ReviewedFinding], slide: SlideReview) -> str:
    """The picture with the findings' shapes on it, for an image's `src`."""
    image = Image.fromarray(picture.pixels)
    top_left, bottom_right = picture.corners_level0
    scale = np.array(image.size) / (bottom_right - top_left)
    pen = ImageDraw.Draw(image)
    for each in findings:
        shape = shapely.transform(shown_shape(each, slide.stored), lambda points: (points - top_left) * scale)
        if shape.length < _MIN_VISIBLE_LENGTH_PX:
            shape = shape.centroid.buffer(_RING_RADIUS_PX).simplify(_SMOOTH_ENOUGH_PX)
        parts = shapely.get_parts(shape)
        for line in [*shapely.get_rings(parts), *(part for part in parts if part.geom_type == "LineString")]:
            for colour, width in _STROKES:
                pen.line(shapely.get_coordinates(line).ravel().tolist(), colour, width, joint="curve")
    return image_uri(image, "jpeg", quality=85)
