"""What adapting to slides reports: figures that go with the bundle, and a page with patients' tissue that does not."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import shapely
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from sentinode import NOTICE
from sentinode.data_uris import image_uri
from sentinode.export.adapting.from_slides.evidence import KnownSlide
from sentinode.export.adapting.from_slides.gathering import TOO_SURE
from sentinode.export.adapting.from_slides.judging import SlideFigures
from sentinode.export.adapting.output import Report
from sentinode.formats.slide import Spot
from sentinode.slides.findings.lesions import Findings
from sentinode.slides.reading.plane import Plane
from sentinode.system.atomic import real_path, write_file
from sentinode.wording import count

_PICTURE_UM = 400
_PICTURES_OF_A_KIND = 24
_PICTURES_OF_A_SLIDE = 3
# A finding of one model is the other's too if it lies this near.
_SAME_PLACE_UM = 250


class SlidesReport(Report):
    """The content of `adaptation.json`."""

    is_changed: bool = False
    before: SlideFigures | None = None
    #: Each case is judged by a model that did not learn from it.
    after: SlideFigures | None = None
    #: The new model's, for lesions.
    threshold: float | None = None

    @classmethod
    def of_trial(
        cls, before: SlideFigures, after: SlideFigures, lost: int, threshold: float, warnings: tuple[str, ...]
    ) -> Self:
        """The outcome of a trial in which the new model lost so many positive slides."""
        is_taken = not lost and after.gains_on(before)
        if is_taken:
            conclusion = "The model was fine-tuned: on cases that it had not seen, it lost no positive slide."
            conclusion += f" Its lesion threshold is {threshold:g}."
        elif lost:
            conclusion = f"The model is unchanged: the new one lost {count(lost, 'positive slide')}."
        else:
            conclusion = "The model is unchanged: the new one did not clearly raise fewer false findings."
        return cls(
            conclusion=conclusion,
            warnings=warnings,
            is_changed=is_taken,
            before=before,
            after=after,
            threshold=threshold,
        )

    def table(self) -> list[tuple[str, ...]]:
        if self.before is None or self.after is None:
            return []
        columns = [
            (
                f"{figures.positives_found} of {figures.positive_slides}",
                f"{figures.negatives_with_lesion} of {figures.negative_slides}",
                f"{figures.false_spots:,} in {figures.negative_mm2:,.0f} mm2",
            )
            for figures in (self.before, self.after)
        ]
        titles = ("Positive slides with a lesion", "Negative slides with a lesion", "False spots and lesions")
        return [("On cases left out", "Model in use", "New model"), *zip(titles, *columns, strict=True)]

    def markdown(self) -> str:
        rows = [f"| {' | '.join(row)} |" for row in self.table()]
        table = "\n".join([rows[0], "|---|---|---|", *rows[1:]]) if rows else ""
        return "\n\n".join(filter(None, [self.conclusion, table, *self.warnings])) + "\n"


class _Change(NamedTuple):
    slide: KnownSlide
    spot: Spot


def page_path(bundle_folder: Path) -> Path:
    """The page lies beside the bundle, since a bundle is passed on and the page shows patients' slides."""
    folder = real_path(bundle_folder)
    return folder.with_name(f"{folder.name}-changes.html")


def write_page(
    path: Path,
    report: SlidesReport,
    slides: Sequence[KnownSlide],
    old: Mapping[str, Findings],
    new: Mapping[str, Findings],
    lost: Sequence[KnownSlide],
) -> None:
    """Write the figures, and pictures of the fields on which the two models differ."""
    negative = [slide for slide in slides if not slide.has_tumour]
    positive = [slide for slide in slides if slide.has_tumour]
    sections = {
        "Positive slides that the new model lost": _best_spots(lost, old),
        "No longer found, or now only a spot, on positive slides": _only_in(old, new, positive),
        "Newly found on positive slides": _only_in(new, old, positive),
        "No longer raised, or now only a spot, on negative slides": _only_in(old, new, negative),
        "Newly raised on negative slides": _only_in(new, old, negative),
        "Negative slides to look at again": _best_spots([each for each in negative if each.score >= TOO_SURE], old),
    }
    environment = Environment(loader=PackageLoader("sentinode.export", ""), undefined=StrictUndefined, autoescape=True)
    page = environment.get_template("changes.html.jinja").render(
        report=report, sections=sections, picture=_picture, most=_PICTURES_OF_A_KIND, um=_PICTURE_UM, notice=NOTICE
    )
    write_file(path, page)


def _best_spots(slides: Sequence[KnownSlide], findings: Mapping[str, Findings]) -> list[_Change]:
    return [_Change(slide, findings[slide.name].spots[0]) for slide in slides]


def _only_in(
    these: Mapping[str, Findings], those: Mapping[str, Findings], slides: Sequence[KnownSlide]
) -> list[_Change]:
    """The likeliest few of each slide's findings that the other model has nothing near, or only a spot for a lesion."""
    changes = []
    for slide in slides:
        other = those[slide.name]
        places = [*other.outlines, *(_point(spot) for spot in other.spots if spot.kind != "low")]
        reach = _SAME_PLACE_UM / max(slide.stored.grid.spacing_um)
        spots = [spot for spot in these[slide.name].spots if spot.kind != "low"]
        alone = [
            spot
            for spot in spots
            if not shapely.dwithin(other.outlines if spot.kind == "lesion" else places, _point(spot), reach).any()
        ]
        changes += [_Change(slide, spot) for spot in alone[:_PICTURES_OF_A_SLIDE]]
    return sorted(changes, key=lambda change: -change.spot.probability)


def _point(spot: Spot) -> shapely.Point:
    return shapely.Point(spot.x_level0, spot.y_level0)


def _picture(change: _Change) -> str:
    stored = change.slide.stored
    centre = np.array([change.spot.x_level0, change.spot.y_level0])
    reach = _PICTURE_UM / 2 / np.array(stored.grid.spacing_um)
    with stored.open_slide() as slide:
        plane = Plane(slide, stored.settings.model_spacing_um)
        pixels, _ = plane.read(plane.covering(np.array([centre - reach, centre + reach])))
    return image_uri(Image.fromarray(pixels), "jpeg", quality=85)
